"""What a Program class and each of its instances carry."""

import functools
import threading
from collections.abc import Callable, ItemsView, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from harness.sources.program import declaring, layout
from harness.sources.program.declaring import ProgramError
from harness.sources.program.state import Holder
from harness.sources.program.traced import Method, Traced, trace_class

CLASS_INFO, INFO = "__harness_class_info__", "__harness_info__"


class ClassInfo:
    def __init__(self, cls: type, export_name: str) -> None:
        self._cls, self.export_name = cls, export_name
        self.functions, self.globals = layout.entries(cls), layout.global_declarations(cls)

    @property
    def export_functions(self) -> ItemsView[str, layout.EntryPoint]:
        return self.functions.items()

    @property
    def export_globals(self) -> ItemsView[str, declaring.GlobalDeclaration]:
        return self.globals.items()

    @functools.cached_property
    def traced(self) -> Traced:
        return trace_class(self._cls, self.export_name)


class Runner(Holder, Protocol):
    """Makes one instance's calls."""

    def call(self, method: Method, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[np.ndarray]: ...


class InstanceInfo:
    def __init__(self, class_info: ClassInfo, make_runner: Callable[[], Runner]) -> None:
        self.class_info, self._traced = class_info, class_info.traced
        self._make_runner, self._lock = functools.cache(make_runner), threading.Lock()

    @property
    def runner(self) -> Any:
        """Made at first use."""
        with self._lock:
            return self._make_runner()

    @property
    def compiled_artifact(self) -> Any:
        return self.runner.compiled_artifact

    def caller(self, name: str) -> Callable[..., Any]:
        method = self._traced.methods[name]

        def call(*arguments: Any, **keywords: Any) -> Any:
            return method.pure.out_tree.unflatten(self.runner.call(method, arguments, keywords))

        return call


def class_info_of(program: object) -> ClassInfo:
    """Returns what a Program's class declares: its `export_name`, `export_functions` and `export_globals`.

    Args:
        program: A subclass of Program, or an instance of one.
    """
    info = vars(program if isinstance(program, type) else type(program)).get(CLASS_INFO)
    if not isinstance(info, ClassInfo):
        raise ProgramError(f"expected a subclass of Program or an instance of one, not {program!r:.60}")
    return info


def instance_of(cls: type, info: InstanceInfo) -> Any:
    instance: Any = object.__new__(cls)
    vars(instance)[INFO] = info
    return instance
