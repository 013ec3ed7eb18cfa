"""Decides whether a difference from the reference comes from a choice that StableHLO leaves open."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from harness.core.errors import StageError, UsageError
from harness.core.outcome import Finding
from harness.core.trial import Arrays, Call, Trial, result_paths
from harness.core.values import identical
from harness.ir.choices import Choice, choices_in
from harness.ir.pinning import Pinning, Site, pinning
from harness.oracle.evidence import Evidence, evidence_of
from harness.oracle.invariants import broken_invariant, is_unchecked
from harness.oracle.numerics import error_ratio
from harness.run.made import Made

# A device makes these by its algorithm. The others can change with the threads or the vector width of a kernel.
_STEADY = (Choice.TIES, Choice.EIGENVECTORS, Choice.SINGULAR_VECTORS)


@dataclass(frozen=True)
class Decision:
    """With neither findings nor evidence, the outputs may be right and that cannot be shown."""

    findings: Mapping[int, Finding]  # those that no choice explains, by output
    reason: str = ""  # the choice that explains the others
    evidence: Sequence[Evidence] = ()
    margin: float = 0.0
    notes: tuple[str, ...] = ()
    is_the_users_mistake: bool = False


def with_open_choices(made: Made, bare: Call, findings: Mapping[int, Finding]) -> Decision:
    """`bare` is the call as the reference alone judges it."""
    module = made.bench.oracle.module(made.trial, bare)
    if not choices_in(module):
        return Decision(findings)
    return _given_the_devices_choices(made, bare, module, findings) or _given_other_choices(made, bare, findings)


def _given_the_devices_choices(made: Made, bare: Call, module: str, findings: Mapping[int, Finding]) -> Decision | None:
    """Each choice is checked by its invariants, and all the rest against a reference that chooses alike."""
    oracle, trial = made.bench.oracle, made.trial
    try:
        found = pinning(module)
        if not found.sites:
            return None
        inputs = tuple(bare.inputs[i] for i in found.arguments)
        asking = Trial(found.showing, (Call(inputs, ()),), timeout=trial.timeout, weights=trial.weights_among(inputs))
        shown = made.bench.outputs(asking, made.target)
    except (StageError, UsageError):
        return None
    for site in found.sites:
        if broken := broken_invariant(site, shown, partial(oracle.reference.evaluate, timeout=trial.timeout)):
            return Decision(findings, notes=(f"no open choice explains it: {broken}",))
    operands = [shown[i] for site in found.sites for i in site.operands]
    chosen = tuple(shown[i] for site in found.sites for i in site.pinned)
    paths = (*bare.paths, *result_paths(len(operands)))
    call = Call((*inputs, *chosen), paths, label=bare.label, reference=found.pinned)
    agreement = oracle.compare(trial, call, [*made.outputs, *operands])
    if agreement.findings:
        # A module that shows its choices is another module, and may have made other ones.
        is_repeated = all(map(identical, made.outputs, shown)) or all(site.choice in _STEADY for site in found.sites)
        own = {i: each for i, each in agreement.findings.items() if i in findings}
        return Decision(own or findings) if is_repeated and found.is_whole else None
    if not (sites := _that_chose_otherwise(made, found, inputs, shown)):
        return None
    if unchecked := next((site for site in sites if is_unchecked(site, shown)), None):
        return Decision({}, str(unchecked.choice))
    count = len(bare.paths)
    expected, bounds = oracle.expected(trial, call)[:count], agreement.bounds[:count]
    return Decision(
        {}, str(sites[0].choice), list(evidence_of(bare, expected, bounds, trial.meant_nan)), agreement.margin
    )


def _that_chose_otherwise(made: Made, found: Pinning, inputs: Arrays, shown: Arrays) -> list[Site]:
    own = made.bench.oracle.reference.evaluate(found.showing, inputs, made.trial.timeout)
    return [site for site in found.sites if not all(identical(own[i], shown[i]) for i in site.pinned)]


def _given_other_choices(made: Made, bare: Call, findings: Mapping[int, Finding]) -> Decision:
    """For choices that cannot be seen, as in a loop. A difference is excused only where one of them can make it."""
    oracle, trial = made.bench.oracle, made.trial
    try:
        moved = oracle.moved(trial, made.call)
    except StageError:
        return Decision(findings)
    expected, bounds = oracle.expected(trial, bare), oracle.bounds(trial, bare) if moved else ()
    unexplained = {
        i: finding
        for i, finding in findings.items()
        if i not in moved or not moved[i].explains(error_ratio(made.outputs[i], expected[i], bounds[i].allowed) > 1)
    }
    if unexplained:
        return Decision(unexplained)
    choice = moved[next(iter(findings))].choice
    return Decision({}, str(choice), is_the_users_mistake=choice is Choice.INITIAL_VALUE)
