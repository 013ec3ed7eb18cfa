"""`harness ship --buckets`: a binary for each edge, judged at that edge and on the shortest input that it serves."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.core.advice import ADVICE_FORMAT
from harness.core.errors import NewerFormat, StageError, UsageError
from harness.core.outcome import Stage, Verdict
from harness.core.progress import stage
from harness.core.target import Target
from harness.core.text import safe_file_name
from harness.plugin.items import CaseItem
from harness.run.engine import Engine
from harness.run.setup import Setup
from harness.sources.helpers import HELPERS
from harness.store.benchmarks import ADVICE_FILE
from harness.tools.advisor.padding import lengths_between, padded_call, settled_calls, why_padding_fails
from harness.tools.advisor.workload import Workload, cases_in, make_workload
from harness.tools.ship.judging import Order


def bucket_orders(setup: Setup, items: Sequence[CaseItem], target: Target, given: str) -> list[Order]:
    """Raises StageError if padding changes the answer."""
    if len({(item.path, item.case) for item in items}) > 1:
        raise UsageError("--buckets is for one case; name it, as in cases/model.py::forward")
    engine, (size, edges, least, held) = setup.engine, _read(given)
    HELPERS.turn_to((item := items[0]).path)
    workload = _workload(items, size, edges, held)
    starts = [_shortest(engine, workload, least, edges[0]), *(edge + 1 for edge in edges[:-1])]
    between = [lengths_between(engine, workload, start, edge) for start, edge in zip(starts, edges, strict=True)]
    lengths = sorted({*starts, *edges}.union(*between))
    bucket = {"size": size, **_shapes(engine, workload, target, lengths)}
    bucket["constraints"] = [*workload.case.constraints, f"{size} >= {starts[0]}"]
    orders = []
    for start, edge in zip(starts, edges, strict=True):
        with stage(f"checking that padding from {start} to {edge} changes nothing"):
            if start < edge and (problem := why_padding_fails(engine, workload, start, edge)):
                raise StageError(Verdict.MISMATCH, Stage.REFERENCE, f"nothing was shipped: {problem}")
            subject = workload.at(edge)
            at_edge, label = settled_calls(engine, subject)[0], f"{size}={start} padded to {edge}"
            shorter = settled_calls(engine, workload.at(start)) if start < edge else ()
        listing = replace(item.listing, subject=subject, target=target)
        padded = [replace(padded_call(call, at_edge, label), sizes={size: start}) for call in shorter]
        name = safe_file_name(f"{item.case}-{size}{edge}")
        orders.append(Order(name, item.case, listing, padded, {**bucket, "edge": edge}))
    return orders


def _workload(items: Sequence[CaseItem], size: str, edges: Sequence[int], held: Mapping[str, Any]) -> Workload:
    """With all else that the case varies as the advice held it, or else as in the one variant that is selected."""
    first = items[0]
    module = first.parent.obj  # type: ignore[union-attr]
    workload = make_workload(first.nodeid, module, {size: dict.fromkeys(edges, 1)})
    case = next(each for each in cases_in(module, first.case) if size in {**each.sizes, **each.dynamic})

    def others(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values[name] for name in (*case.static, *case.substitute) if name in values}

    selected = [others(held)] if held else [others(item.subject.variant) for item in items]
    sizes = [held] if held else [item.subject.variant for item in items]
    lengths = {name: {each.get(name, values[0]) for each in sizes} for name, values in workload.case.sizes.items()}
    variant = next((each for each in case.variants() if others(each.to_json()) == selected[0]), None)
    if variant is None:
        raise UsageError(f"the advice is for {dict(held)}, which {first.case} no longer has; ask for new advice")
    if any(each != selected[0] for each in selected) or any(len(each) > 1 for each in lengths.values()):
        raise UsageError(
            f"{first.case} varies more than {size}, and buckets are for one variant; name one by its node id"
        )
    chosen: dict[str, Any] = {
        "sizes": {name: tuple(values) for name, values in lengths.items()},
        "static": {name: (value,) for name, value in variant.static.items()},
        "substitute": {name: (value,) for name, value in variant.substitute.items()},
    }
    return replace(workload, case=replace(workload.case, grad=False, **chosen))


def _read(given: str) -> tuple[str, list[int], int, dict[str, Any]]:
    """The size, its edges, the shortest length to serve, and the values at which the advice held all else."""
    size, equals, text = (part.strip() for part in given.partition("="))
    path = Path(given).expanduser()
    if equals and size.isidentifier() and not path.exists():
        words = text.strip("[]()").replace(",", " ").split()
        if not (words and all(word.isdecimal() and int(word) for word in words)):
            raise UsageError(f"--buckets takes edges that are whole numbers above 0, as in {size}=64,128, not {text!r}")
        return size, sorted(set(map(int, words))), 1, {}
    path = path / ADVICE_FILE if path.is_dir() else path
    try:
        advice = json.loads(path.read_bytes())
        if advice["format"] > ADVICE_FORMAT:
            raise NewerFormat(path, advice["format"], ADVICE_FORMAT)
        size, edges, least = str(advice["size"]), sorted(set(map(int, advice["edges"]))), int(min(advice["lengths"]))
        held = dict(advice["variant"])
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = getattr(error, "strerror", None) or "it is not from `harness advise`"
        raise UsageError(f"--buckets takes edges, as in n=64,128, or advice; cannot read {path}: {cause}") from None
    if not edges:
        raise UsageError(f"the advice in {path} has no buckets; give their edges, as in --buckets {size}=64,128")
    return size, edges, least, held


def _shortest(engine: Engine, workload: Workload, least: int, edge: int) -> int:
    """At the very shortest lengths a function may not trace, or have nothing to give."""
    for length in range(least, min(least + 8, edge)):
        trial = engine.trials.with_calls(workload.at(length))
        if trial.calls and all(each.size for each in engine.oracle.expected(trial, trial.calls[0])):
            return length
    return min(least + 8, edge)


def _shapes(engine: Engine, workload: Workload, target: Target, lengths: Sequence[int]) -> dict[str, Any]:
    """Of the arguments and the results, in terms of the size, for the wrapper that pads and cuts."""

    def at(subject: Any) -> dict[str, list[Any]]:
        if obstacle := engine.trials.without_calls(subject).obstacle:
            raise StageError.of(obstacle)
        (entry,) = engine.trials.calling(subject, target).functions.values()
        return {
            "arguments": [each.shape for each in entry.arguments],
            "results": [each.shape for each in entry.results],
        }

    try:
        return at(workload.dynamic(lengths))
    except StageError:  # it may need the size as a number, which is one reason for buckets
        found = [at(workload.at(length)) for length in lengths]
    return {
        kind: [
            [_linear(workload.size, lengths, sizes) for sizes in zip(*shapes, strict=True)]
            for shapes in zip(*(each[kind] for each in found), strict=True)
        ]
        for kind in ("arguments", "results")
    }


def _linear(name: str, lengths: Sequence[int], sizes: Sequence[int]) -> int | str:
    slope = (sizes[-1] - sizes[0]) // max(lengths[-1] - lengths[0], 1)
    offset = sizes[0] - slope * lengths[0]
    if any(size != slope * length + offset for length, size in zip(lengths, sizes, strict=True)):
        raise UsageError(
            f"cannot tell how a shape follows from {name}: it is {list(sizes)} at {list(lengths)}. "
            f"Write the function so that JAX can trace it with {name} in dynamic="
        )
    return f"{slope}*{name} + {offset}" if slope else offset
