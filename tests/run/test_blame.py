"""A failure names the line where the values first go wrong, or no line, and only advice that applies."""

import pytest

CASES = """
@case(f32["4,6"], f32["6"])
def early(x, bias):
    hidden = x * 2 + bias
    squashed = jnp.tanh(hidden)
    return jnp.exp(squashed - squashed.max())

@case(f32["5"])
def looped(x):
    def step(_, held):
        moved = held + x
        return jnp.tanh(moved)
    last = lax.fori_loop(0, 3, step, x)
    return last * 2

@case(f32["2,33"])
def together(rows):
    tripled = rows * 3
    moved = lax.dynamic_update_slice(tripled, tripled[:, :-1], (0, 1))[None]
    return moved, rows + 1

@case(f32["6"], reference=lambda x: x * 3)
def misjudged(x):
    return x * 2

@case(f32["4"].between(1, 2), f32["4"])
def unmended(x, y):
    return lax.top_k(x**y > 1, 2)  # a rewrite applies to the power, and none to top_k of booleans
"""


@pytest.fixture(scope="module")
def run(module_project):
    module_project.cases(CASES)
    wrong = module_project.compiler('sed -i s/stablehlo.tanh/stablehlo.sine/ "$1"')
    return module_project.pytest("cases", "--device=cpu", "--iree-compile", wrong)


@pytest.fixture(scope="module")
def results(run):
    return {line["case"]: line for line in run.results}


@pytest.mark.parametrize(
    ("name", "code"), [("early", "squashed = jnp.tanh("), ("looped", "return jnp.tanh("), ("together", "moved = lax.")]
)
def test_a_mismatch_names_the_first_wrong_line(results, name, code):
    assert results[name]["verdict"] == "mismatch" and code in results[name]["place"][0]


def test_a_wrong_reference_is_not_laid_on_iree(run, results):
    result = results["misjudged"]
    assert (result["verdict"], result["cause"], result["place"], result["hints"]) == ("mismatch", None, [], [])
    assert f"harness reduce reports/runs/{run.folder.name}/{result['failure']}" not in run.output


def test_no_workaround_is_offered_that_was_not_seen_to_pass(results):
    hints = " ".join(results["unmended"]["hints"]).lower()
    assert results["unmended"]["stage"] == "compile" and "workaround" not in hints


def test_a_fault_in_a_rewrite_is_reported_as_ours(project):
    project.write(
        "conftest.py",
        """
        from harness.ir import mlir
        from harness.ir.rewrites import power

        def rewrite(module):
            powers = [op for op in mlir.walk(module.operation) if op.name == "stablehlo.power"]
            for op in powers:
                mlir.replace_op(op, [op.operands[0]])
            return bool(powers)

        power.rewrite = rewrite
        """,
    )
    project.cases('@case(f32["4"].between(1, 2), f32["4"])\ndef raised(x, y): return x ** y\n')
    (result,) = project.pytest("cases", "--device=cpu", "--config=workarounds").results
    assert result["cause"].startswith("the fault is in the harness's rewrite power") and "IREE" not in result["cause"]


@pytest.mark.slow
def test_a_shadowed_tanh_is_not_excused_by_the_op_beside_it(project):
    project.cases(
        """
        X, KEYS = np.linspace(1, 2, 9, dtype="f"), np.arange(9, dtype="i") % 2

        @pytest.mark.parametrize("beside", [
            lambda x: jnp.argsort(KEYS + x.astype(int) * 0, stable=False),
            lambda x: jnp.linalg.svd(x.reshape(3, 3) ** 4),
            lambda x: jnp.linalg.eigvalsh(x.reshape(3, 3) ** 4),
            lambda x: x.at[KEYS].set(-x),
        ])
        def test_it(beside):
            jax.jit(lambda x: (jnp.tanh(x), beside(x)))(X)
        """,
        name="test_mine.py",
    )
    wrong = project.compiler('sed -i s/stablehlo.tanh/stablehlo.sine/ "$1"')
    run = project.pytest("test_mine.py", "--shadow", "--device=cpu", "--config=workarounds", "--iree-compile", wrong)
    assert run.status == 1 and len(run.results) == 4
    for result in run.results:
        assert [(each["kind"], each["output"]) for each in result["findings"]] == [("values", "result[0]")]
