"""Checks a program piece by piece, each on the reference's own values, so that rounding errors do not add up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from harness.core.errors import StageError, UsageError
from harness.core.outcome import Outcome, PieceResult, Stage, Verdict
from harness.core.trial import Ambiguity, Trial
from harness.ir.cutting import cut
from harness.oracle.evidence import is_coarse
from harness.oracle.oracle import Oracle
from harness.run.piece_calls import PieceCall, Player

_MOST_WRONG = 2  # in a batch. Each costs a fresh worker, and only the first is reported
_SURELY_WRONG = 1e30  # for an infinite margin, which JSON cannot hold

Judge = Callable[[Trial], Outcome]


@dataclass(frozen=True)
class _Judged:
    made: PieceCall
    outcome: Outcome
    trial: Trial  # that gave the outcome

    @property
    def is_wrong(self) -> bool:
        return self.outcome.verdict is Verdict.MISMATCH


def with_pieces(judge: Judge, oracle: Oracle, trial: Trial, whole: Outcome) -> Outcome:
    """The outcome of the whole program, with what its pieces add to it."""
    if not whole.has_agreed and not whole.actual:
        return whole
    if trial.stateful or trial.artifact or trial.refusal:
        kind = "keeps state" if trial.stateful else "is already compiled" if trial.artifact else "is refused"
        return _with_hint(whole, f"not checked piece by piece: the program {kind}")
    try:
        program = cut(trial.located or trial.module)
        player = Player(oracle.reference, trial, program)
        calls = trial.calls if whole.call is None else [trial.calls[whole.call]]
        made = [each for call in calls for each in player.calls(call)]
    except (UsageError, StageError) as error:
        return _with_hint(whole, f"not checked piece by piece: {str(error).splitlines()[0]}")
    found: dict[PieceCall, _Judged] = {}
    for number, module in enumerate(program.batches):
        members = [each for each in made if each.piece.batch == number]
        judged = _judged(judge, Trial(module, timeout=trial.timeout), members)
        found |= {each.made: each for each in _until_enough_are_wrong(judged)}
    results = [_result(oracle, found[each]) if each in found else PieceResult(each.name, each.place) for each in made]
    outcome = _concluded(trial, whole, [found[each] for each in made if each in found], len(made))
    return replace(outcome, pieces=tuple(results))


def _judged(judge: Judge, together: Trial, made: Sequence[PieceCall]) -> Iterator[_Judged]:
    """One compile serves them all. The engine stops at a call that fails, so it is then given those that follow."""
    while made:
        trial = replace(together, calls=tuple(each.call for each in made))
        outcome = judge(trial)
        yield from (_Judged(each, agreed, trial) for each, agreed in zip(made, outcome.agreed, strict=False))
        made = made[len(outcome.agreed) :]
        if made and outcome.call is None:  # some piece does not compile, or has no reference
            yield from (_alone(judge, together, each) for each in made)
            return
        if made:
            alone = _alone(judge, together, made[0])
            needs_the_others = outcome.verdict is Verdict.MISMATCH and alone.outcome.has_agreed
            yield _Judged(made[0], outcome, trial) if needs_the_others else alone
            made = made[1:]


def _alone(judge: Judge, together: Trial, made: PieceCall) -> _Judged:
    calls = (replace(made.call, function="main"),)
    trial = replace(
        together, module=made.piece.module, located=made.piece.located, calls=calls, ambiguity=Ambiguity.SKIP
    )
    return _Judged(made, judge(trial), trial)


def _until_enough_are_wrong(judged: Iterator[_Judged]) -> Iterator[_Judged]:
    wrong = 0
    for each in judged:
        yield each
        wrong += each.is_wrong
        if wrong == _MOST_WRONG:
            return


def _result(oracle: Oracle, judged: _Judged) -> PieceResult:
    outcome, margin = judged.outcome, judged.outcome.margin
    if judged.is_wrong and outcome.call is not None:
        margin = min(
            oracle.compare(judged.trial, judged.trial.calls[outcome.call], outcome.actual).margin, _SURELY_WRONG
        )
    return PieceResult(judged.made.name, judged.made.place, margin, outcome.resolution)


def _concluded(trial: Trial, whole: Outcome, judged: Sequence[_Judged], count: int) -> Outcome:
    if wrong := next((each for each in judged if each.is_wrong), None):
        return _blaming(whole, wrong, f"piece {judged.index(wrong) + 1} of {count}")
    if missed := [each for each in judged if not each.outcome.has_agreed]:
        first = missed[0].outcome
        cause = f"{missed[0].made.name}: {first.verdict} at {first.stage}: {first.message.splitlines()[0]}"
        return _with_hint(
            whole, f"{len(missed)} of {count} pieces could not be checked on their own. The first is {cause}"
        )
    if not whole.has_agreed:
        return _with_hint(whole, f"each of its {count} pieces is right, so the fault arises where they are joined")
    if not is_coarse(whole):
        return whole
    if coarse := next((each for each in judged if is_coarse(each.outcome)), None):
        reason = coarse.outcome.message.partition(". Try")[0]
        return _with_hint(whole, f"its {count} pieces pass, but one shows little too: {coarse.made.name}: {reason}")
    if trial.ambiguity is Ambiguity.MISMATCH:
        return _with_hint(whole, f"its {count} pieces agree with JAX, which shows nothing about the case's reference=")
    resolution = max((each.outcome.resolution or 0.0 for each in judged), default=0.0)
    message = f"the whole shows little, but its {count} pieces pass, at a resolution of {resolution:.2g} or better"
    return replace(whole, verdict=Verdict.PASS, message=message, weak=False, resolution=resolution)


def _blaming(whole: Outcome, wrong: _Judged, depth: str) -> Outcome:
    """A wrong whole keeps its first lines, by which a known issue recognises it."""
    naming = "\n".join([f"the first wrong piece is {wrong.made.name}", *wrong.made.place])
    piece = replace(wrong.outcome, message=f"at {depth}: {wrong.outcome.message}\n{naming}")
    message = piece.message if whole.has_agreed else f"{whole.message}\n{piece.message}"
    return Outcome(Verdict.MISMATCH, Stage.NUMERICS, message, rewrites=whole.rewrites, wrong_piece=(wrong.trial, piece))


def _with_hint(outcome: Outcome, hint: str) -> Outcome:
    return replace(outcome, hints=(*outcome.hints, hint))
