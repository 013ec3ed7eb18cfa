"""Random programs that chain and pair the ops which the workarounds rewrite, to see that they are right together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.core.shape import Dim
from harness.tools.fuzz.programs import Op, RandomProgram, Value, pick, result_type

_TYPES = ["f32"] * 10 + ["i32"] * 4 + ["u8", "u32", "i8", "f16", "bool_", "c64"]
_STATIC_SIZES = (0, 1, 1, 2, 3, 3, 4, 5, 5, 7, 9)
_DYNAMIC_SIZES = ((1, 2, 7), (1, 5, 18), (1, 4, 33), (1, 3, 8))
_ANY, _NUMBERS, _REAL = "fciub", "fciu", "fiu"

_EVERY_AXIS = "* {a}.ndim"
_ON_AXIS_0 = "+ (1,) * ({a}.ndim - 1)"
_OTHER_AXES = "+ [(0, 0, 0)] * ({a}.ndim - 1)"
_ZERO = "np.zeros((), {a}.dtype)"
_SIGNAL = "{a}.reshape(1, 1, {a}.size)"
_TAPS = "np.array([[[1, 2, 3]], [[2, 0, 1]]], {a}.dtype)"
_POSITIVE_DEFINITE = "jnp.tanh({a}) @ jnp.tanh({a}).T + 4 * jnp.eye({a}.shape[0])"

# {a} and {b} have one type, and so has {d}, which is written to. {w} suits a product. {i} holds a few indices, and {j}
# one for each row. They repeat and may be out of range, so each scatter here ignores their order.
_OPS = {
    "scatter_add": Op("{d}.at[{j} - 2].add({b}, mode='drop')", _NUMBERS, 1, rounds=True),
    "scatter_max": Op("{d}.at[{j}].max({b}, mode='clip')", _REAL, 1),
    "scatter_number": Op("{d}.at[{i} - 2].set(np.ones((), {a}.dtype), mode='drop')", _ANY, 1),
    "scatter_columns": Op("{d}.at[..., {i}].add(2, mode='drop')", _REAL, 2, rounds=True),
    "scatter_points": Op("{d}.at[{i}, {i} // 2].min(0, mode='drop')", _REAL, 2),
    "scatter_reversed": Op("{d}.at[jnp.arange({a}.shape[0])[::-1]].set({a})", _ANY, 1),
    "segment_sum": Op("jax.ops.segment_sum({a}, {j}, 3)", _REAL, 1, rounds=True),
    "shift_down": Op("{d}.at[1:].set({a}[:-1])", _ANY, 1),
    "shift_left": Op("{d}.at[..., :-1].add({a}[..., 1:])", _NUMBERS, 1, rounds=True),
    "update_shifted": Op("lax.dynamic_update_slice_in_dim({d}, {a}[..., :-1], 1, {a}.ndim - 1)", _ANY, 1),
    "update_flipped": Op("lax.dynamic_update_slice_in_dim({d}, {a}[::-1][1:], {i}[0] - 2, 0)", _ANY, 1),
    "update_row": Op("lax.dynamic_update_slice_in_dim({d}, {b}[:1], {i}[0], 0)", _ANY, 1),
    "take_clipped": Op("{a}.at[{j} - 2].get(mode='clip')", _ANY, 1),
    "take_filled": Op("jnp.take({a}, {i}, {axis}, mode='fill', fill_value=1)", _ANY, 1),
    "take_rows": Op("{a}[{i}]", _ANY, 1),
    "take_from_each": Op("jax.vmap(lambda row, at: row[at])({a}, {j})", _ANY, 2),
    "positives_first": Op("{a}.ravel()[jnp.nonzero({a}.ravel() > 0, size={a}.size)[0]]", _REAL, 1, jumps=True),
    "normalised_product": Op("jax.nn.softmax({a} @ {w}) @ {w}.T", "f", 1, rounds=True),
    "drop_first": Op("{a}[1:]", _ANY, 1),
    "drop_last_column": Op("{a}[..., :-1]", _ANY, 1),
    "flip": Op("jnp.flip({a}, {axis})", _ANY, 1),
    "roll": Op("jnp.roll({a}, 1, {axis})", _ANY, 1),
    "flatten": Op("{a}.reshape(-1)", _ANY, 2),
    "refold": Op("{a}.T.reshape({a}.shape)", _ANY, 2),
    "add_an_axis": Op("jnp.stack([{a}, {b}], 1).reshape(2, *{a}.shape)", _ANY, 1),
    "pad": Op(f"lax.pad({{a}}, {_ZERO}, [(1, 2, 0)] {_EVERY_AXIS})", _ANY, 1),
    "pad_and_cut": Op(f"lax.pad({{a}}, {_ZERO}, [(2, -2, 0)] {_OTHER_AXES})", _ANY, 1),
    "pad_to_a_size": Op(f"lax.pad({{a}}, {_ZERO}, [(0, 6 - {{a}}.shape[0], 0)] {_OTHER_AXES})", _ANY, 1),
    "pad_to_twice": Op(f"lax.pad({{a}}, {_ZERO}, [({{a}}.shape[0], 0, 0)] {_OTHER_AXES})", _ANY, 1),
    "dilate": Op(f"lax.pad({{a}}, {_ZERO}, [(-1, 2, 1)] {_OTHER_AXES})", _ANY, 1),
    "cumsum": Op("lax.cumsum({a}, {axis})", _REAL, 1, rounds=True),
    "cummax": Op("lax.cummax({a}, {axis}, reverse=True)", _REAL, 1),
    "moving_sum": Op(
        f"lax.reduce_window({{a}}, {_ZERO}, lax.add, (3,) {_ON_AXIS_0}, (1,) {_EVERY_AXIS}, 'SAME')",
        _REAL,
        1,
        rounds=True,
    ),
    "sum_pool": Op(
        f"lax.reduce_window({{a}}, {_ZERO}, lax.add, (3,) {_ON_AXIS_0}, (2,) {_ON_AXIS_0}, 'VALID')[::-1].sum(0)",
        _REAL,
        1,
        rounds=True,
    ),
    "max_pool": Op(
        f"lax.reduce_window({{a}}, -np.inf, lax.max, (2,) {_EVERY_AXIS}, (2,) {_EVERY_AXIS}, 'SAME').min(0)", "f", 1
    ),
    "pool_gradient": Op(
        "jax.grad(lambda z: lax.reduce_window(z, -np.inf, lax.max, (1,) * (z.ndim - 1) + (2,), (1,) * z.ndim, 'SAME')"
        ".sum())(jnp.round({a}))",
        "f",
        1,
        jumps=True,
    ),
    "times_matrix": Op("{a} @ {w}", _NUMBERS, 1, rounds=True),
    "widened_product": Op("jnp.matmul({a}, {w}, preferred_element_type=jnp.int32)", "iu", 1),
    "mask_product": Op("({a} > 0).astype({a}.dtype) @ {w}", "fi", 1, rounds=True, jumps=True),
    "named_product": Op("jnp.einsum('i...,i...->i', {a}, {b}, precision='F32_F32_F32')", "f", 1, rounds=True),
    "strided_convolution": Op(f"lax.conv({_SIGNAL}, {_TAPS}, (2,), 'SAME')[0]", _REAL, 1, rounds=True),
    "widened_convolution": Op(
        f"lax.conv({_SIGNAL}, {_TAPS}, (1,), 'SAME', preferred_element_type=jnp.int32)[0]", "iu", 1
    ),
    "depthwise_convolution": Op(
        f"lax.conv_general_dilated(jnp.stack([{{a}}, {{b}}]).reshape(1, 2, {{a}}.size), {_TAPS}, (1,), 'SAME', "
        "rhs_dilation=(2,), feature_group_count=2)[0, 1].reshape({a}.shape)",
        _REAL,
        1,
        rounds=True,
    ),
    "transposed_convolution": Op(
        f"lax.conv_general_dilated({_SIGNAL}, {_TAPS}, (1,), [(2, 1)], lhs_dilation=(2,))[0]", _REAL, 1, rounds=True
    ),
    "kernel_gradient": Op(
        f"jax.grad(lambda k: (lax.conv({_SIGNAL}, k, (1,), 'SAME') * {{b}}.ravel()).sum())({_TAPS})",
        "f",
        1,
        rounds=True,
    ),
    "to_bytes": Op("lax.bitcast_convert_type({a}, jnp.uint8)", "iu", 1),
    "from_halves": Op("lax.bitcast_convert_type(jnp.stack([{a}, {b}], -1).astype(jnp.int16), jnp.int32)", "iu", 1),
    "softmax_and_logits": Op("(lambda z: jax.nn.softmax(z) + z)(jnp.tanh({a}))", "f", 1, rounds=True),
    "resize": Op("jax.image.resize({a}, (4, *{a}.shape[1:]), 'linear')", "f", 1, rounds=True),
    "many_constants": Op(
        "(lambda z: z + sum(c * c - c for c in map(jnp.cos, np.zeros(110, z.dtype))))({a})", "f", rounds=True
    ),
    "constant_sum": Op("{a} + jnp.exp(jnp.full((*{a}.shape, 40), -4, {a}.dtype)).sum(-1)", "f", rounds=True),
    "mean_of_a_window": Op(
        f"{{a}} / lax.reduce_window(jnp.ones_like({{a}}) / 2, {_ZERO}, lax.add, (3,) {_ON_AXIS_0}, (1,) {_EVERY_AXIS}, "
        "'SAME')",
        "f",
        1,
        rounds=True,
    ),
    "pad_both": Op("(lambda z: jnp.pad(z, 1) + jnp.pad(z * {b}, 1))({a} + {b})", _REAL, 1, rounds=True),
    "order": Op("jnp.take_along_axis({b}, jnp.argsort({a}, {axis}), {axis})", _REAL, 1, jumps=True),
    "less_a_column": Op("{a} - lax.dynamic_index_in_dim({b}, {i}[0], {a}.ndim - 1)", _NUMBERS, 2, rounds=True),
    "plus_its_size": Op("{a} + jnp.asarray({a}.size).astype({a}.dtype)", _REAL, 1, rounds=True),
    "centred_twice": Op("(lambda z: z - (z * {b}).mean(0))({a} - {a}.mean(0))", "f", 2, rounds=True),
    "gram": Op("jnp.einsum('i...,i...->...', {a}, {b})", _NUMBERS, 1, rounds=True),
    "outer": Op("jnp.einsum('i...,j...->ij', {a}, {b})", _NUMBERS, 1, rounds=True),
    "power": Op("lax.pow({a}, jnp.round({b}))", "f", rounds=True, jumps=True),
    "barrier": Op("lax.optimization_barrier({a})", _ANY),
    "fft": Op("jnp.fft.fft({a}).real", "fc", 1, rounds=True),
    "double": Op("{a} + {a}", _NUMBERS, rounds=True),
    "add": Op("{a} + {b}", _NUMBERS, rounds=True),
}
# These take seconds to compile, and so are drawn less often.
_FACTORISATIONS = {
    "cholesky": Op(f"jnp.linalg.cholesky({_POSITIVE_DEFINITE})", "f", 2, rounds=True),
    "exported_cholesky": Op(
        "(lambda z: jax.export.export(jax.jit(jnp.linalg.cholesky), platforms=('cuda', 'cpu'))"
        f"(jax.ShapeDtypeStruct(z.shape, z.dtype)).call(z))({_POSITIVE_DEFINITE})",
        "f",
        2,
        rounds=True,
    ),
    "solve": Op(f"jnp.linalg.solve({_POSITIVE_DEFINITE}, {{b}})", "f", 2, rounds=True),
    "qr": Op(f"jnp.linalg.qr({_POSITIVE_DEFINITE}, 'r')", "f", 2, rounds=True),
    "eigenvalues": Op(f"jnp.linalg.eigvalsh({_POSITIVE_DEFINITE})", "f", 2, rounds=True),
    "singular_values": Op(f"jnp.linalg.svd({_POSITIVE_DEFINITE}, compute_uv=False)", "f", 2, rounds=True),
}
_DESTINATIONS = (
    *["{a}"] * 3,
    "jnp.zeros_like({a})",
    "(lax.broadcasted_iota('i4', {a}.shape, 0) + 1).astype({a}.dtype)",
)
# {step} is an op on `c`, whose result has the type of {a}.
_CONTROL_FLOW = {
    "for": "lax.fori_loop(0, 2, lambda _, c: {step}, {a})",
    "while": "lax.while_loop(lambda s: s[0] < 4, lambda s: (2 * s[0], (lambda c: {step})(s[1])), (1, {a}))[1]",
    "until": "lax.while_loop(lambda s: s[0], lambda s: (s[1] < 1, s[1] + 1, (lambda c: {step})(s[2])), "
    "({i}[0] > 1, 0, {a}))[2]",
    "nested": "lax.while_loop(lambda s: s[0] < 4, lambda s: (2 * s[0], "
    "lax.cond(s[0] > 1, lambda c: {step}, lambda c: c, s[2]), s[1]), (1, {a}, {b}))[1]",
    "again": "(lambda f: lax.fori_loop(0, 2, lambda _, c: f(c), f({a})))(lambda c: {step})",
    "inner": "lax.fori_loop(0, 2, lambda k, s: lax.while_loop(lambda s: s[0] < 2 * k + 1, "
    "lambda s: (2 * s[0] + 1, s[2], (lambda c: {step})(s[1])), s), (0, {a}, {b}))[1]",
    "scan": "lax.scan(lambda c, _: ({step}, c), {a}, length=3)[1][2]",
    "swap": "lax.fori_loop(0, 3, lambda _, s: (s[1], (lambda c: {step})(s[0])), ({a}, {b}))[1]",
    "cond": "lax.cond({i}[0] > 3, lambda c: {step}, lambda c: c, {a})",
}


def compose(seed: int, number: int) -> RandomProgram:
    """The same for the same two numbers, on any machine."""
    rng = np.random.default_rng([seed, number])
    dims: list[Dim] = [pick(rng, _STATIC_SIZES) for _ in range(pick(rng, (1, 1, 2, 2, 2, 3)))]
    if rng.random() < 0.6:
        dims[pick(rng, (0, 0, len(dims) - 1))] = "n"
    draft = _Draft(rng, Value("x0", pick(rng, _TYPES), tuple(dims)), pick(rng, _DYNAMIC_SIZES))
    length = pick(rng, (2, 2, 2, 3))
    while len(draft.program.statements) < length:
        draft.try_a_statement()
    return draft.program.keeping(draft.program.statements)


class _Draft:
    def __init__(self, rng: np.random.Generator, first: Value, sizes: tuple[int, ...]) -> None:
        self._rng, self._values, self._sizes = rng, [first], sizes
        self._last_op: tuple[str, Op] | None = None

    @property
    def program(self) -> RandomProgram:
        return RandomProgram(tuple(self._values), dynamic_sizes=self._sizes)

    def try_a_statement(self) -> None:
        """It goes on from the last result, or pairs the last op with itself. Unused arguments are dropped later."""
        rng = self._rng
        table = _FACTORISATIONS if rng.random() < 0.02 else _OPS
        is_pair = self._last_op is not None and rng.random() < 0.3
        name, op = self._last_op if self._last_op and is_pair else pick(rng, list(table.items()))
        fitting = [value for value in self._values if op.takes(value)]
        if not fitting:
            return
        a = fitting[-1] if not is_pair and rng.random() < 0.75 else pick(rng, fitting)
        if not _can_be_rewritten(name, a):
            return
        if is_pair and rng.random() < 0.5:
            a = self._argument(a.type, a.dims)
        template = op.template.replace("{d}", pick(rng, _DESTINATIONS)).replace(
            "{axis}", str(rng.integers(len(a.dims) or 1))
        )
        label = name
        if not op.jumps and rng.random() < 0.25:
            kind = pick(rng, list(_CONTROL_FLOW))
            template, label = _CONTROL_FLOW[kind].replace("{step}", template.replace("{a}", "c")), f"{name}_in_{kind}"
        operands = {key: self._operand(key, a, fitting) for key in "abijw" if f"{{{key}}}" in template}
        expression = template.format(**{key: value.name for key, value in operands.items()})
        if any(value.expression == expression for value in self._values):
            return
        if result := result_type(expression, list(operands.values()), self._sizes, fewest_elements=0):
            is_exact = op.is_exact(result[0], operands.values())
            self._values.append(Value(f"v{len(self._values)}", *result, label, expression, is_exact))
            self._last_op = name, op

    def _operand(self, key: str, a: Value, data: Sequence[Value]) -> Value:
        """Mostly one that is there already, since ops that share an operand are what goes wrong."""
        if key == "a":
            return a
        if key == "b":
            return self._shared_or_new(data, a.type, a.dims)
        if key == "w":
            return self._shared_or_new(data, a.type, (*a.dims[-1:], pick(self._rng, (1, 3))))
        indices = [value for value in self._values if value.below]
        return self._shared_or_new(indices, "i32", a.dims[:1] if key == "j" and a.dims else (3,), below=8)

    def _shared_or_new(self, present: Sequence[Value], element: str, dims: tuple[Dim, ...], **more: Any) -> Value:
        alike = [value for value in present if (value.type, value.dims) == (element, dims)]
        return pick(self._rng, alike) if alike and self._rng.random() < 0.7 else self._argument(element, dims, **more)

    def _argument(self, element: str, dims: tuple[Dim, ...], **more: Any) -> Value:
        self._values.append(Value(f"x{len(self._values)}", element, dims, **more))
        return self._values[-1]


def _can_be_rewritten(name: str, operand: Value) -> bool:
    """Some ops have a rewrite only at static sizes."""
    is_static = all(isinstance(dim, int) for dim in operand.dims)
    if name in _FACTORISATIONS:
        return is_static and operand.type == "f32" and len(operand.dims) == 2
    return name != "fft" or isinstance(operand.dims[-1], int)
