"""`harness reduce` names the pass in which a program first goes wrong, or says that it does not know."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from harness import c64, case, u8
from harness.backends.iree.passes import changes
from harness.backends.process.child import Limits
from harness.ir.lowered.evaluation import evaluated
from harness.ir.lowered.machine import Undecided
from harness.sources.declared import declared_subjects
from harness.tools.reduce.guilty_pass import NOT_KNOWN, guilt


@pytest.fixture
def blame(engine, target):
    def find(function, **config):
        (subject,) = declared_subjects("function", function)
        trial = engine.trial(subject, cpu := target("cpu", **config))
        return guilt(engine, cpu, trial, engine.judge(trial, cpu))

    return find


def test_reduce_names_the_front_end_for_an_unsigned_dot(failed, command):
    @case(u8["1,2"].between(200, 255), u8["2,1"].between(2, 9))
    def quantized(x, w):
        return lax.dot(x, w, preferred_element_type=jnp.int32)

    folder = failed(quantized, "cpu")
    status, output = command("reduce", folder)
    assert status == 0 and "in the phase input, in the pass ConvertStableHloToIreeInputDialects" in output
    assert "ConvertStableHloToIreeInputDialects" in (folder / "report.md").read_text().splitlines()[0]
    assert "stablehlo.dot" in (folder / "reduced/before_pass.mlir").read_text()
    assert "linalg." in (folder / "reduced/after_pass.mlir").read_text()


def test_a_power_goes_wrong_in_the_code_generator(blame):
    place = blame(case(np.float32([-2, 2]), np.float32([3, 3]))(lambda x, y: x**y)).place
    assert (place.phase, place.name) == ("executable-targets", "MathTransformPass")
    assert place.dispatch.startswith("main_dispatch_0")


def test_a_refusal_names_its_pass(blame):
    place = blame(case(c64["3"])(lambda x: jnp.fft.fft(x))).place
    assert (place.phase, place.name) == ("input", "ConvertStableHloToLinalgExt")


def test_no_pass_is_blamed_for_a_module_that_was_wrong_before_the_first(blame, project):
    compiler = project.compiler('sed -i s/stablehlo.sine/stablehlo.cosine/ "$1"')
    found = blame(case(np.float32([1, 2]))(lambda x: jnp.sin(x)), compiler=compiler)
    assert found.summary == NOT_KNOWN and found.place is None


@pytest.mark.slow
def test_no_pass_is_blamed_where_the_ir_cannot_be_run(blame):
    found = blame(case(np.float32([1, np.nan]))(lambda x: lax.top_k(x, 1)[0]))
    assert found.place is None and "not known" in found.summary


@pytest.mark.slow
def test_the_ir_of_a_right_program_is_right_wherever_it_can_be_run(engine, target):
    def layer(x, w, n):
        hidden = jnp.tanh(x @ w).max(0)
        return lax.fori_loop(0, 2, lambda _, h: h * 2 + 1, hidden), jnp.where(n > 100, n // 3, n >> 1)

    inputs = np.float32([[1, -2], [0.5, 3]]), np.float32([[0.25, 1], [-1, 0.5]]), np.uint8([7, 200])
    (subject,) = declared_subjects("layer", case(*inputs)(layer))
    cpu, phases = target("cpu"), set()
    steps = changes(engine.backends.of(cpu).compiler(cpu), engine.trial(subject, cpu).module, cpu, Limits(300))
    for place, text in itertools.islice(steps, 0, None, 2):
        try:
            floats, integers = evaluated(text, inputs)
        except Undecided:
            continue
        np.testing.assert_allclose(floats, layer(*inputs)[0], rtol=1e-5, err_msg=place.name)
        assert integers.tolist() == [3, 66], place.name
        phases.add(place.phase)
    assert {"input", "global-optimization", "dispatch-creation", "flow"} <= phases
