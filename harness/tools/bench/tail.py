"""The 99th percentile of a call, and the latency that a case allows it."""

from dataclasses import replace

from harness.core.benchmark import show_seconds
from harness.core.outcome import Finding, Kind, Outcome, Stage, Verdict, failure_with
from harness.core.target import Target
from harness.core.timing import TAIL_CALLS, TAIL_SECONDS, Stopwatch
from harness.core.trial import Trial
from harness.run.engine import Engine

_CALLS = 500
_MOST_SECONDS, _MOST_SECONDS_TO_JUDGE = 1.0, 30.0


def timed_for_its_tail(engine: Engine, trial: Trial, target: Target, last: Outcome, latency: float | None) -> Outcome:
    """`last` is a round's outcome, whose artifact is timed again. A round has too few calls for a percentile."""
    longest = max(figures.get("run_seconds", 0) for figures in last.timings.values())
    is_open = latency is not None and longest <= latency
    budget = min(_CALLS * longest, _MOST_SECONDS_TO_JUDGE if is_open else _MOST_SECONDS)
    budget = min(budget, engine.settings.limits(trial.timeout).seconds)
    return engine.judge(replace(trial, artifact=last.artifact), target, Stopwatch(budget))


def unjudged_latency(target: Target, passed: Outcome) -> Outcome:
    """A pass would say that the limit holds."""
    why = "is emulated" if target.is_emulated else "cannot time a call"
    message = f"the results are right, but latency= was not judged: {target.device_name} {why}"
    return Outcome(Verdict.SKIPPED, Stage.RUN, message, rewrites=passed.rewrites)


def over_latency(trial: Trial, timed: Outcome, latency: float) -> Outcome | None:
    findings = []
    for number, figures in timed.timings.items():
        if figures.get(TAIL_SECONDS, 0) > latency:
            call = trial.calls[number]
            tail, median = show_seconds(figures[TAIL_SECONDS]), show_seconds(figures["run_seconds"])
            message = f"at {call.label}: " * bool(call.label) + (
                f"the results are right, but the 99th percentile of a call is {tail}, and latency= allows "
                f"{show_seconds(latency)}. The median of these {figures[TAIL_CALLS]:,.0f} calls is {median}"
            )
            findings.append(Finding(Kind.LATENCY, Verdict.TIMEOUT, Stage.RUN, message, at=call.label))
    hint = "`harness profile` shows where the time goes, and `harness tune` looks for a faster config"
    return failure_with(findings, hints=(hint,), rewrites=timed.rewrites) if findings else None
