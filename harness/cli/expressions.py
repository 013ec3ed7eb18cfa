"""The expressions of -k and -m: words joined by and, or, not and parentheses."""

import ast
import functools
import re
from collections.abc import Callable

from harness.core.errors import UsageError

Test = Callable[[str], bool]

_SYNTAX = ("and", "or", "not", "(", ")")


@functools.cache
def matcher(option: str, expression: str) -> Callable[[Test], bool]:
    """A function that is given the test for one word. An empty expression matches everything."""
    tokens = re.findall(r"[()]|[^\s()]+", expression)
    malformed = UsageError(f"{option} {expression!r} is malformed; join words with and, or, not and parentheses")

    def holds(node: ast.expr, test: Test) -> bool:
        match node:
            case ast.BoolOp(operator, values):
                return (all if isinstance(operator, ast.And) else any)(holds(value, test) for value in values)
            case ast.UnaryOp(ast.Not(), operand):
                return not holds(operand, test)
            case ast.Name(name):
                return test(tokens[int(name[1:])])
        raise malformed

    if not tokens:
        return lambda test: True
    try:  # Python's grammar is the same, once each word is a name
        tree = ast.parse(" ".join(each if each in _SYNTAX else f"w{i}" for i, each in enumerate(tokens)), mode="eval")
    except (SyntaxError, RecursionError):
        raise malformed from None
    return functools.partial(holds, tree.body)
