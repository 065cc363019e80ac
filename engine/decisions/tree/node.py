"""A policy tree as data: its splits, its readable rules, and the leaf of a row."""

import numpy as np
from pydantic import Field

from engine.core.arrays import Bools, Floats, Ints
from engine.spec.spec import Part
from engine.table.conditions import PROSE, Condition
from engine.table.feature import Feature
from engine.table.learning import MAX_LABELS
from engine.table.schema import FeatureSchema


class Split(Part):
    """Sends left the numbers up to `at`, or the label codes in `codes`."""

    feature: int
    at: float | None = None
    codes: list[int] = Field([])
    missing_left: bool

    def goes_left(self, features: Floats) -> Bools:
        values = features[:, self.feature]
        pooled = np.minimum(values, MAX_LABELS - 1)
        left = np.isin(pooled, self.codes) if self.at is None else values <= self.at
        return left | np.isnan(values) if self.missing_left else left

    def wording(self, feature: Feature, left: bool) -> str:
        condition = Condition(feature, self.missing_left == left)
        if feature.labels is not None:
            codes = [code for code in range(feature.codes) if (code in self.codes) == left]
            condition = condition._replace(among=codes)
        elif self.at is None:
            condition = condition._replace(among=[] if left else None)
        else:
            condition = (
                condition._replace(high=self.at) if left else condition._replace(low=self.at)
            )
        return condition.text(PROSE)


class Node(Part):
    """A leaf has no split, and holds each arm's mean net gain among its rows."""

    split: Split | None = None
    children: list["Node"] = Field([])
    gains: list[float] = Field([])

    def leaves(self) -> list["Node"]:
        return [leaf for child in self.children for leaf in child.leaves()] or [self]

    def leaf_of(self, features: Floats) -> Ints:
        """Each row's position among `leaves()`."""
        if self.split is None:
            return np.zeros(len(features), np.int64)
        left, right = self.children
        return np.where(
            self.split.goes_left(features),
            left.leaf_of(features),
            right.leaf_of(features) + len(left.leaves()),
        )

    def rules(self, schema: FeatureSchema) -> list[str]:
        return [" and ".join(each) or "always" for each in self.conditions(schema)]

    def conditions(self, schema: FeatureSchema) -> list[list[str]]:
        """Per leaf, what its rows have in common."""
        if self.split is None:
            return [[]]
        feature = schema.features[self.split.feature]
        return [
            [self.split.wording(feature, child is self.children[0]), *rest]
            for child in self.children
            for rest in child.conditions(schema)
        ]
