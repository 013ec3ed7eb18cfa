"""XLA and the interpreter, through the same engine as IREE."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import Program, bf16, case, f32, f64, i32, scenario, u8


class Log(Program):
    _count = np.uint32(0)

    def add(self, amount=Program.like(u8[""])):
        self._count = self._count + amount
        return self._count


@pytest.mark.parametrize("device", ["xla", "interpreter"])
def test_right_programs_pass_and_a_wrong_one_does_not(judge, device):
    right = [
        case(f32["n,3"], dynamic={"n": [1, 4]}, grad=True, ir={"flow": "CHECK: only IREE has this"})(jax.nn.softmax),
        case(bf16["5"], i32["2"].between(-9, 9))(lambda x, i: jax.lax.erf(x).at[i].add(1, mode="drop")),
        scenario(Log)(lambda log: [log.add(np.uint8(200)) for _ in range(3)]),
    ]
    assert [judge(each, device).verdict for each in right] == ["pass"] * 3
    assert judge(case(f32["4"], reference=np.cos)(lambda x: jnp.sin(x)), device).verdict == "mismatch"
    assert judge(case(f32["4"], ir={"stablehlo": "CHECK: cosine"})(lambda x: jnp.sin(x)), device).stage == "ir"


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (case(f32["8"])(lambda x: jnp.fft.rfft(x)), "lacks stablehlo.fft"),
        (case(f32["200,200"])(lambda x: x @ x), "too large for the interpreter: 8,000,000 steps"),
    ],
)
def test_what_the_interpreter_cannot_do_is_skipped_with_the_reason(judge, function, reason):
    outcome = judge(function, "interpreter")
    assert outcome.verdict == "skipped" and reason in outcome.message


@pytest.mark.parametrize("kind", [f32, bf16, f64])
def test_the_interpreter_sorts_nan_and_zeros_in_total_order(judge, kind):
    assert judge(case(kind["24"].edges())(lambda x: (jnp.sort(x), jnp.argsort(x))), "interpreter").verdict == "pass"
