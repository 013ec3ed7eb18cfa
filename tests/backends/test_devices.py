import ctypes
import shutil
import subprocess
import sys

import pytest

from harness import UsageError, export, f32
from harness.backends.iree.chips import cuda_chip, listed_chip
from harness.backends.iree.compiler import Compiler
from harness.backends.iree.devices import with_known_chip
from harness.backends.process.child import Limits
from harness.core.target import BUILT_IN, Target, parse_devices
from harness.store.project import read_project


def test_names_take_any_case_commas_and_cards():
    chosen = parse_devices(["CPU, Cuda:1", "cpu,"], BUILT_IN)
    assert [Target(*each).name for each in chosen] == ["cpu", "cuda:1"]


@pytest.mark.parametrize(("text", "message"), [("gpu", "Valid: cpu, cpu-sync, vmvx"), ("cuda:x", "a card"), ("", "''")])
def test_bad_names(text, message):
    with pytest.raises(UsageError, match=message):
        parse_devices([text], BUILT_IN)


def test_a_card_that_is_not_there_is_absent(engine):
    assert "no card 7" in engine.probe(Target(BUILT_IN["cpu"], 7)).absence


def test_a_cuda_chip_that_iree_refuses_gets_the_nearest_lower_one():
    cuda = Target(BUILT_IN["cuda"])
    assert with_known_chip(cuda, "sm_80", Compiler()).chip == "sm_80"
    assert with_known_chip(cuda, "sm_99", Compiler()).chip in ("sm_89", "sm_90")


def test_a_failing_driver_gives_no_chip():
    class FailingDriver(ctypes.CDLL):
        def __init__(self):
            self.cuInit = lambda flags: 100

    with pytest.raises(LookupError, match="error 100"):
        cuda_chip(FailingDriver(), 0)


def test_the_chip_of_each_listed_card():
    listing = "- gpu-arch-name: gfx90a:sramecc+:xnack-\n\n- gpu-arch-name: gfx1100\n"
    assert [listed_chip(listing, card) for card in (0, 1)] == ["gfx90a", "gfx1100"]
    with pytest.raises(LookupError):
        listed_chip(listing, 2)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs NVIDIA's assembler")
def test_ptxas_accepts_the_ptx(tmp_path):
    module, cuda = export(lambda x: x * x, f32["64"]), Target(BUILT_IN["cuda"])
    (tmp_path / "k.ptx").write_text(Compiler().compile(module.text, cuda, Limits(), ["asm"]).ir["asm"])
    assert subprocess.run(["ptxas", "-arch=sm_80", "k.ptx"], cwd=tmp_path).returncode == 0


def test_the_runtime_worker_needs_neither_jax_nor_the_compiler():
    code = "import sys, harness.backends.iree.service; print('jax' in sys.modules, 'iree.compiler' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\n"


def test_a_device_of_the_users_own(project):
    flags = list(BUILT_IN["vmvx"].flags)
    project.write("pyproject.toml", f'[tool.harness.devices.tiny]\ndriver = "local-sync"\nflags = {flags}\n')
    project.cases('@case(f32["4"])\ndef double(x): return x * 2')
    assert project.pytest("cases", "--device", "tiny").verdicts == {"double[tiny]": "pass"}
    lines = {line.split()[0]: line for line in project.harness("devices").output.splitlines()}
    assert list(lines) == [*BUILT_IN, "tiny"]
    assert "available" in lines["tiny"]
    assert sys.platform == "darwin" or "no metal driver" in lines["metal"]


def test_a_malformed_device_row(project):
    project.write("pyproject.toml", '[tool.harness.devices.tiny]\ndriver = "local-sync"\nflags = "--one"\n')
    with pytest.raises(UsageError, match=r"tool.harness.devices.tiny\]: flags must be a list"):
        read_project(project.root)
