import ctypes
import os
import shutil
import subprocess
import sys

import pytest

from harness import UsageError, case, export, f32
from harness.backends.devices import BUILT_IN
from harness.backends.iree.chips import cuda_chip, listed_chip
from harness.backends.iree.compiler import Compiler
from harness.backends.iree.devices import vulkan_chip, with_known_chip, with_vulkan_chip
from harness.backends.process.child import Limits
from harness.backends.xla.backend import Xla
from harness.core.target import Target, parse_devices
from harness.store.project import read_project


def test_names_take_any_case_commas_and_cards():
    chosen = parse_devices(["CPU, Cuda:1", "cpu,"], BUILT_IN)
    assert [Target(*each).name for each in chosen] == ["cpu", "cuda:1"]


@pytest.mark.parametrize(
    ("text", "message"), [("gpu", "Valid: cpu, cpu-sync, cpu-aarch64, vmvx"), ("cuda:x", "a card"), ("", "''")]
)
def test_bad_names(text, message):
    with pytest.raises(UsageError, match=message):
        parse_devices([text], BUILT_IN)


def test_a_card_that_is_not_there_is_absent(engine):
    assert "no card 7" in engine.probe(Target(BUILT_IN["cpu"], 7)).absence


def test_a_cuda_chip_that_iree_refuses_gets_the_nearest_lower_one():
    cuda = Target(BUILT_IN["cuda"])
    assert with_known_chip(cuda, "sm_80", Compiler()).chip == "sm_80"
    assert with_known_chip(cuda, "sm_99", Compiler()).chip in ("sm_89", "sm_90")


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        ("NVIDIA H200", "sm_90"),
        ("NVIDIA A100-SXM4-80GB", "sm_80"),
        ("NVIDIA A10G", "sm_86"),
        ("NVIDIA GeForce RTX 4090", "sm_89"),
        ("NVIDIA GeForce RTX 5070 Ti", "sm_120"),
        ("NVIDIA RTX 5000 Ada Generation", "sm_89"),
        ("Quadro RTX 4000", "sm_75"),
        ("Tesla T4", "sm_75"),
        ("AMD Radeon RX 7900 XTX (RADV NAVI31)", "rdna3"),
        ("AMD Radeon Graphics (RADV GFX1103_R1)", "gfx1103"),
        ("AMD Radeon RX 580 Series (RADV POLARIS10)", None),
        ("Mali-G715-Immortalis MC11", "mali-g715"),
        ("Adreno (TM) 740", "adreno"),
        ("Intel(R) Arc(tm) A770 Graphics (DG2)", None),
    ],
)
def test_a_vulkan_cards_name_gives_its_chip(name, chip):
    assert vulkan_chip(name) == chip


def test_a_vulkan_card_gets_the_nearest_target_that_iree_knows_or_the_default_profile():
    def chosen(name):
        return with_vulkan_chip(Target(BUILT_IN["vulkan"], description=name), Compiler())

    assert chosen("NVIDIA H200").chip in ("sm_89", "sm_90")
    for unknown in (chosen("Mali-G52"), chosen("Intel(R) UHD Graphics 630")):
        assert unknown.flags == Target(BUILT_IN["vulkan"]).flags and "default profile" in unknown.description


def test_the_vulkan_card_that_is_described_is_the_one_that_opens(target):
    """IREE lists a card that is too old for it, and passes over it."""
    script = """
from harness.backends.iree import service
cards = [{"device_id": 99, "path": "GPU-00", "name": "too old"}, *service._cards("vulkan")]
service._cards = lambda driver: cards
print(service.RuntimeService().probe("vulkan", None))
"""
    description = target("vulkan").description
    assert description.startswith(subprocess.check_output([sys.executable, "-c", script], text=True).strip())


def test_the_script_of_a_failure_on_a_numbered_vulkan_card_meets_it_again(project, target):
    target("vulkan")
    project.cases('@case(f32["4"], f32["4"])\ndef plus(x, y): return x + y\n')
    swap = 'sed "s/stablehlo.add/stablehlo.subtract/" "$1" > "$1.x"; first="$1.x"; shift; set -- "$first" "$@"'
    compiler = project.compiler(f'if [ -f "$1" ]; then {swap}; fi')
    run = project.pytest("cases", "--device=vulkan:0", "--iree-compile", compiler)
    (script,) = run.folder.glob("failures/*/run.sh")
    again = project.run("sh", script)
    assert again.status == 1 and "mismatch: result" in again.output, again.output
    assert project.run("sh", "-c", f"IREE_COMPILE=iree-compile sh '{script}'").status == 0


def test_xlas_worker_tells_jax_which_card_to_open():
    script = """
from jax._src import xla_bridge
from harness.backends.xla import service
service.choose_card()
print(xla_bridge._options_from_jax_configs("cuda")["visible_devices"])
"""
    variables = os.environ | Xla().environment(Target(BUILT_IN["xla-cuda"], 1))
    assert subprocess.check_output([sys.executable, "-c", script], env=variables, text=True) == "[1]\n"


def test_vulkan_is_compiled_for_the_device_and_its_baseline_for_irees_default(judge, target):
    if "llvmpipe" not in target("vulkan").description:
        pytest.skip("needs lavapipe")
    for device, chip in (("vulkan", "llvmpipe"), ("vulkan-baseline", BUILT_IN["vulkan"].default_chip)):
        doubled = case(f32["3"], ir={"preprocessing": f'CHECK: arch = "{chip}"'})(lambda x: x + x)
        assert (judge(doubled, device).verdict, target(device).chip) == ("pass", chip)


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


def test_ptxas_accepts_the_ptx(tmp_path):
    if not shutil.which("ptxas"):
        pytest.skip("ptxas, NVIDIA's assembler, is not installed")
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
    assert "available" in lines["tiny"] and "not tried" in lines["xla-cuda"]
    assert sys.platform == "darwin" or "no metal driver" in lines["metal"]


def test_a_malformed_device_row(project):
    project.write("pyproject.toml", '[tool.harness.devices.tiny]\ndriver = "local-sync"\nflags = "--one"\n')
    with pytest.raises(UsageError, match=r"tool.harness.devices.tiny\]: flags must be a list"):
        read_project(project.root)


def test_the_check_names_what_a_device_gets_wrong(project, target):
    target("vulkan")
    run = project.harness("devices", "--check", "--device", "vulkan")
    assert run.status == 0 and "compiled for" in run.output, run.output
    assert "right      arithmetic, matmul, convolution, reduction, sort" in run.output
    broken = project.compiler("sed -i s/stablehlo.maximum/stablehlo.minimum/ $1")
    run = project.harness("devices", "--check", "--device", "vmvx", "--iree-compile", broken)
    assert run.status == 1 and run.output.count("WRONG") == 1, run.output
    assert "reduction: mismatch at numerics: result[1]" in run.output
    assert project.harness("devices", "--check", "--device", "cpu:7").status == 1
