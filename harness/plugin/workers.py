"""Both ends of a channel between xdist's controller and each worker, and what is done when a worker dies.

A worker sends its plan, and then each attempt and slow stage. The controller sends the run's id and the fatal attempts.
"""

import contextlib
import functools
from collections.abc import Generator, Mapping
from typing import Any

import pytest

from harness.core.outcome import Stage
from harness.core.progress import reporting_progress
from harness.plugin.attempts import attempt_at, death_in, name_in
from harness.plugin.plan import Plan, plan_of, planned_result
from harness.plugin.progress import WorkersProgress
from harness.plugin.recording import Recorder
from harness.plugin.state import RunState
from harness.plugin.transport import CATEGORY, PAYLOAD
from harness.report.text.failure import failure_text

CHANNEL = "harness_channel"


class InWorker:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._channel: Any = None

    @pytest.hookimpl(tryfirst=True)  # before xdist tells the controller
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if channel := vars(session.config)["workerinput"].get(CHANNEL):
            channel.setcallback(self._hear)
            channel.send(plan_of(session))
            self._state.attempts.announce = channel.send
            self._channel = channel

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        def show(line: str) -> None:
            with contextlib.suppress(OSError):  # the controller has ended
                self._channel.send({"progress": line})

        with reporting_progress(show) if self._channel else contextlib.nullcontext():
            return (yield)

    def _hear(self, news: Mapping[str, Any]) -> None:
        self._state.run_id, self._state.attempts.fatal = news["run_id"], news["fatal"]


class Workers:
    """Lives in the controller."""

    def __init__(self, state: RunState, recorder: Recorder, progress: WorkersProgress) -> None:
        self._state, self._recorder, self._progress, self._fatal = state, recorder, progress, state.attempts.fatal
        self._attempts: dict[Any, str] = {}  # the latest of each worker

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if CHANNEL not in node.workerinput:
            node.workerinput[CHANNEL] = node.gateway.newchannel()
        node.workerinput["harness_fingerprints"] = self._state.fingerprints

    @pytest.hookimpl(optionalhook=True, wrapper=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Generator[None, Any, Any]:
        from harness.plugin.scheduling import BlockScheduling, LoadScheduling, can_be_extended

        scheduler = yield
        is_chosen = config.known_args_namespace.dist != "no" or config.option.maxschedchunk is not None
        if is_chosen or type(scheduler) is not LoadScheduling:
            return scheduler
        if not can_be_extended(scheduler):
            message = "this release of pytest-xdist cannot be given whole batches, so the run will be slower"
            config.issue_config_time_warning(pytest.PytestWarning(message), stacklevel=2)
            return scheduler
        return BlockScheduling(config, log, lambda: self._recorder.plan["block_ends"] if self._recorder.plan else [])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        channel = node.workerinput[CHANNEL]
        with contextlib.suppress(channel.TimeoutError, EOFError):  # it has met no case, or has died
            self.meet(node, channel.receive(timeout=0))

    def meet(self, node: Any, plan: Plan) -> None:
        self._recorder.expect(plan)
        self._attempts[node] = ""
        node.workerinput[CHANNEL].setcallback(functools.partial(self._hear, node))
        self._tell(node)

    def _hear(self, node: Any, news: str | Mapping[str, str]) -> None:
        if isinstance(news, str):
            self._attempts[node] = news
        else:
            self._progress.hear(node, news["progress"])

    def _tell(self, node: Any) -> None:
        with contextlib.suppress(OSError):  # it has ended
            node.workerinput[CHANNEL].send({"run_id": self._state.run_id, "fatal": self._fatal})

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """Comes before its items are given to the others."""
        if error and (attempt := self._attempts.get(node)):
            self._fatal[attempt] = _died(node)
            for other in list(self._attempts):
                self._tell(other)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport, sched: Any) -> None:
        plan, node = self._recorder.plan, vars(report)["node"]
        if not plan or crashitem not in self._recorder.unreported or vars(node).get("workeroutput"):
            return  # it is no case, it has its result, or the worker was interrupted
        attempt = self._attempts.get(node) or attempt_at(Stage.EXPORT, crashitem)
        if name_in(attempt) in (crashitem, plan["cases"][crashitem]["unit"]):
            result = planned_result(plan, crashitem, death_in(attempt, _died(node)))
            report.longrepr = failure_text(result, None, False)
            setattr(
                report, PAYLOAD, {"result": result.to_json(), "files": {}, "target": plan["devices"][result.device]}
            )
            return
        with contextlib.suppress(NotImplementedError):  # not every scheduler can; the case is then unreported
            sched.mark_test_pending(crashitem)
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, "to be run again: another case crashed")
            setattr(report, CATEGORY, "")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """A case that killed a worker before its turn is a crash, even if no worker was left to say so."""
        plan, attempts = self._recorder.plan, {name_in(attempt): attempt for attempt in self._fatal}
        for node_id in list(self._recorder.unreported):
            if plan and (attempt := attempts.get(plan["cases"][node_id]["unit"])):
                result = planned_result(plan, node_id, death_in(attempt, self._fatal[attempt]))
                self._recorder.record({"result": result.to_json(), "target": plan["devices"][result.device]})
                del self._recorder.unreported[node_id]


def _died(node: Any) -> str:
    return (
        f"the pytest worker {node.gateway.id} died while it ran this case's Python; the cause is not known to be IREE"
    )
