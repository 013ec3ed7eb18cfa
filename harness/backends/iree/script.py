"""Writes run.sh and its helpers, which repeat a failure with IREE's own tools."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.backends.iree.checker import BOUNDS, as_checked, checker_module, is_checked
from harness.backends.iree.compiler import BASE_FLAGS, phase_files, phase_flags
from harness.backends.iree.emulator import choosing_run_module
from harness.backends.iree.rows import DEVICES, runtime_flags
from harness.core import dtypes
from harness.core.cpu_flags import architecture_of
from harness.core.failure import Failure
from harness.core.outcome import Kind, Stage, Verdict
from harness.core.weights import scope_and_key, without_weights

Stored = Mapping[str, Any]

_PRINTED_TYPES = {"complex<f32>": "cf64", "complex<f64>": "cf128"}


def script_files(failure: Failure, calls: Sequence[Stored]) -> dict[str, str]:
    """Nothing, if the failure was not IREE's to repeat: one in the export or the reference."""
    outcome, conditions = failure.outcome, failure.conditions
    if not failure.trial.module or (outcome.stage not in (Stage.COMPILE, Stage.IR) and outcome.call is None):
        return {}
    files: dict[str, str] = {}
    lines = [
        "#!/bin/sh",
        "# Fails as the case did, and exits 0 once the bug is gone. IREE_COMPILE chooses another compiler.",
        "set -eu",
        'cd "$(dirname "$0")"',
        f"compiler={shlex.quote(conditions.target.config.compiler or 'iree-compile')}",
        "compiler=${IREE_COMPILE:-$compiler}",
        'fail() { printf "%s\\n" "$1" >&2; exit "${2:-1}"; }',
        "rm -rf out && mkdir out",
    ]
    if outcome.kind is Kind.OUT_OF_MEMORY and conditions.memory_limit:
        lines.append(f"ulimit -d {conditions.memory_limit // 1024}")
    if outcome.stage is Stage.IR:
        lines += _pattern_steps(failure, files)
    elif failure.trial.artifact and failure.trial.artifact.origin:
        lines += [
            "# The case checks a binary that was already built. Put a new one in its place.",
            "cp module.vmfb out/",
        ]
    else:
        lines += [_compile(failure), "grep -q IREE out/module.vmfb || fail 'the compiler wrote no IREE module'"]
    if outcome.call is not None:
        lines += _run_steps(failure, calls, files)
    return {**files, "run.sh": "\n".join([*lines, "echo 'the failure is gone'", ""])}


def _limited(failure: Failure, command: str, *stages: Stage) -> str:
    if failure.outcome.verdict is not Verdict.TIMEOUT or failure.outcome.stage not in stages:
        return command
    seconds = f"{failure.conditions.timeout:g}"
    return f'timeout {seconds} {command} || fail "failed, or did not finish within {seconds} s" $?'


def _compile(failure: Failure, *more_flags: str) -> str:
    flags = shlex.join([*failure.conditions.flags, *more_flags])
    module = "with_weights.mlir" if failure.trial.with_weights else "module.mlir"
    return _limited(failure, f'"$compiler" {module} {flags} -o out/module.vmfb', Stage.COMPILE)


def _pattern_steps(failure: Failure, files: dict[str, str]) -> Iterator[str]:
    target = failure.conditions.target
    phase = failure.outcome.findings[0].at
    patterns = [each for each in failure.trial.patterns if target.is_called(each.device) and each.phase == phase]
    yield "filecheck=$(command -v FileCheck || command -v filecheck) || fail 'needs FileCheck on PATH' 127"
    if phase == "stablehlo":
        yield "cp module.mlir out/ir.txt"
    else:
        yield _compile(failure, *phase_flags([phase], "out"))
        sources = " ".join(f"out/{pattern}" for pattern in phase_files(phase))
        yield f'for file in {sources}; do if [ -f "$file" ]; then cat "$file"; echo; fi; done > out/ir.txt'
        yield "[ -s out/ir.txt ] || fail 'there is no such code for this program on this device'"
    for number, pattern in enumerate(patterns):
        files[f"pattern{number}.txt"] = pattern.text
        yield f'"$filecheck" pattern{number}.txt < out/ir.txt'


def _typed(entry: Stored) -> str:
    return "".join(f"{size}x" for size in entry["shape"]) + str(_PRINTED_TYPES.get(entry["dtype"], entry["dtype"]))


def _is_packed(entry: Stored) -> bool:
    """iree-run-module can write such a result to a file, and fails to print it."""
    return dtypes.bits(dtypes.from_mlir_name(entry["dtype"])) < 8


def operand(entry: Stored, file: str | None = None) -> str:
    """iree-run-module's notation for an array in a file."""
    file = file or entry["file"]
    if file.endswith(".npy"):
        return f"--input=@{file}"
    return f"--input={_typed(entry)}=" + (f"@{file}" if math.prod(entry["shape"]) else "")


def _on_device(start: str, options: Sequence[str]) -> str:
    """`start` is in the shell's words."""
    return f"{start} {shlex.join(options)}"


def _run_steps(failure: Failure, calls: Sequence[Stored], files: dict[str, str]) -> Iterator[str]:
    target, last = failure.conditions.target, calls[-1]
    device = driver = shlex.quote(target.device.driver)
    tool = "iree-run-module"
    if target.device.runner:
        yield "# The failure was on another machine, and may show only there."
    if architecture := architecture_of(failure.conditions.flags):
        tool = '"$run_module"'
        yield from choosing_run_module(architecture)
    if (
        target.index is not None
    ):  # Vulkan and Metal take no number, only the path under which this machine lists the card
        device = '"$device"'
        yield f"device=$(iree-run-module --list_devices={driver} | sed -n {target.index + 1}p)"
        yield f"""[ -n "$device" ] || fail {shlex.quote(f"this machine has no {target.device_name}")} 127"""
    start = f"{tool} --device={device}"
    run = [*runtime_flags(target), "--module=out/module.vmfb"]
    overwritten = failure.outcome.overwritten if failure.outcome.kind is Kind.OVERWRITTEN else ()
    weights, whole = failure.trial.weights, last["inputs"]
    run += dict.fromkeys(f"--parameters={scope_and_key(name)[0]}={whole[i]['file']}" for i, name in weights.items())
    calls = [{**call, "inputs": without_weights(call["inputs"], weights)} for call in calls]
    if len(calls) > 1 or overwritten:
        returned = [without_weights(range(len(whole)), weights).index(i) for i in overwritten]
        files["calls.mlir"] = driver_module(failure.trial.module, calls, returned)
        yield "# A second module makes the calls in order" + (", and returns the arguments." if overwritten else ".")
        yield "iree-compile calls.mlir -o out/calls.vmfb"
        run += ["--module=out/calls.vmfb", "--function=calls"]
    else:
        run.append(f"--function={last['function']}")
    if overwritten:
        unchanged = [{"path": f"argument {i}, after the call,", "expected": last["inputs"][i]} for i in overwritten]
        last = {**last, "canonical": False, "outputs": unchanged}
    run += [operand(entry) for call in calls for entry in call["inputs"]]
    printed = [output for output in last["outputs"] if not _is_packed(output["expected"])]
    choices = [f"--output={'-' if output in printed else ''}" for output in last["outputs"]]
    shown = _on_device(start, [*run, "--output_max_element_count=32", *(choices if printed != last["outputs"] else ())])
    shown += " > out/printed.txt"
    yield _limited(failure, shown, Stage.LOAD, Stage.RUN)
    yield "cat out/printed.txt"
    if last["canonical"] and not last["raw"]:
        return
    outputs = last["outputs"]
    if last["canonical"]:  # the expected values are in another form, so all that can be recognised is the wrong answer
        outputs = [{"path": f"output {i}", "expected": entry} for i, entry in enumerate(last["raw"])]
    else:
        types = "".join(f"{_typed(output['expected'])} " for output in printed)
        yield "types=$(sed -n 's/si/i/; s/^\\([0-9A-Za-z]*\\)=.*/\\1/p' out/printed.txt | tr '\\n' ' ')"
        yield f"""[ "$types" = '{types}' ] || fail "wrong shape or dtype: got $types, expected {types}\""""
    got = [f"out/got{i}.{output['expected']['file'][-3:]}" for i, output in enumerate(outputs)]
    yield _on_device(start, [*run, *(f"--output=@{name}" for name in got)])
    if checks := checker_module(outputs):
        files["check.mlir"] = checks
        yield "# Each check counts the elements of one output that are further off than allowed."
        yield shlex.join(["iree-compile", "check.mlir", *BASE_FLAGS, *DEVICES["cpu"].flags, "-o", "out/check.vmfb"])
    changed = "the outputs have changed, and are not unique: only running the case can judge them"
    for i, output in enumerate(outputs):
        if is_checked(output):
            check = ["iree-run-module", "--device=local-sync", "--module=out/check.vmfb", f"--function=check{i}"]
            check += [operand(as_checked(output["expected"]), got[i])]
            check += [operand(as_checked(output[kind])) for kind in ("expected", *BOUNDS) if kind in output]
            wrong = f"mismatch: {output['path']} in {got[i]} differs from {output['expected']['file']}"
            ending = f"{shlex.quote(changed)} 3" if last["canonical"] else shlex.quote(wrong)
            yield f"{shlex.join(check)} --expected_output=i32=0 || fail {ending}"
    if last["canonical"]:
        yield "fail 'mismatch: the outputs are the same wrong ones as before'"


def driver_module(
    module: str, calls: Sequence[Stored], overwritten: Sequence[int] = (), returns_all: bool = False
) -> str:
    """Imports the module's functions, and calls them in order.

    It returns the last call's results, or those of its inputs that are `overwritten`, or the results of all calls.
    """
    named = re.search(r"^module @([\w$.]+)", module, re.MULTILINE)  # a replaying host has no MLIR bindings
    owner = named[1] if named else "module"

    def views(count: int) -> str:
        return ", ".join(["!hal.buffer_view"] * count)

    imports, parameters, body, results = {}, [], [], []
    for number, call in enumerate(calls):
        callee = f'@"{owner}.{call["function"]}"'
        inputs = [f"%input{number}_{i}" for i in range(len(call["inputs"]))]
        results = [f"%output{number}_{i}" for i in range(len(call["outputs"]))]
        kind = f"({views(len(inputs))}) -> ({views(len(results))})"
        imports[callee] = f"  func.func private {callee}{kind}\n"
        parameters += [f"{name}: !hal.buffer_view" for name in inputs]
        body.append(f"    {', '.join(results) + ' = ' if results else ''}call {callee}({', '.join(inputs)}) : {kind}\n")
    if returns_all:
        results = [f"%output{number}_{i}" for number, call in enumerate(calls) for i in range(len(call["outputs"]))]
    results = [f"%input{len(calls) - 1}_{i}" for i in overwritten] or results
    return (
        f"module @calls {{\n{''.join(imports.values())}"
        f"  func.func @calls({', '.join(parameters)}) -> ({views(len(results))}) {{\n{''.join(body)}"
        f"    return {', '.join(results)}{' : ' if results else ''}{views(len(results))}\n  }}\n}}\n"
    )
