"""A rule's `workaround` says under what its cases pass. Each such claim is tried on one of them."""

from collections import defaultdict
from dataclasses import replace

import pytest

from harness import case, f32
from harness.core.config import BUILT_IN_CONFIGS
from harness.run.listing import Listing
from harness.run.options import Options
from harness.run.rule_workarounds import config_of
from harness.run.setup import Setup
from harness.sources.case_files import SHIPPED_CASES, import_case_file, shipped_id
from harness.sources.declared import declared_subjects, is_declared_here
from harness.sources.suites import SHIPPED_RULES, Suite

DEVICES = ("cpu", "cpu-sync", "cpu-aarch64", "vmvx", "vulkan", "vulkan-baseline", "cuda", "metal")


def failing_examples(setup, rules_file, subjects):
    """For each rule with a workaround, a listing that it says fails. `subjects` are by their file's or suite's id."""
    examples = {}
    for target in sorted(setup.targets, key=lambda each: (not each.present, each.config.name != "default")):
        for parent, own in subjects.items():
            for listing in (Listing(parent, each, target, rules_file) for each in own if each.is_for(target)):
                known = listing.rules(setup)
                listed = {failure.rule for failure in known.listed}
                for rule in known.rules:
                    if rule.workaround and (rule.strict or rule.key in listed):
                        examples.setdefault(rule.key, listing)
    return examples


def unmet_claims(setup, rules_file, subjects):
    """A line for each claim that does not hold. On a device that is absent, the case only has to compile."""
    examples, unmet, groups = failing_examples(setup, rules_file, subjects), [], defaultdict(list)
    for rule in setup.known_issues(rules_file).rules:
        if listing := examples.get(rule.key):
            target = replace(
                listing.target, config=listing.target.config.then(config_of(rule.workaround, BUILT_IN_CONFIGS))
            )
            groups[target].append((rule, listing))
        elif rule.workaround and rule.is_for(setup.versions()) and any(map(rule.names_target, setup.targets)):
            unmet.append(f"{rule.title} names no case that is sure to fail")
    for target, claims in groups.items():
        for number, (rule, listing) in enumerate(claims, 1):
            outcome = setup.engine.judge_subject(listing.subject, target, [each.subject for _, each in claims[number:]])
            if not outcome.verdict.is_success:
                unmet.append(f"{listing.name} with {rule.workaround}: {outcome.verdict} at {outcome.stage}")
    return unmet


@pytest.fixture(scope="module")
def setup():
    with Setup(Options(device=DEVICES, config=("default", "O2", "O3"))) as shared:
        yield shared


def shipped_subjects():
    """By file, less those that download a model."""
    subjects = defaultdict(list)
    for file in sorted(SHIPPED_CASES.glob("*.py")):
        for name, value in vars(module := import_case_file(file)).items():
            for subject in declared_subjects(name, value, file) if is_declared_here(module, name, value) else ():
                if "download" not in [getattr(mark, "name", mark) for mark in subject.marks]:
                    subjects[shipped_id(file)].append(subject)
    return subjects


def test_the_workarounds_of_the_shipped_cases(setup):
    assert unmet_claims(setup, SHIPPED_CASES / "known_issues.toml", shipped_subjects()) == []


@pytest.mark.slow
def test_the_workarounds_of_the_suites():
    """JAX's suite has no program with a dynamic size, or that needs libm. The shipped cases cover those claims."""
    with Setup(Options(device=["cpu"])) as setup:
        unmet = unmet_claims(setup, SHIPPED_RULES, {"suite-jax": Suite.parse("jax", SHIPPED_CASES).subjects()})
    assert unmet == [f"the rule for {cases} names no case that is sure to fail" for cases in ("*", "*", "* on cpu*")]


def test_a_workaround_that_does_not_help_is_found_out(setup, project):
    rule = '[[issue]]\ncase = "{}"\nworkaround = "{}"\n'
    rule += 'device = "cpu"\nstage = "numerics"\nverdict = "mismatch"\nreason = "It gives NaN."\n'
    claims = [("cubed", "power"), ("cube?", "scatter"), ("misspelt", "power")]
    rules_file = project.write("known_issues.toml", "format = 1\n" + "".join(rule.format(*each) for each in claims))
    cubed = case(f32["2"].between(-2, -1), 3.0)(lambda x, y: x**y)
    assert unmet_claims(setup, rules_file, {"mine.py": declared_subjects("cubed", cubed)}) == [
        "the rule for misspelt on cpu names no case that is sure to fail",
        "cubed[cpu] with scatter: mismatch at numerics",
    ]
