"""How a worker is started and reached. Nothing above this assumes that it shares our disk or our process ids."""

import os
import selectors
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from harness.backends.process import wire
from harness.backends.process.child import Child, Limits, crash_of
from harness.core.outcome import Stage

_PACKAGE_PARENT = str(Path(__file__).parents[3])
# Finds this very package, wherever it is, without putting its neighbours before the environment's own.
_LAUNCH = (
    "import runpy, sys; parent, module = sys.argv[3:]; sys.path.insert(0, parent); import harness; "
    "del sys.path[0]; runpy.run_module(module, run_name='__main__')"
)
_TO_END = Limits(seconds=120)


class Link(Protocol):
    """To one worker, for as long as it lives."""

    @property
    def is_given_up(self) -> bool:
        """Whether it shares a loss that another link has reported, so that it is to be replaced without a word."""

    def exchange(self, request: Sequence[memoryview], stage: Stage, limits: Limits) -> Any:
        """Sends the bytes, and returns the next message. Raises StageError if the worker ends or passes a limit."""

    def place(self, file: Path, stage: Stage, limits: Limits) -> str:
        """Makes a file of this machine readable for the worker, and returns the path that it has there."""

    def pause(self) -> None:
        """Keeps the worker from using any CPU time until `resume`."""

    def resume(self) -> None: ...

    def close(self) -> None:
        """Ends the worker, and all that it has started."""


class Transport(Protocol):
    def start(self, title: str, module: str, environment: Mapping[str, str]) -> Link:
        """Runs a module that calls wire.serve, with these variables beside its machine's own. Returns at once."""


class LocalLink:
    """To a child process, over a pair of sockets."""

    is_given_up = False

    def __init__(self, title: str, module: str, environment: Mapping[str, str]) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            descriptor = str(theirs.fileno())
            command = [sys.executable, "-P", "-c", _LAUNCH, descriptor, descriptor, _PACKAGE_PARENT, module]
            self._child = Child(title, command, pass_fds=[theirs.fileno()], env={**os.environ, **environment})
        self._channel.setblocking(False)

    def exchange(self, request: Sequence[memoryview], stage: Stage, limits: Limits) -> Any:
        child, channel = self._child, self._channel
        wait = partial(child.wait_for, channel, stage=stage, limits=limits, started=time.monotonic())

        def read_into(buffer: memoryview) -> int:
            wait(selectors.EVENT_READ)
            return channel.recv_into(buffer)

        try:
            for part in request:
                while part:
                    wait(selectors.EVENT_WRITE)
                    part = part[channel.send(part) :]
            return wire.receive(read_into)
        except (EOFError, ConnectionError):
            raise crash_of(child.title, stage, child.wait(stage, _TO_END), child.output()) from None

    def place(self, file: Path, stage: Stage, limits: Limits) -> str:
        return str(file.absolute())

    def pause(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self._child.close()
        self._channel.close()


class _Local:
    def start(self, title: str, module: str, environment: Mapping[str, str]) -> Link:
        return LocalLink(title, module, environment)


LOCAL: Transport = _Local()
