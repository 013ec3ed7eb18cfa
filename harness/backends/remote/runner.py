"""The transport to a worker that is started through a command, such as ssh."""

import contextlib
import hashlib
import json
import math
import signal
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from harness.backends.process import wire
from harness.backends.process.child import Exit, Limits, crash_of, out_of_memory, out_of_time
from harness.backends.remote.connection import SILENCE_SECONDS, Connection, Lost
from harness.backends.remote.frames import LARGEST, Frame
from harness.core.errors import StageError
from harness.core.outcome import Kind, Stage, Verdict

REBOOT_SECONDS = 120.0  # how long a device that has been reached before is waited for
_LEAST_KEPT = 2**18  # bytes of an artifact or a weight; a smaller one costs less to send than to ask about
_POLL_SECONDS = 0.2


class Runner:
    """Keeps its connections open, so that a fresh worker costs no login."""

    def __init__(self, command: Sequence[str], python: str, shares_disk: bool = False) -> None:
        self.shares_disk = shares_disk
        self._connect = partial(Connection, command, python)
        self._idle: dict[tuple[object, ...], Connection] = {}
        self._all: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._was_reached = False
        self._refusal: tuple[float, Lost] | None = None  # the last one, and until when it stands

    def start(self, title: str, module: str, environment: Mapping[str, str]) -> "RemoteLink":
        key = (module, *environment.items())
        return RemoteLink(title, self, partial(self._taken, key, module, environment), partial(self._given_back, key))

    def _taken(self, key: tuple[object, ...], module: str, environment: Mapping[str, str]) -> Connection:
        if idle := self._idle.pop(key, None):
            if idle.is_open:
                return idle
            idle.close()
        if self._refusal and time.monotonic() < self._refusal[0]:
            raise self._refusal[1]
        deadline = time.monotonic() + REBOOT_SECONDS * self._was_reached
        while True:
            started = time.monotonic()
            try:
                connection = self._connect(module, environment)
            except Lost as lost:
                now = time.monotonic()
                if now < deadline:
                    time.sleep(1)
                    continue
                # Trying again for each case may take a tenth of the run, and no more.
                self._was_reached, self._refusal = False, (now + 10 * (now - started), lost)
                raise
            self._was_reached = True
            self._all.add(connection)
            return connection

    def _given_back(self, key: tuple[object, ...], connection: Connection) -> None:
        if self._idle.setdefault(key, connection) is not connection:
            connection.close()

    def close(self) -> None:
        """It can be used again, with new connections."""
        self._idle.clear()
        for connection in list(self._all):
            connection.close()


class RemoteLink:
    """To one worker. It connects when it is first used."""

    def __init__(
        self, title: str, runner: Runner, take: Callable[[], Connection], give_back: Callable[[Connection], None]
    ) -> None:
        self._title, self._runner = title, runner
        self._take, self._give_back = take, give_back
        self._connection: Connection | None = None
        self._ending: dict[str, Any] | None = None

    @property
    def is_given_up(self) -> bool:
        return bool(self._connection and self._connection.was_closed)

    @contextlib.contextmanager
    def _connected(self, stage: Stage) -> Iterator[Connection]:
        try:
            if self._connection is None:
                self._connection = self._take()
                self._connection.resident_bytes = 0
                self._connection.send(Frame.START)
            yield self._connection
        except Lost as lost:
            what = "the connection to the device was lost" if self._connection else "cannot connect to the device"
            if self._connection:
                self._runner.close()  # a reboot ends them all, and each would cost a case of its own
            raise _not_the_backends(stage, f"{what}: {lost}", lost.log) from None

    def exchange(self, request: Sequence[memoryview], stage: Stage, limits: Limits) -> Any:
        """The time that the request and the reply spend on their way does not count against the limit."""
        with self._connected(stage) as connection:
            may_keep = stage is Stage.LOAD and not self._runner.shares_disk
            kept = [self._kept(part, stage) if may_keep and len(part) >= _LEAST_KEPT else None for part in request]
            for part, name in zip(request, kept, strict=True):
                if name:
                    connection.send(Frame.FEED, name.encode())
                else:
                    for block in _blocks(part):
                        connection.send(Frame.DATA, block)
            rest = memoryview(self._next(stage, limits))

            def read_into(buffer: memoryview) -> int:
                nonlocal rest
                rest = rest or memoryview(self._next(stage))
                count = min(len(buffer), len(rest))
                buffer[:count], rest = rest[:count], rest[count:]
                return count

            return wire.receive(read_into)

    def place(self, file: Path, stage: Stage, limits: Limits) -> str:
        if self._runner.shares_disk:
            return str(file.absolute())
        status = file.stat()
        digest = _digest(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        with self._connected(stage), file.open("rb") as source:
            return self._shelved(digest + file.suffix, status.st_size, iter(partial(source.read, LARGEST), b""), stage)

    def _kept(self, data: memoryview, stage: Stage) -> str:
        name = hashlib.sha256(data).hexdigest()
        self._shelved(name, len(data), _blocks(data), stage)
        return name

    def _shelved(self, name: str, size: int, blocks: Iterable[bytes | memoryview], stage: Stage) -> str:
        """Its path on the device. It is sent only if it is not there."""
        assert self._connection
        self._connection.send(Frame.FIND, json.dumps([name, size]).encode())
        answer = json.loads(self._next(stage))
        if not (answer["path"] or answer["trouble"]):
            for block in blocks:
                self._connection.send(Frame.PART, block)
            self._connection.send(Frame.KEEP)
            answer = json.loads(self._next(stage))
        if answer["trouble"]:  # the folder may name a user, and only a message's first line is published
            message = f"the device cannot store {size:,} bytes: {answer['trouble']}\nits folder is {answer['folder']}"
            raise _not_the_backends(stage, message)
        return str(answer["path"])

    def _next(self, stage: Stage, limits: Limits | None = None) -> bytes:
        """A limit counts only if the agent still answers. Otherwise it is the connection that hangs."""
        assert self._connection
        deadline = time.monotonic() + (limits.seconds if limits else math.inf)
        while not (frame := self._connection.receive(_POLL_SECONDS)):
            if limits and time.monotonic() > deadline:
                raise out_of_time(self._title, stage, limits, self._stopped()["output"])
            if limits and limits.memory and self._connection.resident_bytes > limits.memory:
                raise out_of_memory(self._title, stage, limits, self._stopped()["output"])
        kind, payload = frame
        if kind is not Frame.ENDED:
            return payload
        self._ending = ending = json.loads(payload)
        if ending["status"] in (-signal.SIGTERM, -signal.SIGHUP):  # no program dies of these by itself
            raise Lost(f"{self._title} was told to end, as at a shutdown")
        raise crash_of(self._title, stage, Exit(ending["status"]), ending["output"])

    def _stopped(self) -> dict[str, Any]:
        assert self._connection
        if self._ending is None:
            self._connection.send(Frame.STOP)
        while self._ending is None:
            if (frame := self._connection.receive(2 * SILENCE_SECONDS)) is None:
                self._connection.close()
            elif frame[0] is Frame.ENDED:
                self._ending = json.loads(frame[1])
        return self._ending

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: signal.Signals) -> None:
        if self._connection:
            with contextlib.suppress(Lost):  # the next exchange says so
                self._connection.send(Frame.SIGNAL, number.name.encode())

    def close(self) -> None:
        if self._connection:
            with contextlib.suppress(Lost):
                self._stopped()
                self._give_back(self._connection)
            self._connection = None


def _not_the_backends(stage: Stage, message: str, log: str = "") -> StageError:
    return StageError(Verdict.ERROR, stage, message, log, Kind.CONNECTION)


def _blocks(data: memoryview) -> Iterator[memoryview]:
    return (data[start : start + LARGEST] for start in range(0, len(data), LARGEST))


@lru_cache(maxsize=64)
def _digest(file: Path, *stamp: int) -> str:
    with file.open("rb") as source:
        return hashlib.file_digest(source, "sha256").hexdigest()
