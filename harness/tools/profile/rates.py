"""Measures what a device can do at best: how fast it reads its memory, and how fast it multiplies matrices."""

import numpy as np

from harness.backends.base import TimesCalls
from harness.backends.turns import turn_on
from harness.core.errors import StageError
from harness.core.run_profile import Rates
from harness.core.target import Target
from harness.core.timing import Stopwatch
from harness.core.trial import Trial
from harness.core.weights import SCOPE, scoped
from harness.run.engine import Engine

_PRODUCT = """func.func @main(%a: tensor<{m}x{k}xf32>, %b: tensor<{k}x{n}xf32>) -> tensor<{m}x{n}xf32> {{
  %c = stablehlo.dot %a, %b : (tensor<{m}x{k}xf32>, tensor<{k}x{n}xf32>) -> tensor<{m}x{n}xf32>
  return %c : tensor<{m}x{n}xf32>
}}"""
_ROWS, _COLUMNS = 2**15, 2**10  # 128 MiB, which is the most that Vulkan promises to bind
_SIDES = (256, 1024, 4096)
_LONG_ENOUGH = 0.002  # seconds of a call, beyond which its launch hardly counts


def rates_of(engine: Engine, target: Target) -> Rates | None:
    """None if the device cannot run the two products that tell them."""
    try:
        bytes_per_second = 4 * _ROWS * _COLUMNS / _seconds(engine, target, _ROWS, _COLUMNS, 1)
        for side in _SIDES:
            seconds = _seconds(engine, target, side, side, side)
            if seconds > _LONG_ENOUGH:
                break
        return Rates(bytes_per_second, 2 * side**3 / seconds)
    except StageError:
        return None


def _seconds(engine: Engine, target: Target, m: int, k: int, n: int) -> float:
    """The first matrix is a weight, so that it goes to the device only once."""
    built = engine.build(Trial(_PRODUCT.format(m=m, k=k, n=n), weights={0: scoped(SCOPE, "a")}), target)
    inputs = [np.ones((m, k), np.float32), np.ones((k, n), np.float32)]
    with turn_on(target):
        instance = built.load(built.parameters(inputs))
        assert isinstance(instance, TimesCalls)
        return instance.time("main", built.arguments(inputs), built.limits, Stopwatch())["run_seconds"]
