import subprocess

import pytest

from harness.cli import main
from harness.core.declaration import DECLARATIONS
from harness.core.trial import Subject
from harness.run.engine import Engine
from harness.run.reproducer import failure_of, reproducer_files
from harness.run.settings import Settings
from harness.sources.scenarios import subjects_of
from harness.store.atomic import write_folder


@pytest.fixture
def failed(engine, target, tmp_path):
    """failed(declared function or subject, **settings) is the folder that its failure leaves."""

    def run(subject, device="cpu", **settings):
        if not isinstance(subject, Subject):
            subject = subjects_of(subject.__name__, getattr(subject, DECLARATIONS)[0])[0]
        own = Engine(Settings(**settings))
        own.reference = engine.reference  # spares a start of XLA
        try:
            outcome = own.judge(subject, target(device))
            assert outcome.verdict.is_failure, outcome
            files = reproducer_files(failure_of(own, f"mine.py::{subject.case}", subject, target(device), outcome))
        finally:
            own.runtime.close()
        folder = tmp_path / "a folder's $name" / subject.case
        write_folder(folder, files)
        return folder

    return run


@pytest.fixture
def miscompiler(project):
    """miscompiler(sed script) is the real compiler, given a copy of the module that the script has changed."""

    def make(script, name="miscompiler"):
        edit = f'wrong="{project.root}/{name}.$$.mlir"; sed \'{script}\' "$1" > "$wrong"; shift; set -- "$wrong" "$@"'
        return project.compiler(edit, name)

    return make


@pytest.fixture
def run_sh(monkeypatch):
    """run_sh(folder) is its exit status and output. With fixed=True it has the real compiler."""

    def run(folder, fixed=False):
        with monkeypatch.context() as patch:
            if fixed:
                patch.setenv("IREE_COMPILE", "iree-compile")
            done = subprocess.run(["sh", folder / "run.sh"], cwd="/", capture_output=True, text=True, timeout=300)
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.fixture
def command(capsys):
    """command("reduce", folder) is the exit status and output of the harness command, run in this process."""

    def run(*words):
        status = main([str(word) for word in words])
        return status, "".join(capsys.readouterr())

    return run
