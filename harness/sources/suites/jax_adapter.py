"""The only module that touches JAX's private table of primitive harnesses."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any
from unittest import mock

import jax
import numpy as np

from harness.core.errors import UsageError, missing_extra

_MODULE = "jax._src.internal_test_util.test_harnesses"


@dataclass(frozen=True)
class Primitive:
    name: str
    group: str
    dtype: np.dtype
    function: Callable[..., Any]
    make_arguments: Callable[[np.random.RandomState], Sequence[Any]]
    parameters: Mapping[str, Any]
    unimplemented: str | None  # JAX's own word that it cannot run this on the CPU


@functools.cache
def primitives() -> list[Primitive]:
    try:
        with mock.patch.object(sys, "argv", sys.argv[:1]):  # the module reads the command line as it loads
            found = [_primitive(each) for each in import_module(_MODULE).all_harnesses]
        if not found:
            raise ImportError("its table is empty")
    except (ImportError, AttributeError, TypeError) as error:
        if getattr(error, "name", None) == "absl":
            raise missing_extra("--suite jax", "absl-py", "suites") from None
        raise UsageError(
            f"--suite jax reads the private module {_MODULE}, which is not as expected in jax {jax.__version__}: "
            f"{error}. Install a jax from constraints.txt, or update harness/sources/suites/jax_adapter.py"
        ) from None
    # JAX loops over sets, so its order differs between processes, and xdist needs one order.
    return sorted(found, key=lambda primitive: primitive.name)


def _primitive(harness: Any) -> Primitive:
    limits = [each.description for each in harness.jax_unimplemented if each.filter(device="cpu", dtype=harness.dtype)]
    return Primitive(
        harness.fullname,
        harness.group_name,
        np.dtype(harness.dtype),
        harness.dyn_fun,
        harness.dyn_args_maker,
        harness.params,
        "; ".join(limits) or None,
    )
