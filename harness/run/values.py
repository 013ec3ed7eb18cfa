"""Judges the outputs of one call. Before the backend is blamed, every other cause of a difference is ruled out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.core import dtypes
from harness.core.errors import StageError
from harness.core.outcome import Finding, Kind, Stage, Verdict
from harness.core.trial import Ambiguity, Call
from harness.oracle.evidence import Evidence, evidence_of
from harness.oracle.numerics import error_ratio
from harness.oracle.oracle import can_be_evaluated
from harness.oracle.witnesses import hear_witnesses, note_on_xla
from harness.run.made import Made

_CALLS_TRIED_ON_XLA = 4  # of a trial, for the note that jax.jit itself is wrong
_QUANTIZED_NAN = "StableHLO does not say which integer a NaN is quantized to"
_OPS_THAT_JUMP = ("stablehlo.compare", "stablehlo.floor", "stablehlo.ceil", "stablehlo.round", "stablehlo.sign")

Findings = Mapping[int, Finding]  # by output


@dataclass(frozen=True)
class Judgement:
    findings: Sequence[Finding] = ()
    evidence: Sequence[Evidence] = ()  # if there are no findings
    margin: float = 0.0
    notes: tuple[str, ...] = ()
    undecided: str = ""  # why the outputs can be called neither right nor wrong


def judged_values(made: Made) -> Judgement:
    oracle, trial, call = made.bench.oracle, made.trial, made.call
    agreement = oracle.compare(trial, call, made.outputs)
    if agreement.findings:
        judgement = _of_a_difference(made, agreement.findings)
    else:
        evidence = evidence_of(call, oracle.expected(trial, call), agreement.bounds, trial.meant_nan)
        judgement = Judgement((), list(evidence), agreement.margin)
    if not call.expected and can_be_evaluated(call) and call in trial.calls[:_CALLS_TRIED_ON_XLA]:
        return replace(judgement, notes=(*judgement.notes, *note_on_xla(oracle, trial, call)))
    return judgement


def _of_a_difference(made: Made, findings: Findings) -> Judgement:
    oracle, trial, call = made.bench.oracle, made.trial, made.call
    if any(each.kind is Kind.TYPE for each in findings.values()):
        return Judgement(list(findings.values()))
    if call.history:
        return Judgement(list(_witnessed(made, call, findings).values()))
    if not can_be_evaluated(call):
        return _without_a_reference(made, findings)
    try:
        bare = oracle.as_jax_has_it(trial, call)
        unlike_jax = oracle.compare(trial, call, oracle.expected(trial, bare)).findings if call.expected else {}
    except StageError:  # the expected values were given for a program that XLA cannot run
        return Judgement(list(findings.values()))
    if doubtful := {i: each for i, each in findings.items() if i in unlike_jax}:
        others = {i: each for i, each in findings.items() if i not in doubtful}
        return Judgement([*others.values(), *_against_given_values(made, bare, doubtful)])
    if rounded := _by_rounding(made, bare, findings):
        return rounded
    from harness.run.open_choices import with_open_choices  # imports JAX

    decision = with_open_choices(made, bare, findings)
    if decision.findings:
        return Judgement(list(_witnessed(made, bare, decision.findings).values()), notes=decision.notes)
    if trial.ambiguity is Ambiguity.MISMATCH and call.expected:
        return Judgement([_demanded(each, decision.reason) for each in findings.values()])
    if decision.is_the_users_mistake and trial.ambiguity is Ambiguity.ERROR:
        message = (
            f"the device and JAX disagree on an ill-defined program: {decision.reason}. Fix it, or give reference="
        )
        return Judgement([Finding(Kind.OPEN_CHOICE, Verdict.ERROR, Stage.REFERENCE, message)])
    if not decision.evidence:
        return Judgement(undecided=_undecided(findings, decision.reason))
    note = f"it differs from JAX, and is as right: {decision.reason}. The device's own choice was checked"
    return Judgement((), decision.evidence, decision.margin, (note,))


def _by_rounding(made: Made, bare: Call, findings: Findings) -> Judgement | None:
    """A pass, if each difference is a jump that the reference's own rounding can make: an integer, or a branch."""
    oracle, trial, differing = made.bench.oracle, made.trial, {i: made.outputs[i] for i in findings}
    if trial.ambiguity is Ambiguity.MISMATCH or made.call.stated is not None:
        return None
    has_floats = any(dtypes.is_inexact(each.dtype) for each in differing.values())
    if has_floats and (trial.tolerance != (None, None) or not any(op in trial.module for op in _OPS_THAT_JUMP)):
        return None
    if (expected := oracle.rounded_otherwise(trial, bare, differing)) is None:
        return None
    agreement = oracle.compare(trial, replace(bare, expected=tuple(expected)), made.outputs)
    first = next(iter(findings.values()))
    note = (
        f"{first.wrong} of {first.size} elements of {first.output} differ from JAX's, as rounding alone can make them"
    )
    evidence = evidence_of(bare, expected, agreement.bounds, trial.meant_nan)
    return None if agreement.findings else Judgement((), list(evidence), agreement.margin, (note,))


def _without_a_reference(made: Made, findings: Findings) -> Judgement:
    """A stored call says which of its outputs are open."""
    why_open = {i: _QUANTIZED_NAN for i in findings if _differs_only_at_quantized_nans(made, i)} | dict(made.call.open)
    if wrong := [each for i, each in findings.items() if i not in why_open]:
        return Judgement(wrong)
    return Judgement(undecided=_undecided(findings, why_open[next(iter(findings))]))


def _differs_only_at_quantized_nans(made: Made, output: int) -> bool:
    """XLA cannot run a quantized module, so other choices cannot be tried on one."""
    call = made.call
    are_nan = [each != each for each in call.inputs if (each != each).any()]
    if not (are_nan and call.allowed and "stablehlo.uniform_quantize" in made.trial.module):
        return False
    is_wrong = error_ratio(made.outputs[output], call.expected[output], call.allowed[output]) > 1
    return any(each.shape != is_wrong.shape for each in are_nan) or not is_wrong[~np.any(are_nan, 0)].any()


def _undecided(findings: Findings, reason: str) -> str:
    paths = ", ".join(each.output for each in list(findings.values())[:3])
    return f"the results differ in {paths}, and more than one is right: {reason}"


def _witnessed(made: Made, bare: Call, findings: Findings) -> Findings:
    """A case's own reference= that agrees with JAX is a witness already."""
    if made.trial.ambiguity is Ambiguity.MISMATCH and all(i < len(made.call.expected) for i in findings):
        return findings
    hearing = hear_witnesses(made.bench.oracle, made.trial, bare, made.outputs, findings.keys())
    if hearing.confirmed_by:
        return findings
    lead = f"the device and the reference differ, and it is not known which is right: {hearing.dispute}"
    return {i: _as(Kind.DISPUTED, lead, each, Verdict.ERROR, Stage.REFERENCE) for i, each in findings.items()}


def _against_given_values(made: Made, bare: Call, findings: Findings) -> list[Finding]:
    """For outputs where JAX, too, differs from the values that the case or its files expect."""
    oracle, trial = made.bench.oracle, made.trial
    source = "the case's reference=" if trial.ambiguity is Ambiguity.MISMATCH else "the expected values that were given"
    source += "" if trial.tolerance == (None, None) else ", or its rtol= and atol="
    unlike_jax = oracle.compare(replace(trial, tolerance=(None, None)), bare, made.outputs).findings
    found = [
        replace(each, message=f"{each.message}\nJAX gives other values again, so look at {source} too")
        for i, each in findings.items()
        if i in unlike_jax
    ]
    if like_jax := {i: each for i, each in findings.items() if i not in unlike_jax}:
        witness = hear_witnesses(oracle, trial, bare, made.outputs, like_jax.keys()).confirmed_by
        agreeing = f"the device, the program evaluated op by op and {witness}" if witness else "the device and JAX"
        lead = f"the likely fault is in {source}: {agreeing} agree with each other"
        found += [_as(Kind.REFERENCE, lead, each) for each in like_jax.values()]
    return found


def _demanded(finding: Finding, reason: str) -> Finding:
    return _as(Kind.OPEN_CHOICE, f"the case's reference= demands one of several right answers: {reason}", finding)


def _as(kind: Kind, lead: str, finding: Finding, verdict: Verdict | None = None, stage: Stage | None = None) -> Finding:
    message = f"{lead}\n{finding.message}"
    return replace(
        finding, kind=kind, message=message, verdict=verdict or finding.verdict, stage=stage or finding.stage
    )
