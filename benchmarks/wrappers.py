"""Compilers with a planted bug: the real one, behind a command that edits the module which it is given."""

import shlex
from pathlib import Path

from harness.backends.iree.tools import stock_tool


def faulty_compiler(path: Path, edit: list[str]) -> str:
    """The command gets the path of a copy of the module as its last argument."""
    path.write_text(
        "#!/bin/sh\n"
        f"real={shlex.quote(str(stock_tool('iree-compile')))}\n"
        'case "$1" in *.mlir) ;; *) exec "$real" "$@";; esac\n'
        'copy="$1.planted"; cp "$1" "$copy"; shift\n'
        f'{shlex.join(edit)} "$copy" && exec "$real" "$copy" "$@"\n'
    )
    path.chmod(0o755)
    return str(path)
