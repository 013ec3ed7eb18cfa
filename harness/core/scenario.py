"""The data that @scenario records."""

from dataclasses import dataclass

from harness.core.case import Case


@dataclass(frozen=True, eq=False)
class Scenario:
    program: type
    options: Case  # of the scenario's function, with no arguments
    stepwise: bool = False
