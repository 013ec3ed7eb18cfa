"""@case(artifact=): a binary that is already built."""

import jax.numpy as jnp
import pytest

from harness import UsageError, case, export, f32, u8
from harness.core.declaration import DECLARATIONS


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("built") / "model.vmfb"
    with export(lambda x, k: x + k, f32["n"], u8[""]).compile("vmvx") as run:
        path.write_bytes(run.artifact)
    return path


def test_the_binary_is_what_is_judged(judge, built, failed, run_sh):
    assert judge(case(f32["4"], u8[""], artifact=built)(lambda x, k: x + k), "vmvx").verdict == "pass"
    assert judge(case(f32["4"], f32["2"], u8[""], artifact=built)(lambda x, unused, k: x + k), "vmvx").verdict == "pass"
    folder = failed(case(f32["4"], u8[""].between(1, 9), artifact=built)(lambda x, k: x - k), "vmvx")
    assert (folder / "module.vmfb").read_bytes() == built.read_bytes()
    status, output = run_sh(folder)
    assert status == 1 and "mismatch: result[0]" in output


@pytest.mark.parametrize(
    ("function", "specs", "device", "message"),
    [
        (jnp.negative, [f32["4"]], "vmvx", "it has 2 argument(s), and the function has 1"),
        (lambda x, k: x + k, [f32["4"], f32[""]], "vmvx", "its argument 1 is u8[], and the function's is f32[]"),
        (lambda x, k: x.sum() + k, [f32["4"], u8[""]], "vmvx", "its result 0 is f32[?]"),
        (lambda x, k: x + k, [f32["4"], u8[""]], "cpu", "built for vmvx, and cpu needs llvm-cpu"),
    ],
)
def test_one_that_does_not_fit_is_refused(judge, built, function, specs, device, message):
    outcome = judge(case(*specs, artifact=built)(function), device)
    assert (outcome.verdict, outcome.stage) == ("error", "export") and message in outcome.message


def test_a_missing_or_damaged_file_is_named(judge, built, tmp_path):
    (tmp_path / "cut.vmfb").write_bytes(built.read_bytes()[:900])
    for name, message in (("cut.vmfb", "cannot read it"), ("gone.vmfb", "No such file")):
        outcome = judge(case(f32["4"], artifact=tmp_path / name)(lambda x: x), "vmvx")
        assert name in outcome.message and message in outcome.message


def test_the_path_counts_from_the_case_file(request):
    (declared,) = getattr(case(f32["4"], artifact="out/m.vmfb")(lambda x: x), DECLARATIONS)
    assert declared.artifact == request.path.parent / "out/m.vmfb"
    with pytest.raises(UsageError, match="nothing is compiled"):
        case(f32["4"], artifact="m.vmfb", ir={"flow": "CHECK: flow"})
