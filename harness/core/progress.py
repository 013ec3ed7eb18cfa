"""Shows on a terminal what is being done, once it has taken more than a few seconds."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import TextIO

QUIET_SECONDS = 3.0
_REFRESH_SECONDS = 0.5
_SAVE, _RESTORE, _DOWN, _CLEAR = "\x1b7", "\x1b8", "\x1b[B", "\x1b[K"
_MAKE_ROOM = "\x1bD\x1b[A"  # scrolls if the cursor is on the last line


class _Display:
    """Writes on the line below the cursor, and puts the cursor back, so that pytest's line of dots stays whole."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.thread = descriptor, threading.current_thread()
        self._lock, self._stages, self._is_shown = threading.Lock(), list[tuple[str, float]](), False

    def enter(self, title: str) -> None:
        with self._lock:
            self._stages.append((title, time.monotonic()))

    def leave(self) -> None:
        with self._lock:
            self._stages.pop()
            if self._is_shown and not self._stages:
                self._write("")
                self._is_shown = False

    def refresh(self) -> None:
        with self._lock:
            if not self._stages or (seconds := time.monotonic() - self._stages[0][1]) < QUIET_SECONDS:
                return
            room = (os.get_terminal_size(self._descriptor).columns or 80) - 1  # a line that wraps would stay
            line = f"{': '.join(title for title, _ in self._stages)}, {seconds:.0f} s"
            line = "".join(each if each.isprintable() else "?" for each in line)
            self._write(line if len(line) <= room else "..." + line[3 - room :])
            self._is_shown = True

    def _write(self, line: str) -> None:
        text = f"{_MAKE_ROOM}{_SAVE}{_DOWN}\r{line}{_CLEAR}{_RESTORE}"
        with contextlib.suppress(OSError):  # the terminal has gone
            os.write(self._descriptor, text.encode(errors="replace"))


_displays: list[_Display] = []


@contextlib.contextmanager
def showing_progress(stream: TextIO | None) -> Iterator[None]:
    """Within it, this thread's stages are shown if the stream is a terminal."""
    if _displays or not (stream and stream.isatty()) or os.environ.get("TERM") == "dumb":
        yield
        return
    descriptor, ended = os.dup(stream.fileno()), threading.Event()  # pytest redirects the original while a test runs
    display = _Display(descriptor)

    def keep_fresh() -> None:
        while not ended.wait(_REFRESH_SECONDS):
            with contextlib.suppress(OSError):
                display.refresh()

    painter = threading.Thread(target=keep_fresh, name="harness-progress", daemon=True)
    _displays.append(display)
    painter.start()
    try:
        yield
    finally:
        ended.set()
        painter.join()
        _displays.remove(display)
        os.close(descriptor)


@contextlib.contextmanager
def stage(title: str) -> Iterator[None]:
    """Names what is being done. Stages nest."""
    mine = [each for each in _displays if each.thread is threading.current_thread()]
    for display in mine:
        display.enter(title)
    try:
        yield
    finally:
        for display in mine:
            display.leave()
