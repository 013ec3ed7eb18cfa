"""Reads TOML as editors really save it."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.core.text import decode_text
from harness.oracle.known_issues import Rule, parse_rules
from harness.store.limited import read_limited

MAX_TOML_BYTES = 8 * 2**20


def read_toml_text(path: Path) -> str:
    data = read_limited(path, MAX_TOML_BYTES, "split it")
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path} is not UTF-8 (line {line}); save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_toml_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def read_rules(path: Path, devices: Iterable[str]) -> list[Rule]:
    document = read_toml(path)
    try:
        return parse_rules(document, devices)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
