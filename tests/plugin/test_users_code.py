"""The user's own Python: its helpers, its references, and what it can do to the process."""

import ctypes
import os
import signal
import sys
import threading
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import harness
from harness import case, f32, f64
from harness.run.options import Options
from harness.run.setup import Setup
from harness.sources import python_worker
from harness.sources.declared import declared_subjects

CHECKS = """
    from model import f
    from nets.dense import f as in_package
    from loose.dense import f as in_namespace

    def doubling(function): return case(f32["8"], reference=lambda x: x * 2)(function)

    at_the_top, package, namespace = doubling(f), doubling(in_package), doubling(in_namespace)

    @doubling
    def while_traced(x):
        import late
        return late.f(x)

    def late_reference(x):
        from late import f
        return f(x)

    in_the_reference = case(f32["8"], reference=late_reference)(lambda x: x * 2)
"""


def test_helpers_of_the_same_name_are_each_folders_own(project):
    for folder, factor in (("a", 2), ("b", 3)):
        project.cases(CHECKS, f"cases/{folder}/check.py")
        project.write(f"cases/{folder}/nets/__init__.py", "")
        project.write(f"cases/{folder}/conftest.py", "import model")  # so pytest puts the folder first on sys.path
        for helper in ("model", "late", "nets/dense", "loose/dense"):
            project.write(f"cases/{folder}/{helper}.py", f"def f(x): return x * {factor}")
    project.cases("import model", "cases/c/neither.py")
    names = ("at_the_top", "package", "namespace", "while_traced", "in_the_reference")
    expected = {
        **{f"cases/a/check.py::{name}[vmvx]": "pass" for name in names},
        **{f"cases/b/check.py::{name}[vmvx]": "mismatch" for name in names},
        "cases/c/neither.py::neither": "error",
    }
    run = project.pytest("cases", "--device=vmvx")
    assert {line["id"]: line["verdict"] for line in run.results} == expected
    assert "model is ambiguous" in run.output

    project.harness("bundle", "cases", "--device=vmvx", "-o", "all.bundle")
    assert {line["id"]: line["verdict"] for line in project.harness("replay", "all.bundle").results} == expected


def test_a_shared_helper_imports_each_folders_own(project):
    project.write("cases/conftest.py", "")
    project.write("cases/shared.py", "from model import f")
    for folder, factor in (("a", 2), ("b", 3)):
        project.write(f"cases/{folder}/conftest.py", "")
        project.write(f"cases/{folder}/model.py", f"def f(x): return x * {factor}")
        check = 'from shared import f\ntwice = case(f32["8"], ir={"stablehlo": "CHECK: dense<2.0"})(f)'
        project.cases(check, f"cases/{folder}/check.py")
    run = project.pytest("cases/a/check.py", "cases/b/check.py", "--device=vmvx")
    assert [line["verdict"] for line in run.results] == ["pass", "mismatch"], run.output


LIBC = ctypes.CDLL(None)
WEIGHTS = np.random.default_rng().normal(size=4).astype(np.float32)  # another import would draw others


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: ctypes.string_at(0), "died of SIGSEGV"),
        (lambda x: LIBC.exit(0), "exited with status 0"),
    ],
)
def test_a_reference_that_ends_its_process_costs_one_case(judge, reference, message):
    outcome = judge(case(f32["4"], reference=reference)(jnp.abs), "vmvx")
    assert (outcome.verdict, outcome.stage) == ("crash", "reference")
    assert message in outcome.message


def test_a_reference_that_hangs_in_native_code_costs_one_case(engine, monkeypatch):
    def deaf(x):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        ctypes.CDLL(None).sleep(30)

    monkeypatch.setattr(python_worker, "LEAST_JAX_SECONDS", 0.5)
    (subject,) = declared_subjects("deaf", case(f32["4"], reference=deaf, timeout=0.5)(jnp.abs))
    outcome = engine.trials.with_calls(subject).obstacle
    assert (outcome.verdict, outcome.stage) == ("timeout", "reference")


class Pair(NamedTuple):
    low: jax.Array
    high: jax.Array


@jax.tree_util.register_dataclass
@dataclass
class Layer:
    weight: jax.Array
    bias: jax.Array


def weighted(x):
    return x * WEIGHTS


def elsewhere(function):
    """Fails unless it runs in another process."""
    here = os.getpid()
    return lambda *arguments: function(*arguments) if os.getpid() != here else 1 / 0


@pytest.mark.parametrize(
    ("argument", "function"),
    [
        (f32["4"], weighted),
        (f64["4"], jax.jit(lambda x: jnp.add(x, 1e-12))),
        (f32["4"], lambda x: Pair(x - 1, harness.named_constant("one", 1.0) + x)),
        (Layer(f32["4"], f32["4"]), lambda layer: jax.tree.map(jnp.negative, layer)),
    ],
    ids=["a global", "JAX in 64 bits", "a named constant", "a registered class"],
)
def test_a_reference_takes_what_it_needs_to_the_worker(judge, argument, function):
    outcome = judge(case(argument, reference=elsewhere(function))(function), "cpu")
    assert outcome.verdict == "pass", outcome.message


def test_a_reference_that_cannot_be_sent_runs_here_and_errors_keep_their_messages(judge):
    lock = threading.Lock()
    assert judge(case(f32["4"], reference=lambda x: lock.locked() or abs(x))(jnp.abs), "vmvx").verdict == "pass"
    for reference, message in ((lambda x: {}["w"], "KeyError: 'w'"), (lambda x: sys.exit(3), "SystemExit: 3")):
        outcome = judge(case(f32["4"], reference=reference)(jnp.abs), "vmvx")
        assert (outcome.verdict, outcome.stage, outcome.message) == ("error", "reference", message)


def test_an_exit_while_tracing_is_a_crash(judge):
    outcome = judge(case(f32["4"])(lambda x: os._exit(0)), "vmvx")
    assert (outcome.verdict, outcome.message) == ("crash", "the case's Python called os._exit(0)")


def test_limits_too_large_for_the_system_mean_no_limit(judge):
    with Setup(Options(case_timeout=1e30, memory_limit=1e308)) as setup:
        assert judge(case(f32["4"])(jnp.abs), "vmvx", setup.engine).verdict == "pass"
    with pytest.raises(harness.UsageError, match="timeout must be a finite number"):
        case(f32["4"], timeout=10**400)


def nested(leaf):
    for _ in range(2000):
        leaf = [leaf]
    return leaf


def test_a_pytree_that_is_too_deep_gets_a_clear_error(judge):
    with pytest.raises(harness.UsageError, match="nested too deeply"):
        judge(case(nested(f32["4"]))(lambda tree: 1.0))
    for deep in (case(f32["4"])(nested), case(f32["4"], reference=nested)(jnp.abs)):
        outcome = judge(deep, "vmvx")
        assert outcome.verdict == "error"
        assert "nested too deeply" in outcome.message
    with pytest.raises(harness.UsageError, match="nested too deeply"):
        harness.export(lambda tree: 1.0, nested(f32["4"]))
    with pytest.raises(harness.UsageError, match="nested too deeply"):
        harness.export(nested, f32["4"])
