"""Child processes that cannot outlive us, hang us or eat the machine's memory."""

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.errors import StageError
from harness.core.outcome import Kind, Stage, Verdict

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
_POLL_SECONDS = 0.2
_KEPT_OUTPUT = 2**18


@dataclass(frozen=True)
class Limits:
    seconds: float = 120.0
    memory: int | None = None  # resident bytes
    abandoned: threading.Event | None = field(default=None, repr=False, compare=False)  # set from another thread


class Abandoned(Exception):
    """Nobody waits for the child's work any more."""


@dataclass(frozen=True)
class Exit:
    status: int  # negative: the signal that killed it
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_bytes: int = 0

    @property
    def signal_name(self) -> str | None:
        # A shell wrapper passes a signal on as 128 + n, and a Python one as 256 - n.
        numbers = {member.value: member.name for member in signal.Signals if member.value < 32}
        return next(
            (numbers[n] for n in (-self.status, self.status - 128, 256 - self.status) if n > 1 and n in numbers), None
        )

    def __str__(self) -> str:
        return f"died of {self.signal_name}" if self.signal_name else f"exited with status {self.status}"


def out_of_time(title: str, stage: Stage, limits: Limits, output: str) -> StageError:
    return StageError(Verdict.TIMEOUT, stage, f"{title} did not finish within {limits.seconds:g} s", output)


def out_of_memory(title: str, stage: Stage, limits: Limits, output: str) -> StageError:
    message = f"{title} was stopped at the memory limit of {(limits.memory or 0) / 2**30:g} GiB"
    return StageError(Verdict.CRASH, stage, message, output, Kind.OUT_OF_MEMORY)


def crash_of(title: str, stage: Stage, ending: Exit, output: str) -> StageError:
    message = "\n".join([f"{title} {ending}", *output.strip().splitlines()[-1:]])
    return StageError(Verdict.CRASH, stage, message, output)


class Child:
    """A supervised command, with its output in a temporary file."""

    def __init__(
        self,
        title: str,
        command: Sequence[str],
        *,
        pass_fds: Sequence[int] = (),
        env: Mapping[str, str] | None = None,
        pipe: socket.socket | None = None,
    ) -> None:
        """With a `pipe` for its standard input and output, only its errors go to the file."""
        self.title = title
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115  (closed with the child)
        self.lifeline, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", _SUPERVISOR, str(theirs.fileno()), *command],
                stdin=pipe.fileno() if pipe else subprocess.DEVNULL,
                stdout=pipe.fileno() if pipe else self._output,
                stderr=self._output,
                pass_fds=(theirs.fileno(), *pass_fds),
                process_group=0,  # not a session, which Linux would schedule apart and so exempt from nice
                env=env,
            )

    def wait_for(self, channel: socket.socket, event: int, stage: Stage, limits: Limits, started: float) -> None:
        """Blocks until the socket is ready. Raises StageError once the child is past a limit."""
        with selectors.PollSelector() as selector:
            selector.register(channel, event)
            while True:
                left = started + limits.seconds - time.monotonic()
                if selector.select(min(max(left, 0), _POLL_SECONDS)):
                    return
                if limits.abandoned and limits.abandoned.is_set():
                    raise Abandoned
                if left <= 0:
                    raise out_of_time(self.title, stage, limits, self.output())
                if limits.memory and self._resident_bytes() > limits.memory:
                    raise out_of_memory(self.title, stage, limits, self.output())

    def wait(self, stage: Stage, limits: Limits) -> Exit:
        self.wait_for(self.lifeline, selectors.EVENT_READ, stage, limits, time.monotonic())
        try:
            report = self.lifeline.recv(256).split()
        except ConnectionResetError:  # the supervisor was killed before it had read a signal's number
            report = []
        if not report:
            return Exit(self._process.wait())
        return Exit(int(report[0]), float(report[1]), float(report[2]), int(report[3]))

    def send_signal(self, number: int) -> None:
        """The supervisor passes it on to the command."""
        with contextlib.suppress(ConnectionError):  # whoever waits for the child finds out how it ended
            self.lifeline.send(bytes([number]))

    def _resident_bytes(self) -> int:
        import psutil  # not needed without a memory limit, so a host with only the runtime can do without it

        total = 0
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self._process.pid).children(recursive=True):
                total += process.memory_info().rss
        return total

    def output(self, limit: int = _KEPT_OUTPUT) -> str:
        """What it has printed; of a flood, the two ends."""
        descriptor = self._output.fileno()
        size = os.fstat(descriptor).st_size
        text = os.pread(descriptor, min(size, limit), 0)
        if size > limit:
            text = text[: limit // 2] + b"\n[...]\n" + os.pread(descriptor, limit // 2, size - limit // 2)
        return text.decode(errors="replace")

    def close(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self.lifeline.close()
        self._output.close()


def run_tool(
    title: str, command: Sequence[str], stage: Stage, limits: Limits, env: Mapping[str, str] | None = None
) -> tuple[Exit, str]:
    """Runs a command to its end, and returns how it ended and what it printed.

    Args:
        title: What messages call it, such as "the compiler".
        command: The program and its arguments.
        stage: The stage at which a failure is reported.
        limits: The seconds and the memory that it may take.
        env: Defaults for its environment.

    Raises:
        StageError: If it passes a limit.
    """
    # On a crash, looking up symbols takes seconds, and the wheels are stripped.
    env = {**(env or {}), **os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"}
    with contextlib.closing(Child(title, command, env=env)) as child:
        return child.wait(stage, limits), child.output()
