"""Shape strings such as "b, 2*n, 3"."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from harness.core.errors import UsageError

Dim = int | str

_LONGEST = 1000
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def parse_shape(text: str) -> tuple[Dim, ...]:
    if len(text) > _LONGEST:
        raise UsageError(f"a shape string is limited to {_LONGEST} characters; this one has {len(text)}")
    parts = [part.strip() for part in text.split(",")]
    if parts[-1] == "":
        parts.pop()
    try:
        return tuple(_parse_dim(part) for part in parts)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError):
        raise UsageError(
            f"malformed shape {text!r}: separate sizes with commas, each a whole number, a name "
            'or an expression with + - * //, as in "b,2*n,3"'
        ) from None


def _parse_dim(text: str) -> Dim:
    tree = ast.parse(text, mode="eval").body
    for node in ast.walk(tree):
        is_number = isinstance(node, ast.Constant) and type(node.value) is int
        if not (is_number or isinstance(node, (ast.Name, ast.Load, ast.BinOp, *_OPERATORS))):
            raise ValueError(text)
    if text.startswith(("0x", "0X")):  # "0x3" is a shape in MLIR's notation, not a hexadecimal size
        raise ValueError(text)
    if size_names(text):
        return text
    size = _evaluate(tree, {})
    if size < 0:
        raise ValueError(text)
    return size


def size_names(dim: Dim) -> list[str]:
    if not isinstance(dim, str):
        return []
    return [node.id for node in ast.walk(ast.parse(dim, mode="eval")) if isinstance(node, ast.Name)]


def resolve(dim: Dim, sizes: Mapping[str, Any]) -> Any:
    """The value of a size. `sizes` may hold JAX's symbolic dimensions as well as integers."""
    if not isinstance(dim, str):
        return dim
    try:
        size = _evaluate(ast.parse(dim, mode="eval").body, sizes)
    except ZeroDivisionError:
        raise UsageError(f"the size {dim!r} divides by zero with {dict(sizes)}") from None
    if isinstance(size, int) and size < 0:
        raise UsageError(f"the size {dim!r} is negative with {dict(sizes)}")
    return size


def _evaluate(node: ast.expr, sizes: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left, sizes), _evaluate(node.right, sizes))
    return sizes[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
