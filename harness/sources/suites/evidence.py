"""What the trials of all suites have in common."""

from dataclasses import replace

from harness.core.trial import Call, Trial
from harness.oracle.numerics import stated_allowance


def for_a_suite(trial: Trial) -> Trial:
    """Results within the floor pass without a float64 evaluation, and empty results prove nothing."""

    def calls() -> list[Call]:
        return [
            call
            if call.sufficient or call.canonical
            else replace(call, sufficient=[stated_allowance(value) for value in call.expected])
            for call in trial.calls()
        ]

    return replace(trial, calls=calls, needs_elements=True)
