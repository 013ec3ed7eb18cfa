import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import harness
from harness import UsageError, case, f32, named_constant
from harness.core.outcome import Verdict
from harness.ir import constants, xla

X = np.array([1, -2, 3], np.float32)
OLD, NEW = np.array([2, 3, 4], np.float32), np.array([5, -6, 7], np.float32)


def on_xla(module, *inputs):
    """Any consumer of StableHLO will do, and XLA is the quickest."""
    return xla.Executable(module.text)(inputs)[0]


SOURCES = {
    "numpy": lambda: OLD,
    "jax": lambda held=jnp.asarray(OLD): held,  # noqa: B008
    "traced": lambda: jnp.arange(3.0) + 2,
}
CONTEXTS = {
    "plain": lambda w, x: x * w(),
    "jit": lambda w, x: jax.jit(lambda y: jax.jit(lambda z: z * w())(y) + w())(x),
    "vmap": lambda w, x: jax.vmap(lambda y: y * w())(x),
    "grad": lambda w, x: jax.grad(lambda y: jnp.sum(y * y * w()))(x),
    "scan": lambda w, x: lax.scan(lambda carry, y: (carry * w() + y, None), x, x)[0],
    "grad_of_scan": lambda w, x: jax.grad(lambda y: lax.scan(lambda c, _: (c * w(), None), y, length=2)[0].sum())(x),
    "cond": lambda w, x: lax.cond(x[0] > 0, lambda: x * w(), lambda: x - w()),
    "vmap_of_cond": lambda w, x: jax.vmap(lambda y: lax.cond(y > 0, lambda: y * w(), lambda: y - w()))(x),
    "while": lambda w, x: lax.while_loop(lambda y: y[0] < 20, lambda y: y + w(), x),
    "remat": lambda w, x: jax.grad(jax.checkpoint(lambda y: jnp.sum(y * y * w())))(x),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("context", CONTEXTS)
def test_the_name_survives_and_every_use_is_substituted(context, source):
    def program(x):
        return CONTEXTS[context](lambda: named_constant("w", SOURCES[source]()), x)

    module = harness.export(program, X)
    assert {name: value.tolist() for name, value in module.constants.items()} == {"w": OLD.tolist()}
    expected = jax.jit(lambda x: CONTEXTS[context](lambda: NEW, x))(X)
    np.testing.assert_array_equal(on_xla(module.substitute(w=NEW), X), expected)


@pytest.mark.parametrize("context", ["plain", "vmap", "grad", "scan"])
def test_it_is_the_value_in_plain_jax(context):
    got = CONTEXTS[context](lambda: named_constant("w", OLD), X)
    np.testing.assert_array_equal(got, CONTEXTS[context](lambda: OLD, X))


def test_a_gradient_flows_through_it():
    assert jax.grad(lambda w: named_constant("w", w) ** 2)(3.0) == 6


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_python_number_stays_weakly_typed(wrap):
    assert wrap(lambda x: x * named_constant("s", 2.5))(np.ones(2, np.float16)).dtype == np.float16


@pytest.mark.parametrize("inside", ["scan", "jit", "cond"])
def test_a_value_that_is_computed_outside_and_named_inside(inside):
    def program(x):
        value = jnp.cumsum(jnp.array([2.0, 1.0, 1.0]))
        return CONTEXTS[inside](lambda: named_constant("w", value), x)

    np.testing.assert_array_equal(harness.export(program, X).constants["w"], OLD)


@pytest.mark.parametrize("source", ["numpy", "traced"])
def test_symbolic_shapes(source):
    scaled = jax.jit(lambda x: x * named_constant("w", SOURCES[source]()))
    module = harness.export(lambda x: scaled(x), f32["n,3"]).substitute(w=NEW)
    np.testing.assert_array_equal(module.constants["w"], NEW)
    with module.compile("vmvx") as run:
        for rows in (1, 4):
            np.testing.assert_array_equal(run(np.ones((rows, 3), np.float32)), np.tile(NEW, (rows, 1)))


@pytest.mark.parametrize("source", SOURCES)
def test_equal_values_stay_apart(source):
    def program(x):
        value = SOURCES[source]()
        return x * named_constant("a", value) + named_constant("b", value) + value

    module = harness.export(program, X)
    np.testing.assert_array_equal(on_xla(module.substitute(a=NEW), X), X * NEW + 2 * OLD)
    np.testing.assert_array_equal(module.constants["a"], OLD)  # the first module is left as it was


@pytest.mark.parametrize("other", [lambda: NEW, lambda: jnp.ones(3), lambda: OLD.astype(np.int32), lambda: OLD[:1]])
def test_one_name_with_two_values_is_an_error(other):
    with pytest.raises(UsageError, match="'w' has two different values"):
        harness.export(lambda x: x * named_constant("w", OLD) + named_constant("w", other()), X)


def test_a_helper_that_names_two_values_is_an_error():
    helper = jax.jit(lambda value: named_constant("w", value))
    with pytest.raises(UsageError, match="'w' has two different values"):
        harness.export(lambda x: x * helper(OLD) + helper(NEW), X)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: named_constant("w", x + 1),
        lambda x: x * named_constant("w", jnp.float32(x.shape[0])),
        lambda x: x * lax.fori_loop(0, 3, lambda i, y: named_constant("w", y) + 1, 0.0),
    ],
)
def test_a_value_that_varies_is_refused(program):
    with pytest.raises(UsageError, match="'w' depends on an argument"):
        harness.export(program, f32["n"])


def test_a_batched_value_is_refused():
    with pytest.raises(UsageError, match="'w' would have a value for each element"):
        jax.vmap(lambda value: named_constant("w", value))(X)


@pytest.mark.parametrize("name, value", [("", 1), (3, 1), ("a\nb", 1), ("w", "text")])
def test_a_bad_name_or_value_is_refused(name, value):
    with pytest.raises(UsageError):
        named_constant(name, value)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (2, 3), (130,)])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.float16, ml_dtypes.bfloat16, np.complex64])
def test_every_dtype_round_trips(dtype, shape):
    old, new = (np.random.default_rng(seed).integers(0, 3, shape).astype(dtype) for seed in (0, 1))
    module = harness.export(lambda: named_constant("w", old))
    for held, wanted in ((module.constants["w"], old), (module.substitute(w=new).constants["w"], new)):
        np.testing.assert_array_equal(held, wanted, strict=True)


def test_special_values_and_layouts_are_kept_exactly():
    module = harness.export(lambda: named_constant("w", np.zeros((2, 3), np.float32)))
    value = np.array([[np.nan, -0.0], [np.inf, 1e-45], [0.1, -3]], np.float32).T
    for given in (value, value.astype(">f4")):
        assert module.substitute(w=given).constants["w"].tobytes() == value.tobytes()


def test_pytrees_keys_and_awkward_names():
    name = 'layer 0/"é"\\'

    def program(x):
        tree = named_constant("p", {"w": OLD, "b": [OLD, 1.0]})
        noise = jax.random.uniform(named_constant("key", jax.random.key(1)))
        return x * tree["w"] + tree["b"][0] * tree["b"][1] + named_constant(name, [1, 2, 3]) + 0 * noise

    module = harness.export(program, X)
    assert set(module.constants) == {"p.w", "p.b.0", "p.b.1", "key", name}
    changed = module.substitute({name: [0, 0, 0], "p.b.1": 0}, p={"w": NEW})
    np.testing.assert_array_equal(on_xla(changed, X), X * NEW)


@jax.jit
def table():
    return OLD


@jax.jit
def table_0():
    return jnp.arange(3.0) + 2


@pytest.mark.parametrize("context", ["plain", "jit", "vmap", "grad", "scan", "cond"])
def test_a_jitted_function_with_no_arguments_is_a_constant(context):
    module = harness.export(lambda x: CONTEXTS[context](table, x) + table() + table_0(), X)
    assert {name: value.tolist() for name, value in module.constants.items()} == dict.fromkeys(
        ("table", "table_0"), OLD.tolist()
    )
    expected = jax.jit(lambda x: CONTEXTS[context](lambda: NEW, x))(X) + NEW + OLD
    np.testing.assert_array_equal(on_xla(module.substitute(table=NEW), X), expected)


def test_a_jitted_function_is_found_among_symbolic_shapes():
    module = harness.export(lambda x: x * table_0() + jax.jit(lambda: jnp.float32(x.shape[0]))(), f32["n,3"])
    assert list(module.constants) == ["table_0"]


@pytest.mark.parametrize(
    "values, complaint",
    [
        ({"scael": 1}, "unknown constant 'scael'. Did you mean 'scale'"),
        ({"scale": OLD}, r"wrong shape: the constant 'scale' is f32\[\]"),
        ({"scale": np.float64(0.1)}, "lossy dtype.*float64"),
        ({"scale": 1e60}, "lossy dtype"),
        ({"scale": 1j}, "lossy dtype"),
        ({"count": 1.5}, "lossy dtype"),
        ({"count": 2**40}, "lossy dtype"),
        ({"count": np.uint32(2**31)}, "lossy dtype"),
        ({"scale": None}, "not a number"),
        ({"scale": "2"}, "not a number"),
    ],
)
def test_a_bad_substitute_is_refused(values, complaint):
    module = harness.export(lambda x: x * named_constant("scale", 2.0) + named_constant("count", 1), X)
    with pytest.raises(UsageError, match=complaint):
        module.substitute(**values)


def test_a_newer_version_is_refused():
    text = harness.export(lambda: named_constant("w", OLD)).text.replace("version = 1", "version = 2")
    with pytest.raises(UsageError, match=r"version 2.*upgrade"):
        harness.Module(text).constants  # noqa: B018


inner = jax.jit(lambda x: x * named_constant("w", OLD))
SUBSTITUTING = {
    "named": case(X, substitute={"w": [NEW]})(lambda x: inner(x)),
    "gradient": case(X, substitute={"w": [NEW]}, grad=True)(lambda x: inner(x) * x),
    "function": case(X, substitute={"table": [NEW]})(lambda x: x * table()),
    "reference": case(X, substitute={"w": [NEW]}, reference=lambda x, w: x * w)(lambda x: inner(x)),
}


@pytest.mark.parametrize("kind", SUBSTITUTING)
def test_a_case_fails_if_substitution_does_nothing(kind, judge, monkeypatch):
    assert judge(SUBSTITUTING[kind], "vmvx").verdict is Verdict.PASS
    monkeypatch.setattr(constants, "redirect", lambda *_: None)
    assert judge(SUBSTITUTING[kind], "vmvx").verdict is Verdict.MISMATCH


def test_a_case_that_substitutes_an_unknown_name_is_an_error(judge):
    outcome = judge(case(X, substitute={"ww": [NEW]})(lambda x: inner(x)), "vmvx")
    assert outcome.verdict is Verdict.ERROR and "Did you mean 'w'" in outcome.message
