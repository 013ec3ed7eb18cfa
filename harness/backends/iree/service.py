"""The runtime worker. It imports neither JAX nor the compiler, so it works on a host with only the runtime."""

import contextlib
import hashlib
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import iree.runtime as rt
import numpy as np
from iree._runtime_libs import version as runtime_version

from harness.backends.iree.archive import providers_of
from harness.backends.iree.buffers import copy_on_device, to_device, to_host
from harness.backends.iree.chips import read_chip
from harness.backends.iree.leftovers import Leftovers
from harness.backends.process import wire
from harness.core.machine import Processor, this_processor
from harness.core.size_limits import is_huge
from harness.core.timing import run_figures, steady_seconds
from harness.core.values import identical, raw_bytes


@dataclass(frozen=True)
class Loaded:
    device: Any
    module: Any
    context: Any
    is_cpu: bool

    def arguments(self, inputs: list[np.ndarray]) -> Any:
        arguments = rt.VmVariantList(len(inputs))
        for array in inputs:
            arguments.push_ref(to_device(self.device, array))
        return arguments

    def arguments_in_place_of(self, inputs: list[Any]) -> Any:
        """Each input is replaced by its digest once it is on the device, so that no second copy of all is held."""
        arguments = rt.VmVariantList(len(inputs))
        for position in range(len(inputs)):
            arguments.push_ref(to_device(self.device, inputs[position]))
            inputs[position] = _digest(inputs[position])
        return arguments

    def downloaded(self, values: Any) -> list[np.ndarray]:
        return [to_host(self.device, values.get_as_object(i, rt.HalBufferView)) for i in range(len(values))]

    def changed(self, arguments: Any, inputs: list[np.ndarray]) -> list[int]:
        views = (arguments.get_as_object(i, rt.HalBufferView) for i in range(len(inputs)))
        return [i for i, view in enumerate(views) if not _is_still(to_host(self.device, view), inputs[i])]

    def invoke(self, name: str, arguments: Any) -> Any:
        function = self.module.lookup_function(name)
        if function is None:
            raise LookupError(f"the compiled module has no function @{name}")
        results = rt.VmVariantList(0)
        self.context.invoke(function, arguments, results)
        return results


@dataclass(frozen=True)
class Opened:
    device: Any
    name: str


class RuntimeService:
    """Holds one loaded module in each slot that the parent names."""

    def __init__(self) -> None:
        self._instance = rt.VmInstance()
        self._devices: dict[tuple[str, int | None], Opened] = {}
        self._loaded: dict[str, Loaded] = {}
        self._leftovers: dict[str, Leftovers] = {}
        self._kept: dict[int, tuple[Any, Any]] = {}  # results with their devices, by number
        self._load_seconds = 0.0
        self._last_call: tuple[Loaded, list[np.ndarray], Any] | None = None

    def _open(self, driver: str, index: int | None) -> Opened:
        if (driver, index) not in self._devices:
            self._devices[driver, index] = _opened(driver, index)
        return self._devices[driver, index]

    def probe(self, driver: str, index: int | None) -> str:
        """Opens the device and returns its name."""
        if driver not in rt.query_available_drivers():
            raise LookupError(f"this build of the IREE runtime has no {driver} driver")
        cards = _cards(driver)
        if (index or 0) >= len(cards):
            raise LookupError(f"the {driver} driver finds {len(cards)} device(s), so there is no card {index or 0}")
        return self._open(driver, index).name

    def machine(self) -> tuple[Processor, str]:
        """Its CPU, and the release of its runtime."""
        return this_processor(), runtime_version.VERSION

    def chip(self, driver: str, index: int | None) -> str:
        return read_chip(driver, index or 0)

    def load(self, slot: str, driver: str, index: int | None, artifact: bytes, parameters: Sequence[Any] = ()) -> None:
        """A parameter is its name, with an array or the path of the archive that holds it."""
        if slot in self._leftovers:
            self._leftovers.pop(slot).wipe()
        self._loaded.pop(slot, None)
        device = self._open(driver, index).device
        self._leftovers[slot] = Leftovers(device)
        started = time.perf_counter()
        module = rt.VmModule.copy_buffer(self._instance, artifact)
        imports = [rt.create_hal_module(self._instance, device)]
        if parameters:
            imports.append(rt.create_io_parameters_module(self._instance, *providers_of(parameters)))
        context = rt.VmContext(self._instance, [*imports, module])
        self._loaded[slot] = Loaded(device, module, context, driver.startswith("local"))
        self._load_seconds = time.perf_counter() - started

    def call(self, slot: str, function: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        loaded = self._loaded[slot]
        self._last_call = None  # frees its buffers first
        arguments = loaded.arguments_in_place_of(inputs) if is_huge(inputs) else loaded.arguments(inputs)
        self._last_call = loaded, inputs, arguments
        results = loaded.invoke(function, arguments)
        if slot in self._leftovers:
            self._leftovers[slot].keep(results)
        return loaded.downloaded(results)

    def call_keeping(
        self, slot: str, function: str, inputs: Sequence[Any], kept: Sequence[Any], released: Sequence[int]
    ) -> list[Any]:
        """An input may be the number of a kept result. The call gets a copy of it, so that it never changes."""
        loaded, numbers, arguments = self._loaded[slot], dict(kept), rt.VmVariantList(len(inputs))
        for number in released:
            self._kept.pop(number, None)
        for each in inputs:
            is_kept = isinstance(each, int)
            arguments.push_ref(
                copy_on_device(*self._kept[each], loaded.is_cpu) if is_kept else to_device(loaded.device, each)
            )
        results = loaded.invoke(function, arguments)
        views = [results.get_as_object(i, rt.HalBufferView) for i in range(len(results))]
        self._kept.update((number, (loaded.device, views[i])) for i, number in numbers.items())
        return [view.shape if i in numbers else to_host(loaded.device, view) for i, view in enumerate(views)]

    def kept_result(self, number: int) -> np.ndarray:
        return to_host(*self._kept[number])

    def overwritten(self) -> list[int]:
        assert self._last_call
        (loaded, inputs, arguments), self._last_call = self._last_call, None
        return loaded.changed(arguments, inputs)

    def time_call(
        self, slot: str, function: str, inputs: list[np.ndarray], budget: float, whole: bool
    ) -> dict[str, float]:
        """By metric. An invocation returns only when the device is done, so it needs no further wait."""
        if whole:
            return self._time_round_trip(slot, function, inputs, budget)
        loaded = self._loaded[slot]
        arguments = loaded.arguments(inputs)
        results = loaded.invoke(function, arguments)
        is_spoiling = bool(loaded.changed(arguments, inputs))

        def restore() -> None:
            nonlocal arguments
            if is_spoiling:  # as a call does that is given an argument to write its result over
                arguments = loaded.arguments(inputs)

        return {
            "load_seconds": self._load_seconds,
            **run_figures(lambda: loaded.invoke(function, arguments), budget, prepare=restore),
            "upload_seconds": steady_seconds(lambda: loaded.arguments(inputs), budget / 10),
            "download_seconds": steady_seconds(lambda: loaded.downloaded(results), budget / 10),
        }

    def _time_round_trip(self, slot: str, function: str, inputs: list[np.ndarray], budget: float) -> dict[str, float]:
        """The mean of whole calls, transfers included. A total of many calls has the slow ones in it too."""
        # Until a large block has been freed, as it soon is in any application, glibc gives every result's pages back
        # to the system, and faulting them in again can cost more than the call.
        np.empty(30 * 2**20, np.uint8)
        loaded = self._loaded[slot]
        seconds = steady_seconds(
            lambda: loaded.downloaded(loaded.invoke(function, loaded.arguments(inputs))), budget, statistics.fmean
        )
        return {"load_seconds": self._load_seconds, "call_seconds": seconds}


def _digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(raw_bytes(array).data).digest()


def _is_still(array: np.ndarray, before: np.ndarray | bytes) -> bool:
    return _digest(array) == before if isinstance(before, bytes) else identical(array, before)


def _opened(driver: str, index: int | None) -> Opened:
    """Vulkan's default is the first card that IREE can use, which need not be the first that it lists."""
    hal, cards = rt.get_driver(driver), _cards(driver)
    if index is None and driver != "vulkan":
        return Opened(hal.create_default_device(), cards[0]["name"])
    *preferred, last = cards if index is None else [cards[index]]
    for card in preferred:
        with contextlib.suppress(RuntimeError, ValueError, IndexError, NotImplementedError):
            return Opened(hal.create_device(card), card["name"])
    return Opened(hal.create_device(last), last["name"])


def _cards(driver: str) -> list[dict[str, Any]]:
    return rt.get_driver(driver).query_available_devices()


if __name__ == "__main__":
    wire.serve(RuntimeService())
