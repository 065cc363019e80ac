"""One effect for each group of rows, with its standard error: a tree's leaves, or cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.arrays import Bools, Floats, Ints
from engine.forest.moments import Moments
from engine.forest.predict import solve_rows
from engine.inference.sandwich import covariance, critical_value, degrees_of_freedom
from engine.inference.scores import has_arm_scores
from engine.nuisance import Nuisances
from engine.run import Run

# With fewer rows of an arm, or fewer clusters, a variance is mostly chance.
MIN_UNITS = 5


def sides(nuisances: Nuisances) -> Bools:
    """(rows, sides) that an effect compares: the arms, or above and below the expected lever."""
    if has_arm_scores(nuisances):
        return nuisances.indicators > 0
    return np.hstack([nuisances.lever > 0, nuisances.lever <= 0])


def enough(side: Bools, clusters: Ints, rows: Ints, least: int = MIN_UNITS) -> bool:
    """Whether these rows can have an effect of their own. It never looks at the outcome."""
    if side[rows].sum(axis=0).min() < least:
        return False
    for column in clusters[rows].T:
        spans = [len(np.unique(column[among])) for among in side[rows].T]
        if len(np.unique(column)) < MIN_UNITS or min(spans) < 2:
            return False
    return True


def members(group: Ints, count: int) -> list[Ints]:
    """The rows of each group. A row of group −1 is in none."""
    sizes = np.bincount(group + 1, minlength=count + 1)
    return np.split(np.argsort(group, kind="stable"), sizes.cumsum()[:-1])[1:]


def group_effects(moments: Moments, group: Ints, count: int) -> tuple[Floats, Floats]:
    """(groups, effects) solutions, and the (groups, effects, columns) influence of their rows."""
    shifted = group + 1
    sizes = np.bincount(shifted, minlength=count + 1)[1:, None].clip(1)
    sums = [np.bincount(shifted, column, count + 1)[1:] for column in moments.values.T]
    found, influence = solve_rows(np.column_stack(sums) / sizes, moments.layout, len(moments.scale))
    return found * moments.scale, influence * (moments.scale / sizes)[:, :, None]


def group_errors(
    nuisances: Nuisances,
    moments: Moments,
    group: Ints,
    count: int,
    replicates: int | None,
    run: Run,
) -> Floats:
    """(groups, effects) standard errors: sandwiches, or the spread over half-samples."""
    clusters, side = nuisances.sample.clusters, sides(nuisances)
    influence = group_effects(moments, group, count)[1]
    variance = np.full(influence.shape[:2], np.nan)
    if replicates:
        halves = run.map(
            lambda index: group_effects(
                moments,
                np.where(nuisances.units.half(run.random("half", index)), group, -1),
                count,
            )[0],
            range(replicates),
        )
        variance = np.ma.masked_invalid(halves).var(axis=0, ddof=1).filled(np.nan)
    for index, rows in enumerate(members(group, count)):
        if not len(rows):
            continue
        if not replicates:
            terms = moments.values[rows] @ influence[index].T
            variance[index] = np.diag(covariance(terms, clusters[rows]))
        # A model has one t distribution, and a small group has heavier tails than that.
        own = min(degrees_of_freedom(clusters[rows]), side[rows].sum(axis=0).min() - 1)
        variance[index] *= _t_variance(own) / _t_variance(degrees_of_freedom(clusters))
    return np.sqrt(variance)


def _t_variance(freedom: float) -> float:
    return 1 / (1 - 2 / max(freedom, 3))


@dataclass(frozen=True)
class Report:
    """Estimates as the model's details show them, with 95% intervals unless those are off."""

    nuisances: Nuisances
    replicates: int | None

    @property
    def method(self) -> str:
        return "half_samples" if self.replicates else "sandwich"

    @property
    def freedom(self) -> float:
        return self.replicates - 1 if self.replicates else np.inf

    def numbers(self, estimate: float, error: float) -> dict[str, float | None]:
        freedom = min(self.freedom, degrees_of_freedom(self.nuisances.sample.clusters))
        error = np.nan if self.replicates == 0 or np.isnan(estimate) else error
        reach = error * critical_value(0.95, freedom)
        found = {"estimate": estimate, "std_error": error}
        found |= {"lower": estimate - reach, "upper": estimate + reach}
        return {key: float(value) if np.isfinite(value) else None for key, value in found.items()}

    def effects(self, estimates: Floats, errors: Floats) -> list[dict[str, Any]]:
        each = zip(self.nuisances.sample.effect_names, estimates, errors, strict=True)
        return [{"treatment": name, **self.numbers(value, error)} for name, value, error in each]
