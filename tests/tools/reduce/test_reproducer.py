"""run.sh fails while the bug is there, and passes once it is gone."""

import json
import shutil
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import harness
from harness import Program, bf16, case, f32, i32, scenario
from harness.backends.devices import BUILT_IN
from harness.backends.iree.checker import checker_module
from harness.backends.iree.compiler import BASE_FLAGS
from harness.backends.iree.script import operand
from harness.backends.iree.tools import stock_tool
from harness.core import dtypes
from harness.core.atomic import write_folder
from harness.core.errors import UsageError
from harness.core.trial import Call, Form, Trial
from harness.oracle.numerics import compare_array, stated_allowance
from harness.sources.subject import Draft, Subject
from harness.store.failures import read_failure
from harness.store.trials import store_array, writer_to

SINE_IS_COSINE = "s/stablehlo.sine/stablehlo.cosine/"


def sine(**options):
    return case(f32["5"], **options)(lambda x: jnp.sin(x))


def test_a_mismatch_fails_after_a_move_and_passes_once_fixed(failed, miscompiler, run_sh, tmp_path):
    @case(bf16["2,3"], i32[""], f32["0,2"])
    def mixed(x, k, empty):
        return {"wrong": jnp.sin(x), "right": k > 0, "empty": empty}

    folder = shutil.move(failed(mixed, compiler=miscompiler(SINE_IS_COSINE)), tmp_path / "moved")
    status, output = run_sh(folder)
    assert status == 1 and "mismatch: result['wrong']" in output
    assert run_sh(folder, fixed=True)[0] == 0


def test_a_real_compile_error_keeps_inputs_and_versions_and_needs_no_absolute_path(failed, run_sh):
    folder = failed(case(f32["12"])(lambda x: jnp.fft.rfft(x)))
    status, output = run_sh(folder)
    assert status and "failed to legalize operation 'stablehlo.fft'" in output
    assert not [word for word in (folder / "run.sh").read_text().split() if word.strip("'\"").startswith("/")]
    failure = read_failure(folder)
    (call,) = failure.trial.calls
    np.testing.assert_allclose(call.expected[0], np.fft.rfft(call.inputs[0]), atol=1e-5)
    assert failure.conditions.versions["iree_compiler"]


@pytest.mark.parametrize(
    ("fault", "timeout", "status"), [("kill -SEGV $$", 120, 139), ("exit 0", 120, 1), ("sleep 60", 1, 124)]
)
def test_a_compiler_that_crashes_writes_nothing_or_hangs(failed, project, run_sh, fault, timeout, status):
    folder = failed(sine(), compiler=project.compiler(fault), timeout=timeout)
    assert run_sh(folder)[0] == status
    project.compiler("echo IREE > out/module.vmfb; exit 0")  # instant, so that a loaded machine cannot time out
    assert run_sh(folder)[0] == 0


def test_a_compiler_that_eats_memory(failed, project, run_sh):
    hog = f"{sys.executable} -c 'import time; held = b\"x\" * 2**30; time.sleep(60)' || exit 1"
    folder = failed(sine(), compiler=project.compiler(hog), memory_limit=2**29)
    assert "memory limit" in read_failure(folder).outcome.message
    status, output = run_sh(folder)
    assert status and "MemoryError" in output
    assert run_sh(folder, fixed=True)[0] == 0


def test_a_program_that_hangs(failed, miscompiler, run_sh):
    @case(np.int32(3))
    def countdown(k):
        return lax.while_loop(lambda k: k != 0, lambda k: k - 1, k)

    folder = failed(countdown, "vmvx", compiler=miscompiler("s/stablehlo.subtract/stablehlo.or/"), timeout=8)
    assert read_failure(folder).outcome.signature.startswith("timeout at run")
    script = folder / "run.sh"
    assert run_sh(folder, fixed=True)[0] == 0
    script.write_text(script.read_text().replace("timeout 8 ", "timeout 1 "))
    assert run_sh(folder)[0] == 124


@pytest.mark.parametrize(
    ("function", "spec", "script"),
    [
        (lambda x: x.reshape(2, 3), bf16["6"], "s/2x3xbf16/3x2xbf16/g"),
        (lambda x: x.reshape(0, 3), f32["0"], "s/0x3xf32/0x2xf32/g"),
        (lambda x: x.astype(jnp.uint8), i32["3"].between(0, 9), "s/xui8/xi8/g"),
    ],
)
def test_a_wrong_shape_or_dtype_with_the_right_bytes(failed, miscompiler, run_sh, function, spec, script):
    folder = failed(case(spec)(function), compiler=miscompiler(script))
    status, output = run_sh(folder)
    assert status == 1 and "wrong shape or dtype" in output
    assert run_sh(folder, fixed=True)[0] == 0


@pytest.mark.parametrize("ir", [{"flow": "CHECK-COUNT-1: math.sin"}, {"asm": "CHECK-NOT: {{divps|fdiv}}"}])
def test_a_failed_ir_pattern(failed, miscompiler, run_sh, ir):
    @case(f32["8"], f32["8"], ir=ir)
    def product(x, y):
        return jnp.sin(x) * jnp.cos(y) if "flow" in ir else x * y

    folder = failed(product, compiler=miscompiler("s/stablehlo.cosine/stablehlo.sine/; s/o.multiply/o.divide/"))
    assert read_failure(folder).outcome.stage == "ir"
    assert run_sh(folder)[0] == 1
    assert run_sh(folder, fixed=True)[0] == 0


def test_a_failed_pattern_on_the_export(failed, run_sh):
    folder = failed(sine(ir={"stablehlo": "CHECK: stablehlo.cosine"}))
    assert run_sh(folder)[0] == 1
    (folder / "module.mlir").write_text((folder / "module.mlir").read_text().replace("sine", "cosine"))
    assert run_sh(folder)[0] == 0


class Accumulator(Program):
    _total = np.zeros(3, np.float32)

    def add(self, x=Program.like(f32["3"])):
        self._total = self._total + jnp.sin(x)

    def doubled(self):
        return 2 * self._total


def accumulate(program):
    program.add(np.ones(3, np.float32))
    program.add(np.arange(3, dtype=np.float32))
    program.doubled()


def test_a_failure_that_depends_on_earlier_calls_is_repeated_and_reduced(failed, miscompiler, run_sh, command):
    folder = failed(scenario(Accumulator)(accumulate), compiler=miscompiler(SINE_IS_COSINE))
    assert "call 3, doubled()" in read_failure(folder).outcome.message
    assert run_sh(folder)[0] == 1
    assert run_sh(folder, fixed=True)[0] == 0
    status, output = command("reduce", folder)
    assert status == 0 and "first op whose value goes wrong: stablehlo.sine" in output
    assert "util.global" not in (folder / "reduced.mlir").read_text()


def test_outputs_that_are_not_unique_never_pass_for_fixed(failed, miscompiler, run_sh):
    x = np.arange(3, dtype=np.float32)
    call = Call((x,), ("result",), (np.sin(x[:2]),), [np.full(2, 1e-6)], form=Form.CUT)
    draft = Draft(Trial(harness.export(jnp.sin, x).text), lambda: [call])
    folder = failed(Subject("padded", lambda _: draft), compiler=miscompiler(SINE_IS_COSINE))
    assert run_sh(folder)[0] == 1
    status, output = run_sh(folder, fixed=True)
    assert status == 3 and "only running the case can judge" in output


def test_the_check_agrees_with_the_harness_in_every_dtype(tmp_path):
    names = ["i1", "f16", "bf16", "f32", "f64", "complex<f32>", "complex<f64>"]
    names += [f"{sign}{bits}" for sign in ("i", "ui") for bits in (8, 16, 32, 64)]
    files, outputs, arrays = {}, [], []

    def stored(array):
        return store_array(writer_to(files), f"array{len(files)}", array)

    for dtype in map(dtypes.from_mlir_name, names):
        if dtypes.is_inexact(dtype):
            eps = float(dtypes.float_info(dtype).eps)
            unit = 1j if dtype.kind == "c" else 1
            expected = np.array([unit, unit, np.nan, np.nan, 1, np.inf, np.inf, 0], dtype)
            actual = np.array([unit * (1 + eps), unit * (1 + 8 * eps), np.nan, 1, np.nan, np.inf, -np.inf, -0.0], dtype)
        else:
            top = 1 if dtype.kind == "b" else np.iinfo(dtype).max
            expected, actual = np.array([top, top, 0, 0], dtype), np.array([top, top - 1, 0, top], dtype)
        allowed = stated_allowance(expected)
        outputs.append({"expected": stored(expected)} | ({} if allowed is None else {"allowed": stored(allowed)}))
        arrays.append((stored(actual), compare_array("x", actual, expected, allowed).problem))
    write_folder(tmp_path, {**files, "check.mlir": checker_module(outputs).encode()})
    flags = [*BASE_FLAGS, *BUILT_IN["cpu"].flags]
    subprocess.run([stock_tool("iree-compile"), "check.mlir", *flags, "-o", "check.vmfb"], cwd=tmp_path, check=True)
    for number, (output, (actual, problem)) in enumerate(zip(outputs, arrays, strict=True)):
        run = [stock_tool("iree-run-module"), "--device=local-sync", "--module=check.vmfb", f"--function=check{number}"]
        run += map(operand, [actual, *output.values()])
        printed = subprocess.run(run, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        wrong = 4 if "allowed" in output else 2
        assert printed.strip().endswith(f"i32={wrong}") and f": {wrong} of" in problem, names[number]


def test_a_folder_that_is_damaged_or_newer_is_refused(failed, project):
    folder = failed(sine(), compiler=project.compiler("exit 1"))
    manifest = json.loads((folder / "failure.json").read_text())
    (folder / manifest["calls"][0]["inputs"][0]["file"]).write_bytes(b"\x93NUMPY")
    with pytest.raises(UsageError, match="is damaged"):
        read_failure(folder)
    (folder / "failure.json").write_text(json.dumps({**manifest, "format": 3}))
    with pytest.raises(UsageError, match=r"format 3.*upgrade"):
        read_failure(folder)
    with pytest.raises(UsageError, match="not a failure's folder"):
        read_failure(folder.parent)
