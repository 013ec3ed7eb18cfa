import inspect
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

import harness
from harness import case, f32, i32
from harness.ir import edits, mlir, resizing
from harness.run.search import minimise
from harness.store.failures import read_failure

SINE_IS_COSINE = "s/stablehlo.sine/stablehlo.cosine/"


def ops_in(folder):
    with mlir.parsed((folder / "reduced.mlir").read_text()) as module:
        return [op.name.removeprefix("stablehlo.") for op in edits.operations(module)]


def padding(x, steps):
    for step in range(steps):
        x = jnp.where(x > step, x - 1, x * 0.75 + 0.5)
    return x


def planted(x, steps):
    x = padding(x, steps)
    x = jnp.sin(x)
    return padding(x, steps), x.sum() * 0


PLANTED_LINE = inspect.getsourcelines(planted)[1] + 2


@given(
    st.integers(1, 40).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1, max_size=4)))
)
def test_minimise_finds_exactly_what_is_needed(problem):
    count, needed = problem
    assert minimise(range(count), lambda kept: needed <= set(kept)) == sorted(needed)


def test_minimise_prefers_the_first_of_two_causes():
    assert minimise(range(100), lambda kept: bool({31, 77} & set(kept))) == [31]


def test_a_compile_error_among_200_ops_comes_down_to_one(failed, project, command, run_sh):
    compiler = project.compiler("""if grep -q stablehlo.sine "$1"; then echo 'error: no sine today'; exit 1; fi""")
    folder = failed(case(f32["6,10"], static={"steps": 11})(planted), "vmvx", compiler=compiler)
    assert edits.count_operations((folder / "module.mlir").read_text()) >= 200
    status, output = command("reduce", folder)
    assert status == 0 and ops_in(folder) == ["sine"]
    assert "tensor<1x1xf32>" in (folder / "reduced.mlir").read_text()
    assert f"test_reduce.py:{PLANTED_LINE}" in output and "removed ops" in output
    assert read_failure(folder / "reduced").outcome.signature == read_failure(folder).outcome.signature
    assert run_sh(folder / "reduced")[0] == 1


def test_a_mismatch_names_its_first_wrong_op_and_the_report_repeats_it(failed, miscompiler, command):
    folder = failed(case(f32["4"], static={"steps": 1})(planted), "vmvx", compiler=miscompiler(SINE_IS_COSINE))
    status, output = command("reduce", folder)
    assert status == 0 and ops_in(folder) == ["sine"]
    assert "goes wrong: stablehlo.sine at " in output and f"test_reduce.py:{PLANTED_LINE}: x = jnp.sin(x)" in output
    report = (folder / "report.md").read_text()
    assert (folder / "reduced.mlir").read_text() in report
    # The report's commands name the stock compiler, which has no such bug, so they give what it says is expected.
    steps = report.partition("```sh\n")[2].partition("```")[0]
    printed = subprocess.run(["sh", "-ec", steps], cwd=folder, capture_output=True, text=True, check=True).stdout
    expected = report.partition("Expected: `1xf32=")[2].partition("`")[0]
    assert float(printed.rpartition("=")[2]) == pytest.approx(float(expected), abs=1e-5)


def test_a_wrong_op_is_found_inside_a_loop_a_call_and_dynamic_shapes(failed, miscompiler, command):
    @case(f32["n"], dynamic={"n": [3]})
    def nested(x):
        return lax.fori_loop(0, 3, lambda _, carry: jax.jit(lambda y: jnp.sin(y) + y)(carry), x)

    folder = failed(nested, compiler=miscompiler(SINE_IS_COSINE))
    assert command("reduce", folder)[0] == 0
    assert ops_in(folder) == ["sine"] and "?" not in (folder / "reduced.mlir").read_text()


def test_a_crash_that_takes_two_distant_ops_keeps_both_and_no_other_failure_misleads(failed, project, command):
    compiler = project.compiler(
        'if ! grep -q o.sine "$1"; then echo "error: another bug"; exit 1; '
        'elif grep -q o.tanh "$1"; then kill -SEGV $$; else exit 0; fi'
    )
    folder = failed(case(f32["4"])(lambda x: jnp.tanh(padding(jnp.sin(x), 3))), compiler=compiler)
    assert command("reduce", folder)[0] == 0
    assert ops_in(folder) == ["sine", "tanh"]


def test_a_timeout_is_reduced(failed, project, command):
    compiler = project.compiler('if grep -q o.sine "$1"; then sleep 60; fi; exit 1')
    folder = failed(case(f32["1"])(lambda x: jnp.exp(jnp.sin(-x))), compiler=compiler, timeout=2)
    assert command("reduce", folder)[0] == 0
    assert ops_in(folder) == ["sine"]


def stalling(project):
    """Fails at once on a module with a sine and many ops, and hangs on a smaller one, leaving a mark."""
    hang = f'touch "{project.root}/stalled"; sleep 600'
    return project.compiler(f'grep -q o.sine "$1" || exit 0; [ "$(wc -l < "$1")" -gt 40 ] || {{ {hang}; }}; exit 1')


def test_the_budget_ends_a_compile_and_the_best_so_far_is_kept(failed, project, command):
    folder = failed(case(f32["4"], static={"steps": 6})(planted), compiler=stalling(project), timeout=500)
    status, output = command("reduce", folder, "--seconds", 6)
    assert status == 0 and "the time ran out" in output
    assert "sine" in ops_in(folder)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_reduction_keeps_its_best(failed, project, number):
    folder = failed(case(f32["4"], static={"steps": 6})(planted), compiler=stalling(project), timeout=500)
    with subprocess.Popen([sys.executable, "-m", "harness", "reduce", folder], stdout=subprocess.PIPE) as process:
        while not (project.root / "stalled").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.1)
        process.send_signal(number)
        assert process.wait() == (130 if number == signal.SIGINT else -number)
    assert "sine" in ops_in(folder)
    assert len(ops_in(folder)) < edits.count_operations((folder / "module.mlir").read_text())
    assert (folder / "report.md").exists() == (number == signal.SIGINT)


def test_a_failure_that_has_gone_is_refused(failed, project, command):
    folder = failed(case(f32["4"])(lambda x: -x), "vmvx", compiler=project.compiler("exit 1"))
    project.compiler(":")
    status, output = command("reduce", folder)
    assert status == 2 and "now the module passes" in output and not (folder / "reduced.mlir").exists()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"reference": np.cos}, "the device agrees with XLA"),
        ({"ir": {"stablehlo": "CHECK: cosine"}}, "failed IR pattern"),
        ({"reference": lambda x: 1 / 0}, "at the reference stage"),
    ],
)
def test_iree_is_not_blamed_for_the_cases_own_fault(failed, command, options, said):
    status, output = command("reduce", failed(case(f32["4"], **options)(lambda x: jnp.sin(x)), "vmvx"))
    assert status == 2 and said in output


@pytest.mark.parametrize(
    ("function", "specs", "wanted"),
    [
        (lambda x, k: lax.conv(x, k, (2,), "VALID"), (f32["1,1,20"], f32["1,1,3"]), "tensor<1x1x4xf32>"),
        (lambda x: jnp.concatenate([x, x]), (f32["20"],), "tensor<20xf32>"),
        (lambda x: x[2:20], (f32["20"],), "tensor<8xf32>"),
        (lambda x: x + np.arange(20), (i32["20"],), "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"),
        (lambda x: jnp.where(np.arange(20) < 1, x, x), (i32["20"],), "[true" + ", false" * 9 + "]"),
    ],
)
def test_sizes_that_follow_from_a_shrunk_one_follow(function, specs, wanted):
    assert wanted in resizing.resized(harness.export(function, *specs).text, resizing.Resize(20, 10))


def test_removed_ops_become_arguments_with_their_real_values(engine):
    x, y = np.arange(4, dtype=np.int32), np.array([5, -1, 2, 9], np.int32)
    text = harness.export(lambda x, y: (x * y - x) ^ (y + y), x, y).text
    (expected,) = engine.oracle.reference.evaluate(text, [x, y])
    edited = edits.remove_operations(text, {0, 2})
    values = [x, y, *engine.oracle.reference.evaluate(edited.feeder, [x, y])]
    assert edits.count_operations(edited.text) == 2
    np.testing.assert_array_equal(
        engine.oracle.reference.evaluate(edited.text, [values[i] for i in edited.sources]), [expected]
    )


def test_the_whole_call_stack_is_given(failed, miscompiler, command):
    def model(x):
        return planted(x * 3, 0)[0]

    folder = failed(case(f32["4"])(model), "vmvx", compiler=miscompiler(SINE_IS_COSINE))
    status, output = command("reduce", folder)
    caller = f"test_reduce.py:{model.__code__.co_firstlineno + 1}: return planted(x * 3, 0)[0]"
    assert status == 0 and "called from" in output and caller in output
    assert caller in (folder / "report.md").read_text()
