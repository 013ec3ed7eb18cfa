from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from harness import case, f32
from harness.model import wire
from harness.model.declaration import DECLARATIONS
from harness.model.device import BUILT_IN, Target
from harness.pipeline.cases import case_subjects
from harness.pipeline.runner import Pipeline
from harness.pipeline.settings import Settings
from harness.toolchain.cache import Cache
from harness.toolchain.compiler import Compiler


def subjects(function):
    return case_subjects("f", getattr(function, DECLARATIONS)[0])


GOOD = subjects(case(f32["n"], sizes={"n": [2, 3, 4, 5]})(lambda x: jnp.where(x > 0, x, x * 3)))
WRONG = subjects(case(f32["6"], reference=np.negative)(lambda x: x * 2))
REFUSED = subjects(case(f32["12"])(lambda x: jnp.fft.rfft(x).real))
PATTERNED = subjects(case(f32["7"], ir={"flow": "CHECK-COUNT-1: flow.executable private"})(lambda x: x * 2))


@pytest.fixture
def run(project, target):
    """Judges cases as one run would, and returns their verdicts and the number of compiles."""
    log = project.root / "compiles"
    compiler = project.compiler(f"echo >> {log}")

    def judge_all(*cases, **settings):
        log.write_text("")
        queue = [subject for each in cases for subject in each]
        with Pipeline(Settings(compiler=compiler, **settings)) as pipeline:
            verdicts = [pipeline.judge(s, target("vmvx"), queue[i + 1 :]).verdict for i, s in enumerate(queue)]
        return verdicts, len(log.read_text())

    return judge_all


def test_a_batch_gives_the_same_verdicts_with_fewer_compiles(run):
    verdicts = ["pass"] * 4 + ["mismatch", "error", "pass"]
    assert run(GOOD, WRONG, REFUSED, PATTERNED) == (verdicts, 7)
    # The batch, the batch without the one that it blames, and three alone.
    assert run(GOOD, WRONG, REFUSED, PATTERNED, batch=True) == (verdicts, 5)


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
    flags = [f"--iree-codegen-tuning-spec-path={spec}"]
    keys = [
        Compiler().key("a", cpu),
        Compiler().key("b", cpu),
        Compiler().key("a", cuda),
        Compiler().key("a", Target(BUILT_IN["cuda"], chip="sm_89")),
        Compiler().key("a", cpu, ["flow"]),
        Compiler(project.compiler("true")).key("a", cpu),
        Compiler(project.compiler("false")).key("a", cpu),
        Compiler(None, flags).key("a", cpu),
        spec.write_text("two") and Compiler(None, flags).key("a", cpu),
    ]
    assert len(set(keys)) == len(keys)
    assert Compiler().key("a", Target(BUILT_IN["cpu-sync"])) == keys[0]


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
    data = bytearray(b"".join(wire.encode({"arrays": [each.T for each in sent]})))

    def read(count):
        part, data[:count] = data[:count], b""
        return part

    for got, each in zip(wire.decode(read)["arrays"], sent, strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (each.dtype, each.T.shape, each.T.tobytes())


def test_a_variable_that_a_wrapper_reads_is_in_the_key_unless_it_names_a_log(project, monkeypatch):
    wrapper = project.compiler('echo >> "$FAULT_LOG"; test "$FAULT" = crash && kill -SEGV $$')

    def key(fault, log):
        monkeypatch.setenv("FAULT", fault)
        monkeypatch.setenv("FAULT_LOG", str(project.write(log, log)))
        return Compiler(wrapper).key("", Target(BUILT_IN["vmvx"]))

    assert key("none", "first.log") == key("none", "second.log") != key("crash", "second.log")
