import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import hypothesis
import pytest
from warm_python import WarmPython

from harness.backends.devices import BUILT_IN
from harness.backends.iree.tools import stock_tool
from harness.core.config import Config
from harness.core.machine import default_cache_folder
from harness.core.target import Target
from harness.run.engine import Engine
from harness.run.settings import Settings
from harness.sources.declared import declared_subjects

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
hypothesis.settings.load_profile("seeded")

# run.sh and the docs call the stock tools by name, as an activated environment would.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# A test may change a file twice in a second, which bytecode would not notice.
os.environ["PYTHONDONTWRITEBYTECODE"] = "1"

IS_CI = bool(os.environ.get("CI"))
WARM = WarmPython()
# These come with our development tools, and cost every command a third of a second.
OTHER_PLUGINS = "-p no:hypothesispytest -p no:anyio -p no:jaxtyping -p no:huggingface_hub"
HEADER = "import jax, jax.numpy as jnp, numpy as np, pytest\nfrom jax import lax\nfrom harness import *\n"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI must have every tool, so a skip fails there. Only a skipif mark, for another kind of machine, may skip."""
    report = yield
    is_skip = call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception)
    if IS_CI and is_skip and not item.get_closest_marker("skipif"):
        report.outcome, report.longrepr = "failed", f"CI must not skip this test: {call.excinfo.value}"
    return report


def pytest_unconfigure():
    WARM.close()


@pytest.fixture(scope="session")
def engine():
    with Engine(Settings(cache=default_cache_folder())) as shared:
        yield shared


@pytest.fixture(scope="session")
def target(engine):
    """target("vulkan", flags=...) is that device with that config. Without Vulkan a test is skipped."""
    probed = {}

    def find(name, **config):
        if name not in probed:
            probed[name] = engine.probe(Target(BUILT_IN[name]))
        if name == "vulkan" and not probed[name].present:
            pytest.skip(f"no Vulkan device: {probed[name].absence}")
        return replace(probed[name], config=Config(**config))

    return find


@pytest.fixture(scope="session")
def judge(engine, target):
    """judge(declared_function, device) is the outcome of its only variant, with no pytest run around it."""

    def run(function, device="cpu", using=engine, **config):
        (subject,) = declared_subjects(function.__name__, function)
        return using.judge_subject(subject, target(device, **config))

    return run


@dataclass
class Run:
    status: int
    output: str
    folder: Path | None

    @property
    def results(self):
        return [json.loads(line) for line in (self.folder / "results.jsonl").read_text().splitlines()]

    @property
    def verdicts(self):
        return {line["id"].partition("::")[2]: line["verdict"] for line in self.results}


@dataclass
class Project:
    """A user's folder, in which commands run as separate processes.

    `python -m` commands are forked with JAX imported already. Set `fresh` where it matters who imports it, and when.
    """

    root: Path
    fresh: bool = False

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def cases(self, text, name="cases/mine.py"):
        return self.write(name, HEADER + textwrap.dedent(text))

    def compiler(self, before, name="wrapper"):
        """The real compiler behind a shell fragment that injects a fault. The module's path is $1."""
        script = f'#!/bin/sh\ncase "$1" in *.mlir) {before};; esac\nexec {stock_tool("iree-compile")} "$@"\n'
        path = self.write(name, script)
        path.chmod(0o755)
        return str(path)

    def run(self, *command, results="reports"):
        before = set((self.root / results).glob("runs/*"))
        # pytest-benchmark turns itself off if it sees the variables of our own xdist worker.
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST")}
        env.pop("CI", None)  # it changes what pytest prints
        env["PYTEST_ADDOPTS"] = f"{OTHER_PLUGINS} {env.get('PYTEST_ADDOPTS', '')}"
        if command[:2] == (sys.executable, "-m") and not self.fresh and WARM.suits(env):
            done = WARM.run(command[2:], self.root, env)
        else:
            done = subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True, timeout=900)
        new = set((self.root / results).glob("runs/*")) - before
        return Run(done.returncode, done.stdout + done.stderr, max(new, default=None))

    def pytest(self, *arguments, **options):
        return self.run(sys.executable, "-m", "pytest", *arguments, **options)

    def harness(self, *arguments, **options):
        return self.run(sys.executable, "-m", "harness", *arguments, **options)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project"))
