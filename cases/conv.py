"""Convolution, with its options as static keyword arguments."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness import case, f32

IMAGE = np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5)
ONES = np.ones((1, 1, 3, 3), np.float32)
# Each is the sum of a pixel and its neighbours: 0 + 1 + 5 + 6 = 12, and so on.
NEIGHBOUR_SUMS = np.array(
    [
        [12, 21, 27, 33, 24],
        [33, 54, 63, 72, 51],
        [63, 99, 108, 117, 81],
        [93, 144, 153, 162, 111],
        [72, 111, 117, 123, 84],
    ],
    np.float32,
)


@case(
    IMAGE,
    ONES,
    static={"strides": [(1, 1), (2, 2)]},
    reference=lambda image, kernel, strides: NEIGHBOUR_SUMS[None, None, :: strides[0], :: strides[1]],
    ir={
        "stablehlo": """
            COM: The strides are no argument of the module.
            CHECK: @main(%arg0: tensor<1x1x5x5xf32>, %arg1: tensor<1x1x3x3xf32>)
            CHECK-COUNT-1: stablehlo.convolution
        """,
        "flow": "CHECK: flow.dispatch",
    },
)
def conv_known_values(image, kernel, *, strides):
    return lax.conv(image, kernel, strides, "SAME")


@case(f32["1,1,n,n"], f32["1,1,3,3"], sizes={"n": [5, 77]}, static={"strides": [(1, 1), (2, 2)]})
def conv(image, kernel, *, strides):
    return lax.conv(image, kernel, strides, "SAME")


@case(f32["2,3,9,8"], f32["4,3,3,2"], static={"padding": ["VALID", [(2, 0), (1, 3)]]})
def conv_padding(image, kernel, *, padding):
    return lax.conv_general_dilated(image, kernel, (1, 1), padding)


@case(f32["1,2,11,11"], f32["3,2,3,3"], static={"dilation": [np.array([2, 3])]})
def conv_dilated(image, kernel, *, dilation):
    return lax.conv_general_dilated(image, kernel, (1, 1), "VALID", rhs_dilation=dilation)


@case(f32["1,8,7,7"], f32["8,c,3,3"], sizes={"c": [1, 4]})
def conv_grouped(image, kernel):
    """Depthwise for c=1."""
    return lax.conv_general_dilated(image, kernel, (1, 1), "SAME", feature_group_count=8 // kernel.shape[1])


@case(f32["1,5,5,2"], f32["3,3,2,4"], static={"strides": [[2, 2]]})
def conv_transposed(image, kernel, *, strides):
    return lax.conv_transpose(image, kernel, strides, "SAME")


@case(f32["1,2,6,6"], f32["3,2,3,3"], grad=True)
def conv_gradient(image, kernel):
    return lax.conv(image, kernel, (1, 1), "SAME")


@case(f32["31"], f32["5"], static={"mode": ["same"]}, reference=np.convolve)
def conv_1d(signal, taps, *, mode):
    return jnp.convolve(signal, taps, mode)


@case(f32["1,8,8,3"], static={"window": [[1, 2, 2, 1]]})
@jax.jit(static_argnames="window")
def max_pool(image, *, window):
    """jax.jit cannot hash a list, so the harness passes a tuple."""
    return lax.reduce_window(image, -jnp.inf, lax.max, window, window, "VALID")
