"""Writes a config into a project's pyproject.toml, and leaves the rest of that file as it was."""

import contextlib
import io
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Array, Comment, Table, Whitespace

from harness.core.atomic import write_atomically
from harness.core.config import BUILT_IN_CONFIGS, DEFAULT_CONFIG, Config
from harness.core.errors import UsageError
from harness.core.text import decode_text, encode_like, in_encoding_of
from harness.store.project import is_a_row_name
from harness.store.toml_files import read_toml, read_toml_text

_TABLES = ("tool", "harness", "configs")


def check_can_write(file: Path, name: str) -> None:
    """Before a search, so that none is made in vain."""
    if not is_a_row_name(name):
        raise UsageError(f"--write {name!r}: a config needs a name of letters, digits, - and _")
    others = [*BUILT_IN_CONFIGS, *(each for each in _rows(file) if each != name)]
    if taken := next((each for each in others if each.lower() == name.lower()), None):
        raise UsageError(f"--write {name}: there is a config called {taken} already; choose another name")
    for path in (file.resolve(), file.resolve().parent):
        if path.exists() and not os.access(path, os.W_OK):
            raise UsageError(f"--write {name}: {path} is read-only")
    _with_config(file, Config(name, ("--a-flag",), rewrites=("*",), threads=1))


def write_config(file: Path, config: Config) -> dict[str, Any] | None:
    """Returns the row of that name that it replaced, if there was one."""
    check_can_write(file, config.name)
    replaced = _rows(file).get(config.name)
    write_atomically(file, _with_config(file, config))
    return replaced


def _with_config(file: Path, config: Config) -> bytes:
    original, text = (file.read_bytes(), read_toml_text(file)) if file.exists() else (b"", "")
    wanted = tomllib.loads(text)
    _configs_in(wanted)[config.name] = row_of(config)
    gap = "" if not text or text.endswith("\n\n") else "\n" if text.endswith("\n") else "\n\n"
    if _reads_as(text + gap + table_text(config), wanted):
        return original + encode_like(original, gap + table_text(config)).removeprefix(encode_like(original, ""))
    document = tomlkit.parse(text)  # the row is there already, or its table is an inline one
    before = tomlkit.dumps(document)
    _set_row(_configs_in(document).setdefault(config.name, tomlkit.inline_table()), row_of(config))
    for edited in _with_the_change(decode_text(original), before, tomlkit.dumps(document)):
        if _reads_as(edited, wanted):
            return in_encoding_of(original, edited)
    raise UsageError(f"{file} is laid out in a way that cannot be edited safely; add the config to it by hand")


def _set_row(own: Any, row: dict[str, Any]) -> None:
    for key in [key for key in own if key not in row]:
        del own[key]
    ending = []  # the comments at a table's end are about what follows it, so new keys go before them
    while isinstance(own, Table) and own.value.body and isinstance(own.value.body[-1][1], Comment | Whitespace):
        ending.append(own.value.body.pop())
    for key, value in row.items():
        if isinstance(old := own.get(key), Array):  # a word that stays keeps its comment
            for position in reversed([position for position, word in enumerate(old) if word not in value]):
                del old[position]
            old.extend(value[len(old) :])
        if own.get(key) != value:
            own[key] = value
    if ending:
        own.value.body.extend(ending[::-1])


def _with_the_change(text: str, before: str, after: str) -> Iterator[str]:
    """The text with only the lines that differ between the other two, at each place where they fit.

    What tomlkit writes is no copy of what it read: it gathers the parts of an array of tables, and has one line end.
    """
    lines, old, new = (list(io.StringIO(each, newline="")) for each in (text, before, after))
    while len(old) > 1 and old[:2] == new[:2]:  # one equal line stays, to place a change that only adds
        del old[0], new[0]
    while len(old) > 1 and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    for at in range(len(lines)):
        here = lines[at : at + len(old)]
        if [each.rstrip("\r\n") for each in here] == [each.rstrip("\n") for each in old]:
            changed = "".join(new).replace("\n", "\r\n" if here[0].endswith("\r\n") else "\n")
            yield "".join([*lines[:at], changed, *lines[at + len(old) :]])


def row_of(config: Config) -> dict[str, Any]:
    export = None if config.export == DEFAULT_CONFIG else config.export
    optional = {
        "rewrites": list(config.rewrites),
        "threads": config.threads,
        "export": export,
        "compiler": config.compiler,
    }
    return {"flags": list(config.flags), **{key: value for key, value in optional.items() if value}}


def table_text(config: Config) -> str:
    table = tomlkit.document()
    table.update(row_of(config))
    table["flags"].multiline(len(config.flags) > 1)
    return f"[{tomlkit.key([*_TABLES, config.name]).as_string()}]\n{tomlkit.dumps(table)}"


def _configs_in(document: Any) -> Any:
    for name in _TABLES:
        document = document.setdefault(name, {} if type(document) is dict else tomlkit.inline_table())
    return document


def _rows(file: Path) -> dict[str, Any]:
    return dict(_configs_in(read_toml(file))) if file.exists() else {}


def _reads_as(text: str, wanted: dict[str, Any]) -> bool:
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomlkit.dumps(tomllib.loads(text), sort_keys=True) == tomlkit.dumps(wanted, sort_keys=True)
    return False
