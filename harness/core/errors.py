"""The kinds of error: the user's mistake, a program that failed at some stage, and one that cannot be tried."""

import contextlib
import difflib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.core.outcome import Finding, Kind, Outcome, Stage, Verdict


class UsageError(ValueError):
    """Bad input. The message names the cause and the fix, and is shown with no traceback."""


class NewerFormat(UsageError):
    def __init__(self, path: Path, found: int, newest: int) -> None:
        super().__init__(f"{path} has format {found}, and this harness reads up to format {newest}; upgrade harness")


class StageError(RuntimeError):
    """A program failed at one stage: the compiler or the runtime refused it, crashed or hung.

    Args:
        verdict: How it ended, such as `error`, `crash` or `timeout`.
        stage: Where it ended, such as `compile`, `load` or `run`.
        message: What went wrong.
        log: The tool's whole output.
        kind: The kind of finding, where the verdict does not tell it.

    Attributes:
        outcome: Has the `verdict`, the `stage`, the `message` and the `log`.
    """

    def __init__(self, verdict: Verdict, stage: Stage, message: str, log: str = "", kind: Kind | None = None) -> None:
        super().__init__(f"{verdict} at {stage}: {message}")
        found = (Finding(kind, verdict, stage, message),) if kind else ()
        self.outcome = Outcome(verdict, stage, message, log, found=found)

    @classmethod
    def of(cls, outcome: Outcome) -> "StageError":
        """Returns the error for a failure that has an outcome already.

        Args:
            outcome: The failure.
        """
        error = cls(outcome.verdict, outcome.stage, outcome.message)
        error.outcome = outcome
        return error


class Unsupported(Exception):
    """A backend does not claim to run such a program, so the case is skipped."""

    def at(self, stage: Stage) -> StageError:
        return StageError(Verdict.SKIPPED, stage, str(self))


def reached(outcome: Outcome) -> Outcome:
    """For a search, which would take a lost connection for a finding. Any other outcome is returned as it is."""
    for lost in (each for each in outcome.findings if each.kind is Kind.CONNECTION):
        raise UsageError(f"{lost.message}\nThat says nothing about the program. Run this again once it is back")
    return outcome


def missing_extra(feature: str, package: str, extra: str) -> UsageError:
    return UsageError(f"{feature} needs {package}: install harness with its extra [{extra}], or pip install {package}")


def too_deep(error: BaseException) -> BaseException:
    """Python's word for this names neither the cause nor the fix. Any other error is returned as it is."""
    if not any(isinstance(each, RecursionError) for each in (error, error.__cause__)):  # jaxlib wraps it
        return error
    return UsageError(
        f"a pytree is nested too deeply, or a function calls itself without end: Python's limit is "
        f"{sys.getrecursionlimit():,} levels. Keep the leaves in a flat list or dict"
    )


@contextlib.contextmanager
def refusing_deep_trees() -> Iterator[None]:
    try:
        yield
    except (RecursionError, SystemError) as error:
        raise too_deep(error) from None


def qualified_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> UsageError:
    """An error that suggests the nearest valid name and lists them all."""
    names = [str(each) for each in valid]
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return UsageError(f"unknown {kind} {name!r}.{hint} Valid: {listing or 'none'}")
