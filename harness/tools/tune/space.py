"""The search space. Each row is one change to a config.

No row gives up precision, NaNs or infinities for speed: a case's inputs might never show the loss.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from harness.core.config import MOST_THREADS, Config
from harness.core.target import Target

CPU, VMVX, CUDA, HIP = "llvm-cpu", "vmvx", "cuda", "hip"
_GPUS = (CUDA, HIP, "vulkan", "metal")

# Kinds of work, as patterns for the names that IREE gives its dispatches.
PRODUCTS, CONVOLUTIONS = "matmul|matvec|mmt4d|contract|dot", "conv"
REDUCTIONS, COPIES = "reduction|softmax", "elementwise|transpose|generic|encode|pack|pad|memcpy|broadcast"
_DOT, _CONV = "stablehlo.dot", "stablehlo.convolution"


@dataclass(frozen=True)
class Move:
    flags: tuple[str, ...] = ()
    rewrites: tuple[str, ...] = ()
    threads: int | None = None
    on: tuple[str, ...] = ()  # the code generators that it is for; none stands for all
    needs: tuple[str, ...] = ()  # one of these must be in the text of a module
    speeds_up: str = ""  # the kind of work that must show in the profile; empty for any
    is_likely: bool = False  # all such are tried first, and at once
    is_a_fallback: bool = False  # tried only while no other row sets its flag

    @property
    def config(self) -> Config:
        return Config(flags=self.flags, rewrites=self.rewrites, threads=self.threads)

    def overrides(self, config: Config) -> bool:
        names = {flag.partition("=")[0] for flag in self.flags}
        return any(flag.partition("=")[0] in names for flag in config.flags) or bool(self.threads and config.threads)

    def share_in(self, profile: Mapping[str, float]) -> float:
        """`profile` has each dispatch's share of the time."""
        return sum(share for name, share in profile.items() if re.search(self.speeds_up, name))


def _flag(*flags: str) -> tuple[str, ...]:
    return tuple(f"--iree-{flag}" for flag in flags)


WORKAROUNDS = Move(rewrites=("*",))
SPACE = (
    Move(_flag("opt-level=O3"), is_likely=True),
    Move(_flag("opt-data-tiling"), on=(CPU, VMVX), needs=(_DOT, _CONV), is_likely=True),
    Move(_flag("global-opt-use-im2col-for-convs"), needs=(_CONV,), speeds_up=CONVOLUTIONS, is_likely=True),
    Move(rewrites=("fast-less-fusion",), on=(CPU,), is_likely=True),
    Move(rewrites=("fast-less-fusion",), on=_GPUS),
    # What a call does to its weights alone, such as to widen them from int8, is then done once, at the load.
    # It helps only with data tiling, which is slower without it, so neither would be found alone.
    Move(
        _flag("opt-const-expr-max-size-increase-threshold=1073741824"),
        needs=("xi8>", "f16>", "xi4>", "xf8E"),
        is_likely=True,
    ),
    Move(_flag("opt-level=O2"), is_a_fallback=True),
    Move(_flag("llvmcpu-enable-ukernels=all"), on=(CPU,), needs=(_DOT, _CONV), speeds_up=PRODUCTS),
    Move(_flag("vmvx-enable-microkernels"), on=(VMVX,), is_likely=True),
    Move(_flag("dispatch-creation-enable-fuse-horizontal-contractions"), on=_GPUS, needs=(_DOT,), speeds_up=PRODUCTS),
    Move(_flag("dispatch-creation-enable-split-reduction"), needs=("stablehlo.reduce",), speeds_up=REDUCTIONS),
    Move(
        _flag("dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops"),
        needs=(_CONV, "stablehlo.pad"),
        speeds_up=COPIES,
    ),
    Move(
        _flag("llvmcpu-loop-vectorization", "llvmcpu-slp-vectorization"),
        on=(CPU,),
        speeds_up="sort|scatter|scan|fft|gather|generic",
    ),
    Move(_flag("llvmcpu-distribution-size=256"), on=(CPU,), speeds_up=COPIES),
    Move(_flag("codegen-llvmgpu-use-tile-and-fuse-matmul=false"), on=(CUDA, HIP), needs=(_DOT, _CONV)),
    Move(_flag("codegen-llvmgpu-use-vector-distribution=false"), on=(CUDA, HIP)),
    Move(
        _flag("codegen-llvmgpu-use-reduction-vector-distribution=false"),
        on=(CUDA, HIP),
        needs=("stablehlo.reduce", _DOT),
    ),
    Move(_flag("codegen-llvmgpu-test-tile-and-fuse-vectorize"), on=(CUDA, HIP)),
    Move(_flag("codegen-llvmgpu-use-igemm=false"), on=(CUDA, HIP), needs=(_CONV,)),
    Move(_flag("llvmgpu-prefetch-num-stages=2"), on=(CUDA, HIP), needs=(_DOT, _CONV)),
    Move(_flag("hal-indirect-command-buffers=false"), on=_GPUS),
)


def moves_for(target: Target, cores: int) -> Iterator[Move]:
    generator = next((each for each in (CPU, VMVX) if any(flag.endswith(f"={each}") for flag in target.flags)), None)
    yield from (move for move in SPACE if not move.on or (generator or target.device.driver) in move.on)
    if target.device.driver == "local-task":
        counts = {min(each, MOST_THREADS) for each in (cores, cores // 2, cores // 4, 1) if each}
        yield from (Move(threads=count) for count in sorted(counts, reverse=True))
