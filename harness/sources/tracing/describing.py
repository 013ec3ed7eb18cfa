"""Describes an exported function for its callers."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.core.calling import Entry, Value
from harness.core.weights import without_weights
from harness.ir.donation import paired_results
from harness.sources.tracing.export import Export
from harness.sources.tracing.results import output_paths, results_outline
from harness.sources.tracing.skeleton import argument_outlines


def entry_of(
    exported: Export, sizes: Mapping[str, Any], constraints: Sequence[str], kept: Sequence[int] | None = None
) -> Entry:
    """`kept` are the inputs that the module takes, if a plain jax.export has dropped some."""
    binding = exported.binding
    inputs = list(map(Value.of, binding.leaf_names, binding.abstract(sizes)))
    positions = without_weights(range(len(inputs)), binding.weights)
    return Entry(
        without_weights(inputs, binding.weights),
        list(map(Value.of, output_paths(exported.out_tree), exported.out_types)),
        argument_outlines(binding.skeleton),
        results_outline(exported.out_tree),
        constraints,
        {name: size for name, size in sizes.items() if isinstance(size, int)},
        donated=[new for new, old in enumerate(positions) if old in exported.donated],
        dropped=[new for new, old in enumerate(positions) if kept is not None and old not in kept],
        resident=paired_results(exported.text, but_for=binding.weights),
    )
