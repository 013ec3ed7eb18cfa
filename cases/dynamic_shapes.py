"""One artifact, run at several sizes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness import case, f32, i32

LENGTHS = {"n": [1, 2, 7, 33]}


def signature(*types):
    """Checks that the sizes are still unknown, in the export and after IREE has formed its dispatches."""
    arguments = ", ".join(f"%arg{i}: tensor<{each}>" for i, each in enumerate(types))
    return {"stablehlo": f"CHECK: @main({arguments})", "flow": "CHECK: hal.buffer_view.dim"}


@case(
    f32["h,w"],
    dynamic={"h": [1, 3], "w": [1, 5, 77]},
    reference=np.transpose,
    ir={"stablehlo": "CHECK: stablehlo.transpose {{.*}} (tensor<?x?xf32>) -> tensor<?x?xf32>"},
)
def transpose(x):
    return x.T


@case(f32["m,k"], f32["k,n"], dynamic={"m": [1, 5], "k": [1, 17], "n": [3]}, ir=signature("?x?xf32", "?x?xf32"))
def dynamic_matmul(a, b):
    return a @ b


@case(f32["3,n"], dynamic=LENGTHS, ir=signature("3x?xf32"))
def dynamic_softmax(x):
    return jax.nn.softmax(x)


@case(f32["n,4"], dynamic=LENGTHS, ir=signature("?x4xf32"))
def dynamic_reductions(x):
    return {"sum": x.sum(0), "mean": x.mean(), "max": x.max(1)}


@case(f32["n,4"], dynamic=LENGTHS, ir=signature("?x4xf32"))
def dynamic_reshape(x):
    return x.reshape(-1)


@case(f32["n,3"], f32["m,3"], dynamic={"n": [1, 4], "m": [1, 5]}, ir=signature("?x3xf32", "?x3xf32"))
def dynamic_concatenate(a, b):
    return jnp.concatenate([a, b])


@case(f32["n,5"], dynamic={"n": [2, 3, 9]}, constraints=["n >= 2"], ir=signature("?x5xf32"))
def dynamic_head(x):
    return lax.slice_in_dim(x, 0, 2)


@case(f32["n"], dynamic={"n": [2, 9]}, constraints=["n >= 2"], ir=signature("?xf32"))
def dynamic_tail(x):
    return x[1:]


@case(f32["n,3"], dynamic=LENGTHS, ir=signature("?x3xf32"))
def dynamic_pairwise_distances(points):
    return jnp.sqrt(((points[:, None] - points[None]) ** 2).sum(-1))


@case(f32["9,2"], i32["n"].between(0, 8), dynamic=LENGTHS, ir=signature("9x2xf32", "?xi32"))
def dynamic_gather(table, rows):
    return table[rows]


@case(f32["n,4"], dynamic=LENGTHS, ir=signature("?x4xf32"))
def dynamic_new_axis(x):
    return x[:, None, :] + jnp.arange(x.shape[0])[:, None, None]


@case(f32["b,1,6,6"], f32["2,1,3,3"], dynamic={"b": [1, 3]}, ir=signature("?x1x6x6xf32", "2x1x3x3xf32"))
def dynamic_batch_conv(image, kernel):
    return lax.conv(image, kernel, (1, 1), "SAME")


@case(f32["n"], dynamic={"n": [3]}, constraints=["n >= 4"], raises="constraint n >= 4")
def broken_constraint_is_refused(x):
    """IREE would run this. It ignores JAX's shape assertions, so the harness checks them."""
    return x * 2


@case(f32["n"], f32["m"], dynamic={"n": [3], "m": [2]}, raises=(TypeError, "incompatible shapes"))
def unrelated_sizes_do_not_add(a, b):
    return a + b
