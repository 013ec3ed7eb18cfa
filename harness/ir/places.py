"""Finds the lines of the user's Python that an op came from."""

import linecache
import re
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import harness
from harness.ir import mlir

_PACKAGE = Path(harness.__file__).parent
_PYTHONS_OWN = (sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"))
_MOST_FRAMES = 8
_JAXS_OWN_SCOPE = re.compile(r"p?jit\(.*\)|\w+\(\)|.*->.*|while|body|cond|closed_call|checkpoint|branch_\d+_fun")


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str = ""

    @property
    def is_the_users(self) -> bool:
        path = Path(self.file)
        if path.is_relative_to(_PACKAGE):
            return path.is_relative_to(_PACKAGE / "cases")
        is_library = "site-packages" in path.parts or self.file.startswith(_PYTHONS_OWN)
        return not is_library and self.file != "-" and not self.file.startswith("<frozen")

    @property
    def position(self) -> str:
        path = Path(self.file)
        return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{self.line}"

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return self.position + (f" in {self.function}" if self.function else "")


def _frames(location: Any, function: str = "") -> Iterator[Frame]:
    """The innermost comes first."""
    kind = type(location).__name__
    if kind == "CallSiteLoc":
        yield from _frames(location.callee)
        yield from _frames(location.caller)
    elif kind == "NameLoc":
        yield from _frames(location.child_loc, location.name_str.rpartition(".")[2])
    elif kind == "FusedLoc":
        yield from (frame for first in location.locations[:1] for frame in _frames(first))
    elif kind == "FileLineColLoc":
        yield Frame(location.filename, location.start_line, function)


def call_stack(operation: Any, calls: Sequence[Any] | None = None) -> list[Frame]:
    """With the frames of the calls that lead to its function: those given, innermost first, or else the first found."""
    frames: list[Frame] = []
    for each in (operation, *(first_calls(operation) if calls is None else calls)):
        own = list(_frames(each.location))
        frames += [frame for frame in own if frame not in frames]  # a stack may reach beyond its function
    return frames


def first_calls(operation: Any) -> Iterator[Any]:
    """The first call of its function, then the first call of that call's function, and so on."""
    seen = set()
    while True:
        while operation.name != "func.func" and operation.parent is not None:
            operation = operation.parent
        if operation.parent is None or (name := mlir.symbol_name(operation)) in seen:
            return
        seen.add(name)
        calls = (each for each in mlir.walk(operation.parent) if each.name == "func.call")
        if (operation := next((each for each in calls if mlir.callee(each) == name), None)) is None:
            return
        yield operation


def scope(location: Any) -> str:
    """The path of jax.named_scope around an op, such as encoder/layer_3. Flax and Equinox name their modules so."""
    kind = type(location).__name__
    if kind == "CallSiteLoc":
        return "/".join(filter(None, (scope(location.caller), scope(location.callee))))
    if kind != "NameLoc":
        return ""
    *names, _ = location.name_str.split("/")
    return "/".join(name for name in names if not _JAXS_OWN_SCOPE.fullmatch(name)) or scope(location.child_loc)


def shown_frames(frames: Sequence[Frame]) -> list[Frame]:
    """The user's own. If there are none, those of the libraries outside JAX."""
    return [frame for frame in frames if frame.is_the_users] or [frame for frame in frames if _is_of_a_package(frame)]


def place_lines(frames: Sequence[Frame]) -> tuple[str, ...]:
    """The frames as a failure shows them."""
    if not (shown := shown_frames(frames)):
        return ()
    first, *callers = shown[:_MOST_FRAMES]
    return (f"at {first}" + (f": {first.code}" if first.code else ""), *(f"   {frame}" for frame in callers))


def _is_of_a_package(frame: Frame) -> bool:
    parts = Path(frame.file).parts
    return "site-packages" in parts and not {"jax", "harness", "_pytest", "pluggy"} & set(parts)
