"""The other side of a runner. It starts workers, passes their bytes on, and tells the host how each one ended.

That is how the host tells a program that crashed or hangs from a connection that did. It has one thread, so that it
can fork a fresh worker at once, with the slow imports already done.
"""

import contextlib
import fcntl
import importlib
import json
import mmap
import os
import resource
import runpy
import select
import signal
import socket
import sys
import time
import traceback
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from harness.backends.remote.frames import LARGEST, Frame, Garbled, framed, next_frame
from harness.backends.remote.shelf import Shelf

_BEAT_SECONDS = 1.0
_PATIENCE_SECONDS = 120  # a host that is silent for so long is gone, although the pipe may never close
_KEPT_OUTPUT = LARGEST // 8  # JSON can make six bytes of one


class Forked:
    """One worker, in a process group of its own."""

    def __init__(self, module: str, hidden: list[int]) -> None:
        self.channel, theirs = socket.socketpair()
        self.printing, printed = os.pipe()
        lifeline, self._lifeline = os.pipe()
        self.unsent: deque[memoryview] = deque()
        self._output = b""
        self._pid = os.fork()
        if not self._pid:
            for descriptor in (*hidden, self.channel.detach(), self.printing, self._lifeline):
                os.close(descriptor)
            _be_the_worker(module, theirs.fileno(), printed, lifeline)
        with contextlib.suppress(OSError):  # the worker does so too, and either may come first
            os.setpgid(self._pid, self._pid)
        for descriptor in (theirs.detach(), printed, lifeline):
            os.close(descriptor)
        self.channel.setblocking(False)
        os.set_blocking(self.printing, False)

    def pass_on(self) -> None:
        try:
            self.unsent[0] = self.unsent[0][self.channel.send(self.unsent[0]) :]
        except ConnectionError:  # reading from it will show that it has ended
            self.unsent.clear()
        if self.unsent and not self.unsent[0]:
            self.unsent.popleft()

    def reply(self) -> bytes:
        """Empty once it has ended."""
        try:
            return self.channel.recv(LARGEST)
        except ConnectionError:
            return b""

    def take_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._output = (self._output + os.read(self.printing, LARGEST))[-_KEPT_OUTPUT:]

    def resident_bytes(self) -> int:
        with contextlib.suppress(OSError):
            return int(Path(f"/proc/{self._pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
        return 0

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number)

    def end(self) -> dict[str, Any]:
        self.send_signal(signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self.take_output()
        for descriptor in (self.channel.detach(), self.printing, self._lifeline):
            os.close(descriptor)
        return {"status": status, "output": self._output.decode(errors="replace")}


def _be_the_worker(module: str, channel: int, printed: int, lifeline: int) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # If the agent is killed, the pipe closes and the kernel ends this group, even in the middle of a kernel.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        for number in (signal.SIGIO, signal.SIGALRM, signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(printed, 1)
        os.dup2(printed, 2)
        sys.argv = [module, str(channel), str(channel)]
        runpy.run_module(module, run_name="__main__")
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


class Agent:
    def __init__(self, module: str) -> None:
        self._module = module
        self._from_host, self._to_host = os.dup(0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # so that nothing which a library prints gets among the frames
        self._worker: Forked | None = None
        self._shelf = Shelf(self._show_life)
        self._trouble: OSError | None = None  # with the file that is arriving
        self._last_beat = time.monotonic()

    def run(self) -> None:
        try:
            importlib.import_module(self._module)
        except ImportError as error:
            self._answer(missing=str(error))
            return
        del sys.modules[self._module]  # each worker runs it as __main__
        self._answer()
        signal.alarm(_PATIENCE_SECONDS)
        while True:
            self._step()

    def close(self) -> None:
        if self._worker:
            self._worker.end()
        self._shelf.release()

    def _step(self) -> None:
        worker = self._worker
        sources: list[Any] = [self._from_host, *((worker.channel, worker.printing) if worker else ())]
        sinks = [worker.channel] if worker and worker.unsent else []
        readable, writable, _ = select.select(sources, sinks, [], _BEAT_SECONDS)
        if worker and worker.printing in readable:
            worker.take_output()
        if worker and writable:
            worker.pass_on()
        if worker and worker.channel in readable:
            if reply := worker.reply():
                self._shelf.release()  # it has opened what it was given
                self._send(Frame.DATA, reply)
            else:
                self._stop()
        if self._from_host in readable:
            self._obey(*next_frame(partial(os.read, self._from_host)))
            signal.alarm(_PATIENCE_SECONDS)
        self._show_life()

    def _obey(self, kind: Frame, payload: bytes) -> None:
        """The worker may have ended while an order for it was on its way."""
        worker = self._worker
        if kind is Frame.START:
            self._worker = Forked(self._module, [self._from_host, self._to_host])
        elif worker is None:
            return
        elif kind is Frame.STOP:
            self._stop()
        elif kind is Frame.SIGNAL:
            worker.send_signal(signal.Signals[payload.decode()])
        elif kind is Frame.DATA:
            worker.unsent.append(memoryview(payload))
        elif kind is Frame.FEED:
            worker.unsent.append(self._shelf.contents(payload.decode()))
        elif kind is not Frame.BEAT:
            self._shelve(kind, payload)

    def _shelve(self, kind: Frame, payload: bytes) -> None:
        """The host sends all the parts of a file without waiting, so it hears of trouble only after the last."""
        path = None
        try:
            if kind is Frame.FIND:
                self._trouble, path = None, self._shelf.find(*json.loads(payload))
            elif self._trouble is None and kind is Frame.PART:
                self._shelf.add(payload)
            elif self._trouble is None:
                path = self._shelf.keep()
        except OSError as error:
            self._trouble = error
        if kind is not Frame.PART:
            trouble = self._trouble and (self._trouble.strerror or repr(self._trouble))
            self._answer(path=path and str(path), trouble=trouble, folder=str(self._shelf.folder))

    def _stop(self) -> None:
        assert self._worker
        worker, self._worker = self._worker, None
        ending = worker.end()
        self._shelf.release()
        self._send(Frame.ENDED, json.dumps(ending).encode())

    def _show_life(self) -> None:
        if time.monotonic() - self._last_beat >= _BEAT_SECONDS:
            self._last_beat = time.monotonic()
            self._send(Frame.BEAT, b"%d" % (self._worker.resident_bytes() if self._worker else 0))

    def _answer(self, **facts: object) -> None:
        self._send(Frame.ANSWER, json.dumps(facts).encode())

    def _send(self, kind: Frame, payload: bytes) -> None:
        rest = memoryview(framed(kind, payload))
        while rest:
            rest = rest[os.write(self._to_host, rest) :]


def serve(module: str) -> None:
    for number in (signal.SIGALRM, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit())
    with contextlib.closing(Agent(module)) as agent, contextlib.suppress(EOFError, Garbled, ConnectionError):
        agent.run()
