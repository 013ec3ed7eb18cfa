"""What the engine checks. Cases, scenarios, suites and reduced modules all become trials."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.core.outcome import Outcome
from harness.core.target import Target

PHASES = (
    "stablehlo",
    "input",
    "abi",
    "preprocessing",
    "global-optimization",
    "dispatch-creation",
    "flow",
    "stream",
    "executable-sources",
    "executable-configurations",
    "executable-targets",
    "hal",
    "vm",
    "asm",
)

Allowances = Sequence[np.ndarray | None]


@dataclass(frozen=True)
class Call:
    """One call of one function, and what it must give."""

    inputs: tuple[np.ndarray, ...]
    expected: tuple[np.ndarray, ...]
    paths: tuple[str, ...]  # a name for each output, such as result['loss']
    # The error allowed for each element of each output; None is exact. Costly, so asked for only when needed.
    allowances: Callable[[], Allowances]
    function: str = "main"
    label: str = ""  # tells this call from the trial's others, such as "n=5"
    sufficient: Allowances | None = None  # no wider than the allowances and at hand, to spare asking for those
    # Maps outputs that are not unique, such as eigenvectors, to the form that `expected` is in.
    canonical: Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]] | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)  # the values of the dynamic sizes
    xla_module: Callable[[], str] | None = None  # the same program for these inputs, as JAX would run it


@dataclass(frozen=True)
class Pattern:
    phase: str
    text: str
    device: str | None = None  # None: every device


@dataclass(frozen=True)
class Trial:
    """A module, and the calls to make in order on one instance of it."""

    module: str
    calls: Callable[[], Sequence[Call]]  # evaluates the reference, so only a device that is present asks
    patterns: tuple[Pattern, ...] = ()
    timeout: float | None = None
    stateful: bool = False  # whether a call depends on those before it
    batchable: bool = True
    located: Callable[[], str] | None = None  # the module with its Python locations
    doubt: Callable[[], Outcome | None] = lambda: None  # what to say instead, if a mismatch may not be IREE's fault
    needs_elements: bool = False  # whether agreement on empty outputs is skipped, as evidence of nothing
    tolerance: tuple[float | None, float | None] = (None, None)  # the case's own rtol and atol


@dataclass(frozen=True)
class Refusal:
    """The error that a case expects in place of a result."""

    kinds: tuple[type[BaseException], ...] = ()
    pattern: str = ""


@dataclass(frozen=True)
class Subject:
    """One variant of one case, or one entry of a suite: a trial that has not been exported yet."""

    case: str
    prepare: Callable[[Any], Trial]  # takes the Engine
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

    def item_name(self, device: str) -> str:
        return f"{self.case}[{self.label}-{device}]" if self.label else f"{self.case}[{device}]"

    def is_for(self, target: Target) -> bool:
        return self.devices is None or not {target.name, target.device.name}.isdisjoint(self.devices)
