"""The sample calls of a shipped binary. They are made once more with the folder's own files, before it appears."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.backends.turns import turn_on
from harness.core.errors import StageError
from harness.core.outcome import failure_with
from harness.core.trial import Arrays, Call, Form
from harness.core.values import identical
from harness.core.weights import scoped
from harness.run.engine import Engine
from harness.run.made import Made
from harness.run.values import judged_values
from harness.store.trials import Write, store_trial
from harness.tools.ship.judging import Passed

_MOST_CALLS = 8  # of a Program, unless it takes more to come to a result


def stored_sample(engine: Engine, passed: Passed, folder: Path, weights: Mapping[str, Any], write: Write) -> Any:
    """The calls as the manifest lists them. Raises StageError if the folder's files give a wrong result."""
    trial, built, calls = passed.trial, passed.built, _chosen(passed)
    files = {scoped(scope, key): folder / each["file"] for scope, each in weights.items() for key in each["values"]}
    with turn_on(built.target):
        instance = built.load(files)
        # A function is called twice, since a call that wrote to its weights would spoil only the next.
        made = calls if trial.stateful else [*calls, *calls]
        outputs = [instance.call(call.function, built.arguments(call.inputs), built.limits) for call in made]
    settled = [_settled(engine, passed, *each) for each in zip(made, outputs, strict=True)][: len(calls)]
    bare = replace(trial, module="", located="", artifact=None, calls=tuple(settled), weights={})
    kept = ("function", "label", "inputs", "outputs")
    return [{name: call[name] for name in kept} for call in store_trial(write, bare)["calls"]]


def _chosen(passed: Passed) -> Sequence[Call]:
    if passed.trial.stateful:
        ends = [number + 1 for number, call in enumerate(passed.trial.calls) if call.paths and not call.is_extra]
        return passed.trial.calls[: max([ends[0], *(end for end in ends if end <= _MOST_CALLS)])]
    shipped = passed.built.parameters(passed.trial.calls[0].inputs)

    def has_those_weights(call: Call) -> bool:
        """Weights that are drawn from specs are others in a call on edge values."""
        pairs = zip(passed.built.parameters(call.inputs).values(), shipped.values(), strict=True)
        return all(own is each or identical(own, each) for own, each in pairs)

    # The bounds of a padded call are for its cut results.
    whole = [call for call in passed.trial.calls if not call.is_extra and call not in passed.order.more_calls]
    calls = list(filter(has_those_weights, whole))
    # At a size of 1 a result may show little.
    outcomes = dict(zip(passed.trial.calls, passed.outcome.calls, strict=True))
    return [min(calls, key=lambda call: (bool(outcomes[call].weakness), 1 in call.sizes.values()))]


def _settled(engine: Engine, passed: Passed, call: Call, outputs: Arrays) -> Call:
    """Where several results are right and the device's is not JAX's, the sample expects the one that was judged."""
    trial, oracle = passed.trial, engine.oracle
    judgement = judged_values(Made(engine, trial, passed.order.listing.target, call, outputs, ()))
    if judgement.findings:
        failure = failure_with(judgement.findings)
        message = f"{passed.order.name} passed, and then was wrong with the shipped files: {failure.message}"
        raise StageError.of(replace(failure, message=message))
    (settled,) = oracle.settled(trial, [call]).calls
    others = range(len(outputs)) if call.form is not Form.PLAIN else oracle.compare(trial, call, outputs).findings
    expected = tuple(outputs[i] if i in others else each for i, each in enumerate(settled.expected))
    inputs = tuple(passed.built.arguments(call.inputs))
    return replace(settled, inputs=inputs, expected=expected, form=Form.PLAIN, open={})
