"""One effect for each group of rows, with its standard error: a tree's leaves, or cells."""

from typing import Any

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.resample import members
from engine.core.run import Run
from engine.core.sampling import Interval, Json
from engine.designs.design import Design
from engine.model.forest import solve_rows
from engine.model.moments import Moments

# With fewer rows of an arm, or fewer clusters, a variance is mostly chance.
MIN_UNITS = 5


def enough(side: Bools, clusters: Ints, rows: Ints, least: int = MIN_UNITS) -> bool:
    """Whether these rows can have an effect of their own. It never looks at the outcome."""
    if side[rows].sum(axis=0).min() < least:
        return False
    for column in clusters[rows].T:
        spans = [len(np.unique(column[among])) for among in side[rows].T]
        if len(np.unique(column)) < MIN_UNITS or min(spans) < 2:
            return False
    return True


def group_effects(moments: Moments, group: Ints, count: int) -> tuple[Floats, Floats]:
    """(groups, effects) solutions, and the (groups, effects, columns) influence of their rows."""
    shifted = group + 1
    sizes = np.bincount(shifted, minlength=count + 1)[1:, None].clip(1)
    sums = [np.bincount(shifted, column, count + 1)[1:] for column in moments.values.T]
    found, influence = solve_rows(np.column_stack(sums) / sizes, moments.layout, len(moments.scale))
    return found * moments.scale, influence * (moments.scale / sizes)[:, :, None]


def group_errors(
    design: Design,
    moments: Moments,
    group: Ints,
    count: int,
    replicates: int | None,
    run: Run,
) -> Floats:
    """(groups, effects) standard errors: sandwiches, or the spread over half-samples."""
    sampling, side = design.sample.sampling, design.sides()
    influence = group_effects(moments, group, count)[1]
    variance = np.full(influence.shape[:2], np.nan)
    if replicates:

        def half(rows: Bools) -> Floats:
            return group_effects(moments, np.where(rows, group, -1), count)[0]

        halves = design.fitter.on_halves([half] * replicates, run)
        variance = np.ma.masked_invalid(halves).var(axis=0, ddof=1).filled(np.nan)
        variance *= sampling.inflation
    for index, rows in enumerate(members(group, count)):
        if not len(rows):
            continue
        part = sampling.take(rows)
        if not replicates:
            terms = moments.values[rows] @ influence[index].T
            variance[index] = np.diag(part.covariance_of_sums(terms))
        # A model has one t distribution, and a small group has heavier tails than that.
        own = min(part.cluster_dof, side[rows].sum(axis=0).min() - 1)
        variance[index] *= _t_variance(own) / _t_variance(sampling.cluster_dof)
    return np.sqrt(variance)


def _t_variance(freedom: float) -> float:
    return 1 / (1 - 2 / max(freedom, 3))


class Report:
    """Estimates as the model's details show them, with 95% intervals unless those are off."""

    def __init__(self, design: Design, replicates: int | None) -> None:
        self.design, self.replicates = design, replicates
        self.method = "half_samples" if replicates else "sandwich"
        self.freedom = replicates - 1 if replicates else np.inf

    def numbers(self, estimate: float, error: float, level: bool = True) -> Json:
        """An effect's `level` has the error that all rows share. A slope in a feature has not."""
        error = (error**2 + level * self.design.shared_variance()) ** 0.5
        freedom = min(self.freedom, self.design.sample.sampling.cluster_dof)
        return Interval(estimate, np.nan if self.replicates == 0 else error, freedom).json()

    def effects(self, estimates: Floats, errors: Floats) -> list[dict[str, Any]]:
        each = zip(self.design.sample.effect_names, estimates, errors, strict=True)
        return [{"treatment": name, **self.numbers(value, error)} for name, value, error in each]
