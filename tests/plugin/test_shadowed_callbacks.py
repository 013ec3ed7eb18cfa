"""A shadowed program is judged without the callbacks that only print or raise, and skipped if it needs one."""

SUITE = """
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

X = np.float32([-2, 3])

def test_prints(capsys):
    @jax.jit
    def printed(x):
        def step(total, each):
            jax.debug.print("at {}", each, ordered=True)
            io_callback(lambda _: None, None, total)
            return total + each, total
        return lax.scan(step, x[0], x)
    printed(X)
    jax.effects_barrier()
    assert capsys.readouterr().out == "at -2.0\\nat 3.0\\n"

def test_raises():
    @eqx.filter_jit
    def checked(x):
        return eqx.error_if(x, x[1] > 5, "too large") * 2
    checked(X)
    with pytest.raises(Exception, match="too large"):
        checked(X * 2)

def test_wrong_beside_a_callback():
    @jax.jit
    def cubed(x):
        jax.debug.print("{}", x)
        return x ** jnp.abs(x[1])
    cubed(X)

def test_needs_a_value():
    @jax.jit
    def hosted(x):
        return lax.cond(x[0] > 0, lambda: jax.pure_callback(np.sin, x, x), lambda: x + 1)
    hosted(-X)
"""


def test_callbacks_are_left_out_only_where_that_changes_no_result(project):
    project.write("test_mine.py", SUITE)
    run = project.pytest("test_mine.py", "--shadow", "--device=cpu")
    results = {each["tags"]["group"]: each for each in run.results}
    verdicts = {name: results[name]["verdict"] for name in ("printed", "checked", "cubed", "hosted")}
    assert verdicts == {"printed": "pass", "checked": "pass", "cubed": "mismatch", "hosted": "skipped"}
    assert "were left out" in results["checked"]["message"] and "calls back" in results["hosted"]["message"]
    assert "callbacks that only print or raise were left out of 3 programs" in run.output
    assert "1 failed, 4 passed" in run.output
