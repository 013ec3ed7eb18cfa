"""Test and benchmark JAX programs through StableHLO and IREE."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# fmt: off
__all__ = [  # noqa: RUF022  (by subject)
    "case", "scenario", "kept", "lazy", "weights", "named_constant",
    "export", "load", "Shipped", "DeviceArray", "Module", "Executable", "load_results", "UsageError", "StageError",
    "Program", "IREE", "like", "kernel", "store_global",
    "Spec", "f16", "bf16", "f32", "f64", "c64", "c128", "bool_",
    "i2", "i4", "i8", "i16", "i32", "i64", "u2", "u4", "u8", "u16", "u32", "u64",
    "f8e3m4", "f8e4m3", "f8e4m3fn", "f8e4m3fnuz", "f8e4m3b11fnuz", "f8e5m2", "f8e5m2fnuz", "f8e8m0fnu", "f4e2m1fn",
]
# fmt: on

if TYPE_CHECKING:
    from harness import plots as plots
    from harness.api.kept import kept
    from harness.api.library import Executable, Module, export
    from harness.api.program import IREE, Program
    from harness.core.case import lazy
    from harness.core.errors import StageError, UsageError
    from harness.core.spec import (
        Spec,
        bf16,
        bool_,
        c64,
        c128,
        f4e2m1fn,
        f8e3m4,
        f8e4m3,
        f8e4m3b11fnuz,
        f8e4m3fn,
        f8e4m3fnuz,
        f8e5m2,
        f8e5m2fnuz,
        f8e8m0fnu,
        f16,
        f32,
        f64,
        i2,
        i4,
        i8,
        i16,
        i32,
        i64,
        u2,
        u4,
        u8,
        u16,
        u32,
        u64,
    )
    from harness.core.weights import weights
    from harness.report.tables.frames import load_results
    from harness.shipped.loader import DeviceArray, Shipped, load
    from harness.sources.decorators import case, scenario
    from harness.sources.program.declaring import kernel, like
    from harness.sources.program.tracing import store_global
    from harness.sources.tracing.naming import named_constant
else:
    # Every pytest run imports this package, so names load on first use: most runs never need JAX.
    # A type checker must not see this, or it would take any name for a valid one.
    _HOMES = {
        "api.kept": ("kept",),
        "api.library": ("Executable", "Module", "export"),
        "api.program": ("IREE", "Program"),
        "core.case": ("lazy",),
        "core.errors": ("StageError", "UsageError"),
        "core.weights": ("weights",),
        "report.tables.frames": ("load_results",),
        "shipped.loader": ("DeviceArray", "Shipped", "load"),
        "sources.decorators": ("case", "scenario"),
        "sources.program.declaring": ("kernel", "like"),
        "sources.program.tracing": ("store_global",),
        "sources.tracing.naming": ("named_constant",),
    }

    def __getattr__(name: str) -> object:
        if name == "plots":  # not in __all__, as `import *` should not load matplotlib
            return import_module("harness.plots")
        if name not in __all__:
            raise AttributeError(f"module 'harness' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names), "core.spec")
        return getattr(import_module(f"harness.{home}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "plots", "__version__"]
