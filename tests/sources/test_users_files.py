"""A user's own modules under --suite stablehlo:DIR."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import export, f32, i32
from harness.sources.suites import Suite

V = "tensor<4xf32>"
X = np.float32([1, 2, 3, 4])


def function(name, op="stablehlo.negate %x", visibility=""):
    return f"func.func {visibility} @{name}(%x: {V}) -> {V} {{\n  %y = {op} : {V}\n  return %y : {V}\n}}\n"


LINALG = f"""func.func @predict(%x: {V}) -> {V} {{
  %e = tensor.empty() : {V}
  %y = linalg.map {{ arith.addf }} ins(%x, %x : {V}, {V}) outs(%e : {V})
  return %y : {V}
}}"""
TOSA = f"func.func @main(%x: {V}) -> {V} {{\n  %y = tosa.add %x, %x : ({V}, {V}) -> {V}\n  return %y : {V}\n}}"
TUPLES = f"""func.func @main(%t: tuple<{V}, {V}>) -> tuple<{V}, tuple<{V}>> {{
  %a = stablehlo.get_tuple_element %t[0] : (tuple<{V}, {V}>) -> {V}
  %b = stablehlo.get_tuple_element %t[1] : (tuple<{V}, {V}>) -> {V}
  %c = stablehlo.subtract %a, %b : {V}
  %inner = stablehlo.tuple %c : tuple<{V}>
  %outer = stablehlo.tuple %b, %inner : tuple<{V}, tuple<{V}>>
  return %outer : tuple<{V}, tuple<{V}>>
}}"""


@pytest.fixture
def judged(engine, target, tmp_path):
    """judged({file name: content}) gives the outcomes by the name of each item."""

    def run(files, device="vmvx", **config):
        for name, content in files.items():
            if isinstance(content, np.ndarray):
                np.save(tmp_path / name, content)
            else:
                (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        subjects, on = Suite.parse("stablehlo:.", tmp_path).subjects(), target(device, **config)
        return {each.item_name(device): engine.judge_subject(each, on, subjects) for each in subjects}

    return run


def verdicts(outcomes):
    return {name.partition("[")[0]: outcome.verdict for name, outcome in outcomes.items()}


def test_every_public_function_is_run(judged):
    text = function("first") + function("second", "stablehlo.abs %x") + function("hidden", visibility="private")
    given = {"wrong.second.input0.npy": X, "wrong.second.expected0.npy": -X, "vague.input0.npy": X}
    found = judged({"drawn.mlir": text, "wrong.mlir": text, "vague.mlir": text, **given})
    assert verdicts(found) == {"drawn": "pass", "wrong": "mismatch", "vague": "error"}
    assert found["wrong[vmvx]"].message.startswith("at @second:")
    assert "vague.first.input0.npy" in found["vague[vmvx]"].message


def test_xla_catches_a_miscompile_of_a_file_with_no_arrays(judged, project):
    wrong = project.compiler('sed -i s/stablehlo.negate/stablehlo.abs/ "$1"')
    assert verdicts(judged({"model.mlir": function("predict")}, compiler=wrong)) == {"model": "mismatch"}


def test_tuples_and_other_dialects(judged):
    files = {"tuples.mlir": TUPLES, "unjudged.mlir": LINALG}
    for name, text, expected in (("linalg", LINALG, 2 * X), ("tosa", TOSA, 2 * X), ("wrong", LINALG, 2.001 * X)):
        files |= {f"{name}.mlir": text, f"{name}.input0.npy": X, f"{name}.expected0.npy": expected}
    arrays = ("input0", "input1", "expected0", "expected1")
    found = judged({**files, "unequal.mlir": TUPLES, **{f"unequal.{name}.npy": X for name in arrays}})
    assert verdicts(found) == {
        **dict.fromkeys(("tuples", "linalg", "tosa"), "pass"),
        **dict.fromkeys(("wrong", "unequal"), "mismatch"),
        "unjudged": "compiled",
    }, {name: each.message for name, each in found.items()}
    assert "XLA cannot be the reference, as it does not know arith or linalg" in found["unjudged[vmvx]"].message


def test_a_serialized_export_is_found_by_its_content_and_run_at_sizes_that_it_takes(judged):
    (n,) = jax.export.symbolic_shape("n")
    shapes = [jax.ShapeDtypeStruct((size,), np.float32) for size in (n, n + 1)]
    exported = jax.export.export(jax.jit(lambda x, y: x.sum() + y))(*shapes)
    files = {
        "model.bin": bytes(exported.serialize()),
        "model.mlir": function("main"),
        "notes.txt": "hello",
        "empty": "",
    }
    found = judged(files, "xla")
    assert {name: each.verdict for name, each in found.items()} == {"model[bin-xla]": "pass", "model[xla]": "pass"}


def test_drawn_indices_are_in_bounds_and_divisors_are_not_zero(engine, target, tmp_path):
    export(lambda x, k: (x[k], jax.lax.div(k, k)), f32["n,7"], i32["50"]).save(tmp_path / "m.mlir")
    (subject,) = Suite.parse("stablehlo:.", tmp_path).subjects()
    calls = engine.trial(subject, target("xla")).calls
    assert [(len(x), k.min(), k.max()) for x, k in (call.inputs for call in calls)] == [(5, 1, 4), (16, 1, 6)]


def test_what_xla_cannot_run_is_only_compiled(engine, target, tmp_path):
    (tmp_path / "m.mlir").write_text(
        function("main").replace(f"negate %x : {V}", f"custom_call @mine(%x) : ({V}) -> {V}")
    )
    (subject,) = Suite.parse("stablehlo:.", tmp_path).subjects()
    obstacle = engine.trial(subject, target("vmvx")).obstacle
    assert obstacle.verdict == "compiled" and "XLA cannot be the reference" in obstacle.message


def test_a_parse_error_gives_line_and_column(judged):
    found = judged(
        {
            "plain.mlir": function("main", "stablehlo.negate %z"),
            "part.mlir": "// first\n\n// -----\n" + function("main", "stablehlo.negate %z"),
            "foreign.mlir": LINALG.replace("outs(%e", "outs(%z"),
        }
    )
    for name, place in {"plain": "line 2, column 25", "part": "line 5, column 25", "foreign": "line 3, column"}.items():
        assert f"{name}.mlir: not valid StableHLO: {place}" in found[f"{name}[vmvx]"].message


def test_arrays_of_types_that_npy_cannot_name(judged):
    values = X.astype(jnp.float8_e5m2)
    text = export(lambda x: x.astype(jnp.float8_e4m3fn), values).text
    files = {"m.mlir": text, "m.input0.npy": values, "m.expected0.npy": X.astype(jnp.float8_e4m3fn)}
    assert verdicts(judged(files, "xla")) == {"m": "pass"}
