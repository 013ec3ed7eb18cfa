import copy
import functools
import subprocess
from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import harness
from harness import (
    IREE,
    Program,
    StageError,
    UsageError,
    f32,
    i32,
    i64,
    kernel,
    like,
    named_constant,
    store_global,
    u32,
)
from harness.backends.devices import BUILT_IN

Params = namedtuple("Params", "x b")
ONES = np.ones((3, 4), np.float32)
PARAMS = Params(jnp.full((3, 4), 4.0), ONES)
X = np.array([1, -2, 3], np.float32)


class TrivialKernel(Program):
    _params = PARAMS
    _x = PARAMS.x

    def get_params(self):
        return self._params

    def run(self, multiplier=like(PARAMS.x)):
        self._x = self._linear(multiplier, self._params.x, self._params.b)
        return self._x

    def set_params(self, new_params=like(PARAMS)):
        store_global(self._params, new_params)

    @kernel
    def _linear(m, x, b):
        return m * x + b


def text_of(program):
    return str(Program.get_mlir_module(program))


@pytest.mark.parametrize("device", ["cpu", "vmvx", "vulkan"])
def test_state_lasts_across_calls_and_instances_share_none(device, target):
    target(device)
    first = Program.compile(TrivialKernel, device)
    second = TrivialKernel()
    assert first.run(2 * ONES)[0, 0] == 9
    assert second.run(multiplier=jnp.ones((3, 4)))[0, 0] == 5
    assert first.run(ONES)[0, 0] == 10
    assert first.set_params(Params(ONES, -ONES)) is None
    assert first.get_params().b[0, 0] == -1 and second.get_params().b[0, 0] == 1


def test_the_printed_module_pipes_into_the_stock_compiler(tmp_path):
    text = text_of(TrivialKernel())
    assert "module @trivial_kernel" in text and "func.func @run(" in text and "func.func private @_linear(" in text
    assert text.count('"util.global"') == 2  # _x is an alias
    subprocess.run(["iree-compile", "-", *BUILT_IN["vmvx"].flags, "-o", tmp_path / "m.vmfb"], input=text.encode())
    command = ["iree-run-module", f"--module={tmp_path / 'm.vmfb'}", "--function=run", "--input=3x4xf32=2"]
    assert "9 9 9 9" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_other_names_of_iree_jax(tmp_path):
    instance = TrivialKernel(import_only=True)
    info = Program.get_info(instance)
    assert info.class_info.export_name == "trivial_kernel" and info is not Program.get_info(TrivialKernel())
    assert [name for name, _ in info.class_info.export_functions] == ["get_params", "run", "set_params"]
    binary = IREE.compile_program(instance, backends=["vmvx"])
    assert binary.run(ONES).to_host()[0, 0] == 5
    assert [each.to_host()[0, 0] for each in binary.get_params()] == [5, 1]
    Program.get_compiled_artifact(instance).save(tmp_path / "m.vmfb")
    assert b"IREE" in (tmp_path / "m.vmfb").read_bytes() and b"IREE" in binary.compiled_artifact


@pytest.mark.parametrize(
    "name, options, expected",
    [("MyProgram", {}, "my"), ("FFT", {}, "f_f_t"), ("KvCache", {}, "kv_cache"), ("A", {"export_name": "Foo"}, "Foo")],
)
def test_the_name_of_the_module(name, options, expected):
    assert text_of(type(name, (Program,), {}, **options)).startswith(f"module @{expected} ")


ZEROS, DOUBLES = np.zeros(3, np.float32), np.zeros(3)
TWO_OR_MORE_ROWS = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b,3", constraints=["b>=2"]), np.float32)


class Base(Program):
    _total = ZEROS.copy()

    def add(self, x=like(X)):
        self._total = self._total + x
        return self._total


class Everything(Base):
    _cache = {"k": ZEROS, "v": ZEROS, "steps": 0, "name": "cache"}  # noqa: RUF012
    _blank = Program.export_global(X + 1, export_name="blank")
    _words = Program.export_global(np.array([2**31, 2**32 - 1], np.uint32), initialize=True)
    _rows = Program.export_global(jax.ShapeDtypeStruct((-1, 3), np.float32))
    _activation = staticmethod(jnp.abs)
    width = 3

    def add(self, x=like(X)):
        return super().add(self._twice(x))

    def _twice(self, x):
        return 2 * x

    def remember(self, k=X):
        self._cache = {**self._cache, "k": k, "steps": self._cache["steps"] + 1}
        store_global(self._cache["v"], -k)
        return self._cache["k"], self._cache["v"], self._cache["steps"]

    def swap(self):
        self._total, self._blank = self._blank, self._total
        store_global(self._total, self._total + jnp.ones(self.width))
        return self._total, self._blank

    def wrap(self, step=u32[""]):
        self._words = self._words + step
        return self._words

    def keep(self, rows=like(TWO_OR_MORE_ROWS)):
        self._rows = rows

    def keep_one(self, row=like(X)):
        self._rows = row[None]

    def kept(self):
        return self._rows

    def compile(self, x=like(DOUBLES)):
        return self.apply(self.apply(x, self._activation, 2), jnp.negative, times=1)

    @kernel
    def apply(x, function, times):
        return sum(function(x) for _ in range(times))

    @functools.partial(kernel, static_argnums=1)
    def main(x=like(X), power=2.0):
        return x ** int(power)


@pytest.fixture(scope="module", params=["cpu", "vmvx", "vulkan"])
def everything(request, target):
    target(request.param)
    return Program.compile(Everything, request.param)


def equal(got, wanted):
    np.testing.assert_equal(got, wanted)


def test_inheritance_helpers_and_uninitialised_globals(everything):
    equal(everything.add(X), 2 * X)
    equal(everything.swap(), (np.ones(3), 2 * X))
    assert '"blank$0"' in text_of(Everything)


def test_a_tree_with_one_array_twice_and_a_python_number(everything):
    everything.remember(X)
    equal(everything.remember(X), (X, -X, 2))


def test_unsigned_state(everything):
    equal(everything.wrap(2), [2**31 + 2, 1])


def test_kernels_with_static_arguments_and_as_entry_points(everything):
    equal(everything.compile(X.astype(np.float64)), -2 * abs(X))  # as wide as its example was
    equal(everything.main(X), X * X)


def test_state_of_open_size(everything):
    with pytest.raises(UsageError, match=r"reads _rows.*store a value to it first"):
        everything.kept()
    everything.keep(np.tile(X, (4, 1)))
    equal(everything.kept(), np.tile(X, (4, 1)))
    everything.keep_one(X)
    equal(everything.kept(), X[None])
    with pytest.raises(UsageError, match=r"Everything.keep\(rows\) refused.*b>=2"):
        everything.keep(X[None])


@pytest.mark.parametrize(
    "call, complaint",
    [
        (lambda p: p.add(), "needs a value for 'x'"),
        (lambda p: p.add(X, X), r"takes \(x\)"),
        (lambda p: p.add(X[:2]), r"Everything.add: x must be f32\[3\], not f32\[2\]"),
        (lambda p: p.add(X.astype(np.int32)), r"must be f32\[3\], not i32\[3\]"),
        (lambda p: p.wrap(-1), r"must be u32\[\]"),
    ],
)
def test_a_wrong_call_is_refused(everything, call, complaint):
    with pytest.raises(UsageError, match=complaint):
        call(everything)


def test_state_is_out_of_reach_from_outside():
    instance = TrivialKernel()
    assert Everything().width == 3  # a number that nothing stores to is no state
    with pytest.raises(AttributeError, match="lives in the compiled module"):
        instance._x  # noqa: B018
    with pytest.raises(AttributeError, match="only a Program's exported methods"):
        instance._x = ONES
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(instance)


def test_state_that_was_lost_does_not_start_again_silently():
    instance = Program.compile(Base, "vmvx")
    instance.add(X)
    Program.get_info(instance).runner.session.close()
    with pytest.raises(StageError, match="state was lost"):
        instance.add(X)


def test_helpers_are_shared_only_if_they_are_the_same():
    class Helpers(Program):
        def first(self, x=like(X)):
            return self._clip(x)

        def second(self, x=like(X)):
            return self._clip(x) + 1

        def third(self, x=like(i32["2"])):
            return self._clip(x)

        @kernel
        def _clip(x):
            return jnp.where(x > 0, x, 0)

    assert text_of(Helpers).count("func.func private") == 4  # _clip and _where, for two types
    instance = Program.compile(Helpers, "vmvx")
    equal((instance.second(X), instance.third([-1, 5])), ([2, 1, 4], [0, 5]))


def test_a_spec_keeps_64_bits():
    class Wide(Program):
        _n = Program.export_global(i64[""])

        def bump(self):
            self._n = self._n + 2**40
            return self._n

    assert Wide().bump() == 2**40


def test_named_constants_in_a_program():
    def program(second):
        class Named(Program):
            def a(self):
                return named_constant("w", X)

            def b(self):
                return named_constant("w", second)

        return Named

    equal(harness.Module(text_of(program(X))).substitute(w=-X).constants, {"w": -X})
    with pytest.raises(UsageError, match="'w' has two different values"):
        program(-X)()


def changes_in_place(self):
    self._tree["w"] = X


STORES = {
    r"_tree\['w'\], which is f32\[3\].*wrong shape, f32\[2\]": lambda self: setattr(self, "_tree", {"w": X[:2]}),
    r"_n, which is i32\[\].*wrong dtype, f32\[\]": lambda self: setattr(self, "_n", self._n / 2),
    r"_n, which is i32\[\].*wrong dtype": lambda self: setattr(self, "_n", 0.5),
    r"_tree\['w'\].*wrong dtype, f16": lambda self: store_global(self._tree["w"], X.astype(np.float16)),
    "_tree: its structure is": lambda self: setattr(self, "_tree", {"v": X}),
    "_n.*None is not an array": lambda self: setattr(self, "_n", None),
    "_fixed: it was exported with mutable=False": lambda self: setattr(self, "_fixed", X),
    "self._tre, which is not a global.*Did you mean '_tree'": lambda self: setattr(self, "_tre", X),
    "store_global needs a global": lambda self: store_global(self._n + 1, 1),
    "stores to _n inside": lambda self: lax.cond(self._n > 0, lambda: setattr(self, "_n", 1), lambda: None),
    "changes self._tree in place": changes_in_place,
}


@pytest.mark.parametrize("complaint", STORES)
def test_a_wrong_store_is_refused_at_trace_time_by_name(complaint):
    class Wrong(Program):
        _n = np.int32(0)
        _tree = {"w": X}  # noqa: RUF012
        _fixed = Program.export_global(X.copy(), mutable=False)
        store = STORES[complaint]

    with pytest.raises(UsageError, match=f"Wrong.store.*{complaint}"):
        Wrong()


@pytest.mark.parametrize(
    "body, complaint",
    [
        ({"run": lambda self, x, y=like(X): x}, r'def run\(self, x=Program.like\(f32\["3,4"\]\), y=...\):'),
        ({"run": lambda self, rate=0.5: rate}, r"def run\(self, rate=Program.like\(0.5\)\):"),
        ({"run": kernel(lambda x: x)}, r'def run\(x=Program.like\(f32\["3,4"\]\)\):'),
        ({"run": lambda: 1}, "needs a self parameter"),
        ({"run": lambda self, *xs: 1}, "only have positional parameters"),
        ({"_a": (ZEROS, ZEROS), "_b": ZEROS}, r"_b is the same array as _a\[0\] and _a\[1\]"),
        ({"_a": X, "_b": Program.export_global(ZEROS, export_name="_a")}, "two globals are exported as '_a'"),
    ],
)
def test_a_wrong_class_is_told_what_to_write(body, complaint):
    with pytest.raises(TypeError, match=complaint) as raised:
        type("Wrong", (Program,), body)()
    assert isinstance(raised.value, UsageError)


def test_sizes_that_must_agree_are_checked_before_the_device_is_called():
    class Sum(Program):
        def add(self, x=like(f32["n"]), y=like(f32["n"])):
            return x + y

    with pytest.raises(UsageError, match=r"Sum.add\(x, y\) refused inputs of shapes \(3,\), \(2,\)"):
        Program.compile(Sum, "vmvx").add(X, X[:2])
