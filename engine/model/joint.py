"""Several outcomes in one model: a member for each, fitted on the same rows and folds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from engine.core.arrays import Floats
from engine.core.errors import Notice
from engine.model.effects import PerEffect
from engine.model.inputs import Inputs
from engine.model.model import Model
from engine.spec.spec import ModelSpec


@dataclass(frozen=True)
class Joint(Model):
    """Its effects are the members', one outcome after another."""

    joined: tuple[Model, ...] = field(kw_only=True)

    @staticmethod
    def of(spec: ModelSpec, members: Sequence[Model]) -> "Joint":
        first, names = members[0], spec.outcome_names

        def each(name: str) -> Any:
            return by_outcome(names, [getattr(member, name) for member in members])

        return Joint(
            spec,
            first.schema,
            first.arms,
            each("effects"),
            first.binning,
            PerEffect(tuple(member.predictor for member in members)),
            first.interval_method,
            max_rows=first.max_rows and max(first.max_rows // len(members), 1),
            doses=first.doses,
            marginals=first.marginals,
            average_effects=sorted(
                each("average_effects"), key=lambda e: e["estimand"] != spec.estimand
            ),
            diagnostics=each("diagnostics"),
            details=each("details"),
            warnings=merged_warnings(names, [member.warnings for member in members]),
            joined=tuple(members),
        )

    @property
    def members(self) -> tuple[Model, ...]:
        return self.joined

    @cached_property
    def row_cost(self) -> float:
        return sum(member.row_cost for member in self.members)

    @cached_property
    def doubts(self) -> bool:
        return any(member.doubts for member in self.members)

    def block(self, inputs: Inputs, level: float, intervals: bool) -> Floats:
        parts = [member.block(inputs, level, intervals) for member in self.members]
        for at, (member, part) in enumerate(zip(self.members, parts, strict=True)):
            if self.doubts and not member.doubts:
                parts[at] = np.concatenate([part, np.zeros(part[:1].shape)])
        return np.concatenate(parts, axis=1)


def by_outcome(names: Sequence[str], results: Sequence[Any]) -> Any:
    """One result from each outcome's, all of one form.

    Lists of entries are joined, and each entry names its outcome. Whatever else differs between
    the outcomes goes by their names.
    """
    first = results[0]
    if all(isinstance(each, list) and all(isinstance(x, dict) for x in each) for each in results):
        return [
            {"outcome": n} | x for n, entries in zip(names, results, strict=True) for x in entries
        ]
    if all(each == first for each in results) and not isinstance(first, dict):
        return first
    if not all(isinstance(each, dict) for each in results):
        return dict(zip(names, results, strict=True))
    found: dict[str, Any] = {}
    for key in dict.fromkeys(key for each in results for key in each):
        values = [each.get(key) for each in results]
        if key == "warnings":
            found[key] = merged_warnings(names, values)
        elif isinstance(values[0], dict):
            alike = all(each == values[0] for each in values)
            found[key] = values[0] if alike else dict(zip(names, values, strict=True))
        else:
            found[key] = by_outcome(names, values)
    return found


def merged_warnings(names: Sequence[str], lists: Iterable[list[Notice]]) -> list[Notice]:
    """One that holds for every outcome stands once."""
    lists = list(lists)
    common = [each for each in lists[0] if all(each in others for others in lists)]
    return common + [
        each | {"outcome": name, "message": f"For {name!r}: {each['message']}"}
        for name, own in zip(names, lists, strict=True)
        for each in own
        if each not in common
    ]
