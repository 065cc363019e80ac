"""The error that a rollout's averages take from the untreated rows which impute their baseline."""

from dataclasses import dataclass
from functools import cached_property

from engine.core.arrays import Floats, Ints
from engine.learners.levels import Levels


@dataclass(frozen=True)
class Imputation:
    codes: Ints  # (fixed effects, rows)
    # In the fit of the untreated rows: each row's weight, and its residual.
    weight: Floats
    left: Floats
    # Each row's influence through the covariates, taken to be the same for every group.
    covariates: Floats
    # What a treated row's start and period explain of its effect. The starts are taken as given.
    explained: Floats

    @cached_property
    def levels(self) -> Levels:
        return Levels(list(self.codes), self.weight)

    def influence(self, loading: Floats) -> tuple[Floats, Floats]:
        """Of each row on the average with this loading, which sums to 1; and its share of that."""
        dual = self.levels.dual(loading)
        return self.covariates - self.weight * dual * self.left, self.weight * dual**2
