"""Scatter and gather, in layouts that JAX cannot write too."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from hypothesis import given
from jax import lax
from rewrite_checks import (
    EVERY_DTYPE,
    SIGNED,
    UNSIGNED,
    Program,
    assert_same,
    edge_indices,
    examples,
    on_xla,
    random_generators,
    small_values,
    type_of,
)

from harness.ir.plain_stablehlo import at_static_sizes

ROWS = lax.GatherDimensionNumbers((1,), (0,), (0,))


@dataclass
class Layout:
    """Dimension numbers under scatter's names. A gather with them reads what the scatter would write."""

    operand: list
    slice_sizes: list
    batching: list
    inserted: list
    indexed: list
    indices: list
    indices_batching: list
    vector_axis: int
    updates: list
    windows: list


def some_of(random, items, chance):
    return [item for item in items if random.random() < chance]


def shuffled(random, items):
    return [items[position] for position in random.permutation(len(items))]


def random_layout(random):
    operand = random.integers(1, 5, random.integers(1, 5)).tolist()
    axes = range(len(operand))
    batching = some_of(random, axes[:-1], 0.2)
    others = [axis for axis in axes if axis not in batching]
    inserted = some_of(random, others, 0.5)
    indexed = shuffled(random, some_of(random, others, 0.5)) or others[:1]
    window_axes = [axis for axis in others if axis not in inserted]
    slice_sizes = [min(operand[axis], int(random.integers(1, 6))) if axis in window_axes else 1 for axis in axes]

    paired = shuffled(random, [*batching, *[None] * random.integers(0, 3)])
    batch = [int(random.integers(1, 4)) if axis is None else operand[axis] for axis in paired]
    vector_axis = int(random.integers(0, len(batch) + 1))
    indices = [*batch[:vector_axis], len(indexed), *batch[vector_axis:]]
    if len(indexed) == 1 and random.random() < 0.4:
        vector_axis, indices = len(batch), batch
    indices_batching = [paired.index(axis) + (paired.index(axis) >= vector_axis) for axis in batching]

    rank = len(batch) + len(window_axes)
    windows = sorted(random.permutation(rank)[: len(window_axes)].tolist())
    window_sizes, batch_sizes = (slice_sizes[axis] for axis in window_axes), iter(batch)
    updates = [next(window_sizes if axis in windows else batch_sizes) for axis in range(rank)]
    return Layout(
        operand, slice_sizes, batching, inserted, indexed, indices, indices_batching, vector_axis, updates, windows
    )


def random_indices(random, layout):
    dtype = random.choice([np.int32, np.int32, *SIGNED, *UNSIGNED])
    room = min(layout.operand[axis] - layout.slice_sizes[axis] + 1 for axis in layout.indexed)
    return edge_indices(random, layout.indices, dtype, room)


def module_of(inputs, results, op, dynamic):
    types = [type_of(each.shape, each.dtype, dynamic) for each in inputs]
    result_types = ", ".join(type_of(shape, dtype, dynamic) for shape, dtype in results)
    names = [f"%arg{position}" for position in range(len(inputs))]
    name, _, rest = op.partition(" ")
    arguments = ", ".join(f"{each}: {its_type}" for each, its_type in zip(names, types, strict=True))
    return f"""func.func @main({arguments}) -> ({result_types}) {{
      %r:{len(results)} = "{name}"({", ".join(names)}) {rest} : ({", ".join(types)}) -> ({result_types})
      return {", ".join(f"%r#{position}" for position in range(len(results)))} : {result_types}
    }}"""


def program_of(inputs, results, op, dynamic):
    return Program(module_of(inputs, results, op, dynamic), inputs, module_of(inputs, results, op, False))


def one_combiner(random, dtype):
    kinds = {"b": ["or", "and", "xor"], "c": ["add", "subtract"]}
    name = random.choice(kinds.get(np.dtype(dtype).kind, ["add", "subtract", "minimum", "maximum"]))
    scalar = type_of([], dtype)
    return f"""^bb0(%old: {scalar}, %new: {scalar}):
      %both = stablehlo.{name} %old, %new : {scalar}
      stablehlo.return %both : {scalar}"""


def count_and_total(dtype):
    """A combiner of two operands in which one result depends on the other operand."""
    scalar = type_of([], dtype)
    return f"""^bb0(%count: {scalar}, %total: tensor<f32>, %more: {scalar}, %added: tensor<f32>):
      %most = stablehlo.maximum %count, %more : {scalar}
      %zero = stablehlo.constant dense<0> : {scalar}
      %counts = stablehlo.compare GT, %more, %zero : ({scalar}, {scalar}) -> tensor<i1>
      %sum = stablehlo.add %total, %added : tensor<f32>
      %kept = stablehlo.select %counts, %sum, %total : tensor<i1>, tensor<f32>
      stablehlo.return %most, %kept : {scalar}, tensor<f32>"""


def random_scatter(random, dynamic=False, two_operands=False):
    layout = random_layout(random)
    if two_operands:
        dtypes = [random.choice([*SIGNED, *UNSIGNED]), np.float32]
        combiner = count_and_total(dtypes[0])
    else:
        dtypes = [random.choice(EVERY_DTYPE)]
        combiner = one_combiner(random, dtypes[0])
    inputs = [small_values(random, layout.operand, dtype) for dtype in dtypes]
    inputs += [random_indices(random, layout), *(small_values(random, layout.updates, dtype) for dtype in dtypes)]
    op = f"""stablehlo.scatter <{{scatter_dimension_numbers = #stablehlo.scatter<
      update_window_dims = {layout.windows}, inserted_window_dims = {layout.inserted},
      input_batching_dims = {layout.batching}, scatter_indices_batching_dims = {layout.indices_batching},
      scatter_dims_to_operand_dims = {layout.indexed}, index_vector_dim = {layout.vector_axis}>}}> ({{ {combiner} }})"""
    return program_of(inputs, [(layout.operand, dtype) for dtype in dtypes], op, dynamic)


def of_rows(layout):
    return layout.indexed == [0] and 0 in layout.inserted and not is_batched_late(layout)


def is_batched_late(layout):
    return any(axis > layout.vector_axis for axis in layout.indices_batching)


def random_gather(random, is_wanted, dynamic=False):
    layout = random_layout(random)
    while not is_wanted(layout):
        layout = random_layout(random)
    dtype = random.choice(EVERY_DTYPE)
    inputs = [small_values(random, layout.operand, dtype), random_indices(random, layout)]
    op = f"""stablehlo.gather <{{dimension_numbers = #stablehlo.gather<
      offset_dims = {layout.windows}, collapsed_slice_dims = {layout.inserted},
      operand_batching_dims = {layout.batching}, start_indices_batching_dims = {layout.indices_batching},
      start_index_map = {layout.indexed}, index_vector_dim = {layout.vector_axis}>,
      slice_sizes = array<i64: {str(layout.slice_sizes)[1:-1]}>}}>"""
    return program_of(inputs, [(layout.updates, dtype)], op, dynamic)


@examples(12)
@given(random_generators)
def test_scatter_by_rows_means_the_same(random):
    """The loop for two operands has a barrier of IREE's own, which XLA does not take."""
    program = random_scatter(random, two_operands=random.random() < 0.25)
    plain = at_static_sizes(program.rewritten_by("scatter").text, "main", [x.shape for x in program.inputs])
    assert_same(on_xla(plain, program.inputs), program.expected())


@examples(2)
@given(random_generators)
def test_scatter_is_right_on_iree(random):
    random_scatter(random).check_on_iree("scatter")


@examples(2)
@given(random_generators)
def test_scatter_is_right_at_dynamic_sizes(random):
    random_scatter(random, dynamic=True).check_on_iree("scatter")


def test_the_loop_for_two_operands_starts_from_the_right_values_at_dynamic_sizes():
    random_scatter(np.random.default_rng(2), dynamic=True, two_operands=True).check_on_iree("scatter")


def test_scatter_with_constant_indices_and_combiners_of_every_kind():
    def scatters(x, updates, indices):
        columns = x.at[:, np.array([2, 0])].set(updates, unique_indices=True)
        return columns, x.at[indices].apply(lambda old: old * 2 + 1), x.at[indices].set(updates[:, :1])

    x, updates = np.arange(12, dtype=np.float32).reshape(4, 3), -np.arange(8, dtype=np.float32).reshape(4, 2)
    program = Program.of(scatters, x, updates, np.int32([0, 2**30, 3, -9]))
    program.check_on_iree("scatter")


def test_a_scatter_of_rows_that_are_surely_in_range_is_left_alone():
    def add_at(*rows):
        numbers = lax.ScatterDimensionNumbers((1,), (0,), (0,))
        return lambda x: lax.scatter_add(jnp.ones((4, 3)), np.int32(rows)[:, None], x, numbers)

    updates = np.ones((2, 3), np.float32)
    assert Program.of(add_at(3, 0), updates).is_left_alone()
    assert not Program.of(add_at(4, 0), updates).is_left_alone()


@examples(2)
@given(random_generators)
def test_gathered_rows_are_clamped(random):
    random_gather(random, of_rows).check_on_iree("gather-clamp")


def test_iree_needs_the_clamp_only_for_rows():
    x, indices = np.arange(12, dtype=np.float32).reshape(4, 3), np.int32([4, 1])
    assert Program.of(lambda x, i: x.at[i].get(mode="clip"), x, indices).fails_as_it_is()
    assert Program.of(lambda x: lax.gather(x, np.int32([[3]]), ROWS, (1, 3)), x).is_left_alone()
    columns = Program.of(lambda x, i: x.at[:, i].get(mode="clip"), x, indices)
    assert columns.is_left_alone()
    assert not columns.fails_as_it_is()


@examples(2)
@given(random_generators)
def test_gather_is_right_at_dynamic_sizes(random):
    random_gather(random, of_rows, dynamic=True).check_on_iree("dynamic-gather")


@examples(2)
@given(random_generators)
def test_gather_is_right_with_batching_after_the_index_vector(random):
    random_gather(random, is_batched_late).check_on_iree("batched-gather")
