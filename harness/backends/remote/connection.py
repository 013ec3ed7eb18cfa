"""The host's end of a runner's pipe."""

import contextlib
import functools
import importlib.util
import json
import os
import queue
import socket
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.backends.process.child import Child, Exit, Limits
from harness.backends.remote.frames import Frame, Garbled, framed, next_frame
from harness.core.errors import StageError
from harness.core.outcome import Stage

SILENCE_SECONDS = 30.0  # the agent speaks every second
_START_SECONDS = 120.0
_OLDEST_PYTHON = [3, 11]
_LONGEST_BANNER = 2**20
_GREETING = b"harness is listening:"
# ssh hands its arguments to a shell, and docker does not. Only plain words mean the same to both, so the code goes
# through Python's prompt, as this one line. The greeting is in hex, or a terminal's echo of the line would be one.
_FIRST_LINE = (
    "import sys; sys.path[:] = filter(None, sys.path); import json, os, zlib; "
    "_ = os.write(1, bytes(bytearray.fromhex('{greeting}')) + json.dumps([sys.version_info[:2], os.isatty(0)]).encode()"
    " + b'\\n'); exec(zlib.decompress(sys.stdin.buffer.read({size})))\n"
)
# A runner has no terminal, so a question from ssh would wait for ever. This makes it give up at once.
_NO_QUESTIONS = {"SSH_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "force"}


class Lost(Exception):
    """The connection could not be made, or has ended. The text says why."""

    def __init__(self, reason: str, log: str = "") -> None:
        super().__init__(reason)
        self.log = log


class Connection:
    """To an agent that is ready to start workers of one module. Making it and using it raise Lost."""

    def __init__(self, runner: Sequence[str], python: str, module: str, environment: Mapping[str, str]) -> None:
        self.resident_bytes = 0  # of the worker
        self.was_closed = False  # by us
        self._program, self._python = Path(runner[0]).name, python
        self._frames: queue.SimpleQueue[tuple[Frame, bytes] | None] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self._has_greeted = False
        self._ending: BaseException | None = None
        self._lost: Lost | None = None
        self._channel, theirs = socket.socketpair()
        with theirs:
            command = [*runner, python, "-q", "-i"]
            self._child = Child(self._program, command, pipe=theirs, env={**_NO_QUESTIONS, **os.environ})
        with self._closed_on_failure():
            self._channel.settimeout(_START_SECONDS)
            self._start_agent(_program(module, environment))
            self._channel.settimeout(SILENCE_SECONDS)
        threading.Thread(target=self._listen, name="harness-runner", daemon=True).start()

    @property
    def is_open(self) -> bool:
        return self._ending is None and self._lost is None

    def _start_agent(self, program: bytes) -> None:
        self._channel.sendall(_FIRST_LINE.format(greeting=_GREETING.hex(), size=len(program)).encode())
        version, has_terminal = json.loads(self._greeting())
        self._has_greeted = True
        if has_terminal:
            raise Lost("the runner gives Python a terminal, which alters binary data; leave out its -t")
        if version < _OLDEST_PYTHON:
            found, needed = (".".join(map(str, each)) for each in (version, _OLDEST_PYTHON))
            raise Lost(f'{self._python} there is Python {found}; name one of {needed} or later with python = "..."')
        self._channel.sendall(program)
        if missing := json.loads(next_frame(self._channel.recv)[1]).get("missing"):
            raise Lost(
                f"{self._python} there cannot start the worker ({missing}). Install iree-base-runtime for it, "
                'or name another Python with python = "..."'
            )

    def _greeting(self) -> bytes:
        """What comes before it is a login banner."""
        heard = b""
        while not (after := heard.partition(_GREETING)[2]).endswith(b"\n"):
            if not (more := self._channel.recv(4096)):
                raise EOFError
            heard = heard[-_LONGEST_BANNER:] + more
        return after.partition(b"\n")[0]

    def _listen(self) -> None:
        """In a thread, so that the agent hears from us while the host compiles."""
        try:
            while True:
                kind, payload = next_frame(self._channel.recv)
                if kind is not Frame.BEAT:
                    self._frames.put((kind, payload))
                    continue
                self.resident_bytes = int(payload)
                if self._sending.acquire(blocking=False):  # otherwise it hears from us already
                    try:
                        self._channel.sendall(framed(Frame.BEAT))
                    finally:
                        self._sending.release()
        except (OSError, EOFError, Garbled) as error:
            self._ending = error
            self._frames.put(None)

    def send(self, kind: Frame, payload: bytes | memoryview = b"") -> None:
        with self._closed_on_failure(), self._sending:
            self._channel.sendall(framed(kind, payload))

    def receive(self, seconds: float) -> tuple[Frame, bytes] | None:
        """None if the agent, which is still there, has had nothing to say for so long."""
        with self._closed_on_failure():
            try:
                frame = self._frames.get(timeout=seconds)
            except queue.Empty:
                return None
            if frame is None:
                raise self._ending or EOFError
            return frame

    @contextlib.contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        """Even Ctrl-C may have left half a frame in the pipe."""
        if self._lost:
            raise self._lost
        try:
            yield
        except (OSError, EOFError, Garbled) as error:
            self._lost = self._explained(error)
            self._end()
            raise self._lost from None
        except BaseException:
            self.close()
            raise

    def _explained(self, error: BaseException) -> Lost:
        if isinstance(error, TimeoutError):
            reason = f"it has said nothing for {self._channel.gettimeout():g} s"
        elif isinstance(error, Garbled):
            reason = "something else there writes to the runner's output, such as a job that a login script starts"
        else:
            ending = self._exit(5)
            reason = f"{self._program} {ending or 'closed its pipe'}"
            if ending and not (ending.status or self._has_greeted):
                reason += " before Python had read its input. A runner must pass that on, as docker's -i does"
        # What the runner itself says may name the host, and only a message's first line is published.
        log = self._child.output().replace(">>> ", "").strip()
        return Lost("\n".join([reason, *log.splitlines()[-1:]]), log)

    def _exit(self, seconds: float) -> Exit | None:
        with contextlib.suppress(StageError):
            return self._child.wait(Stage.LOAD, Limits(seconds))
        return None

    def close(self) -> None:
        """The agent ends its worker when its input ends. Killing the runner at once might not tell it so."""
        if self._lost is None:
            self._lost, self.was_closed = Lost("the connection was closed"), True
            with contextlib.suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
                self._exit(2)
            self._end()

    def _end(self) -> None:
        self._child.close()
        self._channel.close()


def _program(module: str, environment: Mapping[str, str]) -> bytes:
    sources = {**_sources("harness"), **_sources(module.partition(".")[0])}
    start = sources["harness/backends/remote/bootstrap.py"]
    return zlib.compress(f"{start}\nmain({sources!r}, {module!r}, {dict(environment)!r})\n".encode(), 3)


@functools.cache
def _sources(top: str) -> dict[str, str]:
    """Of a package or a single module, by path."""
    spec = importlib.util.find_spec(top)
    assert spec and spec.origin
    home = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
    files = sorted(home.rglob("*.py")) if home.is_dir() else [home]
    return {file.relative_to(home.parent).as_posix(): file.read_text(encoding="utf-8") for file in files}
