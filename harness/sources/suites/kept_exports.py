"""Caches the exports of JAX's own programs, which depend on no code of the user's. Tracing is most of a rerun."""

import functools
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

import harness
from harness.backends.cache import content_key
from harness.core.machine import host_cpu
from harness.core.trial import Call, Trial
from harness.sources.subject import Context, Draft, Plain


@functools.cache
def _installation() -> str:
    """A file of JAX's or of ours that is edited in place changes it too."""
    files = [file for package in (jax, harness) for file in sorted(Path(str(package.__file__)).parent.rglob("*.py"))]
    stamps = [(str(file), status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]]
    return content_key(stamps, list(map(version, ("jaxlib", "numpy", "ml_dtypes"))), host_cpu())


def kept_export(name: str, export: Callable[[], Draft], context: Context) -> Draft:
    """For a case with static sizes and no options. What the cache lacks is exported when it is asked for."""
    key, afresh = content_key(_installation(), repr(jax.config.values), name, context.seed), functools.cache(export)

    def kept(part: str, make: Callable[[], Any]) -> Any:
        if (value := context.cache.get(f"{key}-{part}")) is None:
            context.cache.put(f"{key}-{part}", value := make())
        return value

    def calls() -> list[Call]:
        stored = kept("calls", lambda: [(each.inputs, each.paths, each.reference) for each in afresh().calls()])
        return [Call(tuple(inputs), tuple(paths), reference=reference) for inputs, paths, reference in stored]

    def plain() -> Plain:
        export_plainly = afresh().plain
        assert export_plainly
        return export_plainly()

    module, located, caveat, names = kept("trial", lambda: _texts(afresh().trial))
    return Draft(Trial(module, located=located, caveat=caveat, input_names=tuple(names)), calls, plain)


def _texts(trial: Trial) -> tuple[Any, ...]:
    return trial.module, trial.located, trial.caveat, trial.input_names
