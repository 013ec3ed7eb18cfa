"""Hooks into JAX when the user's code imports it. That code may first set the variables that JAX reads as it loads."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.sources.shadow.jax_adapter import Observer


class _AfterJax:
    """A finder that leaves the finding to the others, and acts once jax has been executed."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action, self._is_asking = action, False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "jax" or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            self._action()

        spec.loader.exec_module = execute_and_act
        return spec


@contextlib.contextmanager
def watching(observer: "Observer") -> Iterator[None]:
    with contextlib.ExitStack() as stack:

        def hook() -> None:
            from harness.sources.shadow.jax_adapter import hooked

            stack.enter_context(hooked(observer))

        if "jax" in sys.modules:
            hook()
        else:
            sys.meta_path.insert(0, finder := _AfterJax(hook))
            stack.callback(lambda: sys.meta_path.remove(finder) if finder in sys.meta_path else None)
        yield
