"""Reads the custom calls to LAPACK that JAX emits for the CPU."""

import re
from typing import Any

from harness.ir import mlir


def routine(operation: Any) -> str | None:
    """The name without the letter for its type: "potrf" for a call to lapack_spotrf_ffi."""
    found = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", mlir.custom_call_target(operation) or "")
    return found[1] if found else None


def option(operation: Any, name: str) -> str:
    """The letter that LAPACK is given for an option, such as "L" for uplo."""
    return chr(operation.attributes["mhlo.backend_config"][name].value)
