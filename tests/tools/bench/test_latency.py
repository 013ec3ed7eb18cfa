import json

from harness.backends.devices import BUILT_IN
from harness.core.timing import run_figures
from harness.store.benchmarks import read_benchmarks

CASES = """
@case(f32["4"], latency=1e-9)
def hurried(x):
    return x + x

@case(f32["4"], latency=60)
def relaxed(x):
    return x * x
"""


def test_only_a_benchmark_judges_a_latency(project):
    project.cases(CASES)
    assert project.pytest("cases", "--device=vmvx").status == 0
    flags = json.dumps(BUILT_IN["vmvx"].flags)
    project.write(
        "pyproject.toml", f'[tool.harness.devices.toy]\ndriver = "local-task"\nflags = {flags}\nemulated = true'
    )
    words = ["--device=vmvx,toy", "--deselect=cases/mine.py::relaxed[toy]", "--benchmark-min-rounds=1"]
    run = project.pytest("cases", "--benchmark-only", *words)
    verdicts = {"hurried[vmvx]": "timeout", "hurried[toy]": "skipped", "relaxed[vmvx]": "pass"}
    assert (run.status, run.verdicts) == (1, verdicts), run.output
    assert "latency= was not judged: toy is emulated" in run.results[1]["message"]
    assert run.results[0]["findings"][0]["kind"] == "latency" and "99th percentile of a call is" in run.output
    assert {each.case for each in read_benchmarks(run.folder) if each.metric == "run_p99_seconds"} == {
        "hurried",
        "relaxed",
    }


def test_the_percentile_leaves_out_one_call_in_a_hundred(monkeypatch):
    now, steps = [0], iter([1, *[1] * 197, 30, 50, 70])
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    figures = run_figures(lambda: now.__setitem__(0, now[0] + next(steps)), budget=347)
    assert figures == {"run_seconds": 1, "run_p99_seconds": 30, "run_p99_calls": 200}
