"""Writes the lists from a stored run. A replay has no --update-known-issues."""

import argparse
from dataclasses import replace
from pathlib import Path

from harness.core.errors import UsageError
from harness.known_issues.register import update_lists
from harness.sources.case_files import check_not_installed
from harness.sources.suites import is_shipped_rules, is_suites_own
from harness.store.project import read_project
from harness.store.runs import RESULTS_FILE
from harness.store.stored import read_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="the run's folder, such as reports/runs/ID")
    parser.add_argument("rules", type=Path, help="the known_issues.toml of its cases")


def run(arguments: argparse.Namespace) -> int:
    folder, rules_file = arguments.run.expanduser(), arguments.rules.expanduser()
    if not (folder / RESULTS_FILE).is_file():
        raise UsageError(f"{folder} is not a run: it has no {RESULTS_FILE}. Name one of the folders in reports/runs")
    if not rules_file.is_file():
        raise UsageError(f"there is no file {rules_file}; write a rule for each failure there first")
    check_not_installed(rules_file)
    stored, project = read_run(folder), read_project(Path.cwd())
    if is_shipped_rules(rules_file):
        stored = replace(stored, results=[each for each in stored.results if is_suites_own(each.tags)])
    in_pieces = {each.id for each in stored.results if each.has_wrong_piece}
    changes = update_lists(rules_file, stored, project.devices, project.configs, in_pieces=in_pieces)
    print("\n".join(changes) or "nothing to change")
    return 0
