"""A failure names the user's line and its cause, and a workaround only after seeing it pass."""

import subprocess

import jax.numpy as jnp
import numpy as np
import pytest

import harness
from harness import f32

CASES = """
def embed(words, ids):
    return words[ids]

@case(f32["9,4"], i32["n"].between(0, 8), dynamic={"n": [2, 5]})
def encoder(words, ids):
    return embed(words * 2, ids) + 1

@case(f32["9,4"], i32["n"].between(0, 8), dynamic={"n": [2]}, reference=lambda words, ids: words[ids] + 1)
def wrong_anyway(words, ids):
    return embed(words, ids)

@case(f32["8"], f32["2"])
def patch(x, v):
    return lax.dynamic_update_slice(x, v, (1,))

@case(f32["64"])
@(lambda f: jax.jit(f, donate_argnums=0))
def flip(x):
    return jnp.tanh(x[::-1]) * 2
"""


def test_failures_are_explained_and_the_workarounds_are_checked(project):
    project.cases(CASES)
    run = project.pytest("cases", "--device=cpu", "--config=default,workarounds")
    results = {line["id"].partition("::")[2]: line for line in run.results}
    first = results["encoder[cpu]"]
    assert first["cause"] == "IREE cannot lower this gather at a dynamic size" and not first["known"]
    assert first["place"] == ["at cases/mine.py:6 in embed: return words[ids]", "   cases/mine.py:10 in encoder"]
    assert "known bug: IREE rewrites a gather" in first["hints"][0]
    assert first["hints"][1] == "passes with --config workarounds (rewrite: dynamic-gather)"
    for line in (first["cause"], *first["place"], *first["hints"], "repeat: sh reports/", "shrink: harness reduce rep"):
        assert line in run.output
    assert not any("passes with" in hint for hint in results["wrong_anyway[cpu]"]["hints"])
    assert results["encoder[cpu+workarounds]"]["rewrites"] == ["dynamic-gather"]
    verdicts = [results[f"{name}[cpu+workarounds]"]["verdict"] for name in ("encoder", "wrong_anyway", "patch", "flip")]
    assert verdicts == ["pass", "mismatch", "pass", "pass"]
    assert "mine.py:18 in patch" in results["patch[cpu]"]["place"][0]
    assert "mine.py:23 in flip" in results["flip[cpu]"]["place"][0]

    for name, says in (("patch[cpu]", "argument 0, after the call"), ("wrong_anyway[cpu+workarounds]", "result[0]")):
        repeated = project.run("sh", run.folder / results[name]["failure"] / "run.sh")
        assert repeated.status == 1 and f"mismatch: {says}" in repeated.output
    folder = run.folder / results["flip[cpu]"]["failure"]
    assert project.harness("reduce", folder).status == 0
    reduced = (folder / "reduced.mlir").read_text()
    assert "tf.aliasing_output" in reduced and "tanh" not in reduced


def test_a_compile_that_crashes_names_the_pass(project):
    project.cases('@case(f32["4"])\ndef double(x): return x + x\n')
    # The real compiler is killed as soon as its log shows that it has started on executables.
    watcher = (
        'log=$(echo "$*" | sed -n "s/.*--profile-actions-to=\\([^ ]*\\).*/\\1/p"); [ -n "$log" ] || kill -SEGV $$; '
        '(until grep -q TranslateAllExecutables "$log"; do sleep 0.01; done; kill -SEGV $$) & :'
    )
    (result,) = project.pytest("cases", "--device=cpu", "--iree-compile", project.compiler(watcher)).results
    assert result["cause"].startswith("IREE's compiler crashes on this program, in the pass ")
    assert "mine.py:5 in double" in result["place"][0]


def test_a_rewritten_module_is_for_the_plain_compiler(project):
    harness.export(lambda x: jnp.fft.irfft(jnp.fft.rfft(x)), f32["6"]).save(project.root / "in.mlir")
    run = project.harness("rewrite", "in.mlir", "-o", "out.mlir")
    assert run.status == 0 and run.output.startswith("fft: ")
    flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu", "-o", "/dev/null"]
    for name, status in (("in.mlir", 1), ("out.mlir", 0)):
        assert (
            subprocess.run(["iree-compile", name, *flags], cwd=project.root, capture_output=True).returncode == status
        )
    sine = harness.export(jnp.sin, harness.f64["2"]).with_workarounds()
    assert sine.flags == ("--iree-input-demote-f64-to-f32=false", "--iree-llvmcpu-link-embedded=false")
    np.testing.assert_allclose(sine.compile()(np.float64([1, 2])), np.sin([1, 2]), rtol=1e-14)


@pytest.mark.slow
def test_a_slow_compile_names_the_pass_that_took_its_time(project):
    project.cases("""
        @case(f32["2"], timeout=20)
        def nudged(x):
            end = jnp.float32(1)
            for _ in range(100):
                end = jnp.nextafter(end, 0)
            return x * end
    """)
    (result,) = project.pytest("cases", "--device=cpu").results
    assert result["verdict"] == "timeout" and "in the pass JitGlobalsPass" in result["cause"]
    assert "--compile-flag=--iree-opt-const-eval=false" in result["cause"]
    assert any("many-constants" in hint for hint in result["hints"])
