"""All that this source needs of JAX's private modules: it sees each run of an executable, with the jaxpr behind it.

JAX's C++ dispatch would hide every call but the first, so it is denied its shortcuts while the hooks are in place.
"""

import contextlib
import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeVar
from unittest import mock
from weakref import WeakKeyDictionary

import jax
import numpy as np

import harness.sources.tracing.overrides  # noqa: F401  (it adds to JAX's cache keys, which must not change mid-test)
from harness.core import dtypes
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Stage, Verdict
from harness.core.trial import Arrays
from harness.sources.tracing.skeleton import is_key, without_key_type


def _changed(what: object) -> UsageError:
    return UsageError(
        f"shadowing hooks into private modules that are not as expected in jax {jax.__version__}: {what}. "
        "Install a jax from constraints.txt, or update harness/sources/shadow/jax_adapter.py"
    )


try:
    from jax._src import callback, config, core, pjit, source_info_util, util
    from jax._src.interpreters import partial_eval, pxla
    from jax._src.lax import lax

    from harness.sources.shadow.without_callbacks import CallbackRemoval
except ImportError as error:
    raise _changed(error) from None

Made = TypeVar("Made")

# What a test may switch on to watch or to limit itself.
_NOT_FOR_US = {
    **dict.fromkeys(("jax_disable_jit", "jax_no_tracing", "jax_no_execution", "eager_constant_folding"), False),
    **dict.fromkeys(("jax_debug_nans", "jax_debug_infs", "jax_debug_key_reuse", "jax_enable_checks"), False),
    **dict.fromkeys(("jax_log_compiles", "jax_explain_cache_misses", "jax_check_tracer_leaks"), False),
}
_NEEDED = {
    pjit: ("_resolve_and_lower", "_get_fastpath_data", "config"),
    pxla: ("MeshComputation", "MeshExecutable", "ExecuteReplicated", "batched_device_put"),
    config: ("config_states", "abstract_mesh_context_manager"),
    core: ("ClosedJaxpr", "Jaxpr", "ShapedArray", "eval_jaxpr", "eval_context", "physical_aval", "closed_call_p"),
    callback: ("pure_callback_impl", "io_callback_impl"),
    partial_eval: ("TracebackScope",),
    util: ("test_event_listener",),
    source_info_util: ("reset_name_stack",),
    lax: ("_convert_element_type",),
}
_NO_RESULTS = "it returns no array"
_NEEDS_PYTHON = "it calls back into Python for a value, as pure_callback and io_callback do"
_NEEDED_SLOTS = {"_local_devices", "has_host_callbacks", "mut", "name", "__weakref__"}


@dataclass(frozen=True)
class _Lowered:
    """It holds no ClosedJaxpr: JAX keeps a lowering for as long as that lives, so neither would ever be freed."""

    name: str
    jaxpr: Any
    constants: Sequence[Any]
    donated: Sequence[bool]
    settings: Mapping[Any, Any]


class _CallbackCount:
    with_results = 0

    @classmethod
    def counting(cls, run: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*arguments: Any, **keywords: Any) -> Any:
            cls.with_results += bool(keywords["result_avals"])
            return run(*arguments, **keywords)

        return counted


@dataclass(eq=False)
class Program:
    """What one executable computes, as a function of plain arrays: a key is its data, and a float0 is left out."""

    name: str
    signature: str = ""
    obstacle: str | None = None  # why it cannot be captured
    _lowered: Any = None
    lacks_callbacks: bool = False  # whether some were left out, which only print or raise
    with_its_callbacks: "Program | None" = None  # what a call counts as if it reaches one whose results are read
    exports: dict[Any, Any] = field(default_factory=dict)  # kept here, to be freed when JAX frees the executable

    @property
    def computes_nothing(self) -> bool:
        """As where an eager jvp works on the empty tangent of an integer."""
        return self.obstacle == _NO_RESULTS

    def as_run_by(self, on_xla: Callable[[], list[Any]]) -> tuple["Program", list[Any]]:
        """Makes the call. Returns the program that it turned out to be, and its results."""
        if self.with_its_callbacks is None:
            return self, on_xla()
        before, results = _CallbackCount.with_results, on_xla()
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # the test gets that error when it reads a result
            jax.block_until_ready(results)
        return self if _CallbackCount.with_results == before else self.with_its_callbacks, results

    @cached_property
    def _inputs(self) -> dict[int, Any]:
        return _that_hold_data(self._lowered.jaxpr.in_avals)

    @cached_property
    def _outputs(self) -> dict[int, Any]:
        return _that_hold_data(self._lowered.jaxpr.out_avals)

    @cached_property
    def call_bytes(self) -> int:
        """Of the arguments, the constants and the results."""
        constants = [variable.aval for variable in self._lowered.jaxpr.constvars]
        avals = [*self._inputs.values(), *self._outputs.values(), *_that_hold_data(constants).values()]
        return sum(math.prod(each.shape) * each.dtype.itemsize for each in map(core.physical_aval, avals))

    def placeholders(self) -> tuple[np.ndarray, ...]:
        """Arguments of the right types, which take no memory."""
        avals = map(core.physical_aval, self._inputs.values())
        return tuple(np.broadcast_to(np.zeros((), each.dtype), each.shape) for each in avals)

    def function(self) -> Callable[..., Any]:
        jaxpr, constants = self._lowered.jaxpr, self._lowered.constants

        def program(*arrays: Any) -> list[Any]:
            given = dict(zip(self._inputs, arrays, strict=True))
            arguments = [_as_typed(given.get(position), aval) for position, aval in enumerate(jaxpr.in_avals)]
            results = core.eval_jaxpr(jaxpr, constants, *arguments)
            return [without_key_type(results[position]) for position in self._outputs]

        donated = [number for number, position in enumerate(self._inputs) if self._lowered.donated[position]]
        return jax.jit(program, donate_argnums=donated) if donated else program

    def as_when_called(self, export: Callable[[], Made]) -> Made:
        """Under JAX's settings as they were then. Our callers stay out of the locations: other tests share them."""
        with _with_settings(self._lowered.settings), partial_eval.TracebackScope():
            return export()

    def copies_of(self, arguments: Sequence[Any]) -> tuple[np.ndarray, ...]:
        own = arguments[len(arguments) - len(self._lowered.donated) :]  # hoisted constants come first
        with jax.transfer_guard("allow"):
            return tuple(_on_host(own[position], core.physical_aval(aval)) for position, aval in self._inputs.items())

    def in_place_of(self, results: Sequence[Any], values: Arrays) -> list[Any]:
        """XLA's results with other values: of the same types, weak or not, and on the same device."""
        replaced = list(results)
        with jax.transfer_guard("allow"):
            for position, value in zip(self._outputs, values, strict=True):
                old = without_key_type(results[position])
                if (value.dtype, value.shape) != (old.dtype, old.shape):
                    given, wanted = (dtypes.describe(each.dtype, each.shape) for each in (value, old))
                    raise StageError(Verdict.MISMATCH, Stage.RUN, f"the device returned {given} for {wanted}")
                devices = list(old.sharding.device_set)
                new = pxla.batched_device_put(old.aval, old.sharding, [value], devices, old.committed, enable_x64=True)
                replaced[position] = _as_typed(new, results[position].aval) if is_key(results[position]) else new
        return replaced


@contextlib.contextmanager
def _with_settings(settings: Mapping[Any, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for state, value in settings.items():
            if state.value is not value:
                stack.callback(state.set_local, state.swap_local(value))
        yield


def _settings(read: Callable[[Any], Any]) -> dict[Any, Any]:
    settings = {state: _NOT_FOR_US.get(name, read(state)) for name, state in config.config_states.items()}
    return settings | {config.abstract_mesh_context_manager: read(config.abstract_mesh_context_manager)}


@contextlib.contextmanager
def unnoticed() -> Iterator[None]:
    """For our own work, which may come in the midst of a test: outside its traces, its settings and its counts."""
    with (
        _with_settings(_settings(lambda state: state.get_global())),
        core.eval_context(),
        source_info_util.reset_name_stack(),
        jax.transfer_guard("allow"),
        mock.patch.object(util, "test_event_listener", None),
        warnings.catch_warnings(action="ignore"),  # a test may turn them into errors
    ):
        yield


def _is_deleted(value: Any) -> bool:
    return isinstance(value, jax.Array) and value.is_deleted()


def _on_host(argument: Any, aval: Any) -> np.ndarray:
    """JAX itself refuses an argument that was deleted, unless the program has no use for it."""
    if _is_deleted(argument):
        return np.zeros(aval.shape, aval.dtype)
    return np.array(without_key_type(argument), aval.dtype, order="C")


def _as_typed(data: Any, aval: Any) -> Any:
    if data is None:
        return np.zeros(aval.shape, jax.dtypes.float0)
    if is_key(aval):
        return jax.random.wrap_key_data(data, impl=aval.dtype._impl)
    return lax._convert_element_type(data, aval.dtype, weak_type=True) if aval.weak_type else data


def _that_hold_data(avals: Sequence[Any]) -> dict[int, Any]:
    return {position: aval for position, aval in enumerate(avals) if aval.dtype != jax.dtypes.float0}


def _obstacle(executable: Any, lowered: _Lowered) -> str | None:
    if len(executable._local_devices) > 1:
        return "it runs on several devices"
    avals = [*lowered.jaxpr.in_avals, *lowered.jaxpr.out_avals]
    if executable.mut or not all(isinstance(aval, core.ShapedArray) for aval in avals):
        return "it takes or returns something other than arrays, such as a mutable reference or a token"
    for aval in map(core.physical_aval, _that_hold_data(avals).values()):
        if not dtypes.is_supported(aval.dtype):
            return f"the element type {aval.dtype} cannot cross the runtime boundary"
    return None if _that_hold_data(lowered.jaxpr.out_avals) else _NO_RESULTS


def _with_own_constants(value: Any, done: dict[int, Any]) -> Any:
    """A jaxpr with copies of the arrays that it closes over, at any depth. The test may donate or change its own."""
    if type(value) is tuple:
        members = tuple(_with_own_constants(each, done) for each in value)
        return value if all(new is old for new, old in zip(members, value, strict=True)) else members
    if not isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        return value
    if id(value) not in done:
        done[id(value)] = value
        if isinstance(value, core.ClosedJaxpr):
            inner = _with_own_constants(value.jaxpr, done)
            if value.consts or inner is not value.jaxpr:
                done[id(value)] = core.ClosedJaxpr(inner, list(map(_copy, value.consts)))
        else:
            steps = [_step_with_own_constants(step, done) for step in value.eqns]
            if any(new is not old for new, old in zip(steps, value.eqns, strict=True)):
                done[id(value)] = value.replace(eqns=steps)
    return done[id(value)]


def _step_with_own_constants(step: Any, done: dict[int, Any]) -> Any:
    params = {name: _with_own_constants(value, done) for name, value in step.params.items()}
    return step if all(params[name] is value for name, value in step.params.items()) else step.replace(params=params)


def _copy(constant: Any) -> Any:
    is_plain = isinstance(constant, jax.Array | np.ndarray) and isinstance(constant.dtype, np.dtype)
    return np.array(constant) if is_plain and not _is_deleted(constant) else constant


def _program(executable: Any, lowered: _Lowered | None) -> Program:
    if lowered is None:
        return Program(executable.name, obstacle="it was not compiled here from a function, so there is none to export")
    signature = f"{lowered.jaxpr.in_avals} -> {lowered.jaxpr.out_avals}"
    if obstacle := _obstacle(executable, lowered):
        return Program(lowered.name, signature, obstacle)
    with jax.transfer_guard("allow"):
        own = _with_own_constants(core.ClosedJaxpr(lowered.jaxpr, lowered.constants), {})
    removal, refused = CallbackRemoval(), Program(lowered.name, signature, _NEEDS_PYTHON)
    if executable.has_host_callbacks:
        with unnoticed(), _with_settings(lowered.settings):
            own = removal.of(own)
        if not removal.removed_any:
            return refused
    kept = _Lowered(lowered.name, own.jaxpr, own.consts, lowered.donated, lowered.settings)
    return Program(lowered.name, signature, None, kept, removal.removed_any, refused if removal.has_stand_ins else None)


class _LetsPythonDispatch:
    """JAX's config for its dispatch, which under no_tracing takes any call that reaches Python for a new trace.

    A real one is still refused where it starts.
    """

    no_tracing = SimpleNamespace(value=False)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := getattr(config, name))
        return value


# It gets a function that gives the program, the arguments, and a function that runs them on XLA. It returns results.
Observer = Callable[[Callable[[], Program], Sequence[Any], Callable[[], list[Any]]], list[Any]]


def _check_private_names() -> None:
    missing = [
        f"{each.__name__}.{name}" for each, names in _NEEDED.items() for name in names if not hasattr(each, name)
    ]
    if not missing:
        missing += _NEEDED_SLOTS - set(pxla.ExecuteReplicated.__slots__)
        missing += {"jaxpr", "name", "donated_invars"} - set(inspect.signature(pjit._resolve_and_lower).parameters)
        members = [
            (pxla.MeshExecutable, ("create_cpp_call", "unsafe_call")),
            *((state, ("swap_local", "set_local", "get_global")) for state in _settings(lambda _: None)),
            (jax.eval_shape(jax.random.key, 0).dtype, ("_impl",)),
        ]
        missing += {name for owner, names in members for name in names if not hasattr(owner, name)}
    if missing:
        raise _changed(f"there is no {', '.join(sorted(missing))}")


@contextlib.contextmanager
def hooked(observer: Observer) -> Iterator[None]:
    _check_private_names()
    lower, compile_, execute = pjit._resolve_and_lower, pxla.MeshComputation.compile, pxla.ExecuteReplicated.__call__
    origins: WeakKeyDictionary[Any, _Lowered] = WeakKeyDictionary()  # of lowerings, and of their executables
    programs: WeakKeyDictionary[Any, Program] = WeakKeyDictionary()

    def noting_lower(*arguments: Any, **keywords: Any) -> Any:
        lowering = lower(*arguments, **keywords)
        if lowering not in origins:
            closed, settings = keywords["jaxpr"], _settings(lambda state: state.value)
            origins[lowering] = _Lowered(
                keywords["name"], closed.jaxpr, closed.consts, keywords["donated_invars"], settings
            )
        return lowering

    def noting_compile(lowering: Any, *arguments: Any, **keywords: Any) -> Any:
        executable = compile_(lowering, *arguments, **keywords)
        if lowering in origins:
            origins[executable.unsafe_call] = origins[lowering]
        return executable

    def observed_execute(executable: Any, *arguments: Any) -> list[Any]:
        def program() -> Program:
            if executable not in programs:
                programs[executable] = _program(executable, origins.get(executable))
            return programs[executable]

        return observer(program, arguments, lambda: execute(executable, *arguments))

    with (
        mock.patch.object(pjit, "_resolve_and_lower", noting_lower),
        mock.patch.object(pjit, "_get_fastpath_data", lambda *_, **__: None),
        mock.patch.object(pjit, "config", _LetsPythonDispatch()),
        mock.patch.object(pxla.MeshComputation, "compile", noting_compile),
        mock.patch.object(pxla.MeshExecutable, "create_cpp_call", lambda *_, **__: None),
        mock.patch.object(pxla.ExecuteReplicated, "__call__", observed_execute),
        mock.patch.object(callback, "pure_callback_impl", _CallbackCount.counting(callback.pure_callback_impl)),
        mock.patch.object(callback, "io_callback_impl", _CallbackCount.counting(callback.io_callback_impl)),
    ):
        jax.clear_caches()  # what has run already has its shortcuts
        yield
