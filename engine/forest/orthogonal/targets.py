"""A sample as the lassos see it: a standardised design, and the targets of its equation."""

from dataclasses import dataclass, replace

import numpy as np

from engine.core.arrays import Array, Bools, Floats, Ints
from engine.core.errors import InputError, LimitError
from engine.designs.arms import Arms
from engine.designs.assignment import floors
from engine.designs.design import Design
from engine.designs.sample.sample import Sample, is_binary
from engine.learners.basis import additive_terms
from engine.learners.task import BLOCK
from engine.model.inputs import Inputs
from engine.model.moments import mean_moments, slope_moments
from engine.model.orthogonal.equations import ARMS, INSTRUMENT, SLOPES, THRESHOLDS, Equation
from engine.model.orthogonal.quantiles import THRESHOLD_COUNT, at_most, thresholds

_KNOTS = 3
# Each arm brings a lasso and a leaf's column for every threshold.
MAX_QUANTILE_ARMS = 10
_ROWS_IN_TAIL = 5


@dataclass(frozen=True)
class Targets:
    sample: Sample
    design: Array  # (rows, columns), float32; the first column is ones
    of_features: Bools  # per column: the ones, and those made from features
    kind: int  # of the mean effects' equation, which also lists the targets
    observed: Array  # (rows, targets), float32
    logistic: Bools
    unit: Floats  # per target: 1 of it, in the data's units
    known: dict[int, Floats]  # the log odds of targets whose probabilities are stated
    floors: Floats
    grid: Floats | None  # for quantiles: see `Quantiles`

    @property
    def learnt(self) -> Ints:
        return np.setdiff1d(np.arange(len(self.logistic)), list(self.known))


def pose(design: Design, quantiles: list[float] | None) -> Targets:
    sample, grid = design.without_levels(), None
    if quantiles:
        # Levels shift a mean, but not every quantile alike. The propensities adjust for them.
        sample = replace(sample, outcome=design.sample.outcome)
    outcome = _standardised(sample.outcome, sample.weight)
    stated = sample.propensity
    odds = [] if stated is None else np.diff(np.log(stated.clip(1e-12)), axis=1).cumsum(axis=1).T
    if isinstance(design, Arms):
        kind, known = ARMS, dict(enumerate(odds))
        only = np.where(design.sample.indicators.T == 1, 0, np.nan).astype(np.float32)
        targets = [(np.fmax(only[0], own + 1), True, 1.0) for own in only[1:]]
        targets += [(outcome[0] + own, *outcome[1:]) for own in only]
        if quantiles:
            grid = _grid(sample, quantiles)
            targets += [
                (at_most(sample.outcome, points, point) + own, True, 1.0)
                for point in range(1, THRESHOLD_COUNT + 1)
                for points, own in zip(grid, only, strict=True)
            ]
        least = floors(sample) * (stated is None)
    else:
        kind, known, least = SLOPES, {}, np.empty(0)
        targets = [*(_standardised(each, sample.weight) for each in sample.treatment.T), outcome]
        if sample.instrument is not None:
            kind, known = INSTRUMENT, dict(enumerate(odds, start=2))
            targets.append(_standardised(sample.instrument, sample.weight))
    columns, logistic, unit = zip(*targets, strict=True)
    return Targets(
        sample,
        *_design(design.fitter.covariates, sample),
        kind,
        np.ascontiguousarray(np.stack(columns, axis=1, dtype=np.float32)),
        np.array(logistic),
        np.array(unit),
        known,
        least,
        grid,
    )


def _standardised(values: Floats, weight: Floats) -> tuple[Array, bool, float]:
    """A target, whether its lasso is logistic, and its unit."""
    if is_binary(values):
        return values, True, 1.0
    centred = values - np.average(values, weights=weight)
    spread = float(np.sqrt(np.average(centred**2, weights=weight))) or 1.0
    return centred / spread, False, spread


def _design(inputs: Inputs, sample: Sample) -> tuple[Array, Bools]:
    terms = additive_terms(inputs, _KNOTS, tamed=True)
    design = np.zeros((inputs.rows, 1 + terms.outputs), np.float32)
    moments = np.zeros((2, design.shape[1]))
    for start in range(0, inputs.rows, BLOCK // 4):
        block = slice(start, start + BLOCK // 4)
        design[block, 1:] = values = terms(inputs.take(block))
        moments[:, 1:] += [sample.weight[block] @ values, sample.weight[block] @ values**2]
    mean, square = moments / sample.weight.sum()
    spread = np.sqrt(np.maximum(square - mean**2, 0))
    design -= mean.astype(np.float32)
    design /= np.where(spread > 1e-6, spread, np.inf).astype(np.float32)
    design[:, 0] = 1
    assert terms.views is not None
    return design, np.r_[True, (terms.views[0][terms.column] < sample.feature_count).all(axis=1)]


def _grid(sample: Sample, quantiles: list[float]) -> Floats:
    assert sample.arm is not None
    sizes = np.bincount(sample.arm)
    if len(sizes) > MAX_QUANTILE_ARMS:
        raise LimitError(
            "too_many_arms",
            f"quantiles take {MAX_QUANTILE_ARMS} arms at most, and there are {len(sizes)}. "
            "Merge arms, or fit a few at a time.",
        )
    outermost = max(quantiles, key=lambda level: abs(level - 0.5))
    needed = round(_ROWS_IN_TAIL / min(outermost, 1 - outermost))
    if sizes.min() < needed:
        name = ("control", *sample.effect_names)[sizes.argmin()]
        raise InputError(
            "too_few_rows",
            f"The quantile {outermost} needs {needed:,} rows in each arm, and the arm {name} has "
            f"{sizes.min():,}. Ask for quantiles nearer 0.5.",
        )
    return np.array([thresholds(sample.outcome[sample.arm == arm]) for arm in range(len(sizes))])


def mean_equation(posed: Targets, spread: Floats) -> tuple[Equation, Floats]:
    """The equation of the mean effects, and their factors back to the data's units.

    `spread` is the size of each target's residuals.
    """
    effects, arms = posed.sample.effects, len(posed.floors)
    row = np.ones((1, effects))
    if posed.kind == ARMS:
        scored = np.arange(effects, effects + arms)
        spread = np.full(len(spread), spread[scored].mean())
        layout, scale = mean_moments(row, row[:, 0]).layout, (posed.unit * spread)[scored[1:]]
    else:
        instrument = row[:, 0] if posed.kind == INSTRUMENT else None
        scored = np.empty(0, np.int64)
        layout = slope_moments(row[:, 0], row, row[:, 0], instrument).layout
        size = posed.unit * spread
        scale = size[effects] / size[:effects]
    return Equation(posed.kind, posed.logistic, spread, posed.floors, layout, scored), scale


def threshold_equation(posed: Targets, per_arm: int = THRESHOLD_COUNT) -> Equation:
    """The equation of each arm's distribution function at its first `per_arm` thresholds."""
    arms = len(posed.floors)
    scored = 2 * arms - 1 + np.arange(per_arm * arms)
    layout = mean_moments(np.ones((1, len(scored))), np.ones(1)).layout
    spread = np.ones(len(posed.logistic))
    return Equation(THRESHOLDS, posed.logistic, spread, posed.floors, layout, scored)
