"""What can go wrong between the host and a worker that a command starts, and whose fault each thing is."""

import hashlib
import os
import signal
import sys
import threading
import time

import hypothesis
import numpy as np
import psutil
import pytest
from hypothesis import strategies

from harness.backends.process.child import Limits
from harness.backends.process.worker import Worker
from harness.backends.remote import connection, runner, shelf
from harness.backends.remote.frames import Frame, Garbled, framed, next_frame
from harness.backends.remote.runner import Runner
from harness.core.errors import StageError
from harness.core.outcome import Kind, Stage, Verdict

SERVICE = """
import ctypes, os, time
from harness.backends.process.wire import serve

class Service:
    def pids(self): return os.getppid(), os.getpid()
    def echo(self, value): return value
    def read(self, path): return open(path, "rb").read()
    def crash(self): print("about to", flush=True); ctypes.string_at(0)
    def hang(self): ctypes.PyDLL(None).sleep(600)  # and holds Python's lock, as a kernel might
    def hoard(self): held = b"x" * 2**28; time.sleep(600)

if __name__ == "__main__":
    serve(Service())
"""
LIMITS = Limits(60)


class Far:
    """Each connection runs the shell fragment first. The service is a module that only the host has."""

    def __init__(self, folder):
        self.folder, self.shelf, self.runners = folder, folder / "cache/harness/received", []

    def worker(self, before=":", python=sys.executable, command=None):
        script = f'cd /; export XDG_CACHE_HOME={self.folder}/cache; {before}; exec "$@"'
        self.runners.append(Runner(command or ["sh", "-c", script, "sh"], python))
        return Worker("the worker", "far_service", transport=self.runners[-1])

    def close(self):
        for each in self.runners:
            each.close()


@pytest.fixture
def far(tmp_path, monkeypatch):
    (tmp_path / "far_service.py").write_text(SERVICE)
    monkeypatch.syspath_prepend(tmp_path)
    made = Far(tmp_path)
    yield made
    made.close()


def ask(worker, limits=LIMITS, stage=Stage.RUN):
    return worker.ask(stage, limits)


def failure(call):
    with pytest.raises(StageError) as caught:
        call()
    return caught.value.outcome


def assert_end(pids):
    def lives(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 60
    while any(map(lives, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_what_a_program_does_is_told_from_what_a_connection_does(far):
    worker = far.worker("printf 'Welcome!\\n\\377\\000no newline'; echo motd >&2")
    agent, first = ask(worker).pids()
    values = np.arange(10**6, dtype=np.float32)
    assert np.array_equal(ask(worker).echo(values), values)
    crash = failure(ask(worker).crash)
    assert (crash.verdict, crash.message) == (Verdict.CRASH, "the worker died of SIGSEGV\nabout to")
    _, second = ask(worker).pids()
    assert failure(ask(worker, Limits(0.5)).hang).verdict is Verdict.TIMEOUT
    assert failure(ask(worker, Limits(60, 2**27)).hoard).kind is Kind.OUT_OF_MEMORY
    same_agent, last = ask(worker).pids()
    assert same_agent == agent, "a fresh worker needs no new login"
    worker.close()
    far.close()
    assert_end([agent, first, second, last])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=lambda each: each.name)
def test_a_device_that_dies_or_freezes_in_a_call_is_no_crash_and_no_timeout(far, monkeypatch, number):
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 4)
    worker = far.worker()
    pids = ask(worker).pids()
    threading.Timer(0.2, os.kill, [pids[0], number]).start()
    lost = failure(ask(worker, Limits(2)).hang)
    assert (lost.verdict, lost.kind) == (Verdict.ERROR, Kind.CONNECTION)
    assert_end(pids)
    assert ask(worker).echo(1) == 1
    worker.close()


def test_a_device_is_waited_for_while_it_reboots_and_then_given_up(far, monkeypatch):
    down, logins = far.folder / "down", far.folder / "logins"
    worker = far.worker(f"echo >> {logins}; if [ -e {down} ]; then echo 'no route to host' >&2; exit 255; fi")

    def switch_off():
        agent, _ = ask(worker).pids()
        down.touch()
        os.kill(agent, signal.SIGKILL)
        assert failure(ask(worker).hang).kind is Kind.CONNECTION

    switch_off()
    threading.Timer(0.7, down.unlink).start()
    assert ask(worker).echo(1) == 1
    monkeypatch.setattr(runner, "REBOOT_SECONDS", 0)
    switch_off()
    before = len(logins.read_text())
    messages = {failure(ask(worker).pids).message for _ in range(50)}
    assert messages == {"cannot connect to the device: sh exited with status 255\nno route to host"}
    assert len(logins.read_text()) - before < 25


def test_a_reboot_costs_one_call_however_many_workers_it_ends(far):
    first = far.worker()
    second = Worker("another", "far_service", {"THREADS": "1"}, far.runners[-1])
    for agent, _ in [ask(first).pids(), ask(second).pids()]:
        os.kill(agent, signal.SIGKILL)
    assert failure(ask(first).hang).kind is Kind.CONNECTION
    assert not second.running and ask(second).echo(1) == 1
    second.close()


def test_room_is_made_from_what_was_loaded_and_never_from_what_another_worker_is_about_to_load(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(shelf, "_MOST_BYTES", 1)

    def put(own, data):
        if not (path := own.find(hashlib.sha256(data).hexdigest(), len(data))):
            own.add(data)
        return path or own.keep()

    ours, theirs = shelf.Shelf(print), shelf.Shelf(print)
    shared = put(ours, b"a")
    ours.release()
    assert put(theirs, b"a") == shared and put(ours, b"b").exists() and shared.exists()
    theirs.release()
    assert (last := put(ours, b"c")).exists() and not shared.exists()
    ours.release()
    with pytest.raises(OSError, match="No space left"):
        ours.find("too-large", 2**62)
    assert last.exists(), "nothing is given up for a file that could never fit"


def test_a_worker_that_lives_long_does_not_keep_the_shelf_over_its_size(far):
    worker = far.worker()
    ask(worker, stage=Stage.LOAD).echo(bytes(2**18))
    (loaded,) = far.shelf.iterdir()
    os.truncate(loaded, 2**33)  # it takes no room on the disk
    ask(worker, stage=Stage.LOAD).echo(bytes(2**19))
    assert not loaded.exists()
    worker.close()


def test_a_large_file_travels_once_and_again_if_it_is_damaged(far):
    data, traffic = os.urandom(3 * 2**20), far.folder / "traffic"
    (file := far.folder / "my weights.safetensors").write_bytes(data)

    def bytes_sent():
        worker = far.worker(f'tee {traffic} | "$@"; exit')
        assert ask(worker).read(worker.place(file, Stage.LOAD, LIMITS)) == data
        assert ask(worker, stage=Stage.LOAD).echo(data[::-1]) == data[::-1]
        worker.close()
        far.close()
        return traffic.stat().st_size

    first, second = bytes_sent(), bytes_sent()
    assert first - second >= 2 * len(data)
    assert far.shelf.stat().st_mode & 0o077 == 0
    (kept,) = far.shelf.glob("*.safetensors")
    kept.write_bytes(bytes(len(data)))
    assert len(data) <= bytes_sent() - second < 2 * len(data)


def test_a_disk_that_refuses_a_file_costs_that_load_and_keeps_nothing(far):
    worker = far.worker("ulimit -f 1024")
    refused = failure(lambda: ask(worker, stage=Stage.LOAD).echo(bytes(2**22)))
    assert refused.kind is Kind.CONNECTION
    assert "cannot store 4,194,304 bytes" in refused.message
    assert ask(worker).echo(1) == 1
    assert not list(far.shelf.iterdir())
    worker.close()


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"command": ["no-such-runner"]}, "cannot start no-such-runner"),
        ({"before": "exec < /dev/null"}, "as docker's -i does"),
        ({"python": "python0"}, "python0: not found"),
        ({"before": 'set -- "$1" -S "$2" "$3"'}, "No module named 'numpy'). Install iree-base-runtime"),
        ({"command": [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]}, "leave out its -t"),
    ],
)
def test_a_runner_that_cannot_work_says_why(far, how, words):
    refused = failure(ask(far.worker(**how)).pids)
    assert refused.kind is Kind.CONNECTION
    assert words in refused.message


def test_an_old_python_is_named(far, monkeypatch):
    monkeypatch.setattr(connection, "_OLDEST_PYTHON", [3, 99])
    assert f"is Python 3.{sys.version_info.minor}; name one of 3.99" in failure(ask(far.worker()).pids).message


def test_stray_output_in_the_middle_never_becomes_a_result(far):
    go = far.folder / "go"
    worker = far.worker(f"(while [ ! -e {go} ]; do sleep 0.1; done; echo You have new mail.) & :")
    ask(worker).pids()
    go.touch()
    assert "something else there writes" in failure(ask(worker).hang).message


@hypothesis.given(strategies.sampled_from(Frame), strategies.binary(min_size=1), strategies.data())
def test_a_frame_arrives_in_any_pieces_and_never_altered(kind, payload, data):
    def reader(whole):
        rest, most = bytearray(whole), data.draw(strategies.integers(1, 9))

        def read(count):
            piece, rest[: min(count, most)] = bytes(rest[: min(count, most)]), b""
            return piece

        return read

    frame = bytearray(framed(kind, payload))
    assert next_frame(reader(frame)) == (kind, payload)
    frame[data.draw(strategies.integers(1, len(frame) - 1))] ^= data.draw(strategies.integers(1, 255))
    with pytest.raises((Garbled, EOFError)):
        next_frame(reader(frame))
