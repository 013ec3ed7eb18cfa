"""What the engine judges. A trial is plain data; store/trials.py writes and reads it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from harness.core.artifact import Artifact
from harness.core.large_constants import is_constant
from harness.core.outcome import Kind, Outcome, Stage, Verdict
from harness.core.weights import SCOPE, WeightNames, scoped

EXPORTED = "stablehlo"  # the phase of the module itself

Arrays = Sequence[np.ndarray]
Allowances = Sequence[np.ndarray | None]  # the error allowed for each element of each output; None is exact


class Form(StrEnum):
    """What is done to outputs that are not unique, before they are compared."""

    PLAIN = "plain"
    SELECTED = "selected"  # values and indices: any indices are right that point at the right values
    CUT = "cut"  # the inputs were padded, so the outputs are cut to the expected shapes
    EIGENVECTORS = "eigenvectors"  # vectors and values: each vector may have any sign or phase
    SINGULAR_VECTORS = "singular-vectors"  # values, left and right vectors: likewise
    UNKNOWN = "unknown"  # stored without its name


class Ambiguity(StrEnum):
    """How a trial takes it that its program has more than one right answer."""

    MISMATCH = "mismatch"  # the case's reference= demands one of them
    ERROR = "error"  # any is right, but a reduction from a value that is not its identity is the user's mistake
    SKIP = "skip"  # any is right


@dataclass(frozen=True, eq=False)
class History:
    """Calls that keep state, as pure functions of a list of values. Rounding error stays in the state."""

    modules: Sequence[str]
    steps: Sequence[Mapping[str, object]]  # as oracle.reference.played takes them
    values: Arrays
    results: Sequence[Arrays]  # of each step


@dataclass(frozen=True, eq=False)
class Call:
    """One call of one function. The oracle works out what is left open: that is costly, and often not needed."""

    inputs: tuple[np.ndarray, ...]
    paths: tuple[str, ...]  # a name for each output, such as result['loss']
    expected: tuple[np.ndarray, ...] = ()  # the first outputs; the reference gives any others
    allowed: Allowances | None = None  # None: to be measured
    function: str = "main"
    label: str = ""  # tells this call from the trial's others, such as "n=5"
    sizes: Mapping[str, int] = field(default_factory=dict)  # the values of the dynamic sizes
    form: Form = Form.PLAIN
    reference: str | None = field(default=None, repr=False)  # the module that XLA evaluates; None: the trial's
    stated: Allowances | None = None  # a test file's own bounds, which the measured ones may widen
    unmeasured: str | None = None  # why the allowances cannot be measured
    donated: tuple[int, ...] | None = None  # the inputs that may be overwritten; None: as the module says
    history: tuple[History, int] | None = None  # and this call's step in it
    overall: Allowances | None = None  # beside `allowed`: the bounds on each output's error as a whole
    scale: Allowances | None = None  # and those on its scale
    open: Mapping[int, str] = field(default_factory=dict)  # beside `allowed`: why an output has several right values
    is_extra: bool = False  # at sizes that the case did not choose: it can fail, and is neither evidence nor timed


@dataclass(frozen=True)
class Pattern:
    phase: str
    text: str
    device: str | None = None  # None: every device


@dataclass(frozen=True)
class Refusal:
    """The error that a case expects in place of a result."""

    kinds: tuple[str, ...] = ()  # qualified names of exception classes
    pattern: str = ""

    def is_met_by(self, outcome: Outcome) -> bool:
        """A crash, a hang, a failed reference or an error on the device is never a refusal."""
        return (
            outcome.verdict is Verdict.ERROR
            and outcome.stage is not Stage.REFERENCE
            and outcome.call is None
            and outcome.kind is not Kind.CONNECTION
            and (not self.kinds or not set(self.kinds).isdisjoint(outcome.causes))
            and re.search(self.pattern, outcome.message) is not None
        )


@dataclass(frozen=True, eq=False)
class Trial:
    """A module, and the calls to make in order on one instance of it."""

    module: str = field(repr=False)  # empty if the export failed
    calls: tuple[Call, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    refusal: Refusal | None = None
    timeout: float | None = None
    tolerance: tuple[float | None, float | None] = (None, None)  # the case's own rtol and atol
    stateful: bool = False  # whether a call depends on those before it
    needs_elements: bool = False  # whether agreement on empty outputs is skipped, as evidence of nothing
    located: str = field(default="", repr=False)  # the module with its Python locations
    artifact: Artifact | None = None  # if it has been compiled already
    obstacle: Outcome | None = None  # why there is no module, or why there are no calls
    caveat: str | None = None  # what a pass must say about the module
    ambiguity: Ambiguity = Ambiguity.SKIP
    doubt: Outcome | None = None  # what to say in place of a mismatch, if that is known already
    input_names: tuple[str, ...] = ()  # as the user's function knows them, if it does
    meant_nan: tuple[str, ...] = ()  # the outputs that the case expects to be NaN throughout
    refuses_nan: bool = False  # whether any other such output is red: its inputs were drawn, and could be better
    weights: WeightNames = field(default_factory=dict)  # the inputs of each call that its binary reads as parameters
    constants: Arrays = field(default=(), repr=False)  # the large ones, which `weights` names too
    flags: tuple[str, ...] = ()  # that its compile gets before those of the config
    with_weights: str = field(default="", repr=False)  # of a stored trial: the module that reads them so

    def weights_among(self, inputs: Arrays) -> WeightNames:
        """For a part of the program, which is given some of the same arrays. Like parts get like names."""
        own = {id(call.inputs[position]): name for call in self.calls for position, name in self.weights.items()}
        names = {position: own[id(each)] for position, each in enumerate(inputs) if id(each) in own}
        return {at: name if is_constant(name) else scoped(SCOPE, f"input{at}") for at, name in names.items()}


def timed_calls(trial: Trial) -> list[int]:
    """The numbers of the first call of each function at each size. The rest are on edge values."""
    firsts: dict[tuple[object, ...], int] = {}
    for number, call in enumerate(trial.calls):
        if not call.is_extra:
            firsts.setdefault((call.function, *call.sizes.items()), number)
    return list(firsts.values())


def working_calls(trial: Trial) -> list[int]:
    """The timed calls, without those that only read or set a Program's state."""
    histories = {number: trial.calls[number].history for number in timed_calls(trial)}
    return [number for number, each in histories.items() if not each or each[0].steps[each[1]]["text"] is not None]


def result_paths(count: int) -> tuple[str, ...]:
    return tuple(f"result[{number}]" for number in range(count))
