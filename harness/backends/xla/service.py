"""XLA's worker. JAX_PLATFORMS chooses its device."""

import functools
import time

import jax

from harness.backends.process import wire
from harness.backends.pure_service import PureService, Runnable
from harness.core.timing import steady_seconds
from harness.core.trial import Arrays
from harness.ir import resizing, xla


class XlaService(PureService):
    def probe(self, driver: str, index: int | None) -> str:
        if driver == "cpu" and index:
            raise LookupError(f"there is no card {index}")
        try:
            return f"XLA on {jax.devices()[0].device_kind}"
        except (RuntimeError, AssertionError):
            raise LookupError(f"JAX finds no {driver} device; it needs a card and JAX's plugin for it") from None

    def compile(self, module: str) -> dict[str, float]:
        """A module with state or dynamic sizes is compiled at each call's shapes, so it has no figure here."""
        if "util.global" in module or "tuple<" in module or "@main(" not in module or resizing.is_dynamic(module):
            return {}
        _start_llvm()
        started = time.perf_counter()
        xla.Executable(module)
        return {"compile_seconds": time.perf_counter() - started}

    def runnable(self, module: str) -> Runnable:
        return xla.Executable(module)

    def time_call(self, slot: str, function: str, inputs: Arrays, budget: float, whole: bool) -> dict[str, float]:
        """With the arguments on the device, and until it is done."""
        if whole:
            return super().time_call(slot, function, inputs, budget, whole)
        executable, arrays = self.bound(slot, function, inputs)
        assert isinstance(executable, xla.Executable)
        arguments = jax.block_until_ready([jax.device_put(each) for each in arrays])
        return {"run_seconds": steady_seconds(lambda: executable.on_device(arguments), budget)}


@functools.cache
def _start_llvm() -> None:
    """A process's first compile pays for that."""
    jax.jit(lambda x: x + x)(1.0)


if __name__ == "__main__":
    xla.configure_worker()
    wire.serve(XlaService())
