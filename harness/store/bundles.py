"""A bundle: a zip file with a manifest, data named by its digest, and a replayer. See docs/reference/formats.md."""

import contextlib
import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from harness.core.atomic import replacing
from harness.core.errors import NewerFormat, UsageError

BUNDLE_FORMAT = 4
MANIFEST = "bundle.json"
MAX_MEMBER_BYTES = 2**31

_DATA = re.compile(r"data/([0-9a-f]{64})(\.\w+)?")


class BundleWriter:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names: set[str] = set()

    def add(self, name: str, data: bytes) -> None:
        if len(data) > MAX_MEMBER_BYTES:
            raise UsageError(f"an array or artifact is over a bundle's limit of {MAX_MEMBER_BYTES // 2**30} GiB")
        if name not in self._names:
            self._names.add(name)
            self._archive.writestr(name, data)

    def store(self, proposed: str, data: bytes) -> str:
        """Equal data is stored once, so each further device costs only its artifacts."""
        name = f"data/{hashlib.sha256(data).hexdigest()}{PurePosixPath(proposed).suffix}"
        self.add(name, data)
        return name

    def finish(self, manifest: Mapping[str, Any]) -> None:
        data = sorted(name for name in self._names if _DATA.fullmatch(name))
        self.add(MANIFEST, json.dumps({"format": BUNDLE_FORMAT, **manifest, "data": data}, indent=1).encode())


@contextlib.contextmanager
def writing_bundle(path: Path) -> Iterator[BundleWriter]:
    """The file appears whole, or not at all."""
    if path.is_dir() or (path.exists() and not _is_bundle(path)):
        raise UsageError(f"{path} exists and is not a bundle; choose another name with --output")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            replacing(path) as partial,
            zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            yield BundleWriter(archive)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None


def _is_bundle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            return MANIFEST in names and any(name == "__main__.py" or _DATA.fullmatch(name) for name in names)
    except zipfile.BadZipFile:  # one that was cut short still starts with its first member's name
        with path.open("rb") as file:
            start = file.read(128)
        return not start or (start.startswith(b"PK") and bool(_DATA.match(start[30:].decode("latin-1"))))


def _leaves(name: str) -> bool:
    return name.startswith("/") or ":" in name or ".." in re.split(r"[/\\]", name)


class Bundle:
    """Checked from end to end as it is opened. Nothing is extracted, and no code in it is run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            cause = "it is a folder; give the zip file, unopened" if path.is_dir() else "there is no such file"
            raise UsageError(f"cannot read the bundle {path}: {cause}")
        with self.reading():
            self._archive = zipfile.ZipFile(path)
            for member in self._archive.infolist():
                self.check_name(member.filename)
                if member.file_size > MAX_MEMBER_BYTES:
                    raise ValueError(f"{member.filename} is over the limit of {MAX_MEMBER_BYTES // 2**30} GiB")
            if MANIFEST not in self._archive.namelist():
                raise UsageError(f"{path} is not a bundle: it has no {MANIFEST}. Make one with `harness bundle`")
            self.manifest: Mapping[str, Any] = json.loads(self._archive.read(MANIFEST))
            if self.manifest["format"] > BUNDLE_FORMAT:
                raise NewerFormat(path, self.manifest["format"], BUNDLE_FORMAT)
            for name in self.manifest["data"]:
                self.read(name)
            for name in set(self._archive.namelist()) - set(self.manifest["data"]):
                self._archive.read(name)  # checks its CRC

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Turns whatever a damaged file or manifest leads to into one refusal."""
        try:
            yield
        except UsageError:
            raise
        except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError) as error:
            raise self._damaged(str(error)) from None
        except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
            raise self._damaged(f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else str(error)) from None

    def _damaged(self, cause: str) -> UsageError:
        return UsageError(f"the bundle {self.path} is damaged: {cause}. Copy it again, or make a new one")

    def check_name(self, name: str) -> None:
        if _leaves(name):
            raise UsageError(f"the bundle {self.path} is refused: the path {name!r} leaves the bundle")

    def read(self, name: str) -> bytes:
        self.check_name(name)
        found = _DATA.fullmatch(name)
        if not found or name not in self._archive.NameToInfo:
            raise self._damaged(f"{name} is missing")
        data = self._archive.read(name)
        if hashlib.sha256(data).hexdigest() != found[1]:
            raise self._damaged(f"{name} does not match its checksum")
        return data

    def close(self) -> None:
        self._archive.close()
