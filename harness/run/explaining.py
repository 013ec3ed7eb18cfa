"""Says whose fault a failure is, which line it comes from, and what was seen to get round it."""

from collections.abc import Sequence
from dataclasses import replace

from harness.backends.base import ExplainsFailures
from harness.core.config import BUILT_IN_CONFIGS, WORKAROUNDS
from harness.core.errors import StageError, UsageError
from harness.core.failure import Blamed
from harness.core.outcome import Kind, Outcome, Stage
from harness.core.result import Result
from harness.core.size_limits import is_large
from harness.core.target import Target
from harness.core.trial import Trial
from harness.known_issues.register import KnownIssues
from harness.run.engine import Engine
from harness.run.listing import Listing
from harness.run.rule_workarounds import pass_with
from harness.run.setup import Setup
from harness.run.workarounds import as_compiled, with_parameters
from harness.sources.case_files import SHIPPED_CASES
from harness.sources.suites import SHIPPED_RULES

MOST_RETRY_SECONDS = 60.0  # for each compile or call that is made only to explain a failure
_BACKENDS_STAGES = (Stage.COMPILE, Stage.LOAD, Stage.RUN, Stage.NUMERICS)


def explained(setup: Setup, listing: Listing, trial: Trial, outcome: Outcome, result: Result) -> Result:
    """A failure that is not the backend's says all in its message."""
    is_the_backends = outcome.stage in _BACKENDS_STAGES and outcome.findings[0].kind.is_the_backends
    if not (trial.module and is_the_backends) or outcome.wrong_piece:
        return result
    engine, compiled = setup.engine, as_compiled(trial, listing.target)
    backend = engine.backends.of(listing.target)
    given, _ = with_parameters(compiled.trial, backend)
    retry = replace(trial, timeout=_retry_seconds(setup, trial))
    culprit, hints = _culprit(engine, retry, given, outcome, listing.target), result.hints
    if outcome.rewrites:
        from harness.run.rewrite_fault import Culprit, who_is_at_fault

        responsibility = who_is_at_fault(engine, retry, listing.target, outcome)
        if responsibility.culprit is not Culprit.BACKEND:
            return replace(result, cause=str(responsibility), place=culprit.place)
        hints += (str(responsibility),)
    limits, cause = engine.settings.limits(retry.timeout), None
    if isinstance(backend, ExplainsFailures):
        cause = backend.cause(outcome, culprit, given.module, compiled.target, limits)
    advice = (_shipped_rule(setup, listing, outcome, culprit.name), _way_round(setup, listing, trial, outcome))
    return replace(result, cause=cause, place=culprit.place, hints=(*hints, *filter(None, advice)))


def _culprit(engine: Engine, trial: Trial, compiled: Trial, outcome: Outcome, target: Target) -> Blamed:
    from harness.ir.blame import blamed  # imports JAX
    from harness.run.first_wrong import first_wrong

    if outcome.kind is Kind.VALUES:
        return first_wrong(engine, trial, outcome, target)
    try:
        return blamed(compiled, outcome)
    except UsageError:  # a module that only the backend can parse
        return Blamed()


def _retry_seconds(setup: Setup, trial: Trial) -> float:
    return min(trial.timeout or setup.engine.settings.timeout, MOST_RETRY_SECONDS)


def shipped_issues(setup: Setup) -> list[KnownIssues]:
    """Those of our own cases, and of the suites."""
    return [setup.known_issues(file) for file in (SHIPPED_CASES / SHIPPED_RULES.name, SHIPPED_RULES)]


def _shipped_rule(setup: Setup, listing: Listing, outcome: Outcome, op: str) -> str | None:
    """Several bugs may share a diagnostic. The rule that speaks of the blamed op comes first, then the general one."""
    target = listing.target
    rules = [rule for it in shipped_issues(setup) for rule in it.recognising(outcome, target, setup.versions(target))]
    if not rules:
        return None
    rule = min(rules, key=lambda rule: (not (op and op in rule.reason), "*" not in rule.case))
    # Its workaround is left out: only one that was seen to pass on this program is offered.
    return f"it looks like a known bug: {rule.reason}" + (rule.link and f" See {rule.link}")


def _way_round(setup: Setup, listing: Listing, trial: Trial, failure: Outcome) -> str | None:
    """It is said to pass only if that was seen. A large model's compile error does not wait minutes for that."""
    if failure.stage is Stage.COMPILE and is_large(trial):
        return _untried_way(trial, listing.target, failure.rewrites)
    if not (passed := pass_with(setup, listing, WORKAROUNDS)):
        return None
    target, outcome = passed
    return f"passes with --config {target.config.name} (rewrite: {', '.join(outcome.rewrites)})"


def _untried_way(trial: Trial, target: Target, used: Sequence[str]) -> str | None:
    other = replace(target, config=target.config.then(BUILT_IN_CONFIGS[WORKAROUNDS]))
    try:
        rewrites = [name for name in as_compiled(trial, other).rewrites if name not in used]
    except StageError:
        return None
    advice = f"not tried, since the model is large: --config {other.config.name} (rewrite: {', '.join(rewrites)})"
    return advice if rewrites else None
