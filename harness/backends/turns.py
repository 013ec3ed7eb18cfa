"""Has this user's workers take turns on one GPU."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

from harness.backends.cache import content_key
from harness.core.target import Target


def turn_on(target: Target) -> contextlib.AbstractContextManager[Any]:
    """Held while a program is loaded or runs."""
    if not target.device.exclusive:
        return contextlib.nullcontext()
    from filelock import FileLock  # slow to import, and most runs have no GPU

    machine = f"-{content_key(target.device.runner)[:12]}" if target.device.runner else ""
    name = f"harness-{os.getuid()}{machine}-{target.device.driver}-{target.index or 0}.lock"
    return FileLock(Path(tempfile.gettempdir()) / name)
