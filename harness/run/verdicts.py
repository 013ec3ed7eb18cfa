"""From an outcome to what a run records: the result under its known issues, and the files of a failure."""

import functools
from dataclasses import replace

from harness.core.failure import Failure
from harness.core.outcome import Kind, Outcome, Stage, Verdict
from harness.core.progress import stage
from harness.core.result import Result
from harness.run.engine import Engine
from harness.run.explaining import explained
from harness.run.listing import Listing
from harness.run.news import led_by_the_news
from harness.run.reproducer import conditions_of, failure_of, reproducer_files
from harness.run.rule_workarounds import passes_with
from harness.run.setup import Setup
from harness.run.stray_writes import checking, stray_write
from harness.sources.suites import is_suites_own
from harness.store.failures import folder_name


def before_it_is_fixed(setup: Setup, listing: Listing, outcome: Outcome) -> Outcome:
    """A pass that would end a rule about wrong numbers is checked piece by piece: the bug may show only there."""
    if outcome.verdict is not Verdict.PASS or listing.has_pieces(setup):
        return outcome
    rules, result = listing.rules(setup), listing.result_of(outcome)
    is_about_values = any(Stage.NUMERICS in rule.stage and rule.is_disproved_by(result) for rule in rules.rules)
    if not (is_about_values and rules.applied(result).fixed):
        return outcome
    deeper = setup.engine.with_pieces(setup.engine.trial(listing.subject, listing.target), listing.target, outcome)
    return deeper if deeper.verdict.is_failure else outcome


def recorded(setup: Setup, listing: Listing, outcome: Outcome) -> tuple[Result, dict[str, bytes]]:
    outcome, result = _under_known_issues(setup, listing, outcome)
    if not outcome.verdict.is_failure:
        return result, {}
    engine = setup.engine
    failure = failure_of(engine, listing.id, listing.subject, listing.target, outcome)
    with stage("writing the failure's folder"):
        files = reproducer_files(engine, _where_it_shows(engine, failure), result.known)
    if not result.known:
        with stage("looking for the cause"):
            result = explained(setup, listing, failure.trial, outcome, result)
    return replace(result, failure=folder_name(listing.id)), files


def _under_known_issues(setup: Setup, listing: Listing, outcome: Outcome) -> tuple[Outcome, Result]:
    """Both are about the finding that is new, if one is."""
    rules = listing.rules(setup)
    tries = functools.cache(functools.partial(passes_with, setup, listing))
    result = rules.applied(listing.result_of(outcome), tries, listing.has_pieces(setup))
    # For the suites this would double the time, and nobody ships their programs.
    if result.known and not result.workaround and not is_suites_own(listing.subject.tags):
        advice = rules.workaround_for(result)
        result = replace(result, workaround=advice if advice and tries(advice) else None)
    return led_by_the_news(outcome, result)


def _where_it_shows(engine: Engine, failure: Failure) -> Failure:
    """A write outside a buffer cannot be seen on the target that made it, so the folder has the run that saw it."""
    trial, outcome, conditions = failure.trial, failure.outcome, failure.conditions
    if outcome.kind is not Kind.WRITE_OUTSIDE_BUFFER or outcome.call is None:
        return failure
    if not (stray := stray_write(engine, trial, trial.calls[outcome.call], conditions.target)):
        return failure
    target = engine.probe(checking(conditions.target))
    conditions = conditions_of(engine, conditions.id, conditions.case, target, stray.trial)
    return replace(failure, conditions=conditions, outcome=engine.judge(stray.trial, target), trial=stray.trial)
