import contextlib
import io
import os
import pty
import select
import subprocess
import sys

import pytest

from harness.core import progress
from harness.core.progress import showing_progress, stage


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    """The run of these tests has one of its own, on a terminal or in an xdist worker."""
    monkeypatch.setattr(progress, "_displays", [])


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


def test_a_slow_case_in_an_xdist_worker_is_shown_by_the_controller(project):
    project.write("conftest.py", "from harness.core import progress\nprogress.QUIET_SECONDS = 0.0")
    project.cases("""
        import pathlib, time

        @case(f32["2"])
        def waiting(x):
            while not pathlib.Path("seen").exists():
                time.sleep(0.05)
            return x + x
    """)
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "pytest", "cases", "--device=xla", "-n1"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {"TERM": "xterm"}
    with (
        os.fdopen(screen, "rb", 0) as seen,
        subprocess.Popen(command, cwd=project.root, env=env, stdout=terminal) as run,
    ):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # the terminal is closed
            while more := seen.read(1000):
                if b"waiting[xla]: exporting, " in (shown := shown + more):
                    project.write("seen", "")
    assert run.returncode == 0, shown
    assert shown.rindex(b"waiting[xla]: ") < shown.rindex(b"\r\x1b[K") < shown.index(b"1 passed")
