"""A reduced failure as Markdown, under the headings of IREE's bug template."""

import difflib
import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from harness.backends.iree.script import operand
from harness.core import dtypes
from harness.core.failure import Failure
from harness.core.machine import describe_machine
from harness.core.markdown import code_span, fenced
from harness.core.outcome import Stage
from harness.core.weights import scope_and_key
from harness.ir.culprits import Culprit
from harness.store.trials import store_array, writer_to
from harness.tools.reduce.guilty_pass import Guilt

_MOST_ELEMENTS = 64
_LONGEST_MODULE = 30_000  # an issue holds 65,536 characters
_LONGEST_LOG = 4000
_LONGEST_LINE = 240
_MOST_CULPRITS = 10


def _literal(array: np.ndarray) -> str | None:
    """As iree-run-module reads it from the command line. None for what is too long, or cannot be written so."""
    if array.size > _MOST_ELEMENTS or array.dtype.kind == "c" or dtypes.bits(array.dtype) < 8:
        return None
    words = [str(int(value)) if array.dtype.kind == "b" else _number(value) for value in array.reshape(-1)]
    return "".join(f"{size}x" for size in array.shape) + f"{dtypes.mlir_name(array.dtype)}={' '.join(words)}"


def _number(value: np.generic) -> str:
    return str(np.float32(value) if value.itemsize <= 2 and dtypes.is_inexact(value.dtype) else value)


def bug_report(
    failure: Failure, culprits: Sequence[Culprit], first_wrong: Culprit | None, summary: str, blame: Guilt | None
) -> str:
    return "\n\n".join(_paragraphs(failure, culprits, first_wrong, summary, blame)) + "\n"


def _paragraphs(
    failure: Failure, culprits: Sequence[Culprit], first_wrong: Culprit | None, summary: str, blame: Guilt | None
) -> Iterator[str]:
    conditions, outcome, trial = failure.conditions, failure.outcome, failure.trial
    names = list(dict.fromkeys(each.name for each in ([first_wrong] if first_wrong else culprits)))
    subject = ", ".join(map(code_span, names[:3])) or "a module"
    guilty = f", in {code_span(blame.place.name)}" if blame and blame.place else ""
    yield f"# [{conditions.target.device.name}] {outcome.verdict} at {outcome.stage}: {subject}{guilty}"
    yield "### What happened?"
    yield fenced(outcome.message)
    if first_wrong:
        yield f"The first op whose value goes wrong is {code_span(str(first_wrong))}. XLA gives the expected values."
        if first_wrong.callers:
            yield fenced("\n".join(first_wrong.callers))
    if blame:
        yield " ".join(f"{each[0].upper()}{each[1:]}." for each in (blame.summary, *blame.evidence))
    if blame and blame.before:
        lines = list(
            difflib.unified_diff(blame.before.splitlines(), blame.after.splitlines(), "before", "after", lineterm="")
        )
        shown = "\n".join(line[:_LONGEST_LINE] for line in lines)[:_LONGEST_LOG]
        yield f"<details><summary>What the pass changes</summary>\n\n{fenced(shown, 'diff')}\n\n</details>"
    yield "### Steps to reproduce your issue"
    if len(trial.module) <= _LONGEST_MODULE:
        yield "Save this as `reduced.mlir`:"
        yield fenced(trial.with_weights or trial.module, "mlir")
    else:
        yield "The module, `reduced.mlir`, is too long to show and is attached."
    if not conditions.target.device.control:
        yield from _commands(failure)
        yield "The folder `reduced/` holds all of this, with a `run.sh` that exits 0 once the bug is gone."
    yield "### Version information"
    machine = describe_machine()
    facts = {**conditions.versions, "device": conditions.target.description or "absent"}
    facts["host"] = f"{machine['system']}, {machine['cpu']}"
    yield "\n".join(f"- {name}: {code_span(value)}" for name, value in facts.items() if value)
    yield "### Additional context"
    yield f"From the case {code_span(conditions.id)}. {summary}"
    if 0 < len(culprits) <= _MOST_CULPRITS:
        yield "\n".join("- " + ", ".join(map(code_span, [str(each), *each.callers])) for each in culprits)
    if outcome.log.strip():
        yield f"<details><summary>Log</summary>\n\n{fenced(outcome.log[:_LONGEST_LOG])}\n\n</details>"


def _commands(failure: Failure) -> Iterator[str]:
    lines = [shlex.join(["iree-compile", "reduced.mlir", *failure.conditions.flags, "-o", "reduced.vmfb"])]
    if failure.outcome.stage is Stage.COMPILE:
        yield fenced(lines[0], "sh")
        return
    call = failure.trial.calls[-1]
    inputs = [
        f"--input={literal}"
        if (literal := _literal(array))
        else operand(store_array(writer_to({}, "reduced/"), f"call0_input{i}", array))
        for i, array in enumerate(call.inputs)
        if i not in failure.trial.weights
    ]
    scopes = dict.fromkeys(scope_and_key(name)[0] for name in failure.trial.weights.values())
    inputs += [f"--parameters={scope}=reduced/{scope}.safetensors" for scope in scopes]
    run = ["iree-run-module", f"--device={failure.conditions.target.device.driver}", "--module=reduced.vmfb"]
    lines.append(shlex.join([*run, f"--function={call.function}", *inputs]))
    yield fenced("\n".join(lines), "sh")
    for title, arrays in (("Expected", call.expected), ("Got", failure.outcome.actual)):
        if arrays and all(literals := [_literal(array) for array in arrays]):
            yield f"{title}: " + ", ".join(code_span(str(each)) for each in literals)
