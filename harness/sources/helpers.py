"""Gives each folder of cases its own helper modules, where two folders have one of the same name.

Python keeps one module for each name, so the second folder's cases would silently test the first one's model.py.
"""

import contextlib
import functools
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

_PYTEST_FILES = ("test_*.py", "*_test.py", "conftest.py")  # for which pytest puts a folder on sys.path


def import_root(file: Path) -> Path:
    """The folder that must be on sys.path for the file and its neighbours to be imported."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").is_file())


def is_installed(path: str | Path) -> bool:
    return "site-packages" in str(path) or "dist-packages" in str(path)


@functools.cache
def _importable_in(folder: Path) -> frozenset[str]:
    names = {entry.stem for entry in folder.iterdir() if _is_module(entry)}
    return frozenset(filter(str.isidentifier, names)) - {"conftest", "__pycache__", "__main__"}


def _is_module(entry: Path) -> bool:
    """A folder of data is none, though Python would import it as an empty package."""
    return any(entry.glob("*.py")) or any(entry.glob("*/*.py")) if entry.is_dir() else entry.suffix == ".py"


@functools.cache
def _holds_tests(folder: Path) -> bool:
    return not is_installed(folder) and any(any(folder.glob(pattern)) for pattern in _PYTEST_FILES)


@functools.cache
def _imported_names(file: str | None) -> frozenset[str]:
    """Every word on the file's import lines."""
    text = Path(file).read_text(errors="replace") if file and file.endswith(".py") and Path(file).is_file() else ""
    return frozenset(re.findall(r"\w+", " ".join(re.findall(r"^\s*(?:from|import)\s.*", text, re.MULTILINE))))


def _family(name: str) -> dict[str, ModuleType]:
    return {each: module for each, module in list(sys.modules.items()) if each.partition(".")[0] == name}


def _home(module: ModuleType | None) -> Path | None:
    """The folder in which a top-level module was found."""
    spec = getattr(module, "__spec__", None)
    places = [*(spec.submodule_search_locations or [spec.origin])] if spec else []
    return Path(places[0]).parent if places and places[0] else None


class Helpers:
    """An import finder. sys.modules holds the helpers of one case file at a time, and the others' wait here."""

    def __init__(self) -> None:
        self.file: Path | None = None
        self.folders: set[Path] = set()  # of all the case files so far
        self._owners: dict[str, Path | None] = {}  # where each name is to come from; None if that is ambiguous
        self._waiting: dict[tuple[Path | None, str], dict[str, ModuleType]] = {}

    def turn_to(self, file: Path) -> None:
        """From now on, imports give what this case file would get if it were the only one."""
        if file == self.file:
            return
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        self.file = file
        self.folders.add(import_root(file))
        self._owners = self._owners_for(file)
        for name, owner in self._owners.items():
            home = _home(sys.modules.get(name))
            if home and home != owner and self._is_rival(home):
                self._waiting[home, name] = self._withdraw(name, file)
        for name, owner in self._owners.items():
            if name not in sys.modules:
                sys.modules.update(self._waiting.pop((owner, name), {}))

    def _withdraw(self, name: str, file: Path) -> dict[str, ModuleType]:
        """Takes it out of sys.modules, with any helper from a shared folder above that has imported it."""
        withdrawn = {each: sys.modules.pop(each) for each in _family(name)}
        for other, owner in self._owners.items():
            is_shared = owner in import_root(file).parents and _home(sys.modules.get(other)) == owner
            files = [vars(module).get("__file__") for module in _family(other).values()] if is_shared else []
            if any(name in _imported_names(each) for each in files):
                withdrawn |= self._withdraw(other, file)
        return withdrawn

    @contextlib.contextmanager
    def of(self, file: Path) -> Iterator[None]:
        """For a case's code, which may import long after its file was imported."""
        self.turn_to(file)
        yield

    def _owners_for(self, file: Path) -> dict[str, Path | None]:
        root = import_root(file)
        top = next((folder for folder in file.parents if folder.name == "cases"), root)
        own = [root, *(folder for folder in root.parents if folder in self.folders or folder.is_relative_to(top))]
        owners: dict[str, Path | None] = {}
        for folder in self.folders.difference(own):
            owners |= {name: None if name in owners else folder for name in _importable_in(folder)}
        for folder in reversed(own):
            # In cases/model.py, `import model` means another file.
            owners |= dict.fromkeys(_importable_in(folder) - ({file.stem} if folder == file.parent else set()), folder)
        if root == file.parent and owners.get(file.stem) not in own:
            owners.pop(file.stem, None)
        return owners

    def _is_rival(self, folder: Path) -> bool:
        """Whether it is on sys.path only for other cases or tests. A library or the project's own code is not."""
        assert self.file
        return folder in self.folders or (folder not in self.file.parents and _holds_tests(folder))

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in self._owners:
            return None
        owner = self._owners[name]
        searched = [entry for entry in sys.path if Path(entry) == owner or not self._is_rival(Path(entry))]
        spec = PathFinder.find_spec(name, [*searched, str(owner)] if owner else searched)
        if spec is None and owner is None:
            places = sorted(str(folder) for folder in self.folders if name in _importable_in(folder))
            raise ImportError(f"{name} is ambiguous: it is in {' and in '.join(places)}. Rename one of them", name=name)
        if spec and spec.origin is None:
            # A folder without __init__.py would go on to take in its namesakes from all of sys.path.
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        return spec


HELPERS = Helpers()
