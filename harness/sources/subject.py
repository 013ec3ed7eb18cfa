"""What every source makes: subjects, each of which can be exported into a trial."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from harness.backends.cache import Cache
from harness.core.calling import Calling
from harness.core.outcome import Stage
from harness.core.target import Target
from harness.core.trial import Call, Refusal, Trial
from harness.oracle.reference import Reference
from harness.sources.python_worker import PythonWorker


@dataclass(frozen=True)
class Context:
    """What a source may use of the run."""

    seed: int
    timeout: float
    memory_limit: int
    reference: Reference
    python: PythonWorker
    cache: Cache


@dataclass(frozen=True)
class Plain:
    """The module of a plain jax.export."""

    module: str
    located: str
    kept: tuple[int, ...] | None  # the inputs that it takes, if it has dropped some as unused


@dataclass(frozen=True)
class Draft:
    """A trial without its calls. They take memory and time, so only a device that is present asks for them."""

    trial: Trial
    calls: Callable[[], Sequence[Call]]
    plain: Callable[[], Plain] | None = None  # None: the module does not come from an export
    is_always_plain: bool = False  # under every config: its binary was built from that module
    extra_calls: Callable[[], Sequence[Call]] = tuple  # at sizes that the case does not list, for a rewritten module
    calling: Callable[[Sequence[int] | None], Calling] | None = None  # takes Plain.kept. None: flat arrays
    located: Callable[[], str] = str  # for a trial that has no `located`, since it would cost a second assembly


@dataclass(frozen=True, eq=False)
class Subject:
    """One variant of one case, or one entry of a suite."""

    case: str
    export: Callable[[Context], Draft]
    label: str = ""  # the variant's part of the node id
    variant: Mapping[str, Any] = field(default_factory=dict)
    devices: tuple[str, ...] | None = None
    refusal: Refusal | None = None
    timeout: float | None = None
    marks: tuple[Any, ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    source: Callable[[], str] = str
    dynamic: tuple[str, ...] = ()  # the names of the sizes that one compile leaves open
    declaration: int = 1  # which of the function's stacked decorators
    named_devices: tuple[str, ...] = ()  # all that the declaration mentions, to catch a misspelt one
    piecewise: bool = False
    latency: float | None = None
    forward: "Callable[[], Subject] | None" = None  # the same without grad=, if it has that

    def item_name(self, target: str) -> str:
        return f"{self.case}[{self.label}-{target}]" if self.label else f"{self.case}[{target}]"

    def within(self, surroundings: Callable[[Stage], AbstractContextManager[object]]) -> "Subject":
        """The same, with the user's code run inside a context, both for the export and for the calls."""

        def export(context: Context) -> Draft:
            with surroundings(Stage.EXPORT):
                draft = self.export(context)

            def made(calls: Callable[[], Sequence[Call]]) -> Sequence[Call]:
                with surroundings(Stage.REFERENCE):
                    return calls()

            return replace(draft, calls=partial(made, draft.calls), extra_calls=partial(made, draft.extra_calls))

        return replace(self, export=export)

    def is_for(self, target: Target) -> bool:
        return self.devices is None or any(map(target.is_called, self.devices))
