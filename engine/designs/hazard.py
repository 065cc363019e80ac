"""A hazard in cells of time: a free baseline for each arm, times a ratio that a learner finds."""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.resample import some_rows
from engine.core.sampling import sums_by
from engine.designs.fitter import Fitter
from engine.learners.choose import learn
from engine.learners.random_effects import shifts
from engine.learners.task import Task
from engine.model.inputs import Binning, Inputs

# The ratio may change between a few spans of time, each with at least this many events.
_MOST_SPANS, _SPAN_EVENTS = 3, 100
_LEAST_EVENTS = 20
# Time at risk gets this much more weight than the events, which costs a fifth of their precision.
_CONTROLS = 5.0
# The two hazards' errors enter only as a product, so neither needs more rows.
_TAUGHT = 50_000


class Hazard(NamedTuple):
    baseline: Floats  # (strata, cells)
    ratio: Floats  # (rows, spans), out of fold
    span: Ints  # per cell


def fit_hazard(fitter: Fitter, count: Ints, event: Bools, cells: int) -> Hazard:
    """Each row is at risk in its first `count` cells, and may have the event in the last."""
    sample, place = fitter.sample, count[event] - 1
    spans = int(np.clip(len(place) // _SPAN_EVENTS, 1, _MOST_SPANS))
    starts = np.unique(np.r_[0, np.quantile(place, np.arange(1, spans) / spans, method="lower")])
    span = np.searchsorted(starts, np.arange(cells), "right") - 1
    strata, width = sample.strata, cells + 1

    def by_cell(last: Ints, weight: Floats) -> Floats:
        sums = sums_by(strata * width + last, weight, (strata.max() + 1) * width)
        return sums.reshape(-1, width)[:, 1:]

    def baseline(ratio: Floats) -> Floats:
        """Breslow's: the events over the ratios of the rows at risk."""
        leaving = np.array([by_cell(count, sample.weight * own) for own in ratio.T])
        at_risk = leaving[..., ::-1].cumsum(axis=2)[span, :, np.arange(cells)[::-1]].T
        return np.ascontiguousarray(by_cell(count, sample.weight * event) / at_risk.clip(1e-300))

    ratio = np.ones((sample.rows, len(starts)))
    if len(place) >= _LEAST_EVENTS:
        so_far = np.c_[np.zeros(strata.max() + 1), baseline(ratio).cumsum(axis=1)]
        reached = np.minimum(count[:, None], np.r_[starts, cells])
        expected = np.diff(so_far[strata[:, None], reached], axis=1)
        seen = event[:, None] & (span[count - 1, None] == np.arange(len(starts)))
        ratio = _ratios(fitter, seen, expected)
        for level in sample.fixed_effects:
            ratio *= _frailty(level.codes, event, (ratio * expected).sum(axis=1))[:, None]
    return Hazard(baseline(ratio), ratio, span)


def _ratios(fitter: Fitter, seen: Bools, expected: Floats) -> Floats:
    """Seen over expected events, (rows, spans).

    Events are cases, and time at risk is a control weighted by the events expected of it. The odds
    of being a case are then the ratio, so any learner of a 0/1 outcome can find it.
    """
    sample, spans = fitter.sample, seen.shape[1]
    some = some_rows(np.arange(sample.rows), _TAUGHT, fitter.run.random("hazard"))
    weights = np.stack([_CONTROLS * expected[some], seen[some]], axis=2)
    row, span, case = np.nonzero(weights)
    weight, row = weights[row, span, case] * sample.weight[some[row]], some[row]
    added = [sample.treatment] if sample.arm is None else []
    added += [] if sample.instrument is None else [sample.instrument]
    extra = np.column_stack([np.arange(sample.rows) % spans, *added]).astype(float)
    binning, known = Binning.fit(extra, np.zeros(extra.shape[1], np.int64)), fitter.covariates

    def inputs(rows: Ints, span: Ints | int) -> Inputs:
        first, values = known.take(rows), extra[rows]
        values[:, 0] = span
        second = binning(values)
        both = Inputs(
            np.c_[first.values, second.values],
            np.c_[first.bins[:, : len(first.source)], second.bins],
            np.r_[first.labels, second.labels],
            np.r_[first.source, second.source + len(first.labels)],
        )
        return both if sample.arm is None else both.extended(sample.treatment[rows])

    arms = 0 if sample.arm is None else sample.effects
    units = sample.sampling.units[row] if sample.clusters.size else None
    task = Task(
        inputs(row, span),
        case.astype(float),
        weight / weight.mean(),
        fitter.folds[row],
        True,
        arms,
        units,
    )
    model, everyone = learn(fitter.learners.outcome, task, fitter.run), np.arange(sample.rows)
    chances = np.hstack([fitter.out_of_fold(model, inputs(everyone, k)) for k in range(spans)])
    chances = chances.clip(1e-4, 0.99)
    return _CONTROLS * chances / (1 - chances)


def _frailty(level: Ints, event: Bools, expected: Floats) -> Floats:
    """A factor for each row's level, from its other rows, shrunk as a gamma frailty is."""
    heard = expected > 1e-9
    left = (event - expected) / np.where(heard, expected, np.inf)
    between = shifts(level, level.max() + 1, left, expected * heard).between
    seen, due = (np.bincount(level, each)[level] - each for each in (1.0 * event, expected))
    return (1 + between * seen) / (1 + between * due)
