"""Finds the line at which a program's values first go wrong, by trying its parts on the device."""

import bisect
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from harness.core.errors import StageError, UsageError
from harness.core.failure import Blamed
from harness.core.outcome import Kind, Outcome, Stage, Verdict
from harness.core.target import Target
from harness.core.trial import Arrays, Call, Trial, result_paths
from harness.ir import edits
from harness.ir.blame import Line, lines_of, only_line
from harness.run.made import Bench
from harness.run.piecewise import judged_pieces

_MOST_SECONDS = 120.0


def first_wrong(bench: Bench, trial: Trial, outcome: Outcome, target: Target) -> Blamed:
    """Empty unless the line is known: a guess would send the user to the wrong place."""
    if not trial.located or outcome.call is None:
        return Blamed()
    call = trial.calls[outcome.call]
    outputs = [i for i, path in enumerate(call.paths) if path == outcome.findings[0].output]
    try:
        inlined = edits.inline_calls(edits.as_main(trial.located, call.function))
        needed = edits.keep_results(inlined.text, outputs or range(edits.count_results(inlined.text)))
        if (line := only_line(needed.text)).place or trial.artifact:
            return line
        inputs = [call.inputs[inlined.sources[position]] for position in needed.sources]
        search = _Search(bench, trial, target)
        return search.wrong_piece(needed.text, inputs) or search.last_line_needed(needed.text, inputs) or Blamed()
    except (UsageError, StageError, IndexError):
        return Blamed()


class _Search:
    def __init__(self, bench: Bench, trial: Trial, target: Target) -> None:
        self._bench, self._trial, self._target = bench, trial, target
        self._deadline = time.monotonic() + _MOST_SECONDS

    def _judge_all(self, trials: Sequence[Trial]) -> Iterator[Outcome]:
        outcomes = self._bench.judge_all(trials, self._target)
        for _ in trials:
            if time.monotonic() > self._deadline:
                raise StageError(Verdict.TIMEOUT, Stage.NUMERICS, "the search for the wrong line took too long")
            yield next(outcomes)

    def _alone(self, text: str, inputs: Arrays) -> Trial:
        call = Call(tuple(inputs), result_paths(edits.count_results(text)), donated=tuple(range(len(inputs))))
        timeout, weights = self._trial.timeout, self._trial.weights_among(inputs)
        return Trial(edits.without_locations(text), (call,), timeout=timeout, located=text, weights=weights)

    def wrong_piece(self, text: str, inputs: Arrays) -> Blamed | None:
        """The first that is wrong on the reference's own values. This also looks inside loops."""
        pieces = judged_pieces(self._judge_all, self._bench.oracle, self._alone(text, inputs))
        if wrong := next((each.made for each in pieces if each.is_wrong), None):
            return Blamed(wrong.piece.operation if wrong.piece.is_one_op else "", place=wrong.place)
        return None

    def last_line_needed(self, text: str, inputs: Arrays) -> Blamed | None:
        """For a fault that needs several lines together: the program is right up to this one, and wrong with it."""
        lines: Sequence[Line] = lines_of(text)

        def is_wrong_up_to(number: int) -> bool:
            later = [position for line in lines[number + 1 :] for position in line.positions]
            start = edits.remove_operations(text, later)
            if not edits.count_results(start.text):
                return False
            trial = replace(
                self._alone(start.text, [inputs[i] for i in start.sources]), tolerance=self._trial.tolerance
            )
            return next(self._judge_all([trial])).kind is Kind.VALUES

        if not lines or not is_wrong_up_to(len(lines) - 1):
            return None
        return Blamed(place=lines[bisect.bisect(range(len(lines) - 1), False, key=is_wrong_up_to)].place)
