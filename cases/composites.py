"""jax.lax.composite: a named op that carries its own decomposition."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness import case, f32

COSINES = f32["16"].between(-0.95, 0.95)


@jax.custom_jvp
@partial(lax.composite, name="chlo.acos", version=1)
def acos(x):
    return jnp.arctan2(jnp.sqrt((1 - x) * (1 + x)), x)


@acos.defjvp
def acos_jvp(primals, tangents):
    (x,), (dx,) = primals, tangents
    return acos(x), -dx * lax.rsqrt(1 - x * x)


@partial(lax.composite, name="my.leaky_relu", version=3)
def leaky_relu(x, *, slope):
    return jnp.where(x > 0, x, slope * x)


@jax.custom_batching.custom_vmap
@partial(lax.composite, name="my.gate")
def gate(x, y):
    return leaky_relu(x, slope=0.25) * y


@gate.def_vmap
def gate_vmap(size, is_batched, x, y):
    """A composite has no batching rule of its own. This one is elementwise, so it takes the whole batch."""
    return gate(*jnp.broadcast_arrays(x, y)), True


# The decomposition is reached only through the composite: no call is left beside it.
ONE_ACOS = """
    CHECK-LABEL: func.func public @main
    CHECK-NOT: call @
    CHECK-COUNT-1: stablehlo.composite "chlo.acos"
    CHECK-NOT: call @
    CHECK-LABEL: func.func private @chlo.acos
    CHECK: stablehlo.atan2
"""


@case(COSINES, reference=np.arccos, ir={"stablehlo": ONE_ACOS, "flow": "CHECK-NOT: stablehlo.composite"})
def composite_acos(x):
    return acos(x)


@case(COSINES, grad=True, ir={"stablehlo": ONE_ACOS})
def composite_acos_with_gradient(x):
    return acos(x)


@case(
    COSINES,
    reference=lambda x: (-1 / np.sqrt(1 - x.astype(np.float64) ** 2)).astype(np.float32),
    ir={"stablehlo": ONE_ACOS, "flow": "CHECK-NOT: atan2"},
)
def composite_acos_derivative(x):
    """The JVP gives the derivative, so IREE drops the unused composite."""
    return jax.grad(lambda x: acos(x).sum())(x)


@case(
    f32["3,5"],
    static={"slope": [0.5]},
    ir={
        "stablehlo": """
            CHECK: stablehlo.composite "my.leaky_relu"
            CHECK-SAME: composite_attributes = {slope = {{.*}}5.0{{0*}}e-01
            CHECK-SAME: decomposition = @my.leaky_relu
            CHECK-SAME: version = 3
            CHECK: func.func private @my.leaky_relu
        """
    },
)
def composite_with_attributes(x, *, slope):
    return leaky_relu(x, slope=slope)


@case(
    f32["8"],
    f32["8"],
    ir={
        "stablehlo": """
            CHECK-LABEL: func.func public @main
            CHECK-COUNT-1: stablehlo.composite
            CHECK-LABEL: func.func private @my.gate
            CHECK: stablehlo.composite "my.leaky_relu"
        """
    },
)
def composite_nested(x, y):
    return gate(x, y)


@case(f32["4,8"], f32["8"], ir={"stablehlo": 'CHECK: stablehlo.composite "my.gate" {{.*}} -> tensor<4x8xf32>'})
def composite_under_vmap(x, y):
    return jax.vmap(gate, in_axes=(0, None))(x, y)
