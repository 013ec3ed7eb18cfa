"""Writes the run.sh of a shipped folder, and the small programs that it runs beside the binaries."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.backends.iree.checker import BOUNDS, all_checks_module, as_checked, is_checked
from harness.backends.iree.script import driver_module, operand

Entry = Mapping[str, Any]

_START = """#!/bin/sh
# Checks this folder on this machine: the hashes, the CPU, and each binary's results for its sample.
# It needs only iree-run-module, from IREE's runtime. IREE_RUN_MODULE names another.
set -eu
run=${IREE_RUN_MODULE:-iree-run-module}
fail() { printf '%s\\n' "$1" >&2; exit "${2:-1}"; }
run=$(command -v "$run") || fail 'needs iree-run-module on PATH: pip install iree-base-runtime' 127
case "$run" in /*) ;; *) run=$PWD/$run ;; esac
CDPATH= cd -- "$(dirname -- "$0")"
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
hash_of() { if command -v sha256sum > /dev/null; then sha256sum; else shasum -a 256; fi < "$1" | cut -c1-64; }
same() {
  [ -f "$2" ] || fail "$2 is missing; copy the whole folder again"
  [ "$(hash_of "$2")" = "$1" ] || fail "$2 has changed since it was shipped; copy it again"
}
[ -f manifest.json ] || fail 'manifest.json is missing; copy the whole folder again'
why=
"""
_CPU_CHECK = """machine=$(uname -m | sed 's/^amd64$/x86_64/; s/^arm64$/aarch64/')
if [ "$machine" != "$architecture" ]; then
  # iree-run-module may be an emulator's, so it is tried all the same.
  why=": it is for $cpu ($architecture), and this machine is $machine"
elif listed=$(grep -m1 -E '^(flags|Features)' /proc/cpuinfo 2> /dev/null); then
  lacking=
  for feature in $needs; do
    case "$listed " in *" $feature "*) ;; *) lacking="$lacking $feature" ;; esac
  done
  [ -z "$lacking" ] || fail "these binaries are for $cpu, and this CPU lacks$lacking; ship them again with --cpu"
fi"""


def outputs_of(sample: Sequence[Entry]) -> list[Entry]:
    return [output for call in sample for output in call["outputs"]]


def helper_modules(module: str, sample: Sequence[Entry]) -> dict[str, str]:
    """One that compares the outputs as the oracle does and, for several calls, one that makes them in order."""
    calls = {"calls": driver_module(module, sample, returns_all=True)} if len(sample) > 1 else {}
    return {"check": all_checks_module(outputs_of(sample)), **calls}


def run_script(manifest: Entry) -> str:
    target, lines = manifest["target"], [_START.rstrip()]
    if target["cpu"]:
        settings = {"cpu": target["cpu"], "architecture": target["architecture"], "needs": " ".join(target["needs"])}
        lines += [*(f"{name}={shlex.quote(value)}" for name, value in settings.items()), _CPU_CHECK]
    lines += [f"same {each['sha256']} {shlex.quote(name)}" for name, each in manifest["files"].items()]
    for name, module in manifest["modules"].items():
        lines += ["", *_steps(name, module, target)]
    return "\n".join([*lines, "", "echo 'every binary gives the expected results'", ""])


def _steps(name: str, module: Entry, target: Entry) -> Iterator[str]:
    sample, helpers = module["sample"]["calls"], module["sample"]["helpers"]
    outputs = outputs_of(sample)
    got = [f"{number}.{each['expected']['file'][-3:]}" for number, each in enumerate(outputs)]
    run = [f"--device={target['driver']}", f"--module={module['binary']}"]
    run += [f"--task_topology_group_count={target['threads']}"] if target["threads"] else []
    run += [f"--parameters={scope}={each['file']}" for scope, each in module["weights"].items()]
    run += [f"--module={helpers['calls']}"] if "calls" in helpers else []
    run += [f"--function={'calls' if 'calls' in helpers else sample[0]['function']}"]
    run += [operand(each) for call in sample for each in call["inputs"]]
    words = [*map(shlex.quote, run), *(f'"--output=@$out/{each}"' for each in got)]
    yield _command(words, f'{shlex.quote(module["binary"] + " does not run here")}"$why"')

    checked = [(each, file) for each, file in zip(outputs, got, strict=True) if is_checked(each)]
    words = ["--device=local-sync", shlex.quote(f"--module={helpers['check']}"), "--function=check"]
    for output, file in checked:
        words.append(f'"{operand(as_checked(output["expected"]), f"$out/{file}")}"')
        words += [shlex.quote(operand(as_checked(output[kind]))) for kind in ("expected", *BOUNDS) if kind in output]
    names = ", ".join(f"{number} is {output['path']}" for number, (output, _) in enumerate(checked))
    wrong = f"{module['binary']} gives wrong results here. Above, each result counts wrong elements: {names}"
    yield _command([*words, *["--expected_output=i32=0"] * len(checked)], shlex.quote(wrong))
    if checked:  # an exit status of 0 alone may come from a wrapper that ran nothing
        yield 'grep -q SUCCESS "$out/log" || fail "$run compared nothing, so it is no iree-run-module"'
    yield f"echo {shlex.quote(f'{name}: right')}"


def _command(words: Sequence[str], complaint: str) -> str:
    return " \\\n  ".join(['"$run"', *words, f'> "$out/log" 2>&1 || {{ cat "$out/log" >&2; fail {complaint}; }}'])
