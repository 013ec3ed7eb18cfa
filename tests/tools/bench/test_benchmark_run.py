import json
from pathlib import Path

import pytest

from harness.backends.iree.profile import pass_seconds
from harness.store.benchmarks import read_benchmarks

ROOT = Path(__file__).parents[3]
COMPILE_METRICS = {"export_seconds", "compile_seconds", "compile_cpu_seconds", "compile_peak_bytes", "yardstick"}
COMPILE_METRICS |= {"dispatches", "executables", "artifact_bytes", "transient_bytes", "phase_seconds", "pass_seconds"}
RUN_METRICS = {f"{step}_seconds" for step in ("load", "run", "upload", "download", "xla_compile", "xla_run")}
RUN_METRICS |= {"xla_upload_seconds", "xla_download_seconds", "run_p99_seconds", "run_p99_calls"}
ONE_CASE = """
@case(f32["4"])
def plus(x):
    return x + x
"""


def benchmark(project, *arguments, rounds=2, device="vmvx"):
    return project.pytest("--benchmark-only", f"--benchmark-min-rounds={rounds}", f"--device={device}", *arguments)


def test_a_users_cases_are_measured_with_no_second_declaration(project):
    project.cases("""
        @case(f32["n"], sizes={"n": [5, 7]})
        @case(f32["n"], dynamic={"n": [5, 7]})
        def twice(x):
            return x * 2

        @case(f32["4"], reference=np.cos)
        def wrong(x):
            return jnp.sin(x)
    """)
    log = project.root / "log"
    spy = project.compiler(f'echo "$(grep -o "tensor<[0-9?]*x" "$1" | head -1) $*" >> {log}')
    run = benchmark(project, "--iree-compile", spy, "--benchmark-json=out.json", "--benchmark-autosave")
    series = read_benchmarks(run.folder)
    assert run.status == 1 and run.verdicts["wrong[vmvx]"] == "mismatch", run.output
    assert {each.case for each in series} == {"twice"}

    first = [each for each in series if each.id.endswith("[1-n5-vmvx]")]
    assert {each.metric for each in first} == COMPILE_METRICS | RUN_METRICS
    figures = {each.metric: each.samples for each in first}
    assert figures["dispatches"] == (1,) and len(figures["compile_seconds"]) == len(figures["run_seconds"]) == 2
    assert {"flow", "stream", "hal"} <= {each.part for each in first if each.metric == "phase_seconds"}
    runs = {(each.dynamic, each.variant["n"]) for each in series if each.metric == "run_seconds"}
    assert runs == {((), 5), ((), 7), (("n",), 5), (("n",), 7)}

    rows = {row["name"]: row for row in json.loads((project.root / "out.json").read_text())["benchmarks"]}
    assert rows["twice[1-n5-vmvx]"]["stats"]["data"] == pytest.approx(figures["compile_seconds"])
    assert len(rows) == 3 and list(project.root.glob(".benchmarks/*/*.json"))

    # After the profiles come the timed compiles: each alone, with no timers, and a whole round at a time.
    compiles = [line for line in log.read_text().splitlines() if not line.startswith("tensor<4x")]
    last_profile = max(number for number, line in enumerate(compiles) if "--mlir-timing" in line)
    timed = [line.partition(" /")[0] for line in compiles[last_profile + 1 :]]
    assert sorted(timed[:3]) == sorted(timed[3:]) == ["tensor<5x", "tensor<7x", "tensor<?x"]


def test_an_absent_device_gets_compile_figures_only(project):
    project.cases(ONE_CASE)
    run = benchmark(project, "--compile-only", rounds=1, device="cuda:99")
    assert run.status == 0 and run.verdicts == {"plus[cuda:99]": "compiled"}
    assert {each.metric for each in read_benchmarks(run.folder)} == COMPILE_METRICS


def test_a_timed_artifact_is_checked_too(project):
    project.cases(ONE_CASE)
    seen = project.root / "seen"
    later_wrong = project.compiler(f'test -e {seen} && sed -i s/stablehlo.add/stablehlo.multiply/ "$1"; touch {seen}')
    run = benchmark(project, "--iree-compile", later_wrong, "--no-compile-cache")
    assert run.verdicts == {"plus[vmvx]": "mismatch"} and not read_benchmarks(run.folder)


def test_a_paired_run_interleaves_two_compilers_and_fails_on_a_regression(project):
    project.cases("""
        @case(f32["4"])
        def chain(x):
            return (x + x) * x
    """)
    log = project.root / "log"
    # A barrier splits the kernel in two: a regression that no load on the machine can hide.
    barrier = r"s/%0 = \(stablehlo.add.*\)/%sum = \1\n%0 = stablehlo.optimization_barrier %sum : tensor<4xf32>/"
    own = project.compiler(f"echo own >> {log}; sed -i '{barrier}' \"$1\"", name="own")
    baseline = project.compiler(f"echo baseline >> {log}", name="baseline")
    run = benchmark(project, "--iree-compile", own, "--baseline-compile", baseline)
    assert run.status == 1 and run.verdicts == {"chain[vmvx]": "pass"}, run.output
    assert log.read_text().split()[-4:] == ["own", "baseline", "baseline", "own"]
    again = project.harness("compare", str(run.folder))
    assert again.status == 1
    assert all("Regressions" in output and "dispatches" in output for output in (run.output, again.output))


def test_paired_options_need_a_benchmark_run(project):
    run = project.pytest("--baseline-flag", "--iree-opt-level=O2")
    assert run.status == 4 and "need --benchmark-only" in run.output


def test_of_the_shipped_cases_only_the_sweeps_run_unless_others_are_chosen(project):
    def collected(*arguments):
        output = project.harness("run", "--benchmark-only", "--collect-only", "-q", *arguments).output
        return [line for line in output.splitlines() if "::" in line]

    bare = collected()
    assert all(line.startswith("cases/sweeps.py::") and line.endswith("-cpu]") for line in bare)
    assert len({line.partition("[")[0] for line in bare}) == 6
    assert len(collected(str(ROOT / "cases/lengths.py"), "--device=vmvx")) == 6


def test_passes_that_only_hold_others_are_not_counted_twice():
    times = {"root": 0.64, "SerializeAllExecutablesPass": 0.2014, "SerializeTargetExecutablesPass": 0.2013}
    times |= {"'util.func' Pipeline": 0.1, "CSEPass": 0.03, "(A) DominanceInfo": 0.01, "Rest": -0.49, "Total": 0.64}
    entries = ",\n".join(json.dumps({"wall": {"duration": seconds}, "name": name}) for name, seconds in times.items())
    report = f"warning: [before]\n[\n{entries}\n]\nafter"
    assert pass_seconds(report) == {"SerializeTargetExecutablesPass": 0.2013, "CSEPass": 0.03}
