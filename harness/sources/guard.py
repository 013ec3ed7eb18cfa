"""Contains the user's Python: an exception or a hang in it costs one case."""

import contextlib
import signal
import threading
import traceback
from collections.abc import Iterator

from harness.core.errors import StageError, UsageError
from harness.core.outcome import Stage, Verdict

# The case timeout is meant for IREE. JAX's first trace alone can take longer than a tight one.
LEAST_JAX_SECONDS = 20.0


class _OutOfTime(BaseException):
    """Not an Exception, so that the user's own handlers let it through."""


@contextlib.contextmanager
def user_code(stage: Stage, seconds: float) -> Iterator[None]:
    seconds = max(seconds, LEAST_JAX_SECONDS)
    try:
        with _alarm(seconds):
            yield
    except _OutOfTime:
        message = f"the case's Python did not finish within {seconds:g} s"
        raise StageError(Verdict.TIMEOUT, stage, message, traceback.format_exc()) from None
    except StageError:
        raise
    except (Exception, SystemExit) as error:
        raise StageError(Verdict.ERROR, stage, describe(error), traceback.format_exc()) from error


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
    return "\n".join(line[:500] for line in text.strip().splitlines()[:6])


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    is_free = threading.current_thread() is threading.main_thread() and not signal.getitimer(signal.ITIMER_REAL)[0]
    if not is_free:
        yield
        return

    def ring(*_: object) -> None:
        raise _OutOfTime

    previous = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
