"""Time in a panel, and the shape of a rollout: units start a treatment, and keep it."""

from itertools import product

import numpy as np
import polars as pl
from scipy.special import gammaln

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import Notice, notice
from engine.core.resample import some_rows
from engine.designs.sample.fixed_effects import read_level
from engine.spec.spec import ModelSpec
from engine.table.columns import take
from engine.table.distinct import distinct_values
from engine.table.wording import by_numbers, quoted

# Treated rows that all come last by chance less often than this were not scattered at random.
_CHANCE = 1e-9
# A period holds many units. A column with fewer rows to a value is a measurement.
_ROWS_A_PERIOD = 5
# Enough to rule a pair of columns out, which nearly all are.
_FIRST_LOOK = 5000


def read_periods(column: pl.Series) -> Ints:
    """Each row's place in time."""
    values, places = distinct_values(column)
    if values.dtype != pl.String:
        return places
    keys = [by_numbers(text or "").casefold() for text in values]
    return np.unique(keys, return_inverse=True)[1][places]


def turns(unit: Ints, period: Ints, treated: Bools) -> tuple[Floats, Floats]:
    """Per unit, its last period without the treatment and its first with it."""
    last, first = np.full((2, unit.max() + 1), [[-np.inf], [np.inf]])
    np.maximum.at(last, unit[~treated], period[~treated].astype(float))
    np.minimum.at(first, unit[treated], period[treated].astype(float))
    return last, first


def unnamed_rollout(
    frame: pl.DataFrame, rows: Ints, spec: ModelSpec, treated: Bools
) -> Notice | None:
    """Staggered starts in a spec without `panel`. Units treated long ago would be controls."""
    groups = dict.fromkeys([*spec.absorbed_columns, *spec.clusters, *spec.categorical])
    groups |= {name: None for name in spec.covariates if frame[name].dtype == pl.String}
    some = some_rows(np.arange(len(rows)), _FIRST_LOOK, np.random.default_rng(spec.seed))
    given, times = treated[some], dict.fromkeys([*groups, *spec.covariates]) if groups else {}
    periods = {name: read_periods(take(frame[name], rows[some])) for name in times}
    periods = {name: own for name, own in periods.items() if _spreads(own, given)}
    units = {name: read_level(frame, rows[some], (name,)).codes for name in groups if periods}
    for unit, time in product(units, periods):
        last, first = turns(units[unit], periods[time], given)
        if unit != time and (last < first).all():
            codes = read_level(frame, rows, (unit,)).codes
            if _is_staggered(codes, read_periods(take(frame[time], rows)), treated):
                message = (
                    f"Each {quoted(unit)} starts the treatment at some {quoted(time)} and keeps "
                    "it. Comparing all rows can then get even the sign wrong, so no effect is "
                    f'given. Fit with `"panel": {{"unit": "{unit}", "time": "{time}"}}`.'
                )
                return notice("staggered_rollout", message, unit=unit, time=time)
    return None


def _spreads(period: Ints, treated: Bools) -> bool:
    """Whether this could be time, and the treated rows lie later by two standard errors."""
    lead = (period - period.mean()) @ treated
    late = lead > 2 * period.std() * treated.std() * np.sqrt(len(period))
    return bool(late and period.max() * _ROWS_A_PERIOD <= len(period))


def _is_staggered(unit: Ints, period: Ints, treated: Bools) -> bool:
    last, first = turns(unit, period, treated)
    both = np.isfinite(last) & np.isfinite(first)
    if (last >= first).any() or not both.any():
        return False
    rows, given = np.bincount(unit), np.bincount(unit, treated)
    orders = np.sum(gammaln(rows + 1) - gammaln(given + 1) - gammaln(rows - given + 1))
    return bool(orders > -np.log(_CHANCE) and last[both].max() >= first.min())
