import time

import psutil

from harness.backends.iree.backend import Iree
from harness.backends.process.child import Limits
from harness.backends.process.worker import Worker
from harness.core.outcome import Stage


def test_the_supervisor_pauses_a_worker_between_calls():
    others = set(psutil.Process().children())
    worker = Worker("the runtime", Iree.service, pauses=True)
    try:
        for _ in range(2):
            assert worker.ask(Stage.LOAD, Limits(60)).probe("local-sync", None)
            (supervisor,) = set(psutil.Process().children()) - others
            deadline = time.monotonic() + 60
            while supervisor.children()[0].status() != psutil.STATUS_STOPPED:
                assert time.monotonic() < deadline
                time.sleep(0.01)
    finally:
        worker.close()
