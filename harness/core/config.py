"""A config is a row of data: how a program is exported, compiled and run."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from harness.core.errors import unknown_name

DEFAULT_CONFIG, JAX_EXPORT, WORKAROUNDS = "default", "jax-export", "workarounds"
MOST_THREADS = 64  # IREE's runtime has room for no more
NO_CONSTANT_EVALUATION = ("--iree-opt-const-eval=false", "--iree-opt-const-expr-hoisting=false")


@dataclass(frozen=True)
class Config:
    name: str = DEFAULT_CONFIG
    flags: tuple[str, ...] = ()
    compiler: str | None = None  # None: the installed one
    runtime: str | None = None  # a folder with another release of the runtime, as bisection installs
    export: str = DEFAULT_CONFIG  # or JAX_EXPORT
    rewrites: tuple[str, ...] = ()  # their names, with * for any characters
    threads: int | None = None  # that share a dispatch on a CPU; None: one for each core

    def then(self, other: "Config") -> "Config":
        """Both at once. Where they disagree, the other has its way."""
        names = dict.fromkeys(part for each in (self, other) for part in each.name.split("+"))
        return Config(
            "+".join(name for name in names if name != DEFAULT_CONFIG) or DEFAULT_CONFIG,
            overridden(self.flags, other.flags),
            other.compiler or self.compiler,
            other.runtime or self.runtime,
            self.export if other.export == DEFAULT_CONFIG else other.export,
            tuple(dict.fromkeys((*self.rewrites, *other.rewrites))),
            other.threads or self.threads,
        )


BUILT_IN_CONFIGS: Mapping[str, Config] = {
    config.name: config
    for config in (
        Config(),
        Config("O2", ("--iree-opt-level=O2",)),
        Config("O3", ("--iree-opt-level=O3",)),
        Config(JAX_EXPORT, export=JAX_EXPORT),
        Config(WORKAROUNDS, rewrites=("*",)),
    )
}


def overridden(flags: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """The others follow, and each replaces the flags of its own name: a compiler refuses to hear one twice."""
    taken = {flag.partition("=")[0] for flag in others}
    return (*(flag for flag in flags if flag.partition("=")[0] not in taken), *others)


def settings_of(config: Config) -> str:
    """As a person would list them. Empty for the default."""
    rewrites = [WORKAROUNDS if each == "*" else each for each in config.rewrites]
    threads = [f"threads={config.threads}"] if config.threads else []
    return " ".join([*config.flags, *rewrites, *threads])


def target_name(device: str, config: str) -> str:
    return device if config == DEFAULT_CONFIG else f"{device}+{config}"


def without_target(node_id: str, target: str) -> str:
    """conv[n77] for conv[n77-cpu+O2]."""
    for ending, replacement in ((f"[{target}]", ""), (f"-{target}]", "]")):
        if node_id.endswith(ending):
            return node_id.removesuffix(ending) + replacement
    return node_id


def parse_configs(texts: Iterable[str], table: Mapping[str, Config]) -> list[Config]:
    """Reads names such as "default, o2+mine" into rows, without repeats."""
    by_name = {name.lower(): config for name, config in table.items()}

    def row(name: str) -> Config:
        if name.lower() not in by_name:
            raise unknown_name("config", name, table)
        return by_name[name.lower()]

    choices = [part for text in texts for part in [each for each in text.split(",") if each.strip()] or [text]]
    joined = [functools.reduce(Config.then, (row(name.strip()) for name in each.split("+"))) for each in choices]
    return list(dict.fromkeys(joined))
