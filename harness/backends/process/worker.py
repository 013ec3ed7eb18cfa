"""The parent's side of a long-lived worker process, which is replaced when it fails."""

import contextlib
import os
import selectors
import signal
import socket
import sys
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from harness.backends.process import wire
from harness.backends.process.child import Child, Limits
from harness.core.errors import StageError, Unsupported
from harness.core.outcome import Stage, Verdict

_PACKAGE_PARENT = str(Path(__file__).parents[3])
# Finds this very package, wherever it is, without putting its neighbours before the environment's own.
_LAUNCH = (
    "import runpy, sys; parent, module = sys.argv[2:]; sys.path.insert(0, parent); import harness; "
    "del sys.path[0]; runpy.run_module(module, run_name='__main__')"
)
_START = Limits(seconds=120)


class Worker:
    """Calls methods of the service that a module passes to wire.serve. Starts on first use."""

    def __init__(self, title: str, module: str, env: Mapping[str, str] | None = None, pauses: bool = False) -> None:
        """A worker that `pauses` is stopped between calls, for libraries whose idle threads spin."""
        self._pauses = pauses
        self._title, self._module, self._env = title, module, env or {}
        self._link: tuple[Child, socket.socket] | None = None
        self._pid: int | None = None  # known once it is ready

    @property
    def running(self) -> bool:
        return self._link is not None

    def start(self) -> tuple[Child, socket.socket]:
        """Returns at once, so that the worker's imports can overlap with other work."""
        if self._link is None:
            channel, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-P", "-c", _LAUNCH, str(theirs.fileno()), _PACKAGE_PARENT, self._module]
                env = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu", **self._env}
                child = Child(self._title, command, pass_fds=[theirs.fileno()], env=env)
            channel.setblocking(False)
            self._link, self._pid = (child, channel), None
        return self._link

    def ask(self, method: str, stage: Stage, limits: Limits, /, **arguments: Any) -> Any:
        """Raises StageError if the call fails. The worker survives only an ordinary exception."""
        request = wire.encode({"method": method, "arguments": arguments})
        try:
            if not (self.running and self._pid):
                self._pid = self._exchange([], stage, _START)["value"]  # start-up does not count against the limit
            self._signal(signal.SIGCONT)
            reply = self._exchange(request, stage, limits)
            self._signal(signal.SIGSTOP)
        except BaseException:
            self.close()
            raise
        if "unsupported" in reply:
            raise Unsupported(reply["unsupported"]).at(stage)
        if "error" in reply:
            raise StageError(Verdict.ERROR, stage, reply["error"].strip()[:2000], reply["log"])
        return reply["value"]

    def _signal(self, number: int) -> None:
        if self._pauses and self._pid:
            with contextlib.suppress(ProcessLookupError):  # the next exchange finds out how it died
                os.kill(self._pid, number)

    def _exchange(self, request: list[memoryview], stage: Stage, limits: Limits) -> Any:
        child, channel = self.start()
        wait = partial(child.wait_for, channel, stage=stage, limits=limits, started=time.monotonic())
        try:
            for part in request:
                while part:
                    wait(selectors.EVENT_WRITE)
                    part = part[channel.send(part) :]
            return wire.receive(channel, partial(wait, selectors.EVENT_READ))
        except (EOFError, ConnectionError):
            ending, output = child.wait(stage, _START), child.output()
            last_words = output.strip().splitlines()[-1:]
            raise StageError(
                Verdict.CRASH, stage, "\n".join([f"{self._title} {ending}", *last_words]), output
            ) from None

    def close(self) -> None:
        if self._link:
            for each in self._link:
                each.close()
            self._link = None
