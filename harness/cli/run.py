"""Starts pytest for the command line."""

from collections.abc import Sequence

import pytest

_EXIT_STATUS = {pytest.ExitCode.OK: 0, pytest.ExitCode.USAGE_ERROR: 2, pytest.ExitCode.NO_TESTS_COLLECTED: 2}


def run_cases(arguments: Sequence[str]) -> int:
    """Runs the shipped cases, unless the arguments name others. Returns the harness command's exit status."""
    quiet = "-Wignore::pytest.PytestAssertRewriteWarning"  # the command imported harness before pytest could
    status = pytest.main(["-p", "harness.plugin", quiet, "--iree-shipped-cases", *arguments])
    return _EXIT_STATUS.get(pytest.ExitCode(status), 1)
