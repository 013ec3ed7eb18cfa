"""The ops of MLIR's `arith` and `math` dialects, on scalars and vectors alike. Integers are held as signed ones."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def unsigned(value: Any) -> Any:
    value = np.asarray(value)
    return value.view(f"u{value.itemsize}")


def _signed(value: Any) -> Any:
    """As a signed number, true is -1."""
    return -value.astype(np.int8) if value.dtype == bool else value


def _as_unsigned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(unsigned, operands))


def _in_f64(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*(each.astype(np.float64) for each in operands))


def _same(value: Any) -> Any:
    return value


_ON_FLOATS = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc")},
    **{"atan": np.arctan, "atan2": np.arctan2, "asin": np.arcsin, "acos": np.arccos, "erf": np.vectorize(math.erf)},
    **{"absf": np.abs, "copysign": np.copysign, "roundeven": np.rint, "powf": np.power, "fpowi": np.power},
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "fma": lambda a, b, c: a * b + c,
}
_PLAIN: Mapping[str, Callable[..., Any]] = {
    **{"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide, "remf": np.fmod},
    **{"maximumf": np.maximum, "minimumf": np.minimum, "maxnumf": np.fmax, "minnumf": np.fmin, "negf": np.negative},
    **{"andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor, "select": np.where},
    **{"muli": np.multiply, "maxsi": np.maximum, "minsi": np.minimum, "remsi": np.fmod},
    **{"shli": np.left_shift, "shrsi": np.right_shift, "floordivsi": np.floor_divide},
    **dict.fromkeys(("extf", "truncf", "fptosi", "fptoui"), _same),
    **dict.fromkeys(("extsi", "sitofp", "index_cast"), _signed),
    **dict.fromkeys(("extui", "uitofp", "index_castui"), unsigned),
    "addi": lambda a, b: a ^ b if a.dtype == bool else a + b,
    "subi": lambda a, b: a ^ b if a.dtype == bool else a - b,
    "divsi": lambda a, b: (a - np.fmod(a, b)) // b,
}
_UNSIGNED = {
    "divui": np.floor_divide,
    "remui": np.mod,
    "maxui": np.maximum,
    "minui": np.minimum,
    "shrui": np.right_shift,
}

# Each result is then converted to the op's type.
ELEMENTWISE: Mapping[str, Callable[..., Any]] = {
    **{f"arith.{name}": function for name, function in _PLAIN.items()},
    **{f"arith.{name}": _as_unsigned(function) for name, function in _UNSIGNED.items()},
    **{f"math.{name}": _in_f64(function) for name, function in _ON_FLOATS.items()},
    "math.absi": np.abs,
    "vector.fma": _in_f64(_ON_FLOATS["fma"]),
}

_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_FLOAT_ORDERS = (operator.eq, operator.gt, operator.ge, operator.lt, operator.le, operator.ne)


def compare_integers(predicate: int, a: Any, b: Any) -> Any:
    """The predicates are eq and ne, then four signed orders, then four unsigned ones."""
    if predicate < 2:
        return (a == b) != bool(predicate)
    read = _signed if predicate < 6 else unsigned
    return _ORDERS[(predicate - 2) % 4](read(a), read(b))


def compare_floats(predicate: int, a: Any, b: Any) -> Any:
    """The predicates are false, six that are false for NaN, ord, the six that are true for NaN, uno and true."""
    has_nan = (a != a) | (b != b)
    if 1 <= predicate <= 6:
        return _FLOAT_ORDERS[predicate - 1](a, b) & ~has_nan
    if 8 <= predicate <= 13:
        return _FLOAT_ORDERS[predicate - 8](a, b) | has_nan
    return {0: has_nan & False, 7: ~has_nan, 14: has_nan, 15: has_nan | True}[predicate]
