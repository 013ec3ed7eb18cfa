"""A case with one size left to vary, and the lengths at which the user calls it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import jax
import numpy as np

from harness.core.case import Case
from harness.core.declaration import declarations_of
from harness.core.errors import UsageError, unknown_name
from harness.core.inputs import check_input_size
from harness.core.spec import Spec
from harness.sources.cases import case_subjects
from harness.sources.subject import Subject
from harness.sources.tracing.binding import match_parameters


@dataclass(frozen=True)
class Workload:
    id: str  # FILE::CASE
    name: str
    case: Case  # with one value for everything but the size
    size: str
    calls: Mapping[int, int]  # by length, in order

    @property
    def variant(self) -> dict[str, Any]:
        return self.case.variants()[0].to_json()

    def mean(self, at_each_length: np.ndarray) -> float:
        """Over all the calls."""
        return float(np.average(at_each_length, weights=np.array(list(self.calls.values()), float)))

    def check_size(self, memory_limit: int) -> None:
        sizes = {**self.case.variants()[0].sizes, self.size: max(self.calls)}
        check_input_size(jax.tree.leaves(self.case.arguments), sizes, memory_limit)

    def at(self, length: int) -> Subject:
        return self._subject(sizes={**self.case.sizes, self.size: (length,)}, constraints=())

    def dynamic(self, lengths: Sequence[int]) -> Subject:
        return self._subject(dynamic={self.size: tuple(lengths)})

    def _subject(self, **changes: Any) -> Subject:
        return case_subjects(self.name, replace(self.case, **changes))[0]

    def with_specs(self, change: Callable[[Spec], Spec]) -> "Workload":
        arguments = jax.tree.map(lambda leaf: change(leaf) if isinstance(leaf, Spec) else leaf, self.case.arguments)
        return replace(self, case=replace(self.case, arguments=arguments))


def cases_in(module: ModuleType, name: str) -> list[Case]:
    """The declarations of one function."""
    declared = {
        name: [each for each in declarations_of(value) if type(each) is Case] for name, value in vars(module).items()
    }
    cases = {name: found for name, found in declared.items() if found}
    if name not in cases:
        raise unknown_name("case", name, cases)
    return cases[name]


def make_workload(where: str, module: ModuleType, sizes: Mapping[str, Mapping[int, int]]) -> Workload:
    """For FILE::CASE. The size with several lengths varies. Any other is held at the value given, or at its first."""
    name = where.rpartition("::")[2].partition("[")[0]
    declarations = cases_in(module, name)
    varying = [size for size, calls in sizes.items() if len(calls) > 1] or list(sizes)[:1]
    if len(varying) > 1:
        raise UsageError(f"only one size can vary: give {varying[1]} a single value")
    size = varying[0]
    case = next((each for each in declarations if size in {**each.sizes, **each.dynamic}), declarations[0])
    declared = {**case.sizes, **case.dynamic}
    for given in sizes.keys() - declared.keys():
        raise unknown_name("size", given, declared)
    if case.refusal:
        raise UsageError(f"{name} expects a refusal (raises=), so it has no cost to measure")
    case_subjects(name, case)  # refuses a declaration that is wrong
    held = {other: tuple(sizes.get(other, values))[:1] for other, values in declared.items() if other != size}
    static, substitute = ({key: values[:1] for key, values in axes.items()} for axes in (case.static, case.substitute))
    case = replace(case, sizes=held, dynamic={}, static=static, substitute=substitute, patterns=(), together=())
    return Workload(where, name, _with_true_mask(case), size, sizes[size])


def _with_true_mask(case: Case) -> Case:
    """Every real element is marked, so that the zeros of padding are the only ones that are not."""
    if case.mask is None:
        return case
    at = match_parameters(case.function, len(case.arguments), case.static)[0].index(case.mask)
    mask = replace(case.arguments[at], bounds=(1, 1), edge_values=None)
    return replace(case, arguments=(*case.arguments[:at], mask, *case.arguments[at + 1 :]))
