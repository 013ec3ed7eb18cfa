"""Times each rewrite's result on IREE beside the original on XLA, at two sizes, and prints the table of the docs.

    OPENBLAS_NUM_THREADS=1 python benchmarks/rewrite_times.py [NAME ...]

Times are CPU time, so they count every thread of XLA's; LAPACK's idle ones would count too. IREE runs on one thread.
Each result is checked against XLA's.
"""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import iree.compiler
import iree.runtime
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness.backends.devices import BUILT_IN
from harness.ir.rewrites import rewrite_names, rewritten, speedup_names

_DEVICE = BUILT_IN["cpu-sync"]
_OPTIMISING = ["--iree-opt-level=O3", "--iree-opt-data-tiling"]  # what a rewrite for speed is meant for
_ROUNDS = 5
_ROUND_SECONDS = 0.05
_TOLERANCE = 1e-3  # of the largest result: this guards against timing a wrong program, and the tests check accuracy
_random = np.random.default_rng(0)


@dataclass(frozen=True)
class Example:
    rewrite: str
    title: str
    function: Callable[..., Any]
    inputs: Callable[[int], Sequence[np.ndarray]]  # for a size n
    sizes: tuple[int, int]
    dynamic: tuple[str, ...] | None = None  # each input's shape, as jax.export names it
    platform: str = "iree"  # "cpu" for what JAX lowers only to LAPACK, and for donation
    donated: tuple[int, ...] = ()


def normal(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return _random.standard_normal(shape).astype(dtype)


def integers(limit: int, *shape: int, dtype: Any = np.int32) -> np.ndarray:
    return _random.integers(0, limit, shape).astype(dtype)


def definite(n: int) -> list[np.ndarray]:
    root = normal(n, n)
    return [root @ root.T / n + np.eye(n, dtype=np.float32)]


def _max_pool_gradient(x: jax.Array) -> jax.Array:
    return jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME").sum())(x)


def _moving_sum(x: jax.Array) -> jax.Array:
    return lax.reduce_window(x, 0.0, lax.add, (3, 1), (1, 1), "SAME")


def _halved_until_small(x: jax.Array) -> jax.Array:
    start = (jnp.array(True), x)
    return lax.while_loop(lambda state: state[0], lambda state: (state[1].max() > 0.02, state[1] / 2), start)[1]


def _exported_cholesky(matrix: jax.Array) -> Any:
    export = jax.export.export(jax.jit(jnp.linalg.cholesky), platforms=("cuda", "cpu"))
    return export(jax.ShapeDtypeStruct(matrix.shape, matrix.dtype)).call(matrix)


EXAMPLES = [
    Example(
        "scatter",
        "n rows of 256 added into 8n",
        lambda table, rows, new: (table * 2).at[rows].add(new),
        lambda n: [normal(8 * n, 256), integers(8 * n, n), normal(n, 256)],
        (512, 4096),
    ),
    Example(
        "scatter",
        "histogram of n values in n/8 bins",
        lambda bins: jnp.zeros(bins.size // 8).at[bins].add(1.0),
        lambda n: [integers(n // 8, n)],
        (2**17, 2**20),
    ),
    Example(
        "fast-less-fusion",
        "a softmax between two products of n×768 by 768×768, at O3 with data tiling",
        lambda x, w: jax.nn.softmax(x @ w / 28) @ w,
        lambda n: [normal(n, 768), normal(768, 768)],
        (31, 248),
    ),
    Example(
        "gather-clamp",
        "n rows of 384 from 30,000",
        lambda table, rows: table[rows],
        lambda n: [normal(30000, 384), integers(30000, n)],
        (512, 4096),
    ),
    Example(
        "dynamic-gather",
        "n rows of 384 from 30,000",
        lambda table, rows: table[rows],
        lambda n: [normal(30000, 384), integers(30000, n)],
        (512, 4096),
        ("...", "n"),
    ),
    Example(
        "dynamic-reshape",
        "n×384 split into 12 heads, transposed",
        lambda x: x.reshape(-1, 12, 32).transpose(1, 0, 2),
        lambda n: [normal(n, 384)],
        (512, 4096),
        ("n,_",),
    ),
    Example(
        "dynamic-dot",
        "attention scores, n×12×32",
        lambda q, k: jnp.einsum("qhd,khd->hqk", q, k),
        lambda n: [normal(n, 12, 32), normal(n, 12, 32)],
        (128, 512),
        ("n,...", "n,..."),
    ),
    Example(
        "dynamic-reduce-window",
        "cumsum of n×64",
        lambda x: jnp.cumsum(x, axis=0),
        lambda n: [normal(n, 64)],
        (2048, 16384),
        ("n,_",),
    ),
    Example(
        "dynamic-pad",
        "n×384 padded to twice its length",
        lambda x: jnp.pad(x, ((0, x.shape[0]), (0, 0))),
        lambda n: [normal(n, 384)],
        (512, 4096),
        ("n,_",),
    ),
    Example(
        "dynamic-update-slice",
        "one row into n×384",
        lambda x, row, at: lax.dynamic_update_slice(x * 2, row, (at, 0)),
        lambda n: [normal(n, 384), normal(1, 384), integers(n)],
        (512, 4096),
        ("n,_", "...", ""),
    ),
    Example(
        "dynamic-convolution",
        "3×3 with a stride of 2, 32×n×n to 32 channels",
        lambda x, kernel: lax.conv(x, kernel, (2, 2), "SAME"),
        lambda n: [normal(1, 32, n, n), normal(32, 32, 3, 3)],
        (56, 224),
        ("_,_,n,n", "..."),
    ),
    Example(
        "dynamic-bitcast",
        "n words from their bytes",
        lambda x: lax.bitcast_convert_type(x, jnp.uint32),
        lambda n: [integers(256, n, 4, dtype=np.uint8)],
        (2**17, 2**20),
        ("n,_",),
    ),
    Example(
        "normalisation",
        "n×256 resized to 64×256",
        lambda x: jax.image.resize(x, (64, 256), "linear"),
        lambda n: [normal(n, 256)],
        (256, 2048),
        ("n,_",),
    ),
    Example(
        "unsigned-product",
        "n×n u8 matrices, summed in i32",
        lambda a, b: jnp.matmul(a, b, preferred_element_type=jnp.int32),
        lambda n: [integers(256, n, n, dtype=np.uint8) for _ in range(2)],
        (128, 512),
    ),
    Example(
        "f16-product",
        "n×n f16 matrices",
        jnp.matmul,
        lambda n: [normal(n, n, dtype=np.float16) for _ in range(2)],
        (128, 512),
    ),
    Example(
        "dot-algorithm",
        "attention scores from bf16, 12×n×32",
        lambda q: jnp.einsum("hqd,hkd->hqk", q, q, precision=lax.DotAlgorithmPreset.BF16_BF16_F32),
        lambda n: [normal(12, n, 32)],
        (128, 512),
    ),
    Example(
        "shared-logits",
        "a softmax added to its logits, n×512",
        lambda x: jax.nn.softmax(logits := x * 2) + logits,
        lambda n: [normal(n, 512)],
        (256, 2048),
    ),
    Example(
        "chained-pads",
        "n×384 and its square, both padded",
        lambda x: jnp.pad(y := x + 1, 1) + jnp.pad(y * y, 1),
        lambda n: [normal(n, 384)],
        (512, 4096),
    ),
    Example("unread-sort", "argsort of n values", jnp.argsort, lambda n: [normal(n)], (9000, 36000)),
    Example(
        "dynamic-columns",
        "n×384 less one of its columns",
        lambda x, column: x - lax.dynamic_index_in_dim(x, column, 1),
        lambda n: [normal(n, 384), integers(384)],
        (512, 4096),
        ("n,_", ""),
    ),
    Example(
        "empty-product",
        "n×384, plus a product along an empty axis",
        lambda x: x + x[:, :0] @ x[:0],
        lambda n: [normal(n, 384)],
        (512, 4096),
    ),
    Example("loop-state", "n×384 halved until small", _halved_until_small, lambda n: [normal(n, 384)], (512, 4096)),
    Example(
        "many-constants",
        "n values, scaled by a sum of 120 constants",
        lambda x: x * sum(c * c for c in map(jnp.cos, np.arange(120, dtype=np.float32))),
        lambda n: [normal(n)],
        (2**17, 2**20),
    ),
    Example(
        "constant-terms",
        "gradient of a normal log density of n samples",
        jax.grad(lambda scale, x: jax.scipy.stats.norm.logpdf(x, 0, scale).sum()),
        lambda n: [np.array(2, np.float32), normal(n)],
        (2**17, 2**20),
    ),
    Example(
        "shared-window-start",
        "a moving sum of n×384, and four more in a loop",
        lambda x: lax.fori_loop(0, 4, lambda _, y: _moving_sum(y), _moving_sum(x)),
        lambda n: [normal(n, 384)],
        (512, 4096),
    ),
    Example(
        "control-flow-buffer",
        "one row into n×384, which a branch passed through",
        lambda x, row: lax.dynamic_update_slice(lax.cond(row[0, 0] < 9, lambda x: x, jnp.sin, x * 2), row, (1, 0)),
        lambda n: [normal(n, 384), normal(1, 384)],
        (512, 4096),
    ),
    Example(
        "lone-window",
        "2×2 pooling of n×3×3×64",
        lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
        lambda n: [normal(n, 3, 3, 64)],
        (256, 2048),
    ),
    Example("other-platforms", "Cholesky, n×n", _exported_cholesky, definite, (64, 256), platform="cpu"),
    Example(
        "select-and-scatter",
        "gradient of 3×3 max pooling, n×56×56×32",
        _max_pool_gradient,
        lambda n: [normal(n, 56, 56, 32)],
        (1, 8),
    ),
    Example(
        "unsigned-reduce-window",
        "running maximum of n×256 u32",
        lambda x: lax.cummax(x, axis=1),
        lambda n: [integers(2**32, n, 256, dtype=np.uint32)],
        (64, 512),
    ),
    Example(
        "unsigned-reverse",
        "n×512×3 u8 mirrored",
        lambda x: x[:, ::-1],
        lambda n: [integers(256, n, 512, 3, dtype=np.uint8)],
        (256, 2048),
    ),
    Example(
        "unsigned-dimension-size",
        "n u32 inverted",
        jnp.invert,
        lambda n: [integers(2**32, n, dtype=np.uint32)],
        (2**17, 2**20),
        ("n",),
    ),
    Example("power", "n powers", lax.pow, lambda n: [normal(n), integers(4, n, dtype=np.float32)], (2**17, 2**20)),
    Example(
        "overwritten-argument",
        "one row into n×384",
        lambda x, row, at: lax.dynamic_update_slice(x, row, (at, 0)),
        lambda n: [normal(n, 384), normal(1, 384), integers(n)],
        (512, 4096),
    ),
    Example(
        "overlapping-update",
        "n×384 moved down by a row",
        lambda x: (x * 2).at[1:].set((x * 2)[:-1]),
        lambda n: [normal(n, 384)],
        (512, 4096),
    ),
    Example(
        "shared-destination",
        "one row into the identity, n×n",
        lambda row, at: lax.dynamic_update_slice(jnp.eye(row.size), row, (at, 0)),
        lambda n: [normal(1, n), integers(n)],
        (256, 1024),
    ),
    Example(
        "barrier",
        "n×384, doubled",
        lambda x: lax.optimization_barrier(x * 2),
        lambda n: [normal(n, 384)],
        (512, 4096),
        ("n,_",),
    ),
    Example(
        "dynamic-control-flow",
        "8 steps on n×384",
        lambda x: lax.fori_loop(0, 8, lambda _, carried: carried * 0.5 + x, x),
        lambda n: [normal(n, 384)],
        (512, 4096),
        ("n,_",),
    ),
    Example(
        "donation",
        "x + x.T, n×n",
        lambda x: x + x.T,
        lambda n: [normal(n, n)],
        (256, 1024),
        platform="cpu",
        donated=(0,),
    ),
    Example("f64-libm", "n sines", jnp.sin, lambda n: [normal(n, dtype=np.float64)], (2**17, 2**20)),
    Example("cholesky", "n×n", jnp.linalg.cholesky, definite, (64, 256)),
    Example(
        "triangular-solve",
        "n×n, n columns",
        lambda a, b: lax.linalg.triangular_solve(a, b, left_side=True, lower=True),
        lambda n: [*definite(n), normal(n, n)],
        (64, 256),
    ),
    Example("lu", "n×n", lambda a: lax.linalg.lu(a)[0], definite, (64, 256), platform="cpu"),
    Example("qr", "n×n", lambda a: abs(jnp.linalg.qr(a)[1]), definite, (64, 256)),
    Example("eigh", "n×n", jnp.linalg.eigvalsh, definite, (32, 128), platform="cpu"),
    Example("svd", "n×n", jnp.linalg.svdvals, definite, (32, 128), platform="cpu"),
    Example(
        "tridiagonal-solve",
        "n equations",
        lax.linalg.tridiagonal_solve,
        lambda n: [normal(n), normal(n) + 10, normal(n), normal(n, 1)],
        (256, 2048),
        platform="cpu",
    ),
    Example("fft", "16 of length n", lambda x: abs(jnp.fft.fft(x)), lambda n: [normal(16, n)], (1000, 8000)),
    Example(
        "complex-pad",
        "16 of length n, padded to 2n",
        lambda x: abs(jnp.pad(lax.complex(x, x), ((0, 0), (0, x.shape[1])))),
        lambda n: [normal(16, n)],
        (4096, 32768),
    ),
]


def _module(example: Example, inputs: Sequence[np.ndarray]) -> str:
    jitted = jax.jit(example.function, donate_argnums=example.donated)
    if example.dynamic is None:
        return str(jitted.trace(*inputs).lower(lowering_platforms=(example.platform,)).as_text())
    specs = jax.export.symbolic_args_specs(tuple(inputs), example.dynamic)
    return str(jax.export.export(jitted, platforms=[example.platform])(*specs).mlir_module())


def _on_iree(example: Example, inputs: Sequence[np.ndarray]) -> Callable[[], Any]:
    result = rewritten(_module(example, inputs), {*rewrite_names(), example.rewrite}, _DEVICE)
    if example.rewrite not in result.used:
        sys.exit(f"{example.rewrite} was not used for {example.title}")
    flags = ["--iree-input-demote-f64-to-f32=false", *_DEVICE.flags, *result.flags]
    flags += _OPTIMISING if example.rewrite in speedup_names() else []
    config = iree.runtime.Config(_DEVICE.driver)
    binary = iree.compiler.compile_str(result.text, extra_args=flags)
    module = iree.runtime.load_vm_module(iree.runtime.VmModule.copy_buffer(config.vm_instance, binary), config)
    arguments = [iree.runtime.asdevicearray(config.device, each) for each in inputs]
    return lambda: module["main"](*arguments)


def _milliseconds(call: Callable[[], Any]) -> float:
    rounds = []
    for _ in range(_ROUNDS):
        started, calls = time.process_time(), 0
        while not calls or time.process_time() - started < _ROUND_SECONDS:
            call()
            calls += 1
        rounds.append((time.process_time() - started) / calls)
    return 1000 * min(rounds)


def _times(example: Example, size: int) -> tuple[float, float]:
    inputs = example.inputs(size)
    with jax.enable_x64(any(each.dtype == np.float64 for each in inputs)):
        on_iree, jitted, arguments = _on_iree(example, inputs), jax.jit(example.function), jax.device_put(inputs)
        expected = np.asarray(jitted(*arguments))
        actual = on_iree().to_host().view(expected.dtype)
        allowed = _TOLERANCE * np.abs(expected).max() if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, err_msg=example.rewrite)
        return _milliseconds(on_iree), _milliseconds(lambda: jitted(*arguments).block_until_ready())


def main() -> None:
    print("| rewrite | program | n | IREE, ms | XLA, ms |\n|---|---|---|---|---|")
    for example in EXAMPLES:
        if example.rewrite in (sys.argv[1:] or [example.rewrite]):
            on_iree, on_xla = zip(*(_times(example, size) for size in example.sizes), strict=True)
            sizes = " → ".join(f"{size:,}" for size in example.sizes)
            times = [" → ".join(f"{float(f'{each:.2g}'):g}" for each in pair) for pair in (on_iree, on_xla)]
            print(f"| `{example.rewrite}` | {example.title} | {sizes} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
