"""Updates in place beside branches and loops, and state that changes places in a loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from rewrite_checks import Program

from harness.backends.devices import BUILT_IN
from harness.ir.rewrites import rewritten

X = np.arange(1, 7, dtype=np.float32)


def raised(values):
    return values.at[jnp.array([1, 2])].add(1.0)


def chosen(values):
    return lax.cond(values[0] > 0, lambda: values, lambda: values + 1)


def never_doubled(values):
    return lax.while_loop(lambda values: values[0] < 0, lambda values: values * 2, values)


PASSED_THROUGH = {
    "the operand of a branch": lambda values: (chosen(values), raised(values)),
    "the result of a branch": lambda values: (raised(chosen(values)), values * 3),
    "the start of a loop": lambda values: (never_doubled(values), raised(values)),
    "the result of a loop": lambda values: (raised(never_doubled(values)), values),
    "through calls": lambda values: (jax.jit(chosen)(values), jax.jit(raised)(values)),
}


@pytest.mark.parametrize("name", PASSED_THROUGH)
def test_an_update_of_what_was_passed_through(name):
    program = Program.of(lambda x: PASSED_THROUGH[name](jnp.sort(x * 2)), X)
    assert program.fails_as_it_is()
    program.check_on_iree("control-flow-buffer")


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["inline", "in calls"])
def test_an_update_of_what_a_branch_still_reads(wrap):
    def both(x, is_first):
        values = jnp.sort(x)
        read = wrap(lambda values: lax.cond(is_first, lambda: values * 2, lambda: values + 2))(values)
        return read, wrap(lambda values: values.at[1:4].set(-1.0))(values)

    Program.of(both, X, np.array(True)).check_on_iree("control-flow-buffer")


def test_state_that_a_loop_alone_updates_is_not_copied():
    def filled(x):
        def step(k, cache):
            return lax.cond(x[k] > 2, lambda: lax.dynamic_update_slice(cache, x[:1], [k]), lambda: cache)

        return lax.fori_loop(0, 6, step, jnp.zeros(6))

    assert not rewritten(Program.of(filled, X).text, ["control-flow-buffer"], BUILT_IN["cpu"]).used


def test_a_copy_in_a_loop_is_not_taken_for_one_before_it():
    def counted(at, update):
        return (lax.broadcasted_iota("i4", (1, 5), 0) + 1).at[at].add(update, mode="drop")

    def twice(x, at):
        return counted(at, x), lax.scan(lambda last, _: (counted(at, x + 1), last), x, length=3)[1][2]

    Program.of(twice, np.arange(5, dtype=np.int32)[None], np.int32([0])).check_on_iree("shared-destination")


def test_dynamic_state_that_changes_places():
    def swapped(x, y):
        return lax.while_loop(lambda s: s[0] < 4, lambda s: (2 * s[0], s[2] + 1, s[1]), (1, x, y))[1]

    Program.of(swapped, X, X * 2, shapes=["n", "n"]).check_on_iree("dynamic-control-flow")
