import io
import os
import pty
import select

from harness.core import progress
from harness.core.progress import showing_progress, stage


def test_a_slow_stage_is_shown_on_a_terminal_and_then_wiped(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stream, os.fdopen(screen, "rb", 0) as seen, showing_progress(stream):
        with stage("model[cpu]"), stage("compiling\x1b[2J"):
            assert select.select([seen], [], [], 30)[0]
            assert b"model[cpu]: compiling?[2J, " in seen.read(1000)
        last = b""
        while b"\r\x1b[K" not in last:
            assert select.select([seen], [], [], 30)[0]
            last += seen.read(1000)


def test_nothing_is_shown_in_a_log():
    with showing_progress(io.StringIO()), stage("compiling"):
        assert not progress._displays
