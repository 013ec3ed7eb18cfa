"""Checks a program piece by piece, each on the reference's own values, so that rounding errors do not add up."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from harness.core.errors import StageError, UsageError
from harness.core.outcome import Finding, Kind, Outcome, PieceResult, Stage, Verdict, joined
from harness.core.trial import Ambiguity, Trial
from harness.ir.cutting import cut
from harness.oracle.evidence import advice_on_width, is_coarse, shows_little
from harness.oracle.oracle import Oracle
from harness.run.piece_calls import PieceCall, Player

_SURELY_WRONG = 1e30  # for an infinite margin, which JSON cannot hold
_BEFORE_THE_BACKEND = (Stage.REFERENCE, Stage.EXPORT)

JudgeAll = Callable[[Sequence[Trial]], Iterable[Outcome]]


@dataclass(frozen=True)
class Judged:
    made: PieceCall
    outcome: Outcome
    trial: Trial  # that gave the outcome

    @property
    def is_wrong(self) -> bool:
        return bool(_wrong_values(self.outcome))


def _wrong_values(outcome: Outcome) -> list[Finding]:
    """What else a piece does, such as a write outside its buffer, is found in the whole program."""
    return [each for each in outcome.findings if each.kind in (Kind.VALUES, Kind.TYPE)]


def with_pieces(judge: JudgeAll, oracle: Oracle, trial: Trial, whole: Outcome) -> Outcome:
    """The outcome of the whole program, with what its pieces add to it.

    A failure of the whole may be a known one, so it does not keep the pieces from being checked.
    """
    has_failed = any(each.kind.is_the_backends and each.stage not in _BEFORE_THE_BACKEND for each in whole.findings)
    if not (whole.has_agreed or whole.actual or has_failed) or not trial.calls:
        return whole
    if trial.stateful or trial.artifact or trial.refusal:
        kind = "keeps state" if trial.stateful else "is already compiled" if trial.artifact else "is refused"
        return _with_hint(whole, f"not checked piece by piece: the program {kind}")
    try:
        judged = judged_pieces(judge, oracle, trial)
    except (UsageError, StageError) as error:
        return _with_hint(whole, f"not checked piece by piece: {str(error).splitlines()[0]}")
    if is_coarse(whole) and whole.weakness:
        whole = replace(
            whole, message=shows_little(whole.verdict, whole.weakness, advice_on_width(trial, was_cut=True))
        )
    outcome = _concluded(trial, whole, judged)
    return replace(outcome, pieces=tuple(_result(oracle, each) for each in judged))


def judged_pieces(judge: JudgeAll, oracle: Oracle, trial: Trial) -> list[Judged]:
    """In the order in which the program meets them. Raises UsageError or StageError if it cannot be cut or played."""
    player = Player(oracle.reference, trial, cut(trial.located or trial.module))
    made = [each for call in trial.calls if not call.is_extra for each in player.calls(call)]
    by_module: dict[
        tuple[object, ...], list[PieceCall]
    ] = {}  # the layers of a model, and the turns of a loop, share theirs
    for each in made:
        by_module.setdefault((each.piece.module, *trial.weights_among(each.call.inputs).items()), []).append(each)
    found = {each.made: each for each in _judged(judge, list(by_module.values()), trial)}
    return [found[each] for each in made]


def _judged(judge: JudgeAll, groups: Sequence[Sequence[PieceCall]], program: Trial) -> Iterator[Judged]:
    """Each group is the calls of one module. A call that a failure before it kept from being made is tried again."""
    trials = [
        Trial(
            first.piece.module,
            (first.call, *(each.call for each in rest)),
            timeout=program.timeout,
            weights=program.weights_among(first.call.inputs),
            located=first.piece.located,
        )
        for first, *rest in groups
    ]
    unmade: list[PieceCall] = []
    for group, trial, whole in zip(groups, trials, judge(trials), strict=True):
        outcomes = [replace(each, rewrites=whole.rewrites) for each in whole.calls] or [whole] * (len(group) == 1)
        for each, outcome in zip(group, outcomes, strict=False):
            yield Judged(each, outcome, replace(trial, located=each.piece.located))
        unmade += group[len(outcomes) :]
    if unmade:
        yield from _judged(judge, [[each] for each in unmade], program)


def _result(oracle: Oracle, judged: Judged) -> PieceResult:
    outcome, margin = judged.outcome, judged.outcome.margin
    if judged.is_wrong and outcome.call is not None:
        margin = min(
            oracle.compare(judged.trial, judged.trial.calls[outcome.call], outcome.actual).margin, _SURELY_WRONG
        )
    return PieceResult(judged.made.name, judged.made.place, margin, outcome.resolution)


def _concluded(trial: Trial, whole: Outcome, judged: Sequence[Judged]) -> Outcome:
    count = len(judged)
    if lost := next((each.outcome for each in judged if each.outcome.kind is Kind.CONNECTION), None):
        return lost
    if any(each.is_wrong for each in judged):
        return _blaming(whole, judged)
    if missed := [each for each in judged if not each.outcome.has_agreed]:
        first = missed[0].outcome
        cause = f"{missed[0].made.name}: {first.verdict} at {first.stage}: {first.message.splitlines()[0]}"
        return _with_hint(
            whole, f"{len(missed)} of {count} pieces could not be checked on their own. The first is {cause}"
        )
    if not whole.has_agreed:
        is_at_a_seam = whole.kind is Kind.VALUES
        return _with_hint(
            whole, f"each of its {count} pieces is right" + is_at_a_seam * ", so the fault arises where they are joined"
        )
    if not is_coarse(whole):
        return whole
    if coarse := next((each for each in judged if is_coarse(each.outcome)), None):
        reason = coarse.outcome.weakness
        return _with_hint(whole, f"its {count} pieces pass, but one shows little too: {coarse.made.name}: {reason}")
    if trial.ambiguity is Ambiguity.MISMATCH:
        return _with_hint(whole, f"its {count} pieces agree with JAX, which shows nothing about the case's reference=")
    resolution = max((each.outcome.resolution or 0.0 for each in judged), default=0.0)
    message = f"the whole shows little, but its {count} pieces pass, at a resolution of {resolution:.2g} or better"
    return replace(whole, verdict=Verdict.PASS, message=message, weak=False, weakness="", resolution=resolution)


def _blaming(whole: Outcome, judged: Sequence[Judged]) -> Outcome:
    """A wrong whole keeps its first lines, by which a known issue recognises it."""
    first, *others = [_wrong_piece(each, number, len(judged)) for number, each in enumerate(judged) if each.is_wrong]
    if whole.has_agreed:
        return replace(joined([first, *others]), rewrites=whole.rewrites)
    outcome = replace(joined([whole, first, *others]), rewrites=whole.rewrites, hints=whole.hints)
    if not whole.actual:
        return outcome if outcome.wrong_piece else _with_hint(outcome, f"and {first.message}")
    return replace(outcome, message=f"{whole.message}\n{first.message}", wrong_piece=first.wrong_piece)


def _wrong_piece(wrong: Judged, number: int, count: int) -> Outcome:
    depth, made = f"at piece {number + 1} of {count}", wrong.made
    message = "\n".join([f"{depth}: {wrong.outcome.message}", f"the first wrong piece is {made.name}", *made.place])
    found = tuple(
        replace(each, kind=Kind.PIECE, at=made.name, message=f"{depth}: {each.message}")
        for each in _wrong_values(wrong.outcome)
    )
    piece = replace(wrong.outcome, message=message, found=found)
    return Outcome(Verdict.MISMATCH, Stage.NUMERICS, message, found=found, wrong_piece=(wrong.trial, piece))


def _with_hint(outcome: Outcome, hint: str) -> Outcome:
    return replace(outcome, hints=(*outcome.hints, hint))
