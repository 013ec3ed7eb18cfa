import json
import subprocess
import sys
from dataclasses import replace

import pytest

from harness.backends.devices import BUILT_IN
from harness.backends.iree import emulator
from harness.backends.iree.backend import Iree
from harness.backends.iree.processors import on_processor
from harness.core.config import Config
from harness.core.cpu_flags import CPU_FLAG, FEATURES_FLAG, value_of
from harness.core.errors import UsageError
from harness.core.machine import Processor, this_architecture
from harness.core.target import Target
from harness.run.options import Options
from harness.run.setup import Setup
from harness.store.project import read_project
from harness.tools.ship.targets import shipping_target

foreign = pytest.mark.skipif(this_architecture() == "aarch64", reason="cpu-aarch64 is native here")
TANH = 'squash = case(f32["8"])(lambda x: jnp.tanh(x))\ndouble = case(f32["8"])(lambda x: x * 2)\n'
V3 = "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3 avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"


@pytest.fixture
def installed():
    if absence := emulator.absence():
        pytest.skip(absence)


def board(project, rows=""):
    project.write("pyproject.toml", f'[tool.harness.devices.pi]\nrunner = ["ssh", "pi"]\n{rows}')
    return Target(read_project(project.root).devices["pi"])


@foreign
def test_a_bug_in_compiles_for_arm_is_red_there_alone_and_its_script_repeats_it(project, installed, monkeypatch):
    project.cases(TANH)
    faulty = project.compiler("""case "$*" in *aarch64*) sed -i s/stablehlo.tanh/stablehlo.sine/ "$1";; esac""")
    run = project.pytest("cases", "--device", "cpu,cpu-aarch64", "--iree-compile", faulty)
    assert run.status == 1
    assert {name for name, verdict in run.verdicts.items() if verdict != "pass"} == {"squash[cpu-aarch64]"}
    assert len(run.verdicts) == 4
    (script,) = run.folder.glob("failures/*/run.sh")
    monkeypatch.setenv("IREE_COMPILE", "iree-compile")
    assert subprocess.run(["sh", script], capture_output=True).returncode == 0
    monkeypatch.delenv("IREE_COMPILE")
    again = subprocess.run(["sh", script], capture_output=True, text=True)
    assert (again.returncode, "mismatch: result" in again.stderr) == (1, True)


@foreign
def test_to_ship_for_the_host_means_the_devices_own_cpu(installed):
    with Setup(Options(device=["cpu-aarch64"])) as setup:
        assert shipping_target(setup, "host") == shipping_target(setup, None)


@foreign
@pytest.mark.slow
def test_an_emulators_times_are_not_the_chips_even_behind_a_runner_of_the_users(project, installed):
    command, python = emulator.command("cortex-a72")
    project.write("pyproject.toml", f"[tool.harness.devices.pi]\nrunner = {json.dumps(command)}\npython = {python!r}")
    project.cases(TANH)
    run = project.pytest("cases/mine.py::double", "--device", "pi", "--benchmark-only", "--benchmark-min-rounds=1")
    metrics = {json.loads(line)["metric"] for line in (run.folder / "benchmarks.jsonl").read_text().splitlines()}
    assert (run.status, "compile_seconds" in metrics) == (0, True)
    assert not {each for each in metrics if each.endswith(("run_seconds", "load_seconds", "call_seconds"))}
    (device,) = json.loads((run.folder / "run.json").read_text())["devices"]
    assert "dotprod" not in " ".join(device["flags"]), "a Cortex-A72 has none"
    for command in (("tune", "cases", "--budget", "5"), ("profile", "cases/mine.py::double")):
        refused = project.harness(*command, "--device", "cpu-aarch64")
        assert (refused.status, "emulat" in refused.output) == (2, True)


@foreign
def test_what_cannot_run_here_is_only_compiled_and_not_green(project, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    flags = ["--iree-llvmcpu-target-triple=riscv64-linux-gnu", "--iree-llvmcpu-target-cpu=generic-rv64"]
    flags += ["--iree-llvmcpu-target-cpu-features=+m,+a,+f,+d", "--iree-llvmcpu-target-abi=lp64d"]
    project.write("pyproject.toml", f"[tool.harness.configs.riscv]\nflags = {json.dumps(flags)}")
    project.cases('double = case(f32["8"])(lambda x: x * 2)')
    run = project.pytest("cases", "--device", "cpu,cpu-aarch64", "--config", "riscv,default")
    assert run.status == 1
    assert {name for name, verdict in run.verdicts.items() if verdict != "compiled"} == {"double[cpu]"}
    messages = {each["id"].partition("::")[2]: each.get("message") for each in run.results}
    assert "it is compiled for riscv64" in messages["double[cpu+riscv]"]
    assert "harness devices --install cpu-aarch64" in messages["double[cpu-aarch64]"]


def test_the_missing_system_package_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="system package qemu-user"):
        emulator.install(print)


@pytest.mark.parametrize(
    ("processor", "chip", "features"),
    [
        (("aarch64", [], [0xD08]), "cortex-a72", None),
        (("aarch64", ["asimddp", "asimdhp"], [0xD0B]), "cortex-a76", "+fullfp16,+dotprod"),
        (("aarch64", ["asimddp"], [0xD05, 0xD0B]), "generic", "+dotprod"),
        (("x86_64", [*V3.split(), "avx512f"], []), "x86-64-v3", None),
        (("x86_64", V3.replace("popcnt", "").split(), []), "x86-64", None),
    ],
)
def test_a_board_is_compiled_for_what_it_has(project, processor, chip, features):
    target = on_processor(board(project), Processor(*processor, "", False), has_our_emulator=False)
    stated = dict(flag.removeprefix("--iree-llvmcpu-target-").split("=") for flag in target.flags)
    assert (stated["triple"], stated["cpu"]) == (f"{processor[0]}-linux-gnu", chip)
    assert stated.get("cpu-features") == features


def test_a_stated_cpu_stays_and_an_unknown_one_is_not_guessed(project):
    flags = [*BUILT_IN["cpu"].flags[:2], "--iree-llvmcpu-target-cpu=cortex-a53"]
    pi5 = Processor("aarch64", ["asimddp"], [0xD0B], "", False)
    stated = on_processor(board(project, f"flags = {json.dumps(flags)}"), pi5, has_our_emulator=False)
    assert stated.flags == (*flags, "--iree-llvmcpu-target-triple=aarch64-linux-gnu")
    assert "cannot be asked" in on_processor(board(project), Processor("riscv64", [], [], "", False), False).absence


@pytest.mark.parametrize(
    ("cpu", "compiled_for"), [("host", ("cortex-a76", "+dotprod")), ("cortex-a53", ("cortex-a53", ""))]
)
def test_a_configs_cpu_is_never_the_hosts_and_has_no_features_of_the_boards(project, cpu, compiled_for):
    pi5 = on_processor(
        replace(board(project), runtime="?"), Processor("aarch64", ["asimddp"], [0xD0B], "", False), False
    )
    backend = Iree()
    flags = backend.flags(backend.under_its_config(replace(pi5, config=Config(flags=(f"{CPU_FLAG}={cpu}",)))), "")
    assert (value_of(CPU_FLAG, flags), value_of(FEATURES_FLAG, flags)) == compiled_for


def test_the_compiler_of_each_config_is_held_to_the_boards_runtime(project):
    project.write("old", '#!/bin/sh\necho "IREE compiler version 3.1.0"\n').chmod(0o755)
    rows = f'[tool.harness.devices.pi]\nrunner = ["env"]\npython = {json.dumps(sys.executable)}\n'
    project.write("pyproject.toml", rows + '[tool.harness.configs.old]\ncompiler = "./old"')
    with Setup(Options(device=["pi"], config=["default,old"]), project.root) as setup:
        usual, old = setup.targets
    assert usual.present and "and the compiler of 3.1" in old.absence


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ('runner = "ssh pi"', "runner"),
        ("runner = []", "runner needs a command"),
        ('driver = "local-task"', "it needs flags, or a runner"),
        ('python = "python3.12"', "add one, such as"),
    ],
)
def test_a_bad_row_is_refused(project, rows, words):
    project.write("pyproject.toml", f"[tool.harness.devices.pi]\n{rows}")
    with pytest.raises(UsageError, match=words):
        read_project(project.root)
