"""Names the calls back into Python, which no exported module can hold."""

import re

from harness.core.errors import UsageError
from harness.ir import mlir
from harness.ir.places import call_stack, place_lines

_NAMES = {
    "pure_callback": "jax.pure_callback",
    "io_callback": "jax.experimental.io_callback",
    "debug_print": "jax.debug.print",
    "debug_callback": "jax.debug.callback",
}
_WAY_OUT = (
    "Remove the call, write it in JAX, or make it outside the function. "
    "For the run-time checks of Equinox and Diffrax, set EQX_ON_ERROR=nan"
)


def callback_refusal(located_for_cpu: str) -> UsageError | None:
    with mlir.parsed(located_for_cpu) as module:
        for operation in mlir.walk(module.operation):
            if "callback" in (mlir.custom_call_target(operation) or ""):
                frames = call_stack(operation)
                primitive = re.search("|".join(_NAMES), getattr(operation.location, "name_str", ""))
                name = _NAMES[primitive[0]] if primitive else "a callback"
                if any("equinox" in frame.file for frame in frames):
                    name = f"Equinox's error_if, through {name},"
                first = f"{name} calls back into Python, which an exported module cannot do"
                return UsageError("\n".join([first, *place_lines(frames)[:3], _WAY_OUT]))
    return None
