"""Shows on a terminal what is being done, once it has taken more than a few seconds."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import TextIO

QUIET_SECONDS = 3.0
_REFRESH_SECONDS = 0.5
_SAVE, _RESTORE, _DOWN, _CLEAR = "\x1b7", "\x1b8", "\x1b[B", "\x1b[K"
_MAKE_ROOM = "\x1bD\x1b[A"  # scrolls if the cursor is on the last line


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def write_below(descriptor: int, line: str) -> None:
    """Writes on the line below the cursor, and puts the cursor back, so that pytest's line of dots stays whole."""
    with contextlib.suppress(OSError):  # the terminal has gone
        room = (os.get_terminal_size(descriptor).columns or 80) - 1  # a line that wraps would stay
        line = "".join(each if each.isprintable() else "?" for each in line)
        line = line if len(line) <= room else "..." + line[3 - room :]
        os.write(descriptor, f"{_MAKE_ROOM}{_SAVE}{_DOWN}\r{line}{_CLEAR}{_RESTORE}".encode(errors="replace"))


class _Display:
    """The stages of one thread."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show, self.thread = show, threading.current_thread()
        self._lock, self._stages, self._is_shown = threading.Lock(), list[tuple[str, float]](), False

    def enter(self, title: str) -> None:
        with self._lock:
            self._stages.append((title, time.monotonic()))

    def leave(self) -> None:
        with self._lock:
            self._stages.pop()
            if self._is_shown and not self._stages:
                self._show("")
                self._is_shown = False

    def refresh(self) -> None:
        with self._lock:
            if self._stages and (seconds := time.monotonic() - self._stages[0][1]) >= QUIET_SECONDS:
                self._show(f"{': '.join(title for title, _ in self._stages)}, {seconds:.0f} s")
                self._is_shown = True


_displays: list[_Display] = []


@contextlib.contextmanager
def showing_progress(stream: TextIO | None) -> Iterator[None]:
    """Within it, this thread's stages are shown if the stream is a terminal."""
    if _displays or not (stream and is_terminal(stream)):
        yield
        return
    descriptor = os.dup(stream.fileno())  # pytest redirects the original while a test runs
    try:
        with reporting_progress(functools.partial(write_below, descriptor)):
            yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def reporting_progress(show: Callable[[str], None]) -> Iterator[None]:
    """Within it, `show` gets a line about this thread's slow stage again and again, and an empty one at its end."""
    display, ended = _Display(show), threading.Event()

    def keep_fresh() -> None:
        while not ended.wait(_REFRESH_SECONDS):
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
