from harness.ir.rewrites import power
from harness.run import workarounds
from harness.run.rewrite_fault import Culprit
from harness.tools.fuzz.compositions import compose
from harness.tools.fuzz.fuzzer import Fuzzer
from harness.tools.fuzz.programs import RandomProgram, Value


def test_compositions_depend_on_the_seed_alone_and_vary():
    programs = [compose(1, number) for number in range(60)]
    assert programs[:3] == [compose(1, number) for number in range(3)] != [compose(0, number) for number in range(3)]
    assert len({op for program in programs for op, _ in program.ops}) > 40
    assert {0, 1, 3, "n", "n - 1"} <= {dim for program in programs for value in program.values for dim in value.dims}
    sources = "".join(program.source("f") for program in programs)
    assert all(word in sources for word in ("fori_loop", "while_loop", "lax.scan", "lax.cond", "zeros_like"))
    assert any(len(program.statements) > len(program.ops) for program in programs)  # a pair


def test_seeded_compositions_are_right_with_the_workarounds(command, tmp_path):
    words = ("--seed=2", "--programs=4", "--seconds=800", "--device=cpu", "--config=workarounds,O2+workarounds")
    status, output = command("fuzz", *words, "-o", tmp_path)
    assert status == 0 and "of 8 runs, 8 pass" in output


def test_a_bug_that_is_planted_in_a_rewrite_is_reported_as_ours(engine, target, tmp_path, monkeypatch):
    squares = RandomProgram((Value("x0", "f32", (9,)), Value("v1", "f32", (9,), "power", "lax.pow(x0, x0 * 0 + 2)")))
    monkeypatch.setattr(power, "_is_whole", lambda number: number < -9)
    told = []
    fuzzer = Fuzzer(engine, [target("cpu", rewrites=("*",))], tmp_path, told.append)
    fuzzer.run(lambda *_: squares, seed=0, programs=1)
    workarounds._rewritten.cache_clear()
    assert [finding.culprit for finding in fuzzer.findings] == [Culprit.REWRITE]
    assert "the harness's rewrite power" in told[0]
