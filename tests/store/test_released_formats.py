"""What the first release stored still opens. That release wrote everything in released/; the bundle lacks its code."""

import shutil
from pathlib import Path

import numpy as np

import harness
from harness.cli import main
from harness.store.failures import read_failure
from harness.store.stored import read_run

RELEASED = Path(__file__).with_name("released")
NAMES = (
    "f16 bf16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64 c64 bool_ case lazy UsageError StageError export load_results "
    "Module named_constant scenario Program IREE like kernel store_global"
)
OPTIONS = (
    "device require-device results compile-flag case-timeout memory-limit input-seed compile-cache no-compile-cache "
    "no-batch suite sample shard resume known-issues update-known-issues paired baseline-compile baseline-flag"
)


def test_its_names_and_options_are_all_there(project):
    assert all(name in harness.__all__ and getattr(harness, name) for name in NAMES.split())
    offered = project.pytest("--help").output.split()
    offered = {word.partition("=")[0] for word in offered}
    assert {"--iree-compile", *(f"--{prefix}{name}" for name in OPTIONS.split() for prefix in ("", "iree-"))} <= offered


def test_its_run_and_its_failure_folder(tmp_path):
    results = shutil.copytree(RELEASED / "reports", tmp_path / "reports")
    run = read_run(next(results.glob("runs/*")))
    assert [(each.case, each.target, each.verdict) for each in run.results] == [
        ("scaled", "vmvx", "pass"),
        ("remainder", "vmvx", "mismatch"),
    ]
    assert main(["report", str(results)]) == 0 and "remainder" in (results / "index.html").read_text()
    folder = run.folder / run.results[1].failure
    assert read_failure(folder).trial.calls[0].inputs[0].tolist() == [5.5, -5.5]
    assert main(["reduce", str(folder)]) == 0 and "remainder" in (folder / "reduced.mlir").read_text()


def test_its_bundle(tmp_path):
    assert main(["replay", str(RELEASED / "bundle.zip"), "--any-runtime", "--results", str(tmp_path)]) == 1
    assert [each.verdict for each in read_run(next(tmp_path.glob("runs/*"))).results] == ["pass", "mismatch"]


def test_its_saved_module():
    module = harness.Module.load(RELEASED / "scaled.mlirbc")
    assert module.constants == {"scale": 3}
    assert module.substitute(scale=2.0).compile("vmvx")(np.float32([1, 2])).tolist() == [2, 4]
