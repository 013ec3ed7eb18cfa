"""XLA's worker. JAX_PLATFORMS chooses its device."""

import functools
import os
import time

import jax
import numpy as np

from harness.backends.process import wire
from harness.backends.pure_service import PureService, Runnable
from harness.backends.xla.backend import CARD_VARIABLE
from harness.core.timing import run_figures, steady_seconds
from harness.core.trial import Arrays
from harness.ir import resizing, xla
from harness.ir.parameters import declared
from harness.ir.precision import at_full_precision
from harness.ir.stateless import without_state


class XlaService(PureService):
    def probe(self, driver: str, index: int | None) -> str:
        if driver == "cpu" and index:
            raise LookupError(f"there is no card {index}")
        card = f"a card with the number {index}" if index else "a card"
        try:
            return f"XLA on {jax.devices()[0].device_kind}"
        except (RuntimeError, AssertionError):
            raise LookupError(f"JAX finds no {driver} device; it needs {card} and JAX's plugin for it") from None

    def compile(self, module: str) -> dict[str, float]:
        """A module with state or dynamic sizes is compiled at each call's shapes, so it has no figure here."""
        if declared(module) and "util.global.store" not in module and "@main(" in module:
            module = without_state(module).text
        if "util.global" in module or "tuple<" in module or "@main(" not in module or resizing.is_dynamic(module):
            return {}
        _start_llvm()
        module = at_full_precision(module)
        started = time.perf_counter()
        xla.Executable(module)
        return {"compile_seconds": time.perf_counter() - started}

    def runnable(self, module: str) -> Runnable:
        return xla.Executable(at_full_precision(module))

    def resident(self, parameter: np.ndarray) -> jax.Array:
        return jax.device_put(parameter)

    def time_call(self, slot: str, function: str, inputs: Arrays, budget: float, whole: bool) -> dict[str, float]:
        """A run has its arguments on the device, and lasts until the device is done. Transfers are timed apart."""
        if whole:
            return super().time_call(slot, function, inputs, budget, whole)
        executable, arrays = self.bound(slot, function, inputs)
        assert isinstance(executable, xla.Executable)
        arguments = _uploaded(arrays)
        results: list[jax.Array] = []

        def restore() -> None:
            if any(each.is_deleted() for each in arguments):  # it was donated
                arguments[:] = _uploaded(arrays)

        def renew() -> None:
            restore()
            results[:] = executable.on_device(arguments)  # JAX keeps the copy of a result that it has downloaded

        return {
            **run_figures(lambda: executable.on_device(arguments), budget, prepare=restore),
            "upload_seconds": steady_seconds(lambda: _uploaded(arrays), budget / 10),
            "download_seconds": steady_seconds(lambda: [np.array(each) for each in results], 0, prepare=renew),
        }


def _uploaded(arrays: Arrays) -> list[jax.Array]:
    """Parameters are on the device already."""
    copies = [each if isinstance(each, jax.Array) else jax.device_put(each, may_alias=False) for each in arrays]
    return jax.block_until_ready(copies)


@functools.cache
def _start_llvm() -> None:
    """A process's first compile pays for that."""
    jax.jit(lambda x: x + x)(1.0)


def choose_card() -> None:
    """Its number counts among the cards that the user's CUDA_VISIBLE_DEVICES leaves, as IREE's does."""
    if card := os.environ.get(CARD_VARIABLE):
        jax.config.update("jax_cuda_visible_devices", card)


if __name__ == "__main__":
    choose_card()
    xla.configure_worker()
    wire.serve(XlaService())
