"""Runs one command, reports how it ended, and takes its whole process group down afterwards.

Run as a script: supervisor.py FD COMMAND... The descriptor is a socket to the parent. If the parent dies, even by
SIGKILL, the socket closes and the group is killed. Each byte from the parent is the number of a signal for the command.
It imports almost nothing, because a child's peak memory starts from that of the process that launched it.
"""

import _thread
import os
import resource
import sys
import time

_SIGKILL, _SIGPIPE, _SIGXFSZ = 9, 13, 25


def _obey_parent(lifeline: int, child: int) -> None:
    try:
        while order := os.read(lifeline, 1):
            try:  # noqa: SIM105  (contextlib would be one more import)
                os.kill(child, order[0])
            except ProcessLookupError:  # the other thread reports how it ended
                pass
    finally:
        os.killpg(0, _SIGKILL)


def main(lifeline: int, command: list[str]) -> None:
    os.set_inheritable(lifeline, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    started = time.perf_counter()
    try:
        child = os.posix_spawnp(command[0], command, os.environ, setsigdef=(_SIGPIPE, _SIGXFSZ))
    except OSError as error:
        print(f"error: cannot start {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os.write(lifeline, b"127 0 0 0")
        return
    _thread.start_new_thread(_obey_parent, (lifeline, child))
    _, status, usage = os.wait4(child, 0)
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    try:
        os.write(lifeline, f"{os.waitstatus_to_exitcode(status)} {wall} {cpu} {peak}".encode())
    finally:
        os.killpg(0, _SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
