"""Do our verdicts under jax-export agree with those of a plain jax.export and IREE's own tools?

python -m benchmarks.export_agreement

The other side uses nothing of the harness: iree-compile, IREE's Python runtime, and np.allclose against the jitted
function. Like the harness, it reads its arguments back after the call.
"""

import argparse
import itertools
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import iree.runtime as rt
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness.backends.iree.tools import stock_tool
from harness.core.case import Case
from harness.run.options import Options
from harness.run.setup import Setup
from harness.sources.cases import case_subjects

_FLAGS = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
_PROGRAMS: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda x, y: x + y,
    "unused": lambda x, y: jnp.tanh(y),
    "flip": lambda x, y: x[::-1],
    "symmetrise": lambda x, y: x + x.T,
    "matmul": lambda x, y: x @ y,
    "swap": lambda x, y: (x + y, x),
    "softmax": lambda x, y: jax.nn.softmax(x * y),
    "sum": lambda x, y: (x * y).sum(0),
    "roll": lambda x, y: jnp.roll(x, 1, 0) - y,
    "cumsum": lambda x, y: jnp.cumsum(x, 1) + y,
    "sort": lambda x, y: jnp.sort(x, 0),
    "argmax": lambda x, y: jnp.argmax(x - y, 1),
    "patch": lambda x, y: lax.dynamic_update_slice(x, y[:2, :2], (1, 1)),
    "set_rows": lambda x, y: x.at[jnp.array([0, 2])].set(y[:2]),
    "loop": lambda x, y: lax.fori_loop(0, 3, lambda _, carry: jnp.sin(carry) + y, x),
    "branch": lambda x, y: lax.cond(x.sum() > 0, lambda: x * 2, lambda: y),
    "power": lambda x, y: x ** jnp.round(y),
    "det": lambda x, y: jnp.linalg.det(x),
    "lu": lambda x, y: jax.scipy.linalg.lu(x)[1],
    "solve": lambda x, y: jnp.linalg.solve(x, y),
    "fft": lambda x, y: jnp.abs(jnp.fft.rfft(x)),
    "odd_fft": lambda x, y: jnp.abs(jnp.fft.rfft(x[:, :3])),
    "pool_gradient": lambda x, y: jax.grad(
        lambda v: lax.reduce_window(v, -np.inf, lax.max, (3, 3), (1, 1), "SAME").sum()
    )(x),
    "random": lambda x, y: x + jax.random.uniform(jnp.uint32([1, 2]), x.shape),
    "convolve": lambda x, y: lax.conv(x[None, None], y[None, None, :2, :2], (1, 1), "SAME")[0, 0],
    "norm": lambda x, y: (x - x.mean(1, keepdims=True)) * lax.rsqrt(x.var(1, keepdims=True) + 1),
}
_VARIANTS = list(itertools.product((8, 32), ((), (0,))))  # the size, and what is donated


def bare_verdict(jitted: Any, inputs: Sequence[np.ndarray], donated: Sequence[int]) -> str:
    exported = jax.export.export(jitted, platforms=["cpu"])(*inputs)
    command = [str(stock_tool("iree-compile")), "-", *_FLAGS, "--iree-llvmcpu-target-cpu=host"]
    compiled = subprocess.run(command, input=exported.mlir_module().encode(), capture_output=True)
    if compiled.returncode:
        return "does not compile"
    config = rt.Config("local-sync")
    module = rt.load_vm_module(rt.VmModule.copy_buffer(config.vm_instance, compiled.stdout), config)
    arguments = {i: rt.asdevicearray(config.device, inputs[i]) for i in exported.module_kept_var_idx}
    results = module.main(*arguments.values())
    got = [each.to_host() for each in (results if isinstance(results, tuple | list) else [results])]
    expected = jax.tree.leaves(jitted(*map(jnp.array, inputs)))
    is_right = all(np.allclose(a, b, rtol=1e-3, atol=1e-3, equal_nan=True) for a, b in zip(got, expected, strict=True))
    is_intact = all(np.array_equal(each.to_host(), inputs[i]) for i, each in arguments.items() if i not in donated)
    return "pass" if is_right and is_intact else "mismatch"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth program")
    chosen = list(itertools.product(_PROGRAMS, _VARIANTS))[:: parser.parse_args().every]
    rng, counts = np.random.default_rng(0), Counter[str]()
    cases = [
        Case(jax.jit(_PROGRAMS[name], donate_argnums=donated), tuple(rng.standard_normal((2, size, size), np.float32)))
        for name, (size, donated) in chosen
    ]
    subjects = [case_subjects("program", case)[0] for case in cases]
    with Setup(Options(device=["cpu-sync"], config=["jax-export"])) as setup:
        for number, (name, (size, donated)) in enumerate(chosen):
            outcome = setup.engine.judge_subject(subjects[number], setup.targets[0], subjects[number + 1 :])
            ours = "does not compile" if outcome.stage == "compile" else str(outcome.verdict)
            theirs = bare_verdict(cases[number].function, cases[number].arguments, donated)
            counts[ours if ours == theirs else "disagree"] += 1
            if ours != theirs:
                print(f"{name}, size {size}, donating {donated}: ours {ours}, theirs {theirs}: {outcome.message[:200]}")
    print(f"{len(chosen) - counts['disagree']} of {len(chosen)} verdicts agree: {dict(counts)}")
    sys.exit(bool(counts["disagree"]))


if __name__ == "__main__":
    main()
