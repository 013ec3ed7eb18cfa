"""Gives the results of a module that IREE's compiler printed between two of its passes."""

import numpy as np
from iree.compiler import ir

from harness.core.errors import UsageError
from harness.core.trial import Arrays
from harness.ir.lowered import dispatching  # noqa: F401  (it registers the ops, and those that compute)
from harness.ir.lowered.machine import Machine, Undecided, member, members


def evaluated(text: str, inputs: Arrays) -> list[np.ndarray]:
    """The results of @main, whose integers have no sign. Raises Undecided."""
    arguments = [each.view(f"i{each.itemsize}") if each.dtype.kind == "u" else each for each in map(np.array, inputs)]
    with ir.Context(), ir.Location.unknown(), np.errstate(all="ignore"):
        try:
            machine = Machine(ir.Module.parse(text))
            for initializer in (each for each in members(machine.module.operation) if each.name == "util.initializer"):
                machine.run(initializer.regions[0])
            return list(map(np.array, machine.run(member(machine.module.operation, "main").regions[0], arguments)))
        # IREE's ops have more forms than the handlers know, and each build may add some.
        except (ir.MLIRError, UsageError, AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
            raise Undecided("the harness cannot run this form of the program") from error
