"""Every kind of value that crosses the runtime boundary."""

import jax.numpy as jnp
import numpy as np

from harness import bf16, bool_, c64, case, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64


@case([kind["2,4"].edges() for kind in (f16, bf16, f32, f64, c64)])
def floats_pass_through(arrays):
    return arrays


@case([kind["2,4"].edges() for kind in (i8, i16, i32, i64, u8, u16, u32, u64, bool_)])
def integers_pass_through(arrays):
    return arrays


@case([kind["8"] for kind in (i8, i16, u8, u16, u32)])
def narrow_integer_arithmetic(arrays):
    return [x * x + x for x in arrays]


@case(i64["8"], u64["8"])
def wide_integer_arithmetic(x, y):
    return x * 3 - 1, y + y


@case(bool_["8"], bool_["8"])
def boolean_logic(a, b):
    return a & b, a | ~b, a ^ b


@case(f16["8"], f16["8"])
def f16_arithmetic(x, y):
    return x * y + x


@case(bf16["8,16"], bf16["16,8"])
def bf16_matmul(a, b):
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


@case(f64["8"], f64["8"])
def f64_keeps_its_precision(x, y):
    """In f32, which IREE would use unless told not to, this is all zeros."""
    return (x + y * 1e-10) - x


@case(f64["8"])
def f64_sine(x):
    return jnp.sin(x)


@case(c64["8"], c64["8"])
def complex_arithmetic(x, y):
    return x * y.conj(), jnp.abs(x)


@case(f32["8"].between(-100, 100), i32["8"])
def conversions(x, n):
    return x.astype(jnp.int32), n.astype(jnp.float32)


@case(f32[""], 2.5, np.int32(3))
def scalars(x, factor, count):
    return x * factor + count


@case(f32["0,3"], f32["3"])
def empty_arrays(nothing, x):
    return nothing * x, nothing.sum(0) + x


@case(f32["3"], i32["5"], f32["3"])
def unused_argument(x, unused, y):
    return x - y


@case({"scale": f32[""], "points": (f32["4"], [i32["4"], None])})
def pytrees(tree):
    x, (n, _) = tree["points"]
    return {"scaled": x * tree["scale"], "rest": (n + 1, None)}
