"""Prepares modules to stand side by side in one."""

from typing import Any

from harness.ir import mlir

# In f64 the CPU backend calls a math library for these, and has none to link.
_LIBRARY_OPS = {"sine", "cosine", "tan", "tanh", "atan2", "cbrt", "remainder"}
_COMPLEX_LIBRARY_OPS = {"exponential", "exponential_minus_one", "log", "log_plus_one", "logistic", "power", "rsqrt"}


def with_prefix(module_text: str, prefix: str) -> str:
    """The module's contents with every symbol renamed."""
    with mlir.parsed(module_text) as module:
        return _renamed(module, prefix)


def batch_member(module_text: str, prefix: str) -> str | None:
    """As with_prefix, or None if it may well fail to link: that comes last, and so wastes a whole batch."""
    with mlir.parsed(module_text, may_grow=False) as module:
        if "f64" in module_text and any(map(needs_math_library, mlir.walk(module.operation))):
            return None
        return _renamed(module, prefix)


def needs_math_library(operation: Any) -> bool:
    dialect, _, name = operation.name.partition(".")
    elements = {str(getattr(operand.type, "element_type", "")) for operand in operation.operands}
    if dialect == "chlo" or name in _LIBRARY_OPS:
        return not elements.isdisjoint({"f64", "complex<f64>"})
    return name in _COMPLEX_LIBRARY_OPS and "complex<f64>" in elements


def _renamed(module: Any, prefix: str) -> str:
    members, symbols = mlir.children(module.operation), mlir.bindings(module).SymbolTable
    for member in members:
        if "sym_name" in member.attributes:
            name = mlir.symbol_name(member)
            symbols.replace_all_symbol_uses(name, prefix + name, module.operation)
            symbols.set_symbol_name(member, prefix + name)
    return "".join(member.get_asm(use_local_scope=True).rstrip() + "\n" for member in members)
