"""The only module of this source that touches JAX's private modules."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from jax._src import pjit


@contextlib.contextmanager
def watching() -> Iterator[Any]:
    """Yields a spy on the calls that JAX dispatches."""
    with mock.patch.object(pjit, "_pjit_call_impl_python", wraps=pjit._pjit_call_impl_python) as spy:
        yield spy
