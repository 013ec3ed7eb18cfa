"""Real failures of IREE, each reduced to a line or two. known_issues.toml has a rule for each.

When a release fixes one, its case turns red as "fixed", and stays on as a regression test once the rule is removed.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.ode import odeint

from harness import bool_, c64, case, f16, f32, i32, u8, u32

# Wrong numbers, and a crash.


@case(np.float32([-2]), np.float32([3]), devices="cpu")
def negative_base_to_a_whole_power(base, exponent):
    return base**exponent


@case(np.float32([1, np.nan]), devices="cpu")
def largest_of_nan_and_a_number(x):
    return lax.top_k(x, 1)[0]


@case(np.zeros(2, np.float32), np.int32([2**30]), devices="cpu-sync")
def scatter_drops_a_far_index(x, index):
    return x.at[index].set(1.0, mode="drop")


@case(u8["3"], devices=["vulkan", "vulkan-baseline"])
def three_bytes_doubled(x):
    return x + x


@case(f16["4"], devices=["vulkan", "vulkan-baseline"])
def halves_doubled(x):
    return x + x


@case(f32["48"], devices="cpu")
@partial(jax.jit, donate_argnums=0)
def donated_array_mirrored(x):
    return lax.rev(x, (0,))


@case(f32["3"], f32["3"], devices="cpu")
@partial(jax.jit, donate_argnums=(0, 1))
def donated_pair_advanced(current, previous):
    return 2 * current - previous, current


# Right results, and a caller's array that is no longer what it was.


@case(f32["3,4"], f32["1,4"], devices="cpu")
def row_replaced_in_a_copy(table, row):
    return lax.dynamic_update_slice(table, row, (2, 0))


@case(f32["6"], np.int32([4, 0]), devices="cpu")
def counts_raised_in_a_copy(counts, index):
    return counts.at[index].add(1, mode="promise_in_bounds")


# Valid programs that do not compile.


@case(i32[""], i32[""], devices="cpu")
def value_used_before_and_after_a_loop(x, step):
    start = x * step
    return start & lax.fori_loop(0, 3, lambda _, total: total + step, start)


@case(u32["2"], devices="cpu")
def unsigned_running_maximum(x):
    return lax.cummax(x)


@case(c64["3"], devices="cpu")
def fourier_transform_of_three(x):
    return jnp.fft.fft(x)


@case(f32["3"], devices="cpu")
def gradient_of_overlapping_maxima(x):
    return jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2,), (1,), "VALID").sum())(x)


@case(f32["2,n"], dynamic={"n": [3]}, devices="cpu")
def argsort_of_dynamic_rows(x):
    return jnp.argsort(x, axis=1)


@case(u32["n"], np.int32([0]), dynamic={"n": [3]}, devices="cpu")
def unsigned_gather_from_a_dynamic_size(x, index):
    return x[index]


@case(f32["2,n"], np.int32([1]), dynamic={"n": [3]}, devices="cpu")
def gather_of_dynamic_rows(x, index):
    return x[index]


@case(f32["1,n"], f32["n,2"], dynamic={"n": [3]}, devices="cpu")
def one_row_times_a_dynamic_matrix(row, matrix):
    return row @ matrix


@case(f16["2"], devices="vmvx")
def halves_negated(x):
    return -x


@case(f32["0"], f32["0"], f32[""], devices="cpu")
def dot_of_empty_vectors(x, y, bias):
    return x @ y + bias


@case(bool_["5"], f32["5,5"], devices="cpu")
def mask_times_a_transposed_matrix(mask, matrix):
    return lax.dot_general(mask.astype(jnp.float32), matrix, (((0,), (1,)), ((), ())))


@case(f32["2,3,4"], f32["2,5,4"], devices="cpu")
def dot_with_a_named_algorithm(a, b):
    return jnp.einsum("bik,bjk->bij", a, b, precision=lax.DotAlgorithmPreset.BF16_BF16_F32)


@case([f32[""]] * 40, devices="cpu")
def sum_of_forty_arguments(terms):
    return sum(terms)


@case(np.ones((2, 4096), np.float16), np.ones((4096, 2), np.float16), devices="cpu")
def long_dot_of_halves(a, b):
    return a @ b


@case(np.full((2, 3), 200, np.uint8), np.full((3, 2), 130, np.uint8), devices="cpu")
def dot_of_unsigned_bytes(a, b):
    return a.astype(jnp.int32) @ b.astype(jnp.int32)


@case(f32["n"], f32["n"], i32["n"].between(0, 2), dynamic={"n": [3]}, devices="cpu")
def two_sums_over_dynamic_segments(x, y, segments):
    return jax.ops.segment_sum(x, segments, x.size) + jax.ops.segment_sum(y, segments, x.size)


@case(f32["1,2,n"], f32["3,2,3"], dynamic={"n": [5]}, devices="cpu")
def strided_convolution_of_a_dynamic_length(signal, kernel):
    return lax.conv(signal, kernel, (2,), "SAME")


@case(u8["n,2"], dynamic={"n": [3]}, devices="cpu")
def dynamic_pairs_of_bytes_joined(pairs):
    return lax.bitcast_convert_type(pairs, jnp.int16)


@case(f32["n,2"], dynamic={"n": [3]}, devices="cpu")
def barrier_at_a_dynamic_size(x):
    return jnp.sin(lax.optimization_barrier(x)) * x


@case(f32["2,2"], devices="cpu")
def factor_exported_for_two_platforms(x):
    export = jax.export.export(jax.jit(jnp.linalg.cholesky), platforms=("cuda", "cpu"))
    return export(jax.ShapeDtypeStruct(x.shape, x.dtype)).call(x @ x.T + jnp.eye(2))


@case(i32["n"].between(1, 20), dynamic={"n": [3]}, devices="cpu")
def halvings_counted_for_a_dynamic_batch(x):
    def count(start):
        return lax.while_loop(lambda state: state[0] > 1, lambda state: (state[0] // 2, state[1] + 1), (start, 0))[1]

    return jax.vmap(count)(x)


@case(f32["n,4"], dynamic={"n": [3]}, devices="cpu")
def gradient_of_maxima_in_a_dynamic_batch(x):
    return jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 2), (1, 1), "VALID").sum())(x)


@case(f32[""].between(1, 2), f32["100"], devices="cpu")
def gradient_of_a_normal_log_density(scale, samples):
    return jax.grad(lambda scale: jax.scipy.stats.norm.logpdf(samples, 0, scale).sum())(scale)


@case(f32["5"].between(1, 2), devices="cpu")
def moving_sum_before_and_inside_a_loop(x):
    def moving_sum(x):
        return lax.reduce_window(x, 0.0, lax.add, (3,), (1,), "SAME")

    return lax.fori_loop(0, 2, lambda _, x: moving_sum(x), moving_sum(x))


@case(f32["4"], np.True_, devices="cpu")
def update_of_what_a_branch_passed_through(x, is_kept):
    ordered = jnp.sort(x)
    chosen = lax.cond(is_kept, lambda: ordered, lambda: ordered + 1)
    return lax.dynamic_update_slice(chosen, x[:2] + 9, [1]), ordered * 3


@case(f32["2"].between(1, 2), devices="cpu")
def decay_solved_by_odeint(start):
    return odeint(lambda y, _: -y, start, jnp.arange(3.0), rtol=1e-3, atol=1e-3)


@case(f32["3,4"], devices="cpu")
def pooling_that_leaves_a_row_over(x):
    return lax.reduce_window(x, 0.0, lax.add, (2, 2), (2, 2), "VALID")


@case(f32["9000"], devices="cpu")
def order_of_a_whole_vocabulary(logits):
    return jnp.argsort(logits)


@case(f32["n"], dynamic={"n": [3]}, devices="cpu")
def dynamic_size_as_an_unsigned_number(x):
    return jnp.uint32(x.shape[0])


@case(f32["n,4"].between(1, 2), i32[""].between(0, 3), dynamic={"n": [3]}, devices="cpu")
def rows_over_a_chosen_column(x, column):
    return x / lax.dynamic_index_in_dim(x, column, 1)


# These fail only from O2 on.


@case(f32["3,4"], f32["3,4"], devices="cpu")
def pads_of_a_sum_and_its_multiple(x, y):
    total = x + y
    return jnp.pad(total * x, 1), jnp.pad(total, 1)


@case(f32["n,3"], dynamic={"n": [5]}, grad=True, devices="cpu")
def batch_norm_of_a_dynamic_batch(x):
    return (x - x.mean(0)) * lax.rsqrt(x.var(0) + 0.1)


@case(f32["2,3,9"], devices="cpu")
def softmax_with_its_logits(x):
    logits = x * 2
    return logits, jax.nn.softmax(logits)


@case(f32["n"], f32["8"], dynamic={"n": [3]}, devices="cpu")
def distances_normalised_along_a_dynamic_axis(x, centres):
    distances = abs(x[:, None] - centres) + 1
    return distances / distances.sum(0, keepdims=True)


@case(f32["n,4"], jax.random.key(0), dynamic={"n": [3]}, devices="cpu")
def noise_for_a_dynamic_batch(x, key):
    return x + jax.random.normal(key, x.shape)


@case(f32["n"], i32["n"].between(0, 3), dynamic={"n": [3]}, devices="cpu")
def sum_over_segments_of_a_dynamic_length(x, segments):
    return jax.ops.segment_sum(x, segments, 4)


@case(np.float16([0.005, 0.5]), devices="cpu-aarch64")
def inverse_square_of_a_small_half(x):
    return 1 / (x * x)
