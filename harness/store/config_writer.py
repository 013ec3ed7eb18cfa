"""Writes a config into a project's pyproject.toml, and leaves the rest of that file as it was."""

import contextlib
import os
import tomllib
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Comment, Table, Whitespace

from harness.core.atomic import write_atomically
from harness.core.config import BUILT_IN_CONFIGS, DEFAULT_CONFIG, Config
from harness.core.errors import UsageError
from harness.core.text import encode_like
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


def write_config(file: Path, config: Config) -> dict[str, Any] | None:
    """Returns the row of that name that it replaced, if there was one."""
    check_can_write(file, config.name)
    original, text = (file.read_bytes(), read_toml_text(file)) if file.exists() else (b"", "")
    row, replaced = row_of(config), _rows(file).get(config.name)
    wanted = tomllib.loads(text)
    _configs_in(wanted)[config.name] = row
    gap = "" if not text or text.endswith("\n\n") else "\n" if text.endswith("\n") else "\n\n"
    if _reads_as(text + gap + table_text(config), wanted):
        added = encode_like(original, gap + table_text(config)).removeprefix(encode_like(original, ""))
        write_atomically(file, original + added)
        return replaced
    document = tomlkit.parse(text)  # the row is there already, or its table is an inline one
    configs = _configs_in(document)
    own = configs.setdefault(config.name, tomlkit.inline_table())
    for key in [key for key in own if key not in row]:
        del own[key]
    ending = []  # the comments at a table's end are about what follows it, so new keys go before them
    while isinstance(own, Table) and own.value.body and isinstance(own.value.body[-1][1], Comment | Whitespace):
        ending.append(own.value.body.pop())
    own.update({key: value for key, value in row.items() if own.get(key) != value})
    if ending:
        own.value.body.extend(ending[::-1])
    if not _reads_as(edited := tomlkit.dumps(document), wanted):
        raise UsageError(f"{file} is laid out in a way that cannot be edited safely; add the config to it by hand")
    write_atomically(file, encode_like(original, edited))
    return replaced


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
