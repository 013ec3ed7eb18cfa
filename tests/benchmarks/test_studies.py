"""Each study runs at its smallest size and prints its result. Those that take long are left to `make test-slow`."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import minilm, piecewise_check

ROOT = Path(__file__).parents[2]
MODULE = """
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
  %y = stablehlo.{} %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}}
"""
CASES = """
@case(f32["4"], static={"depth": [1, 2, 3, 4]})
def loop(x, depth):
    return sum([x] * depth) * 2

@case(f32["n"], sizes={"n": [4]})
def double(x):
    return x + x
"""
SUITE = "stablehlo:{}/suite"


@pytest.fixture
def study(project):
    (project.root / "benchmarks").symlink_to(ROOT / "benchmarks")
    project.cases(CASES)
    project.cases("def test_it(): assert jax.jit(lambda x: x * 2)(np.arange(3.0)).shape == (3,)", "theirs/stax_test.py")
    for op in ("add", "multiply"):
        project.write(f"suite/{op}_float32.mlir", MODULE.format(op))

    def run(name, *arguments):
        done = project.run(
            sys.executable, "-m", f"benchmarks.{name}", *(str(a).format(project.root) for a in arguments)
        )
        assert done.status == 0 or done.output.endswith(": NO\n"), done.output  # a target of speed is not judged here
        return done.output

    return run


# By a study's command line, what it must print. N stands for a number.
QUICK = {
    "benchmark_time cases/mine.py::double --device=vmvx --benchmark-min-rounds=1": r"^1 variants in N s",
    "edge_stability --runs=2": r"^\| 50 to 99, 100 calls each \| N% \| N% at most \| N% \|$",
    "export_agreement --every=26": r"^4 of 4 verdicts agree: .*'pass'.*'mismatch'",
    "false_alarms cases/mine.py --seeds=2 --device=vmvx": r"^0 alarms on the whole, 0 alarms on a piece, 4 runs",
    "regression_rates simulated --times=1 --series=20": r"^paired, 20 series: false alarms in 0 of 1; .* in 1 of 1;",
    "rewrite_times power": r"^\| `power` \| n powers \| N → N \| N → N \| N → N \|$",
    "shadow_suites theirs --results=shadowed --only=stax": r"^1 distinct programs; 0 \(0.0%\) end before IREE",
}
SLOW = {
    "advisor_check cases/mine.py::double --lengths=2 --calls=1 --device=vmvx": r"artifact: predicted N s, took N s",
    "collect_time --rounds=1": r"^collect cases: N s, N times the import",
    "constant_swap --layers=1": r"^recompile +median N s .*^swap +median N s .*^swapping is N times faster",
    "export_agreement": r"^104 of 104 verdicts agree: .*'pass'.*'mismatch'.*'does not compile'",
    "growth_check --case=cases/mine.py::loop --rounds=1": r"at depth 8: predicted N s .*, measured N s",
    "miscompiles cases/mine.py": r"^swapped op +2 +2 +2 ",
    f"nightly_size {ROOT}/tests/report/samples/format-1/runs/verdicts --results=12": r"^history: N bytes.*^site: N MB",
    "peak_memory --constant-mb=1 --weights-mb=0": r"^a constant of 1 MB: N MB",
    "reduce_time --steps=0": r"^compile_error: N ops to 1 in .*^mismatch: N ops to 1 in",
    "regression_rates paired-slowed --times=1 --rounds=1": r"^paired-slowed: a regression was reported in [01] of 1 ",
    "report_scale --runs=2 --cases=20": r"^ +1( +N){7}\n +2( +N){7}$",
    "run_time_check --rounds=1": r"^matmul: ours N ms, theirs N ms",
    "shadow_speed theirs/stax_test.py --rounds=1": r"^warm cache: N s \(N times\)",
    f"suite_memory {SUITE} --samples 2": r"^2 cases in N s: pytest N MB.*runtime worker N MB",
    f"suite_speed {SUITE}": r"with the wrappers.*with the bare binaries.*^rerun: 2 cases \(0 fail\)",
    "tolerance_cost cases/mine.py::double": r"^on a rerun: fixed N s, measured N s",
}


@pytest.mark.parametrize(
    "words",
    [*QUICK, *(pytest.param(words, marks=pytest.mark.slow) for words in SLOW)],
    ids=lambda words: words.partition(" ")[0],
)
def test_a_study_runs(study, words):
    prints, output = (QUICK | SLOW)[words].replace("N", r"\d[\d.,]*"), study(*words.split())
    assert re.search(prints, output, re.MULTILINE | re.DOTALL), output


@pytest.mark.parametrize(
    "name", sorted({words.partition(" ")[0] for words in SLOW} | {"piecewise_check", "large_model", "models"})
)
def test_a_slow_study_still_starts(study, name):
    assert "usage: " in study(name, "--help")


def test_the_studies_of_stored_runs(study, project):
    wrong = project.compiler('sed -i s/stablehlo.add/stablehlo.subtract/ "$1"')
    run = project.pytest("--suite", SUITE.format(project.root), "--device=vmvx", "--iree-compile", wrong)
    assert "0 of 2 verdicts differ" in study("batch_check", run.folder, run.folder)
    assert "1 of 1 failures come again" in study("confirm_failures", run.folder)
    assert "| add | **f32 0/1** |" in study("scoreboard", run.folder)


@pytest.mark.slow
def test_the_study_of_pieces_on_one_narrow_layer(monkeypatch, capsys):
    shapes = {f"embeddings.{each}_embeddings.weight": (29_001, 24) for each in ("word", "position", "token_type")}
    for name in minilm.MATMULS:
        shapes |= {f"encoder.layer.0.{name}.weight": (24, 24), f"encoder.layer.0.{name}.bias": (24,)}
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        shapes |= {f"{name}.LayerNorm.{each}": (24,) for each in ("weight", "bias")}
    weights = {
        name: np.random.default_rng(seed).random(shape, "f") - 0.5 for seed, (name, shape) in enumerate(shapes.items())
    }
    monkeypatch.setattr(minilm, "LAYERS", 1)
    monkeypatch.setattr(minilm, "weights", lambda dtype: weights)
    monkeypatch.setattr(sys, "argv", ["piecewise_check", "--types", "f32", "--no-timing"])
    with pytest.raises(SystemExit):
        piecewise_check.main()
    assert "found and named: 1 of 1" in capsys.readouterr().out
