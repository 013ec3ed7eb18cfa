"""The baseline of a shadowed suite: where it lies, and what a run finds out for it."""

from dataclasses import replace
from pathlib import Path

from harness.core.errors import StageError, UsageError
from harness.core.target import Target
from harness.ir.rewrites import rewrite_names, rewritten
from harness.known_issues.baseline import record_baseline
from harness.known_issues.rules import Versions
from harness.run.explaining import shipped_issues
from harness.run.listing import Listing
from harness.run.rule_workarounds import passes_with
from harness.run.search import minimise
from harness.run.setup import RULES_FILE, Setup
from harness.sources.case_files import check_not_installed
from harness.store.stored import StoredRun

_PROJECT_MARKS = ("pyproject.toml", "pytest.ini", "pytest.toml", "setup.cfg", "setup.py", "tox.ini", ".git")


def baseline_file(setup: Setup, test_file: Path) -> Path:
    """The nearest rules from the test up to the project's top. New ones go at the top, which serves every test."""
    top = setup.root if any((setup.root / name).exists() for name in _PROJECT_MARKS) else setup.start
    above = (folder / RULES_FILE for folder in test_file.parents if folder.is_relative_to(top))
    return setup.rules_file(test_file) or next(filter(Path.is_file, above), top / RULES_FILE)


def rules_for_test(setup: Setup, test_file: Path, is_updating: bool) -> Path | None:
    """A file that the user named must be there, unless this run is to write it."""
    file = baseline_file(setup, test_file)
    return file if file.exists() or (setup.options.known_issues and not is_updating) else None


def least_workaround(setup: Setup, listing: Listing) -> str | None:
    """Rewrites with which the program was seen to pass, and of which none can be left out."""
    module = setup.engine.trial(listing.subject, listing.target).module
    try:
        candidates = rewritten(module, rewrite_names(), listing.target.device).used if module else ()
    except (UsageError, StageError, RuntimeError):
        return None

    def suffice(rewrites: list[str]) -> bool:
        return passes_with(setup, listing, ", ".join(rewrites))

    return ", ".join(minimise(candidates, suffice)) if candidates and suffice(list(candidates)) else None


def update_baseline(setup: Setup, rules_file: Path, run: StoredRun) -> list[str]:
    """Returns what changed."""
    check_not_installed(rules_file)
    shipped = shipped_issues(setup)
    in_pieces = [each.id for each in run.results if setup.options.piecewise or each.has_wrong_piece]
    return record_baseline(
        rules_file, run, setup.project, shipped, lambda target: stored_versions(setup, target), in_pieces
    )


def stored_versions(setup: Setup, target: Target) -> Versions:
    """A stored target has only its config's name, and the config may have a compiler of its own."""
    configs = {config.name: config for config in setup.configs}
    return setup.versions(replace(target, config=configs[target.config.name]))
