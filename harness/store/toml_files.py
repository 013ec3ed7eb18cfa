"""Reads TOML as editors really save it, and checks its tables against types."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import msgspec.inspect
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from harness.core.errors import NewerFormat, UsageError, unknown_name
from harness.core.outcome import Stage, Verdict
from harness.core.text import decode_text
from harness.oracle.known_issues import FAULTS, RULES_FORMAT, Rule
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


def read_toml_text(path: Path) -> str:
    text = decode_text(read_limited(path, MAX_TOML_BYTES, "split it"))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_toml_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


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


_Text = Annotated[str, msgspec.Meta(min_length=1)]
_Texts: Any = _Text | Annotated[list[_Text], msgspec.Meta(min_length=1)]
_LIST_KEYS = ("case", "device", "stage", "verdict")


class _RulesFile(msgspec.Struct):
    format: float = RULES_FORMAT
    issue: list[dict[str, Any]] | dict[str, Any] = []


def read_rules(path: Path, devices: Iterable[str]) -> list[Rule]:
    return parse_rules(read_toml(path), devices, path)


def parse_rules(document: Mapping[str, Any], devices: Iterable[str], path: Path = Path("rules")) -> list[Rule]:
    version = converted(document.get("format", RULES_FORMAT), float, f"{path}: format")
    if version != RULES_FORMAT:
        raise NewerFormat(path, document["format"], RULES_FORMAT)
    tables = converted(document, _RulesFile, str(path)).issue
    if isinstance(tables, dict):
        raise UsageError(f"{path}: start each rule with [[issue]], in double brackets")
    rules = []
    for number, table in enumerate(tables, 1):
        where = f"{path}: rule {number}"
        lists = {key: _as_list(key, table[key], where) for key in _LIST_KEYS if key in table}
        rules.append(converted(table | lists, Rule, where))
        try:
            _check_meaning(rules[-1], list(devices))
        except UsageError as error:
            raise UsageError(f"{where}: {error}") from None
    return rules


def _as_list(key: str, value: Any, where: str) -> list[str]:
    given = converted(value, _Texts, f"{where}: {key}")
    texts = [given] if isinstance(given, str) else given
    return texts if key == "case" else [text.strip().lower() for text in texts]


def _check_meaning(rule: Rule, devices: list[str]) -> None:
    failures = [verdict for verdict in Verdict if verdict.is_failure]
    for kind, given, valid in (
        ("stage", rule.stage, list(Stage)),
        ("verdict", rule.verdict, failures),
        ("fault", (rule.fault,), FAULTS),
    ):
        for name in set(given) - set(valid):
            raise unknown_name(kind, name, valid)
    for pattern in rule.device:
        if not any(fnmatchcase(device, pattern.partition(":")[0]) for device in devices):
            raise unknown_name("device", pattern, devices)
    try:
        re.compile(rule.message)
        SpecifierSet(rule.iree), SpecifierSet(rule.jax)
    except re.error as error:
        raise UsageError(f"message is not a regular expression: {error}") from None
    except InvalidSpecifier as error:
        raise UsageError(f'{error}; write a version range such as ">=3.10,<3.15"') from None
