import io
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from jax import lax

from harness import case, f32, f64
from harness.backends.cache import Cache
from harness.backends.devices import BUILT_IN
from harness.backends.iree.compiler import Compiler
from harness.backends.process import wire
from harness.backends.registry import Backends
from harness.core.config import Config
from harness.core.declaration import DECLARATIONS
from harness.core.target import Target
from harness.ir import merging
from harness.run import planning
from harness.run.batches import BATCH_SIZE
from harness.run.builder import Builder
from harness.run.engine import Engine
from harness.run.settings import Settings
from harness.sources.cases import case_subjects
from harness.sources.subject import Subject


def subjects(function):
    return case_subjects("f", getattr(function, DECLARATIONS)[0])


GOOD = subjects(case(f32["n"], sizes={"n": [2, 3, 4, 5]})(lambda x: jnp.where(x > 0, x, x * 3)))
WRONG = subjects(case(f32["6"], reference=np.negative)(lambda x: x * 2))
REFUSED = subjects(case(f32["12"])(lambda x: jnp.fft.rfft(x).real))
UNLINKED = subjects(case(f64["9"])(lambda x: jnp.sin(x)))
PATTERNED = subjects(case(f32["7"], ir={"flow": "CHECK-COUNT-1: flow.executable private"})(lambda x: x * 2))


@pytest.fixture
def run(project, target):
    """Judges cases as one run would, and returns their verdicts and the number of compiles."""
    log = project.root / "compiles"

    def judge_all(*cases, device="vmvx", fault="true", **settings):
        compiler = project.compiler(f"echo >> {log}; {fault}")
        log.write_text("")
        queue = [subject for each in cases for subject in each]
        with Engine(Settings(**settings)) as engine:
            verdicts = [
                engine.judge_subject(s, target(device, compiler=compiler), queue[i + 1 :]).verdict
                for i, s in enumerate(queue)
            ]
        return verdicts, len(log.read_text())

    return judge_all


def test_a_batch_gives_the_same_verdicts_with_fewer_compiles(run):
    verdicts = ["pass"] * 4 + ["mismatch", "error", "pass"]
    assert run(GOOD, WRONG, REFUSED, PATTERNED) == (verdicts, 7)
    # The batch, the batch without the one that it blames, and three alone.
    assert run(GOOD, WRONG, REFUSED, PATTERNED, batch=True) == (verdicts, 5)


@pytest.mark.parametrize("jobs", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_a_run_longer_than_the_lookahead_is_compiled_in_full_batches(run, jobs):
    many = subjects(case(f32["n"], sizes={"n": range(1, 5 * BATCH_SIZE + 4)})(lambda x: x * 5))
    assert run(many, batch=True, jobs=jobs) == (["pass"] * len(many), 6)


def test_subjects_with_large_inputs_are_not_all_loaded_ahead(monkeypatch):
    monkeypatch.setattr(planning, "_MOST_BYTES_AHEAD", 100 * 2**20)
    loaded, batches = [], []

    def module_of(subject, target):
        loaded.append(np.ones(40 * 2**20, np.uint8))
        return subject.case

    queue = [Subject(str(number), None) for number in range(40)]
    planner = planning.Planner(1, SimpleNamespace(submit=lambda modules, target: batches.append(modules)), module_of)
    for position, subject in enumerate(queue[:8]):
        planner.advance(subject, Target(BUILT_IN["cpu"]), queue[position + 1 :])
        assert position < len(loaded) <= position + 4
    assert [name for batch in batches for name in batch] == [each.case for each in queue[: len(loaded)]]


def test_a_module_that_may_not_link_stays_out_of_the_batch(run):
    assert run(GOOD, UNLINKED, device="cpu", batch=True) == (["pass"] * 4 + ["error"], 2)


def test_a_long_module_is_compiled_alone(run):
    long = subjects(case(f32["3"])(lambda x: sum([x] * 400)))
    assert run(GOOD, long, batch=True) == (["pass"] * 5, 2)


def test_a_failure_to_link_is_laid_on_the_member_that_the_linker_names(run, monkeypatch):
    monkeypatch.setattr(merging, "batch_member", merging.with_prefix)
    # The batch, the batch without it, and it alone.
    assert run(GOOD[:2], UNLINKED, GOOD[2:], device="cpu", batch=True) == (["pass"] * 2 + ["error"] + ["pass"] * 2, 3)


def test_a_batch_that_crashes_is_halved_and_only_the_culprit_fails(run):
    verdicts, _ = run(GOOD, WRONG, fault='grep -q 3xf32 "$1" && kill -SEGV $$', batch=True)
    assert verdicts == ["pass", "crash", "pass", "pass", "mismatch"]


def test_closing_ends_a_batch_that_is_still_compiling(project, target):
    pid_file = project.write("pid", "")
    compiler = project.compiler(f"echo $$ > {pid_file}; exec sleep 3000")
    with Engine(Settings(batch=True, timeout=3000)) as engine:
        engine._batches.submit(map(engine.trials.without_calls, GOOD), target("vmvx", compiler=compiler))
        while not pid_file.read_text():
            time.sleep(0.05)
        hanging = psutil.Process(int(pid_file.read_text()))
    _, alive = psutil.wait_procs([hanging], timeout=5)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_a_rerun_compiles_nothing_and_damage_is_a_miss(run, tmp_path):
    cache = tmp_path / "cache"
    verdicts, _ = run(GOOD, WRONG, REFUSED, batch=True, cache=cache)
    assert run(WRONG, REFUSED, GOOD, batch=True, cache=cache) == (verdicts[4:] + verdicts[:4], 0)
    assert run(GOOD, cache=cache) == (["pass"] * 4, 4)  # without batching, no part of a batch is reused
    for entry in cache.glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert run(GOOD, batch=True, cache=cache) == (["pass"] * 4, 1)


def test_the_key_holds_everything_that_shapes_the_artifact(project):
    cpu, cuda = Target(BUILT_IN["cpu"]), Target(BUILT_IN["cuda"])
    spec = project.write("spec.mlir", "one")
    flags = (f"--iree-codegen-tuning-spec-path={spec}",)

    def key(module, target, phases=(), **config):
        return Builder(Backends(), Cache(None)).key(module, replace(target, config=Config(**config)), phases)

    keys = [
        key("a", cpu),
        key("b", cpu),
        key("a", cuda),
        key("a", Target(BUILT_IN["cuda"], chip="sm_89")),
        key("a", cpu, ["flow"]),
        key("a", cpu, compiler=project.compiler("true")),
        key("a", cpu, compiler=project.compiler("false")),
        key("a", cpu, flags=flags),
        spec.write_text("two") and key("a", cpu, flags=flags),
        key("a", Target(BUILT_IN["xla"])),
        key("a", Target(BUILT_IN["xla"]), flags=flags),
        key("a", Target(BUILT_IN["interpreter"])),
    ]
    assert len(set(keys)) == len(keys)
    assert key("a", Target(BUILT_IN["cpu-sync"]), name="only a label") == keys[0]


def test_the_cache_stays_bounded_and_whole_under_concurrent_use(tmp_path):
    def use(worker):
        cache = Cache(tmp_path, max_bytes=20_000)
        for number in range(200):
            cache.put(f"key{number % 50}", bytes([number % 50]) * 1000)
            assert cache.get(f"key{(number + worker) % 50}") in (None, bytes([(number + worker) % 50]) * 1000)
        cache.put("last", b"x")
        cache.trim()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, range(4)))
    assert 0 < sum(entry.stat().st_size for entry in tmp_path.glob("*/*")) <= 20_000


@given(
    st.lists(arrays.arrays(st.sampled_from(["?", "u1", "i8", "f2", "c8"]), arrays.array_shapes(min_dims=0, min_side=0)))
)
def test_arrays_survive_the_wire(sent):
    stream = io.BytesIO(b"".join(wire.encode({"arrays": [each.T for each in sent]})))
    for got, each in zip(wire.decode(stream.readinto)["arrays"], sent, strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (each.dtype, each.T.shape, each.T.tobytes())


def test_a_variable_that_a_wrapper_reads_is_in_the_key_unless_it_names_a_log(project, monkeypatch):
    wrapper = project.compiler('echo >> "$FAULT_LOG"; test "$FAULT" = crash && kill -SEGV $$')

    def key(fault, log):
        monkeypatch.setenv("FAULT", fault)
        monkeypatch.setenv("FAULT_LOG", str(project.write(log, log)))
        return Compiler(wrapper).identity("", Target(BUILT_IN["vmvx"]))

    assert key("none", "first.log") == key("none", "second.log") != key("crash", "second.log")


def test_an_overwritten_argument_is_seen_in_a_batch_and_needs_no_compile_of_its_own(run):
    overwriting = subjects(case(f32["8"], f32["2"])(lambda x, v: lax.dynamic_update_slice(x, v, (1,))))
    assert run(GOOD, overwriting, device="cpu", batch=True) == (["pass"] * 4 + ["mismatch"], 1)
