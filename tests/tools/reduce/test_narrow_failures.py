"""Failures on fp8 and packed integers can be repeated and reduced."""

import jax.numpy as jnp
import numpy as np
import pytest

from harness import case, f32, u4
from harness.store.failures import read_failure


@pytest.mark.parametrize(
    "wrong",
    [
        case(np.float32([0.5, 0.02, np.nan]))(lambda x: (x + 0.02).astype(jnp.float8_e5m2fnuz)),
        pytest.param(
            case(u4["2,4"], f32["2,4"].between(1, 2))(lambda k, x: (k.astype(jnp.float32) / 2 + x).astype(jnp.uint4)),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["fp8", "u4"],
)
def test_run_sh_fails_until_the_bug_is_gone(failed, miscompiler, run_sh, command, wrong):
    folder = failed(wrong, compiler=miscompiler("s/stablehlo.add/stablehlo.subtract/"))
    status, output = run_sh(folder)
    assert status == 1 and "mismatch: result[0]" in output
    assert run_sh(folder, fixed=True)[0] == 0
    if read_failure(folder).trial.calls[0].inputs[0].dtype == jnp.uint4:
        status, output = command("reduce", folder)
        assert status == 0 and "stablehlo.add" in output
