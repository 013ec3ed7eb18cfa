"""Follows each case on each device from run to run: what is new, what is fixed, and since when."""

from collections.abc import Sequence

from msgspec import Struct, structs

from harness.core.outcome import Stage, Verdict
from harness.core.result import Result
from harness.report.summaries import Entry, Summary, key_of, state_of

FLAKY_WINDOW = 30  # the last so many results of a case
_MACHINES_KEPT = 8
_LONGEST_MESSAGE = 200


class Flip(Struct, array_like=True):
    """A change between passing and failing."""

    ordinal: int  # how many results the case had had
    run: int
    is_unexplained: bool  # the versions, the commit and the flags were the same


class Track(Struct, array_like=True):
    """One case on one device of one machine."""

    seen: int = -1  # the last run that had it
    judged: int = -1  # the last run that passed, compiled or failed it
    judgements: int = 0
    state: str = ""
    verdict: Verdict = Verdict.SKIPPED
    stage: Stage = Stage.EXPORT
    first_bad: int | None = None
    last_pass: int | None = None
    last_compile: int | None = None
    is_idle: bool = False
    is_gone: bool = False
    flips: tuple[Flip, ...] = ()

    @property
    def is_red(self) -> bool:
        return self.first_bad is not None and self.state != "known" and not self.is_gone

    @property
    def last_good(self) -> int | None:
        """A run that only compiled the case says nothing about a failure that needs the device."""
        return self.last_pass if self.stage.needs_device else self.last_compile

    @property
    def recent_flips(self) -> list[Flip]:
        return [flip for flip in self.flips if self.judgements - flip.ordinal < FLAKY_WINDOW]

    @property
    def is_flaky(self) -> bool:
        flips = self.recent_flips
        return len(flips) >= 3 or sum(flip.is_unexplained for flip in flips) >= 2

    def entry(self, key: str, message: str = "") -> Entry:
        device, _, node_id = key.partition("\n")
        first_line = message.strip().partition("\n")[0][:_LONGEST_MESSAGE]
        return Entry(node_id, device, self.state, first_line, self.first_bad, self.last_good, self.is_flaky)


Tracks = dict[str, dict[str, Track]]  # by machine, the most recent last; then by key


def follow(tracks: Tracks, runs: Sequence[Summary], results: Sequence[Result]) -> None:
    """Applies the results of the last of the runs, and fills in that run's lists."""
    summary, position = runs[-1], len(runs) - 1
    own = tracks[summary.machine] = tracks.pop(summary.machine, {})
    for machine in list(tracks)[:-_MACHINES_KEPT]:
        del tracks[machine]
    others = list(tracks.values())[-2::-1]
    for result in results:
        key = key_of(result)
        if (track := own.get(key)) is None:
            track = own[key] = _borrowed(others, key)
        track.seen, track.is_gone = position, False
        if track.state == result.verdict == "pass" and not result.fixed:  # nearly every result, so it takes no call
            track.judged = track.last_pass = track.last_compile = position
            track.judgements, track.is_idle = track.judgements + 1, False
        elif result.verdict.is_failure:
            _fail(track, key, result, runs)
        elif _is_evidence(track, result.verdict):
            _succeed(track, key, result, runs, others)
        elif track.verdict is Verdict.PASS and not track.is_idle:
            track.is_idle = True
            summary.idle.add(Entry(result.id, result.device, state_of(result), result.message[:_LONGEST_MESSAGE]))
    for listing in (summary.broken, summary.standing, summary.fixed):
        listing.entries.sort(key=lambda entry: (entry.state in ("known", "pass", "compiled"), entry.id))
    if not summary.partial and summary.kind == "cases":
        _mark_gone(own, runs, results)
    summary.uncovered = sum(track.judged != position and track.is_red for track in own.values())


def _borrowed(others: Sequence[dict[str, Track]], key: str) -> Track:
    """A new CI runner starts from what another machine knew, or every old failure would be new again."""
    known = next((tracks[key] for tracks in others if key in tracks), None)
    return structs.replace(known, judgements=0, flips=()) if known else Track()


def _is_evidence(track: Track, verdict: Verdict) -> bool:
    if verdict is Verdict.COMPILED:
        return not track.stage.needs_device if track.first_bad is not None else track.verdict is not Verdict.PASS
    return verdict is Verdict.PASS


def _record(track: Track, result: Result, runs: Sequence[Summary], flips: bool) -> None:
    if flips and track.judgements:
        flip = Flip(track.judgements + 1, len(runs) - 1, runs[track.judged].setup == runs[-1].setup)
        track.flips = (*track.recent_flips, flip)
    track.judged, track.judgements, track.is_idle = len(runs) - 1, track.judgements + 1, False
    track.state, track.verdict, track.stage = state_of(result), result.verdict, result.stage


def _fail(track: Track, key: str, result: Result, runs: Sequence[Summary]) -> None:
    summary, was_failing = runs[-1], track.first_bad is not None
    was_good = not was_failing and (track.verdict is Verdict.PASS or not result.stage.needs_device)
    was_good = was_good and track.judged >= 0
    is_alike = was_failing and track.state != "known" and (track.verdict, track.stage) == (result.verdict, result.stage)
    _record(track, result, runs, flips=was_good)
    if not was_failing:
        track.first_bad = len(runs) - 1
    is_new = was_good if result.known else not is_alike
    (summary.broken if is_new else summary.standing).add(track.entry(key, result.message))
    summary.newly_red += is_new and not result.known
    summary.still_failing += not is_new and not result.known


def _succeed(
    track: Track, key: str, result: Result, runs: Sequence[Summary], others: Sequence[dict[str, Track]]
) -> None:
    summary, position = runs[-1], len(runs) - 1
    is_fixed = track.first_bad is not None and track.judgements > 0  # another machine's failure is not fixed here
    is_newly_stale = result.fixed and track.state != "stale"
    _record(track, result, runs, flips=is_fixed)
    if is_fixed or is_newly_stale:
        summary.fixed.add(track.entry(key, (result.reason or "") if result.fixed else ""))
        summary.newly_red += is_newly_stale
        for tracks in others:  # what they remember is out of date, and would hide a relapse
            if key in tracks and tracks[key].first_bad is not None:
                del tracks[key]
    track.first_bad, track.last_compile = None, position
    if result.verdict is Verdict.PASS:
        track.last_pass = position


def _mark_gone(own: dict[str, Track], runs: Sequence[Summary], results: Sequence[Result]) -> None:
    """A case is gone only if this run looked where it was: at its file, or with the same arguments."""
    summary = runs[-1]
    missing = [(key, track) for key, track in own.items() if track.seen != len(runs) - 1 and not track.is_gone]
    files = {key_of(result).partition("::")[0] for result in results} if missing else set()
    for key, track in missing:
        is_same_command = summary.arguments and summary.arguments == runs[track.seen].arguments
        if key.partition("::")[0] in files or (is_same_command and key.partition("\n")[0] in summary.devices):
            track.is_gone = True
            summary.gone.add(track.entry(key))
