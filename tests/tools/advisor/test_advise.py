import jax
import jax.numpy as jnp
import pytest

from harness import bool_, case, f32
from harness.core.errors import UsageError
from harness.report.text.advice import advice_lines
from harness.sources.case_files import import_case_file
from harness.store.benchmarks import read_advice
from harness.tools.advisor.jobs import Workbench
from harness.tools.advisor.padding import why_padding_fails
from harness.tools.advisor.strategies import Advisor
from harness.tools.advisor.workload import make_workload

MORE = """
@case(f32["n"], sizes={"n": [4]})
def centred(x):
    return x - x.mean()

@case(f32["n"], sizes={"n": [4]})
def softmax(x):
    return jax.nn.softmax(x)

@case(f32["n"], sizes={"n": [4]})
def largest(x):
    return x.max()

@case(f32["1,1,n"], f32["1,1,3"], sizes={"n": [4]})
def halved(x, kernel):
    return lax.conv(x, kernel, [2], "SAME")

@case(f32["n,m"], sizes={"n": [4], "m": [2, 3]})
def total(x):
    return x.sum(axis=0), x * 2

@case(f32["n"], bool_["n"], sizes={"n": [4]}, mask="real")
def masked(x, real):
    return jax.nn.softmax(x, where=real)

@case(f32["n"], bool_["n"], sizes={"n": [4]}, mask="real")
def mask_ignored(x, real):
    return x.mean()

@case(f32["n,2"], sizes={"n": [4]})
def flat(x):
    return x.reshape(-1)

@case(f32["n"], dynamic={"n": [4]}, constraints="n >= 4")
def plus(x):
    return x + x

@case(weights({"gain": np.float32([2, 3])}), f32["n,2"], sizes={"n": [4]})
def gained(w, x):
    return x * w["gain"]
"""


@pytest.fixture
def file(project):
    return project.cases(MORE)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("centred", "unless the case supplies a mask"),
        ("softmax", "unless the case supplies a mask"),
        ("largest", "negative inputs"),
        ("mask_ignored", "in spite of the mask"),
        ("total", None),
        ("masked", None),
        ("halved", "At n=29 padded to 32"),
    ],
)
def test_padding_is_allowed_only_where_it_keeps_the_answer(engine, file, name, says):
    problem = why_padding_fails(
        engine, make_workload(f"{file}::{name}", import_case_file(file), {"n": {20: 1, 32: 1}}), 20, 32
    )
    assert says in problem if says else problem is None


def test_the_command_prints_stores_and_plots_its_advice(project, file):
    project.write("lengths.csv", "\ufeffLength;Calls\r\n" + "".join(f"{n};2\r\n" for n in range(5, 45)))
    run = project.harness("advise", "cases/mine.py::centred", "--sizes", "n=lengths.csv", "--device", "vmvx")
    assert run.status == 0, run.output
    advice = read_advice(run.folder)
    assert (len(advice.lengths), advice.calls) == (40, 80) and len(advice.measured) < 10
    assert [each.name for each in advice.strategies if each.problem] == ["buckets"]
    assert advice.winner == "dynamic" and "advice: use one dynamic artifact" in run.output
    assert advice.edges[-1] >= 44 and "padding changes the answer" in run.output
    assert 0 < advice.kernels["together"] <= advice.kernels["apart"] and "IREE shared" in run.output
    assert "padded buckets" in (run.folder / "advice.svg").read_text()


def advise(using, target, file, name, lengths, **config):
    workload = make_workload(f"{file}::{name}", import_case_file(file), {"n": dict.fromkeys(lengths, 1)})
    return Advisor(Workbench(using, target("vmvx", **config), workload), print).advise(probe_count=3)


def test_a_length_outside_the_constraints_rules_out_the_dynamic_artifact(engine, target, file):
    advice = advise(engine, target, file, "plus", range(3, 30))
    assert "n=3" in advice.strategy("dynamic").problem
    assert advice.winner == "buckets" and advice.edges[-1] >= 29


def test_every_strategy_is_right_with_weights(engine, target, file):
    advice = advise(engine, target, file, "gained", [5, 6])
    assert [each.problem for each in advice.strategies] == [None] * 4


def test_nothing_is_advised_when_the_compiler_is_wrong(engine, project, target, file):
    wrong = project.compiler('sed -i "s/stablehlo.add %arg/stablehlo.multiply %arg/" "$1"')
    advice = advise(engine, target, file, "plus", [5, 6], compiler=wrong)
    assert all("mismatch" in each.problem for each in advice.strategies)
    assert advice.winner is None and "no strategy gave the right results" in advice_lines(advice)[-1]


@pytest.mark.parametrize(
    ("name", "words", "says"),
    [
        ("centred", ["--sizes", "n="], "is empty"),
        ("centred", ["--sizes", "5,6"], "must start with the name"),
        ("centred", ["--sizes", "k=5,6"], "unknown size 'k'"),
        ("centered", ["--sizes", "n=5,6"], "Did you mean 'centred'"),
        ("centred", ["--sizes", "n=5,9000000000"], "over the limit"),
        ("total", ["--sizes", "n=5,6", "--sizes", "m=2,3"], "only one size can vary"),
        ("centred", ["--sizes", "n=5,6", "--device", "cuda:99"], "is absent"),
    ],
)
def test_a_mistake_gets_one_line(file, project, name, words, says):
    run = project.harness("advise", f"{file}::{name}", *words)
    (line,) = (each for each in run.output.splitlines() if ": read " not in each)
    assert run.status == 2 and says in line and not (project.root / "reports").exists()


def test_a_mask_must_name_an_argument(judge):
    @case(f32["4"], bool_["4"], mask="reel")
    def masked(x, real):
        return jnp.where(real, jax.nn.relu(x), 0)

    with pytest.raises(UsageError, match="Did you mean 'real'"):
        judge(masked)


def test_a_strategy_that_needs_a_workaround_gets_it_and_says_so(engine, target, file):
    advice = advise(engine, target, file, "flat", [5, 6])
    assert advice.strategy("dynamic").workarounds == ("dynamic-reshape",) and not advice.strategy("each").workarounds
    assert "one dynamic artifact passed only with --config workarounds: dynamic-reshape" in advice_lines(advice)


@pytest.mark.slow
def test_a_limit_on_size_rules_out_what_is_larger(project, file):
    run = project.harness("advise", "cases/mine.py::plus", "--sizes=n=4..400", "--max-size=50kB", "--config=O2")
    advice = read_advice(run.folder)
    assert run.status == 0 and advice.strategy(advice.winner).binary_bytes <= 50_000, run.output
    assert "--max-size allows" in advice.strategy("each").problem and advice.device == "cpu+O2"
