"""Programs: modules with several entry points and state. Every call of a scenario is checked, then the final state."""

import functools
from importlib.util import find_spec
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from harness import Program, f32, i32, lazy, named_constant, scenario, u8


def normal(seed, *shape, scale=1.0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(np.float32)


class Counter(Program):
    _count = np.int32(0)

    def add(self, amount=Program.like(i32[""])):
        self._count = self._count + amount
        return self._count

    def reset(self):
        self._count = 0


@scenario(Counter, ir={"stablehlo": "CHECK: module @counter\nCHECK: func.func @add\nCHECK: func.func @reset"})
def counter(program):
    assert [program.add(amount) for amount in (1, 2, -7)] == [1, 3, -4]
    program.reset()
    assert program.add(5) == 5


class ByteCounters(Program):
    _counts = np.array([200, 255], np.uint8)

    def add(self, amount=Program.like(u8[""])):
        self._counts = self._counts + amount
        return self._counts


@scenario(ByteCounters)
def byte_counters(program):
    assert program.add(2).tolist() == [202, 1]


class Params(NamedTuple):
    x: np.ndarray
    b: np.ndarray


PARAMS = Params(np.full((3, 4), 4, np.float32), np.ones((3, 4), np.float32))


class TrivialKernel(Program):
    _params = PARAMS
    _x = PARAMS.x  # the same array, so the same global

    def get_params(self):
        return self._params

    def set_params(self, params=Program.like(PARAMS)):
        Program.store_global(self._params, params)

    def run(self, multiplier=Program.like(PARAMS.x)):
        self._x = self._linear(multiplier, self._params.x, self._params.b)
        return self._x

    @Program.kernel
    def _linear(m, x, b):
        return m * x + b


@scenario(TrivialKernel, ir={"stablehlo": "CHECK: module @trivial_kernel\nCHECK: func.func @run"})
def parameter_tree(program):
    program.get_params()
    result = program.run(normal(0, 3, 4))
    assert (program.get_params().x == result).all()
    program.set_params(Params(normal(1, 3, 4), normal(2, 3, 4)))
    program.get_params()
    program.run(normal(3, 3, 4))


class Fibonacci(Program):
    _previous = np.array([0, 2], np.int32)
    _current = np.array([1, 1], np.int32)

    def advance(self):
        self._previous, self._current = self._current, self._previous + self._current
        return self._current


@scenario(Fibonacci)
def state_copied_between_globals(program):
    assert [program.advance()[0] for _ in range(6)] == [1, 2, 3, 5, 8, 13]


class Arithmetic(Program):
    def multiply(self, xx=Program.like(f32["n"]), yy=Program.like(f32["n"])):
        return xx * yy

    @Program.kernel
    def scale(x=Program.like(f32["2,3"])):
        return x * named_constant("scale", np.float32(3))

    def totals(self, x=Program.like(f32["2,3"])):
        return {"rows": self._total(x, axis=1), "columns": self._total(self.scale(x), axis=0)}

    @Program.kernel(static_argnames="axis")
    def _total(x, axis):
        return x.sum(axis)


@scenario(Arithmetic)
def methods_and_kernels(program):
    for length in (1, 7):
        program.multiply(normal(0, length), normal(1, length))
    program.scale(normal(2, 2, 3))
    program.totals(normal(3, 2, 3))


@scenario(Arithmetic, raises="Input shapes do not match")
def method_with_unequal_sizes(program):
    program.multiply(normal(0, 3), normal(1, 2))


class Spectrum(Program):
    def fft(self, signal=Program.like(f32["1,512"])):
        return self._fft(signal)

    @Program.kernel
    def _fft(signal):
        return jnp.fft.rfft(signal, 512, axis=1)


@scenario(Spectrum)
def fft_program(program):
    tone = np.sin(2 * np.pi * 5 * np.arange(512) / 512).astype(np.float32)[None]
    assert np.abs(program.fft(tone)).argmax() == 5
    program.fft(normal(0, 1, 512))


class Log(Program):
    _rows = Program.export_global(f32["n,4"])

    def start(self, rows=Program.like(f32["m,4"])):
        self._rows = rows

    def append(self, rows=Program.like(f32["m,4"])):
        self._rows = jnp.concatenate([self._rows, rows])
        return self._rows.sum(axis=0)


@scenario(Log)
def state_that_grows(program):
    program.start(normal(0, 2, 4))
    program.append(normal(1, 3, 4))
    program.append(normal(2, 1, 4))


VOCABULARY, WIDTH, CONTEXT = 32, 16, 12


class Decoder(Program):
    """One attention layer, which decodes a token at a time from a cache of keys and values."""

    _weights = Program.export_global(
        {
            "embedding": normal(0, VOCABULARY, WIDTH),
            "positions": normal(1, CONTEXT, WIDTH),
            "projections": normal(2, 3, WIDTH, WIDTH, scale=WIDTH**-0.5),
            "output": normal(3, WIDTH, VOCABULARY, scale=WIDTH**-0.5),
        },
        initialize=True,
        mutable=False,
    )
    _keys = np.zeros((CONTEXT, WIDTH), np.float32)
    _values = np.zeros((CONTEXT, WIDTH), np.float32)
    _length = np.int32(0)

    def decode(self, token=Program.like(i32[""])):
        weights, position = self._weights, self._length
        x = weights["embedding"][token] + weights["positions"][position]
        query, key, value = x @ weights["projections"]
        self._keys = lax.dynamic_update_index_in_dim(self._keys, key, position, 0)
        self._values = lax.dynamic_update_index_in_dim(self._values, value, position, 0)
        self._length = position + 1
        return (x + self._attend(query, self._keys, self._values, self._length)) @ weights["output"]

    def restart(self):
        self._length = 0

    @Program.kernel
    def _attend(query, keys, values, length):
        scores = jnp.where(jnp.arange(CONTEXT) < length, keys @ query / WIDTH**0.5, -1e9)
        return jax.nn.softmax(scores) @ values


@scenario(Decoder)
def kv_cache_decoder(program):
    first = logits = program.decode(3)
    for _ in range(CONTEXT - 1):
        logits = program.decode(np.int32(logits.argmax()))
    program.restart()
    assert (program.decode(3) == first).all()  # what is left in the cache is masked


@functools.cache
def optimizer():
    import optax  # slow to import, and only one scenario needs it

    return optax.adam(1e-2)


LAYERS = [
    {"w": normal(seed, inputs, outputs, scale=inputs**-0.5), "b": np.zeros(outputs, np.float32)}
    for seed, (inputs, outputs) in enumerate([(4, 16), (16, 1)])
]


def mlp(layers, x):
    hidden, last = layers
    return jnp.tanh(x @ hidden["w"] + hidden["b"]) @ last["w"] + last["b"]


class Trainer(Program):
    _layers = LAYERS
    _optimizer_state = lazy(lambda: optimizer().init(LAYERS))

    def step(self, x=Program.like(f32["32,4"]), y=Program.like(f32["32,1"])):
        loss, self._layers, self._optimizer_state = self._step(self._layers, self._optimizer_state, x, y)
        return loss

    def predict(self, x=Program.like(f32["32,4"])):
        return mlp(self._layers, x)

    @Program.kernel
    def _step(layers, state, x, y):
        loss, gradients = jax.value_and_grad(lambda trained: jnp.mean((mlp(trained, x) - y) ** 2))(layers)
        updates, state = optimizer().update(gradients, state)
        return loss, jax.tree.map(jnp.add, layers, updates), state


@scenario(Trainer, marks=pytest.mark.skipif(not find_spec("optax"), reason="needs optax: the extra [frameworks]"))
def mlp_trained_with_optax(program):
    batches = normal(10, 100, 32, 4)
    losses = [program.step(x, np.sin(x[:, :1]) + x[:, 1:2] / 2) for x in batches]
    assert np.mean(losses[-10:]) < losses[0] / 10
    program.predict(batches[0])
