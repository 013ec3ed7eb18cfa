"""A run is trials times targets."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import UsageError, export, f32
from harness.core.config import BUILT_IN_CONFIGS, parse_configs
from harness.run.options import Options
from harness.run.setup import Setup
from harness.store.benchmarks import read_benchmarks
from harness.store.project import read_project

WRONG_AT_O2 = 'case "$*" in *opt-level=O2*) sed -i s/stablehlo.add/stablehlo.subtract/ "$1";; esac'
CASE = """
def note(what):
    with open("notes", "a") as file:
        print(what, file=file)

@case(f32["4"], f32["4"], reference=lambda x, y: note("reference") or x + y)
def adds(x, y):
    note("trace")
    return x + y
"""


def test_names_take_any_case_commas_and_plus():
    chosen = parse_configs(["Default, o2+WORKAROUNDS", "default+O2,O2,", "O2+O3"], BUILT_IN_CONFIGS)
    assert [each.name for each in chosen] == ["default", "O2+workarounds", "O2", "O2+O3"]
    assert chosen[1].rewrites and chosen[1].flags == ("--iree-opt-level=O2",)
    assert chosen[3].flags == ("--iree-opt-level=O3",)


@given(st.text("O23+, default", max_size=16))
def test_any_text_gives_configs_whose_names_read_back_or_a_usage_error(text):
    try:
        chosen = parse_configs([text], BUILT_IN_CONFIGS)
    except UsageError as error:
        assert "Valid: default, O2, O3" in str(error)
    else:
        assert [each.name for each in parse_configs([c.name for c in chosen], BUILT_IN_CONFIGS)] == list(
            dict.fromkeys(each.name for each in chosen)
        )


@pytest.mark.parametrize(
    ("row", "says"),
    [
        ('mine]\nflag = ["--x"]', "Did you mean 'flags'"),
        ('mine]\nflags = "--x"', "flags must be a list"),
        ('mine]\nrewrites = ["scater"]', "Did you mean 'scatter'"),
        ('mine]\nexport = "plain"', "Valid: default, jax-export"),
        ('"a+b"]', "needs a name"),
        ("o2]", "already"),
    ],
)
def test_a_malformed_row(project, row, says):
    project.write("pyproject.toml", f"[tool.harness.configs.{row}\n")
    with pytest.raises(UsageError, match=says):
        read_project(project.root)


def test_the_runs_flags_follow_a_rows_and_its_compiler_serves_rows_without_one(project):
    project.write("pyproject.toml", '[tool.harness.configs.Mine]\ncompiler = "./own"\nflags = ["--a=1", "--b=1"]\n')
    options = Options(config=["mine,O2"], compile="./other", compile_flag=["--b=2"])
    mine, o2 = Setup(options, project.root).configs
    assert (mine.name, mine.compiler, mine.flags) == ("Mine", str(project.root / "own"), ("--a=1", "--b=2"))
    assert (o2.compiler, o2.flags) == (str(project.root / "other"), ("--iree-opt-level=O2", "--b=2"))


def test_a_compiler_that_is_wrong_only_at_o2_fails_only_that_target(project):
    project.cases(CASE)
    arguments = ["cases", "--device=cpu,xla", "--config=default,O2,O3", "--iree-compile", project.compiler(WRONG_AT_O2)]
    run = project.pytest(*arguments)
    assert run.verdicts == {
        f"adds[{device}{config}]": "mismatch" if (device, config) == ("cpu", "+O2") else "pass"
        for device in ("cpu", "xla")
        for config in ("", "+O2", "+O3")
    }
    assert (project.root / "notes").read_text().count("reference") == 1
    failed = run.results[1]
    assert (failed["device"], failed["config"]) == ("cpu", "O2") and re.search(r"^cpu\+O2 ", run.output, re.MULTILINE)
    assert project.run("sh", run.folder / failed["failure"] / "run.sh").status == 1


def test_a_subject_is_exported_once_for_all_its_targets(engine, target):
    from harness import case
    from harness.sources.declared import declared_subjects

    traces = []
    (subject,) = declared_subjects("f", case(f32["4"])(lambda x: traces.append(x) or x + x))
    assert engine.judge_subject(subject, target("vmvx")).verdict == "pass"
    once = len(traces)
    for other in (target("vmvx", flags=("--iree-opt-level=O2",)), target("xla"), target("interpreter")):
        assert engine.judge_subject(subject, other).verdict == "pass"
    assert len(traces) == once


def test_configs_are_timed_side_by_side_and_a_bundle_keeps_them(project):
    project.cases('@case(f32["4"])\ndef double(x): return x + x\n')
    targets = ["--device=vmvx", "--config=default,O2"]
    run = project.pytest("--benchmark-only", "--benchmark-min-rounds=2", *targets)
    timed = {(each.target, each.metric) for each in read_benchmarks(run.folder)}
    assert {(t, m) for t in ("vmvx", "vmvx+O2") for m in ("compile_seconds", "run_seconds", "xla_run_seconds")} <= timed
    assert "configs side by side" in run.output
    assert json.loads((run.folder / "run.json").read_text())["baselines"] == {"vmvx": "xla"}
    assert project.harness("bundle", "cases", *targets).status == 0
    assert project.harness("replay", "bundle.zip", "--config=o2").verdicts == {"double[vmvx+O2]": "pass"}


def test_the_library_takes_a_config(project):
    module, wrong = export(lambda x, y: x + y, f32[""], f32[""]), project.compiler(WRONG_AT_O2)
    assert [module.compile("vmvx", config=name, compiler=wrong)(3, 1) for name in ("default", "O2")] == [4, 2]
    assert module.compile("xla")(3, 1) == 4
