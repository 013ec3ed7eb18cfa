"""A real sshd on the loopback address. Its worker sees only Python, NumPy and IREE's runtime, on a disk of 4 MiB."""

import getpass
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from harness.core.machine import this_architecture
from harness.store.accounts import account_of
from harness.store.green import faults_besides_results
from harness.store.public import write_public_copy
from harness.store.stored import read_run

OLDEST = "cortex-a53" if this_architecture() == "aarch64" else "x86-64-v2"
LIBRARIES = ("numpy", "numpy.libs", "ml_dtypes", "iree/runtime", "iree/_runtime", "iree/_runtime_libs")
CASES = """
    from pathlib import Path
    from safetensors.numpy import save_file

    def saved(name, rows):
        if not (path := Path(__file__).with_name(name)).exists():
            save_file({"w": np.random.default_rng(0).standard_normal((rows, 256), np.float32)}, path)
        return weights(path)

    @case(f32["4"])
    def before(x): return x * 2 + 1

    @case(f32["4"], ir={"stablehlo": "CHECK: no such op"})  # that failure must not hide the other
    def cut(x): return x * 3

    @case(saved("small.safetensors", 512), f32["256"])
    def weighted(w, x): return w["w"] @ x

    @case(saved("large.safetensors", 8192), f32["256"])
    def too_large(w, x): return w["w"] @ x

    @case(f32["n"], dynamic={"n": [1, 5]})
    def after(x): return x.sum()
"""
# The case's own load finds the server's side of the connection killed.
CUTTING = """
    import os, psutil

    def pytest_runtest_setup(item):
        if item.name.startswith("cut") and not os.path.exists("was-cut"):
            open("was-cut", "w").close()
            for session in psutil.Process({pid}).children():
                session.kill()
"""
SHADOWED = """
    import os, pathlib, jax
    double = jax.jit(lambda x: x * 2)

    def test_before(): double(1.0)
    def test_cut(): os.kill(int(pathlib.Path("agent").read_text()), 9), double(2.0)
    def test_after(): double(2.0)
"""
EXCUSE_ALL = """
    format = 1
    [[issue]]
    case = "*"
    stage = ["load", "run"]
    verdict = "error"
    strict = false
    reason = "Anything at all."
"""


@dataclass
class Server:
    process: subprocess.Popen
    device: str  # its rows for pyproject.toml
    marker: str  # in the environment of all that it starts

    def leftovers(self):
        def started():
            every = psutil.process_iter(["environ"])
            return [each for each in every if (each.info["environ"] or {}).get("BOARD") == self.marker]

        return psutil.wait_procs(started(), timeout=30)[1] and started()


def sandbox(folder):
    words = ["bwrap", "--clearenv", "--proc", "/proc", "--dev", "/dev", "--size", str(2**22), "--tmpfs", "/board"]
    for path in dict.fromkeys(["/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/ld.so.cache", sys.base_prefix]):
        words += ["--ro-bind-try", path, path]
    words += ["--tmpfs", sysconfig.get_path("platlib", vars={"platbase": sys.base_prefix})]
    for name in LIBRARIES:
        words += ["--ro-bind-try", f"{sysconfig.get_path('platlib')}/{name}", f"/libraries/{name}"]
    variables = {"HOME": "/board", "PYTHONPATH": "/libraries", "PATH": f"{sys.base_prefix}/bin", "BOARD": str(folder)}
    return shlex.join([*words, *(word for each in variables.items() for word in ("--setenv", *each))])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not (sshd and shutil.which("bwrap")):
        pytest.skip("needs openssh-server and bubblewrap")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    folder = tmp_path_factory.mktemp("sshd")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    login = f'echo "Welcome to the board"; exec {sandbox(folder)} /bin/sh -c "$SSH_ORIGINAL_COMMAND"'
    (folder / "login").write_text(login)
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n"
        f"StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nUsePAM yes\n"
        f"ForceCommand /bin/sh {folder}/login\n"
    )
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    runner = ["ssh", "-F", "none", "-i", f"{folder}/user", "-o", f"UserKnownHostsFile={folder}/known", "-p", str(port)]
    runner.append(f"{getpass.getuser()}@127.0.0.1")
    with subprocess.Popen([sshd, "-D", "-f", folder / "config", "-E", folder / "log"]) as process:
        try:
            deadline = time.monotonic() + 60
            while subprocess.run([*runner, "exit 0"], capture_output=True, stdin=subprocess.DEVNULL).returncode:
                assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)
            looking = subprocess.run([*runner, f"test -e {__file__} -o -e {folder}"], stdin=subprocess.DEVNULL)
            assert looking.returncode == 1, "the board must not see this machine's files"
            yield Server(process, f"[tool.harness.devices.board]\nrunner = {json.dumps(runner)}\n", str(folder))
        finally:
            process.terminate()


def test_a_cut_connection_and_a_full_disk_cost_one_case_each_and_nothing_excuses_them(server, project):
    project.write("pyproject.toml", server.device)
    project.write("conftest.py", CUTTING.format(pid=server.process.pid))
    project.write("cases/known_issues.toml", EXCUSE_ALL)
    project.cases(CASES)
    run = project.pytest("cases", "--device", "board", "--update-known-issues")
    results = {each["case"]: each for each in run.results}
    lost = {name for name, each in results.items() if each["verdict"] != "pass"}
    assert (run.status, len(results), lost) == (1, 5, {"cut", "too_large"}), run.output
    for name, words in (("cut", "connection to the device was lost"), ("too_large", "No space left")):
        finding = results[name]["findings"][-1]
        assert words in finding["message"]
        assert "/board" not in finding["message"].partition("\n")[0], "that line is published"
        assert finding["kind"] == "connection"
        assert not results[name].get("known")
        assert not results[name].get("fingerprint"), "--resume must try it again"
        assert name not in (project.root / "cases/known_issues.lists.toml").read_text()
    (device,) = json.loads((run.folder / "run.json").read_text())["devices"]
    assert f"--iree-llvmcpu-target-triple={this_architecture()}-linux-gnu" in device["flags"]
    assert not any(flag.endswith("=host") for flag in device["flags"])
    assert not any("127.0.0.1" in file.read_text() for file in run.folder.glob("*.json")), "the runner is not stored"
    assert not server.leftovers()
    assert "2 case(s) lost the connection to their device" in faults_besides_results(account_of(read_run(run.folder)))


def test_a_cut_connection_costs_one_shadowed_test_although_the_next_runs_the_same_program(project):
    runner = json.dumps(["sh", "-c", 'echo $$ > agent; exec "$@"', "sh"])
    project.write("pyproject.toml", f"[tool.harness.devices.board]\nrunner = {runner}\npython = {sys.executable!r}")
    project.write("test_mine.py", SHADOWED)
    run = project.pytest("test_mine.py", "--shadow", "--device", "board")
    assert (run.status, list(run.verdicts.values())) == (1, ["pass", "error", "pass"]), run.output


def test_a_board_that_is_off_is_red_and_its_name_is_not_published(project):
    runner = ["sh", "-c", "echo 'ssh: connect to host secret-lab port 22: No route to host' >&2; exit 255"]
    project.write("pyproject.toml", f"[tool.harness.devices.board]\nrunner = {json.dumps(runner)}")
    project.cases('double = case(f32["4"])(lambda x: x * 2)')
    project.write(
        "cases/known_issues.toml", '[[issue]]\ncase = "*"\nstage = "compile"\nverdict = "crash"\nreason = "r"'
    )
    run = project.pytest("cases", "--device", "board")
    assert (run.status, run.verdicts) == (1, {"double[board]": "skipped"})
    assert not run.results[0].get("fixed"), "a compile for this machine's CPU says nothing about the board's"
    assert "secret-lab port 22: No route to host" in run.output
    write_public_copy(read_run(run.folder), project.root / "public")
    assert not any("secret-lab" in file.read_text() for file in (project.root / "public").iterdir())
    bundled = project.harness("bundle", "cases", "--device", "board")
    assert bundled.status == 2 and "cannot ask board what CPU to compile for" in bundled.output


def test_a_runtime_of_another_release_is_named(server, project):
    project.write("pyproject.toml", server.device)
    old = project.write("old", '#!/bin/sh\necho "IREE compiler version 3.1.0"\n')
    old.chmod(0o755)
    run = project.harness("devices", "--device", "board", "--check", "--iree-compile", str(old))
    assert run.status == 1
    assert "and the compiler of 3.1. Run this there: pip install 'iree-base-runtime==3.1.*'" in run.output


@pytest.mark.slow
def test_the_tools_work_through_it(server, project):
    project.write("pyproject.toml", server.device)
    project.cases(CASES)
    project.write("test_mine.py", "import jax\ndef test_it(): assert jax.jit(lambda x: x * x + 1)(2.0) == 5\n")
    on, weighted = ("--device", "board"), "cases/mine.py::weighted"
    timed = project.pytest(weighted, *on, "--benchmark-only", "--benchmark-min-rounds=2")
    metrics = {json.loads(line)["metric"] for line in (timed.folder / "benchmarks.jsonl").read_text().splitlines()}
    assert "run_seconds" in metrics
    profiled = project.harness("profile", weighted, *on)
    assert json.loads((profiled.folder / "profile.json").read_text())["is_remote"]
    assert "xla_run_seconds" not in metrics, "XLA ran on another machine"
    for run in (
        project.pytest("test_mine.py", "--shadow", *on),
        project.pytest("--suite", "jax", "--sample", "6", *on),
        profiled,
        project.harness("tune", weighted, *on, "--budget", "20"),
        project.harness("ship", weighted, *on, "-o", "dist", "--cpu", OLDEST),
    ):
        assert run.status == 0, run.output
    needs = json.loads((project.root / "dist/manifest.json").read_text())["target"]["needs"]
    assert not [each for each in needs if each.startswith(("avx", "asimddp"))]
    assert not server.leftovers()
