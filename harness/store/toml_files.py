"""Reads TOML as editors really save it, and checks its tables against types."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from harness.core.errors import NewerFormat, UsageError, unknown_name
from harness.core.text import decode_text
from harness.store.limited import read_limited

MAX_TOML_BYTES = 8 * 2**20

_Value = TypeVar("_Value")
_TOML_TYPES = {
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


def read_toml_text(path: Path, most_bytes: int = MAX_TOML_BYTES) -> str:
    text = decode_text(read_limited(path, most_bytes, "split it"))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path, most_bytes: int = MAX_TOML_BYTES) -> dict[str, Any]:
    try:
        return tomllib.loads(read_toml_text(path, most_bytes))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def read_versioned_toml(path: Path, newest: int, most_bytes: int = MAX_TOML_BYTES) -> dict[str, Any]:
    document = read_toml(path, most_bytes)
    if converted(document.get("format", newest), float, f"{path}: format") > newest:
        raise NewerFormat(path, document["format"], newest)
    return document


def converted(value: Any, kind: type[_Value], where: str) -> _Value:
    """The value as that type, or a UsageError that starts with `where`. A table may have no key that its type lacks."""
    keys = [field.encode_name for field in getattr(msgspec.inspect.type_info(kind), "fields", ())]
    if keys and isinstance(value, Mapping):
        for key in sorted(value.keys() - set(keys)):
            raise UsageError(f"{where}: {unknown_name('key', key, keys)}")
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at ")
        key = path.strip("`$.")
        raise UsageError(f"{where}{': ' if key[:1].isalpha() else ''}{key}{_in_toml_words(problem)}") from None


def _in_toml_words(problem: str) -> str:
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f": it has no {missing[1]}; add a line {missing[1]} = ..."
    if problem.endswith("of length >= 1"):
        return " must not be empty"
    if types := re.fullmatch(r"Expected `(.*)`, got `(.*)`", problem):
        wanted = [_TOML_TYPES.get(name, name) for name in types[1].split(" | ") if name != "null"]
        return f" must be {' or '.join(wanted)}, not {_TOML_TYPES.get(types[2], types[2])}"
    return f": {problem}"
