"""The pytest plugin. The entry point, pytest_harness.py, starts it; it imports nothing heavy until it meets a case."""

from collections.abc import Generator

import pytest

from harness.plugin import benchmarks, collection, options, progress, selection, sparing_gpu, startup, suites, transport
from harness.plugin.ending import Ending
from harness.plugin.recording import Recorder
from harness.plugin.state import STATE, RunState
from harness.plugin.workers import InWorker, Workers


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_prefixed(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> Generator[None]:
    """For a run that loads this module itself, without the entry point."""
    yield
    options.add_short_names(parser, args)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "download: a case that downloads a model; it runs only with -m download")
    config.addinivalue_line("markers", "sweep: a shipped case that a bare --benchmark-only measures")
    options.fill_in_defaults(config)
    startup.import_plainly(config)
    state = config.stash[STATE] = RunState(config)
    config.add_cleanup(state.close)
    state.check_options()
    config.pluginmanager.register(collection, "harness-collection")
    config.pluginmanager.register(transport, "harness-transport")
    config.pluginmanager.register(selection, "harness-selection")
    config.pluginmanager.register(progress, "harness-progress")
    if config.option.harness_suite:
        config.pluginmanager.register(suites, "harness-suites")
    if state.shadow_mode:
        from harness.plugin import shadow

        shadow.configure(state)
    else:  # tests that are shadowed keep their own settings
        config.pluginmanager.register(sparing_gpu, "harness-sparing-gpu")
    if config.option.harness_update_known_issues:
        from harness.plugin.updating import Updater

        config.pluginmanager.register(Updater(state), "harness-updater")
    if state.is_worker:
        config.pluginmanager.register(InWorker(state), "harness-worker")
    else:
        config.pluginmanager.register(recorder := Recorder(state), "harness-recorder")
        config.pluginmanager.register(theirs := progress.WorkersProgress(), "harness-workers-progress")
        config.pluginmanager.register(Workers(state, recorder, theirs), "harness-workers")
        config.pluginmanager.register(Ending(config, recorder), "harness-ending")
        benchmarks.configure(state, recorder)
