"""The harness command. Each subcommand is a module with add_arguments(parser) and run(arguments) -> exit status."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

import harness
from harness.cli.supervising import supervised
from harness.core.errors import StageError, UsageError
from harness.run.jax_platform import keep_jax_on_the_cpu
from harness.run.options import attach_flag_values

COMMANDS = {
    "run": "run the shipped cases, or your own; takes pytest's arguments",
    "shadow": "run a script, and judge every JAX program that it runs",
    "devices": "list the devices, and why any is absent",
    "merge": "join the shards of a run, and name any that are missing",
    "accept": "add the failures of a stored run to the lists of known issues",
    "profile": "show where the time of a case goes, by line of Python and by dispatch",
    "tune": "search for the fastest flags, rewrites and threads under which cases still pass",
    "advise": "find the cheapest way to compile a case for many lengths",
    "compare": "find new failures and real slowdowns between two runs",
    "nightly": "run, compare with the history, and fail only for what is new",
    "constants": "list or replace the named constants in a saved module",
    "rewrite": "rewrite a saved module where IREE would get it wrong",
    "report": "rebuild the HTML report from the stored runs",
    "publish": "copy the runs and build their site, without weights, inputs, source or the host's name",
    "reduce": "shrink a failure to a minimal module, and write a bug report",
    "keep": "turn a failure's folder into a permanent case",
    "bisect": "find the IREE release, build or flag at which a case changed",
    "ship": "judge cases, and write the very binaries that passed to a folder, with their weights",
    "bundle": "compile cases here, to be run on a machine that has only the IREE runtime",
    "replay": "run and check a bundle",
    "fuzz": "look for new bugs with random programs",
}
_RUN_THE_USERS_CODE = ("run", "shadow", "profile", "tune", "advise", "ship", "bundle", "bisect")


def main(argv: Sequence[str] | None = None) -> int:
    """With no `argv` it is the process's own command, and may fork."""
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None and words and words[0] in _RUN_THE_USERS_CODE:
        return supervised(lambda: _run(words))
    return _run(words)


def _run(words: list[str]) -> int:
    if words[:1] == ["run"]:
        from harness.cli.run import run_cases

        return run_cases(words[1:])
    if words[:1] not in (["shadow"], ["nightly"]):  # they run the user's script, and pytest, which decides for itself
        keep_jax_on_the_cpu()
    parser = argparse.ArgumentParser(prog="harness", description=harness.__doc__)
    parser.add_argument("--version", action="version", version=f"harness {harness.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # only the chosen command is imported: some need JAX, and some must do without it
            import_module(f"harness.cli.{name}").add_arguments(command)
    attach_flag_values(words)
    arguments, rest = parser.parse_known_args(words)
    if rest and (not hasattr(arguments, "paths") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse takes only those paths that stand together
        arguments.paths += rest
    try:
        return int(import_module(f"harness.cli.{arguments.command}").run(arguments))
    except (UsageError, StageError, OSError) as error:
        print(f"harness {arguments.command}: {error}", file=sys.stderr)
        return 1 if isinstance(error, StageError) else 2
    except KeyboardInterrupt:
        return 130
