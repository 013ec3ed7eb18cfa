"""What a compiled .vmfb says about itself."""

import re
from dataclasses import dataclass

import iree.runtime as rt

from harness.core.errors import UsageError
from harness.core.target import Target

# The module holds this for the error that it raises when no device suits it.
_CODE_TARGET = re.compile(rb'#hal\.executable\.target<"([\w-]+)"')
_CODE_BY_DRIVER = {"vulkan": "vulkan-spirv", "cuda": "cuda", "hip": "rocm", "metal": "metal-spirv"}
_VALUE = re.compile(r"%[\w$.-]+: ")
_TENSOR = re.compile(r"tensor<((?:[\d?]+x)*)(complex<\w+>|\w+)>")

Declared = tuple[str, tuple[int | None, ...]]  # an MLIR element type, and a shape


@dataclass(frozen=True)
class Signature:
    function: str
    inputs: list[Declared]
    outputs: list[Declared]


def signature_of(binary: bytes) -> Signature:
    """Of @main, or of the only function."""
    declared = signatures_of(binary)
    if "main" not in declared and len(declared) != 1:
        raise UsageError(f"it needs a @main, or just one function, and declares {', '.join(declared) or 'none'}")
    return declared.get("main") or next(iter(declared.values()))


def signatures_of(binary: bytes) -> dict[str, Signature]:
    """By function. None of the module's code runs."""
    try:
        module = rt.VmModule.copy_buffer(rt.VmInstance(), binary)
    except (RuntimeError, ValueError, IndexError) as error:
        cause = str(error).partition("; ")[2].partition("\n")[0] or str(error)
        raise UsageError(f"this IREE cannot read it ({cause:.200}); build it again with iree-compile") from None
    reflections = {name: module.lookup_function(name).reflection for name in module.function_names}
    declared = {
        name: each["iree.abi.declaration"] for name, each in reflections.items() if "iree.abi.declaration" in each
    }
    sides = {name: text.partition(") -> (") for name, text in declared.items()}
    return {name: Signature(name, _tensors(inputs), _tensors(outputs)) for name, (inputs, _, outputs) in sides.items()}


def _tensors(values: str) -> list[Declared]:
    """An unsigned tensor is declared as signless, with its real type after that."""
    tensors = []
    for value in _VALUE.split(values)[1:]:
        sizes, element = (_TENSOR.findall(value) or [("", value.strip(", )"))])[-1]
        tensors.append((element, tuple(None if size == "?" else int(size) for size in sizes.split("x")[:-1])))
    return tensors


def device_misfit(binary: bytes, target: Target) -> str | None:
    """Where the binary does not say what it was built for, the runtime has the last word when it loads it."""
    built_for = sorted({name.decode() for name in _CODE_TARGET.findall(binary)})
    on_the_cpu = "vmvx" if any(flag.endswith("=vmvx") for flag in target.device.flags) else "llvm-cpu"
    needed = on_the_cpu if target.device.driver.startswith("local") else _CODE_BY_DRIVER.get(target.device.driver)
    if needed is None or not built_for or needed in built_for:
        return None
    return f"it was built for {' and '.join(built_for)}, and {target.device_name} needs {needed}"
