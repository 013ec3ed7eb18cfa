"""Calls a folder that `harness ship` wrote. It needs only NumPy and IREE's runtime: pip install iree-base-runtime

    from load import load  # or: from harness import load

    model = load("dist")
    logits = model.forward(tokens)

IREE checks neither the sizes of arguments nor the types of weights, and a CPU does not check its code, so this does.
"""

import ast
import collections
import functools
import hashlib
import json
import operator
import os
import platform
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import iree.runtime as rt
import ml_dtypes  # noqa: F401  (IREE's runtime brings it, and it teaches NumPy names such as bfloat16)
import numpy as np

if __name__ == "harness.shipped.loader":
    from harness.core.errors import UsageError
else:

    class UsageError(ValueError):  # type: ignore[no-redef]
        """Bad input. The message names the cause and the fix."""


SHIP_FORMAT = 1
MANIFEST = "manifest.json"

Entry = Mapping[str, Any]  # a part of the manifest
_RUNTIME_ERRORS = (RuntimeError, ValueError, IndexError, NotImplementedError)


def load(
    folder: str | os.PathLike[str],
    *,
    weights: str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]] | None = None,
    threads: int | None = None,
    verify: bool = True,
) -> "Shipped":
    """Opens a folder that `harness ship` wrote, to call its functions in this process.

    It needs only NumPy and IREE's runtime. The folder has a copy of it, `load.py`, for where harness is not installed.

    Args:
        folder: The folder, with its `manifest.json`.
        weights: A `.safetensors` or `.irpa` file to use in place of the shipped weights. It must have the same names,
            shapes and dtypes. Nothing was judged on its values. If the folder has several files of weights, a
            dictionary gives a new file for some of them, as in `{"weights-2.irpa": "critic.safetensors"}`.
        threads: How many threads a CPU uses. The default is the number that the folder was shipped with.
        verify: Whether to compare the binaries and the weights with their hashes, which reads the whole of each.

    Returns:
        An object with an attribute for each case, which is called like the function without its weights.

    Raises:
        UsageError: If a file is missing or has changed, or this machine lacks the device or the CPU's features. Also
            if `weights` does not fit, or is left out although the weights were made up from specs.
    """
    return Shipped(Path(folder).expanduser(), weights, threads, verify)


class Shipped:
    """A shipped folder, as `load` returns it. `shipped.NAME` or `shipped["NAME"]` is one of its cases.

    A case is a function, or for a scenario an instance of its Program. A folder of one case can be called itself.

    Attributes:
        manifest: The content of `manifest.json`.
    """

    def __init__(self, folder: Path, weights: Any, threads: int | None, verify: bool) -> None:
        self.manifest = _read_manifest(folder)
        try:
            target, modules = self.manifest["target"], self.manifest["modules"]
            check_machine(target)
            files = _Files(folder, self.manifest["files"], _replacements(modules, weights), verify)
            device = _Device(target, threads or target["threads"])
            binaries = {name: _Binary(entry, files, device) for name, entry in modules.items()}
            self._members = _members(binaries)
        except (KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{folder / MANIFEST} is damaged ({error!r}); copy it again") from None
        self._cases = list(dict.fromkeys(entry["case"] for entry in modules.values()))

    def __getitem__(self, name: str) -> Any:
        if name not in self._members:
            raise KeyError(f"nothing called {name!r} was shipped; the folder has {', '.join(self._members)}")
        return self._members[name]

    def __getattr__(self, name: str) -> Any:
        members = vars(self).get("_members", {})
        if name in members:
            return members[name]
        if len(members) == 1 and not name.startswith("_") and hasattr(only := next(iter(members.values())), name):
            return getattr(only, name)  # a method of its only Program
        raise AttributeError(f"nothing called {name!r} was shipped; the folder has {', '.join(members)}")

    def __call__(self, *arguments: object, **named: object) -> Any:
        """Calls the folder's only case.

        Args:
            *arguments: As its function takes them, without the weights and the static ones.
            **named: The same, by name.
        """
        if len(self._cases) != 1:
            raise UsageError(f"the folder has several cases; call one by its name: {', '.join(self._cases)}")
        return self[self._cases[0]](*arguments, **named)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __dir__(self) -> list[str]:
        return ["manifest", *self._members]


def _members(binaries: Mapping[str, "_Binary"]) -> dict[str, Any]:
    """Each binary by its name, and the variants of a case together by the case's."""
    members: dict[str, Any] = {}
    variants: dict[str, list[_Binary]] = collections.defaultdict(list)
    for name, binary in binaries.items():
        if "state" in binary.entry:
            members[name] = Instance(binary)
        else:
            members[name] = Function([binary])
            variants[binary.entry["case"]].append(binary)
    return {case: Function(group) for case, group in variants.items() if case not in members} | members


def _number(text: str) -> float:
    """Another program that saves the manifest may write a size of 3 as 3.0."""
    return int(value) if (value := float(text)).is_integer() else value


def _read_manifest(folder: Path) -> Entry:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes(), parse_float=_number)
        is_newer = manifest["format"] > SHIP_FORMAT
    except OSError as error:
        raise UsageError(
            f"cannot read {folder / MANIFEST}: {error.strerror}. Give a folder from `harness ship`"
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder / MANIFEST} is damaged, or not from `harness ship` ({error!r:.100})") from None
    if is_newer:
        raise UsageError(
            f"{folder / MANIFEST} has format {manifest['format']}, and this reads up to format {SHIP_FORMAT}; "
            "upgrade harness, or use the folder's own load.py"
        )
    return manifest


def architecture(name: str) -> str:
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name.lower(), name.lower())


def check_machine(target: Entry) -> None:
    """Code for a newer CPU would end the process with an illegal instruction."""
    if not target["cpu"]:
        return
    built_for, here = f"{target['cpu']} ({target['architecture']})", architecture(platform.machine())
    if here != target["architecture"]:
        raise UsageError(f"these binaries are for {built_for}, and this machine is {here}; ship them again for it")
    if lacking := [name for name in target["needs"] if not _has_feature(name, here)]:
        raise UsageError(
            f"these binaries are for {built_for}, and this CPU lacks {', '.join(lacking)}; "
            "ship them again with --cpu and the name of an older CPU"
        )


def _has_feature(name: str, machine: str) -> bool:
    """By Linux's name for it. NumPy asks the CPU itself, about the most common ones. What nobody can tell counts."""
    asked = getattr(np._core._multiarray_umath, "__cpu_features__", {})  # type: ignore[attr-defined]
    if (known := asked.get(name.upper().replace("_", ""))) is not None:
        return bool(known)
    key, file = "flags" if machine == "x86_64" else "Features", Path("/proc/cpuinfo")
    lines = file.read_text().splitlines() if file.exists() else []
    listed = next((line.split() for line in lines if line.startswith(key)), None)
    return listed is None or name in listed


def _replacements(modules: Entry, given: Any) -> dict[str, Path]:
    """The file that stands in for each of the folder's files of weights, as `load` was asked."""
    names: dict[str, set[str]] = collections.defaultdict(set)
    for each in (each for module in modules.values() for each in module["weights"].values()):
        names[each["file"]].update(each["values"])
    if given is not None and not names:
        raise UsageError("these binaries read no weights, so weights= would change nothing. Ship with harness.weights")
    if isinstance(given, str | os.PathLike):
        counts = collections.Counter(name for held in names.values() for name in held)
        for name in (name for name, count in counts.items() if count > 1):
            files = [file for file, held in names.items() if name in held]
            raise UsageError(
                f"{' and '.join(files)} each hold a weight {name!r} of their own, so one file cannot stand for them. "
                f"Say which it replaces, as in weights={{{files[0]!r}: {os.fspath(given)!r}}}"
            )
        given = dict.fromkeys(names, given)
    given = {} if given is None else given
    if not (isinstance(given, Mapping) and all(isinstance(each, str | os.PathLike) for each in given.values())):
        raise UsageError("weights= takes the path of a file, or a dictionary of paths. Save arrays to a file first")
    for file in given.keys() - names.keys():
        raise UsageError(f"the folder has no weights called {file!r}; it has {', '.join(names)}")
    for name, module in modules.items():
        if module.get("made_up_weights") and not any(each["file"] in given for each in module["weights"].values()):
            raise UsageError(f"{name} was shipped with specs for weights, so its values are made up; give weights=")
    return {file: Path(path).expanduser() for file, path in given.items()}


class _Files:
    """Each is checked and opened once, for all the binaries that use it."""

    def __init__(self, folder: Path, listed: Entry, replacements: Mapping[str, Path], verify: bool) -> None:
        self._folder, self._listed, self._replacements, self._verify = folder, listed, replacements, verify
        self._indices: dict[Path, Any] = {}

    def path(self, name: str) -> Path:
        path, listed = self._folder / name, self._listed[name]
        if not path.is_file():
            raise UsageError(f"{path} is missing; copy the whole folder again")
        if (size := path.stat().st_size) != listed["bytes"]:
            problem = f"has {size:,} bytes, and was shipped with {listed['bytes']:,}: it is truncated, or another file"
        elif self._verify and sha256_of(path) != listed["sha256"]:
            problem = "has changed since it was shipped, as its hash shows"
        else:
            return path
        raise UsageError(f"{path} {problem}. Copy it again, or to use other weights, give them as weights=")

    def provider(self, scope: str, entry: Entry) -> Any:
        other = self._replacements.get(entry["file"])
        path = other or self._folder / entry["file"]
        if path not in self._indices:
            self._indices[path] = _index(other or self.path(entry["file"]))
        held, header = dict(self._indices[path].items()), _header(path)
        for name, wanted in entry["values"].items():
            if name not in held:
                raise UsageError(f"{path} lacks the weight {name!r}, which is {_described(wanted)}")
            _check_weight(path, name, held[name], header.get(name), wanted)
        return self._indices[path].create_provider(scope)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _index(path: Path) -> Any:
    if path.suffix.lower() not in (".irpa", ".safetensors") or not path.is_file():
        raise UsageError(f"cannot read the weights {path}: give a .safetensors or .irpa file that exists")
    index = rt.ParameterIndex()
    try:
        index.load(str(path), format=path.suffix.lower()[1:])
    except _RUNTIME_ERRORS as error:
        raise UsageError(f"cannot read the weights {path}: it may be truncated or damaged ({error!s:.300})") from None
    return index


def _header(path: Path) -> Entry:
    """That of a safetensors file, of which IREE keeps only where each entry lies."""
    if path.suffix.lower() != ".safetensors":
        return {}
    with path.open("rb") as file:
        return dict(json.loads(file.read(int.from_bytes(file.read(8), "little"))))


def _check_weight(path: Path, name: str, stored: Any, in_header: Entry | None, wanted: Entry) -> None:
    if not (in_header or stored.metadata):  # IREE's own tools record no types, so only the size can be checked
        if stored.length != wanted["bytes"]:
            raise UsageError(
                f"{path}: the weight {name!r} has {stored.length} bytes, which are no {_described(wanted)}"
            )
        return
    try:
        found = in_header or json.loads(stored.metadata.partition(b":")[2])  # an archive's, after its version
        dtype, shape = found["dtype"], list(found["shape"])
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{path}: {name!r} has no recorded dtype and shape, so it could be misread") from None
    is_same_type = dtype in (wanted["dtype"], wanted["safetensors_dtype"])
    if not is_same_type or shape != wanted["shape"] or stored.length != wanted["bytes"]:
        what = "shape" if is_same_type else "dtype"
        raise UsageError(f"{path}: the weight {name!r} has the wrong {what}: {dtype}{shape}, not {_described(wanted)}")


def _described(value: Entry) -> str:
    return f"{value['dtype']}[{', '.join(map(str, value['shape']))}]"


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """A result that stays on its device, so that handing it to the next call costs no transfer.

    It never changes. Anything else that you do with it, such as `np.asarray`, reads it as a NumPy array.

    Attributes:
        shape: Its shape.
        dtype: Its dtype.
    """

    def __init__(self, shape: Sequence[int], dtype: np.dtype, home: object, held: Any, read: Callable[[], Any]) -> None:
        self.shape, self.dtype = tuple(shape), dtype
        self._home, self._held, self._read = home, held, read
        self._value: np.ndarray | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._value is None:
            self._value = self._read()
            self._value.flags.writeable = False  # a change would not reach the device
        return np.array(self._value, dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        # So `state += 1` makes a new array, as it does in JAX.
        if any(isinstance(each, DeviceArray) for each in options.get("out", ())):
            del options["out"]
        arrays = [np.asarray(each) if isinstance(each, DeviceArray) else each for each in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return len(self.shape) if name == "ndim" else getattr(np.asarray(self), name)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __index__(self) -> int:
        return operator.index(np.asarray(self))

    def __reduce__(self) -> Any:
        return np.array(self).__reduce__()

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)})"


class _Device:
    def __init__(self, target: Entry, threads: int | None) -> None:
        self.instance, self._is_cpu = rt.VmInstance(), target["driver"].startswith("local")
        try:
            self.hal = _opened(target["driver"], threads)
        except _RUNTIME_ERRORS as error:
            raise UsageError(
                f"these binaries are for {target['device']}, and IREE cannot open such a device here: {error!s:.300}"
            ) from None

    def argument(self, array: Any, wanted: Entry, may_change: bool) -> Any:
        """IREE may give two results one buffer, so a call that writes over a resident argument gets a copy of it."""
        memory, usage = rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT
        if not (isinstance(array, DeviceArray) and array._home is self and all(array.shape)):
            data = _packed(np.asarray(array), wanted["bits"])
            buffer = self.hal.allocator.allocate_buffer_copy(memory, usage, self.hal, data)
        elif not may_change:
            return array._held
        elif self._is_cpu:
            buffer = self.hal.allocator.allocate_buffer_copy(memory, usage, self.hal, self._bytes(array._held))
        else:
            buffer = self._copied(array._held, memory, usage)
        return rt.HalBufferView(buffer, array.shape, wanted["element_type"])

    def result(self, view: Any, wanted: Entry, stays: bool) -> Any:
        dtype, shape = np.dtype(wanted["dtype"]), view.shape

        def read() -> np.ndarray:
            if not all(shape):
                return np.empty(shape, dtype)
            return _unpacked(self._bytes(view).copy(), wanted["bits"], int(np.prod(shape))).view(dtype).reshape(shape)

        return DeviceArray(shape, dtype, self, view, read) if stays else read()

    def _bytes(self, view: Any) -> np.ndarray:
        """A device's own memory may not be mappable."""
        memory = rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE
        usage = rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED
        buffer = view.get_buffer() if self._is_cpu else self._copied(view, memory, usage)
        return np.asarray(buffer.map().asarray([view.byte_length], np.dtype(np.uint8)))

    def _copied(self, view: Any, memory: Any, usage: Any) -> Any:
        source, semaphore = view.get_buffer(), self.hal.create_semaphore(0)
        copy = self.hal.allocator.allocate_buffer(memory, usage, source.byte_length())
        done = rt.HalFence.create_at(semaphore, 1)
        self.hal.queue_copy(source, copy, rt.HalFence.create_at(semaphore, 0), done)
        done.wait()
        return copy


def _opened(driver: str, threads: int | None) -> Any:
    if not (threads and driver == "local-task"):
        return rt.get_driver(driver).create_default_device()
    # A driver reads this flag as it is made, and get_driver would give one that was made earlier.
    rt.flags.parse_flags(f"--task_topology_group_count={threads}")
    try:
        return rt._binding.create_hal_driver(driver).create_default_device()
    finally:
        rt.flags.parse_flags("--task_topology_group_count=0")


def _packed(array: np.ndarray, bits: int) -> np.ndarray:
    """NumPy gives a 4-bit element a whole byte, and IREE packs two in one, low bits first."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if bits >= 8:
        return data
    return np.packbits(np.unpackbits(data[:, None], axis=1, count=bits, bitorder="little"), bitorder="little")


def _unpacked(data: np.ndarray, bits: int, count: int) -> np.ndarray:
    if bits >= 8:
        return data
    each_bit = np.unpackbits(data, bitorder="little")[: count * bits]
    return np.packbits(each_bit.reshape(-1, bits), axis=1, bitorder="little")


class _Binary:
    """It is loaded at its first call, since that may lay out all its weights anew."""

    def __init__(self, entry: Entry, files: _Files, device: _Device) -> None:
        self.entry, self.device, self._path = entry, device, files.path(entry["binary"])
        self._data = self._path.read_bytes()
        self._providers = [files.provider(scope, each) for scope, each in entry["weights"].items()]
        self._loaded: tuple[Any, Any] | None = None
        self.lock = threading.RLock()

    def _load(self) -> tuple[Any, Any]:
        instance = self.device.instance
        try:
            module = rt.VmModule.copy_buffer(instance, self._data)
            imports = [rt.create_hal_module(instance, self.device.hal)]
            imports += [rt.create_io_parameters_module(instance, *self._providers)] if self._providers else []
            return module, rt.VmContext(instance, [*imports, module])
        except _RUNTIME_ERRORS as error:
            raise UsageError(
                f"IREE cannot load {self._path}; is its runtime the release in {MANIFEST}? {error!s:.500}"
            ) from None

    def invoke(self, name: str, arrays: Sequence[Any], may_stay: bool = True) -> list[Any]:
        function, device = self.entry["functions"][name], self.device
        arguments, results = rt.VmVariantList(len(arrays)), rt.VmVariantList(0)
        with self.lock:
            module, context = self._loaded = self._loaded or self._load()
            for array, wanted in zip(arrays, function["arguments"], strict=True):
                if wanted["used"]:
                    arguments.push_ref(device.argument(array, wanted, wanted["donated"]))
            context.invoke(module.lookup_function(name), arguments, results)
            return [
                device.result(results.get_as_object(i, rt.HalBufferView), wanted, may_stay and wanted["resident"])
                for i, wanted in enumerate(function["results"])
            ]


class Function:
    """A shipped function. Of several binaries it calls the one for the arguments' sizes, and pads them for a bucket."""

    def __init__(self, binaries: Sequence[_Binary]) -> None:
        self._binaries = sorted(binaries, key=lambda each: each.entry.get("bucket", {}).get("edge", 0))

    def __call__(self, *arguments: object, **named: object) -> Any:
        fitting, refusals = [], []
        for binary in self._binaries:
            try:
                fitting.append((binary, *self._accepted(binary.entry, arguments, named)))
            except UsageError as error:
                refusals.append(error)
            if fitting and "bucket" in binary.entry:
                break
        if not fitting:
            others = f" (nor do they fit the {len(refusals) - 1} other binaries of this case)" * (len(refusals) > 1)
            raise UsageError(f"{self._binaries[0].entry['case']}: {refusals[-1]}{others}")
        if len(fitting) > 1:
            names = ", ".join(repr(Path(each[0].entry["binary"]).stem) for each in fitting)
            raise UsageError(f"several binaries take these arguments; choose one, as in shipped[NAME], from {names}")
        binary, arrays, sizes = fitting[0]
        name, function = next(iter(binary.entry["functions"].items()))
        if bucket := binary.entry.get("bucket"):
            padded = [_padded(*each) for each in zip(arrays, function["arguments"], strict=True)]
            pairs = zip(binary.invoke(name, padded, may_stay=False), bucket["results"], strict=True)
            outputs = [whole[(*(slice(_value(size, sizes)) for size in shape), ...)] for whole, shape in pairs]
        else:
            outputs = binary.invoke(name, arrays)
        return _assembled(function["result_tree"], iter(outputs))

    @staticmethod
    def _accepted(entry: Entry, arguments: Sequence[Any], named: Entry) -> tuple[list[Any], dict[str, int]]:
        function, bucket = next(iter(entry["functions"].values())), entry.get("bucket")
        arrays, wanted = _arrays(function, arguments, named), function["arguments"]
        constraints, fixed = function["constraints"], dict(function["fixed_sizes"])
        if bucket:
            wanted = [{**each, "shape": shape} for each, shape in zip(wanted, bucket["arguments"], strict=True)]
            constraints = [*bucket["constraints"], f"{bucket['size']} <= {bucket['edge']}"]
            del fixed[bucket["size"]]
        return arrays, _sizes(wanted, [each.shape for each in arrays], constraints, fixed)


def _padded(array: Any, wanted: Entry) -> Any:
    if list(array.shape) == wanted["shape"]:
        return array
    whole = np.zeros(wanted["shape"], array.dtype)
    whole[tuple(map(slice, array.shape))] = array
    return whole


class Instance:
    """A shipped Program, in its first state. Its methods are its attributes, also one that is called get_state."""

    def __init__(self, binary: _Binary) -> None:
        self._binary, self._functions = binary, binary.entry["functions"]
        self._shapes: dict[str, tuple[int, ...]] = {}  # of the state whose size is open, once it has a value
        self._methods = [name for name in self._functions if not name.startswith("_")]
        vars(self).update((name, functools.partial(self._method, name)) for name in self._methods)

    def _method(self, name: str, /, *arguments: object, **named: object) -> Any:
        function = self._functions[name]
        return _assembled(function["result_tree"], iter(self._call(name, _arrays(function, arguments, named))))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the Program has no method {name!r}; it has {', '.join(vars(self).get('_methods', ()))}")

    def __call__(self, *_: object, **__: object) -> Any:
        raise UsageError(f"this is a Program; call one of its methods: {', '.join(self._methods)}")

    def _call(self, name: str, arrays: Sequence[Any]) -> list[Any]:
        function = self._functions[name]
        with self._binary.lock:
            for each in (each for each in function["reads"] if each["name"] not in self._shapes):
                raise UsageError(f"{name} reads {each['name']}, whose size is open; store a value to it first")
            shapes = [*(self._shapes[each["name"]] for each in function["reads"]), *(each.shape for each in arrays)]
            sizes = _sizes([*function["reads"], *function["arguments"]], shapes, function["constraints"], {})
            outputs = self._binary.invoke(name, arrays)
            for each in function["writes"]:
                self._shapes[each["name"]] = tuple(_value(size, sizes) for size in each["shape"])
        return outputs

    def _groups(self) -> Sequence[Entry]:
        if not all(group["get"] for group in self._binary.entry["state"]):
            raise UsageError("this binary was built elsewhere, and has no functions that get and set its state")
        return self._binary.entry["state"]

    def get_state(self) -> dict[str, np.ndarray]:
        """Returns what its methods store, by name. `np.savez(file, **state)` saves that."""
        state: dict[str, np.ndarray] = {}
        with self._binary.lock:
            for group in self._groups():
                if all(each["name"] in self._shapes for each in self._functions[group["get"]]["reads"]):
                    state.update(zip(group["names"], self._call(group["get"], []), strict=True))
        return state

    def set_state(self, values: Mapping[str, Any]) -> None:
        """Takes what `get_state` or `np.load` gave. Names that are not given stay as they are."""
        groups = self._groups()
        known = [name for group in groups for name in group["names"]]
        for name in (name for name in values if name not in known):
            raise UsageError(f"the Program has no state called {name!r}; it has {', '.join(known) or 'none'}")
        with self._binary.lock:
            state, calls = {**Instance.get_state(self), **values}, []
            for group in (group for group in groups if any(name in values for name in group["names"])):
                wanted = self._functions[group["set"]]["arguments"]
                arrays = [_as_array(state[each["name"]], each) for each in wanted]
                _sizes(wanted, [each.shape for each in arrays], [], {})  # so that a refusal changes nothing
                calls.append((group["set"], arrays))
            for call in calls:
                self._call(*call)


def _arrays(function: Entry, arguments: Sequence[Any], named: Entry) -> list[Any]:
    trees = dict(function["argument_trees"])
    given = {**dict(zip(trees, arguments, strict=False)), **named}
    if len(arguments) + len(named) != len(trees) or given.keys() != trees.keys():
        raise UsageError(
            f"it takes ({', '.join(trees)}), and was given {len(arguments) + len(named)} argument(s)"
            f"{''.join(f', {name}=' for name in named)}. Weights and static values are in the binary already"
        )
    leaves = [leaf for name, tree in trees.items() for leaf in _leaves(tree, given[name], name)]
    return [_as_array(*each) for each in zip(leaves, function["arguments"], strict=True)]


def _leaves(tree: Any, value: Any, path: str) -> Iterator[Any]:
    """A tree is "array", nothing, or a node with its `kind` and its `children` by key."""
    if tree == "array":
        yield value
    elif tree is not None:
        keys, is_sequence = [key for key, _ in tree["children"]], tree["kind"] in ("list", "tuple")
        if isinstance(value, list | tuple) and tree["kind"] != "dict":
            value = dict(zip(keys, value, strict=True)) if len(value) == len(keys) else None
        elif tree["kind"] == "fields" and not isinstance(value, Mapping):
            value = {key: getattr(value, key) for key in keys if hasattr(value, str(key))}
        needed = [key for key, child in tree["children"] if child is not None]
        if not (isinstance(value, Mapping) and set(needed) <= value.keys() <= set(keys)):
            wanted = f"a list or tuple of {len(keys)}" if is_sequence else f"a dictionary with the keys {keys!s:.300}"
            raise UsageError(f"{path} must be {wanted}")
        for key, child in tree["children"]:
            yield from _leaves(child, value.get(key), f"{path}[{key!r}]")


def _assembled(tree: Any, arrays: Iterator[Any]) -> Any:
    if tree is None or tree == "array":
        return tree and next(arrays)
    members = {key: _assembled(child, arrays) for key, child in tree["children"]}
    if tree["kind"] == "fields" and all(str(key).isidentifier() and key[0] != "_" for key in members):
        return collections.namedtuple("Result", list(members), rename=True)(*members.values())
    return (
        {"list": list, "tuple": tuple}[tree["kind"]](members.values()) if tree["kind"] in ("list", "tuple") else members
    )


def _as_array(value: Any, wanted: Entry) -> Any:
    """Python's numbers and lists take the dtype if they fit it. An array must have it already."""
    dtype = np.dtype(wanted["dtype"])
    try:
        array = value if isinstance(value, DeviceArray) else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{wanted['name']} must be {_described(wanted)}, and is not an array: {error}") from None
    if array.dtype == np.dtype(f"V{dtype.itemsize}") and dtype.kind == "V":  # as np.save leaves a bfloat16
        return array.view(dtype)
    if not hasattr(value, "dtype") and array.dtype.kind in "biufc":
        rounds = "float" in dtype.name and array.dtype.kind != "c"
        if rounds or dtype.kind == "c" or (array.dtype.kind in "biu" and (array.astype(dtype) == array).all()):
            return array.astype(dtype)
    if array.dtype != dtype:
        raise UsageError(f"{wanted['name']} must be {_described(wanted)}, not {array.dtype}; convert it with .astype")
    return array


def _sizes(wanted: Sequence[Entry], shapes: Sequence[Any], constraints: Sequence[str], fixed: Entry) -> dict[str, int]:
    """The value of each named size. Raises UsageError for shapes that the binary was not made for."""

    def refusal(value: Entry, shape: Any, why: str = "") -> UsageError:
        return UsageError(f"{value['name']} must be {_described(value)}{why}, and has the shape {tuple(shape)}")

    sizes, axes = dict(fixed), []
    for value, shape in zip(wanted, shapes, strict=True):
        if len(shape) != len(value["shape"]):
            raise refusal(value, shape)
        axes += [(size, given, value, shape) for size, given in zip(value["shape"], shape, strict=True)]
    named = [(size, given) for size, given, *_ in axes if isinstance(size, str)]
    for _ in range(len(_names(" ,".join(size for size, _ in named) or "0"))):  # each round finds another, or more
        for size, given in named:
            if len(unknown := _names(size) - sizes.keys()) == 1:
                (name,) = unknown
                one, two = (_value(size, {**sizes, name: each}) for each in (1, 2))
                sizes |= {name: 1 + (given - one) // (two - one)} if two != one else {}
    for name, _, size in (
        each.partition("==") for each in constraints
    ):  # JAX writes the right side in the left's place
        if size and name.strip().isidentifier() and _names(size) <= sizes.keys():
            sizes.setdefault(name.strip(), _value(size, sizes))
    found = ", ".join(f"{name}={size}" for name, size in sizes.items())
    for size, given, value, shape in axes:
        if _value(size, sizes) != given:
            raise refusal(value, shape, f" with {found}" * isinstance(size, str))
    for constraint in [*(f"{name} >= 1" for name in sizes.keys() - fixed.keys()), *constraints]:
        if not _value(constraint, sizes):
            raise UsageError(f"the binary is only for {constraint}, and the arguments have {found}")
    return sizes


_OPERATORS: dict[object, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow},
    **{ast.LtE: operator.le, ast.GtE: operator.ge, ast.Eq: operator.eq},
    **{"floordiv": operator.floordiv, "mod": operator.mod, "max": max, "min": min},
}


@functools.cache
def _parsed(text: str) -> ast.expr:
    """A size or a constraint, as JAX writes them."""
    return ast.parse(text.strip().replace("^", "**"), mode="eval").body


@functools.cache
def _names(text: str) -> frozenset[str]:
    nodes = list(ast.walk(_parsed(text)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and node not in called)


def _value(size: Any, sizes: Mapping[str, int]) -> int:
    match size:
        case int():
            return size
        case str():
            return _value(_parsed(size), sizes)
        case ast.Constant(int() as number):
            return number
        case ast.Name(name) if name in sizes:
            return sizes[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, sizes)
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            return int(_OPERATORS[type(sign)](_value(left, sizes), _value(right, sizes)))
        case ast.Call(ast.Name(name), operands):
            return int(_OPERATORS[name](*(_value(each, sizes) for each in operands)))
    raise UsageError(f"the size {ast.unparse(size)} cannot be worked out from the arguments' shapes")
