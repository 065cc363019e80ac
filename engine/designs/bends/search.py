"""Find the bends in a design's response, and take them out of it.

A bend counts only as far as it shows among rows with the same expected dose. Between such rows a
slope may differ for other reasons: dearer stores often have less sensitive customers.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import Notice, notice
from engine.core.sampling import Json, sums_by
from engine.designs.bends.shapes import Shapes, curve_of
from engine.designs.bends.weighing import Sums, Weighed
from engine.designs.by_features import by_features
from engine.designs.design import Design
from engine.learners.levels import Levels
from engine.model.curve import Curve, departures
from engine.spec.spec import Treatment

# All shapes are tried on about this many rows. Those that matter are then fitted on all.
_SCREENED = 100_000
# Rows are compared within bands of their expected dose.
_BAND_ROWS, _MOST_BANDS = 50, 400
_SLOPE_KNOTS = 5
# Of the dose's spread around the usual one: the step over which a mean slope is taken.
_STEP = 0.15
_LEAST_ROWS = 100
# With fewer doses, the steps between them are mostly the curve's own.
_LEAST_SHARING, _LEAST_DOSES = 5, 20
# How often a straight response may be called bent, over all the prices and products of a category.
_SELDOM = 0.002


class Bends(NamedTuple):
    design: Design
    # None where no shape could be fitted.
    curve: Curve | None
    diagnostics: Json
    warnings: list[Notice]


def find_bends(design: Design, usual: list[Floats], treatments: list[Treatment]) -> Bends:
    """`usual` has each continuous treatment's dose given the row's features."""
    sample = design.sample
    if len(usual) != 1:
        bowed = [name for k, name in enumerate(sample.effect_names) if usual and _bows(design, k)]
        return Bends(design, None, {}, list(map(_ignored, bowed)))
    dose, heard = _dose(design), ~design.silent()[:, 0]
    if heard.sum() < _LEAST_ROWS or not ((dose > dose.min()) & (dose < dose.max())).any():
        return Bends(design, None, {}, [])
    target, weight = (each[:, 0] for each in design.signal())
    pilot = by_features(design.fitter, target, weight * heard, labels=False).fitted
    shapes = Shapes.of(dose[heard], (dose - usual[0])[heard], treatments[0].is_log)
    search, follows = _Search(dose, usual[0], pilot, shapes), treatments[0].shape == "auto"
    found = search.weigh(design, _screened(design, heard))
    if found.chosen and not follows:
        return Bends(
            design, None, {"shape": search.told(found)}, [_ignored(sample.effect_names[0])]
        )
    if found.chosen:
        # The outcome was learnt with the bends in it. Learnt without, its error biases them less.
        first = design.bent(search.bend(search.curve(design, found)[0]), pilot[:, None])
        found = search.weigh(first, np.flatnonzero(heard), found)
    curve, variance = search.curve(design, found)
    if found.chosen:
        design = replace(first.rebent(search.bend(curve), pilot[:, None]), bend_variance=variance)
    return Bends(design, curve, {"shape": search.told(found)}, [])


def _dose(design: Design) -> Floats:
    """As any instrument sets it. A line leaves noise that goes with no function of that."""
    dose, left = design.sample.treatment[:, 0], design.residuals.treatment[:, 0]
    if design.sample.instrument is None:
        return dose
    moved = design.residuals.variation[:, 0]
    return dose - left + moved * (left @ moved) / (moved @ moved)


def _screened(design: Design, heard: Bools) -> Ints:
    """Whole levels, so that each can still be absorbed."""
    sample = design.sample
    units = sample.fixed_effects[0].codes if sample.fixed_effects else np.arange(sample.rows)
    drawn = design.fitter.run.random("bends").random(units.max() + 1) < _SCREENED / heard.sum()
    return np.flatnonzero(some if (some := heard & drawn[units]).sum() > _SCREENED / 4 else heard)


def _bows(design: Design, effect: int) -> bool:
    """Of one among several treatments, whether the noise clearly goes with its square."""
    own, sampling = design.residuals, design.sample.sampling
    others = np.c_[np.ones(sampling.rows), own.variation]
    square, weighted = own.variation[:, effect] ** 2, others.T * own.weight
    square = square - others @ np.linalg.lstsq(weighted @ others, weighted @ square)[0]
    found = replace(sampling, weight=own.weight).ratio(square * own.noise(own.constant))
    return (
        found.json()["p_value"] or 0
    ) * design.sample.effects**2 < _SELDOM and found.std_error > 0


def _ignored(name: str) -> Notice:
    message = (
        f"The response to {name} clearly bends or jumps, and this model takes it for a line. Its "
        "effect holds only as a mean slope, and `prices` promises no gain. The estimator auto "
        'follows such a curve, for one treatment with `"shape": "auto"` and no instrument.'
    )
    return notice("curved_response", message, treatment=name)


@dataclass(frozen=True)
class _Search:
    dose: Floats
    usual: Floats
    pilot: Floats
    shapes: Shapes

    @cached_property
    def _slopes(self) -> Floats:
        low, high = np.quantile(self.pilot, [0.005, 0.995])
        return np.array([low, self.pilot.mean(), high])

    def _values(self, blend: Floats, rows: Ints, shift: float = 0.0) -> Floats:
        """(rows, k): blends of the columns, at each row's dose."""
        curve = curve_of(self.shapes.tables(blend), self._slopes, np.empty(0))
        return departures(curve, self.dose[rows] + shift, self.usual[rows], self.pilot[rows])

    def weigh(self, design: Design, rows: Ints, before: Weighed | None = None) -> Weighed:
        """From a design that has the bends found `before` taken out, only those are weighed."""
        shapes = self.shapes.smooth + self.shapes.jumps
        kept = [
            k
            for k in range(len(shapes))
            if not before or k < len(self.shapes.smooth) or k in before.chosen
        ]
        used = np.flatnonzero(np.hstack([shapes[k].prior for k in kept]).any(axis=1))
        columns = np.eye(len(shapes[0].prior))[:, used]
        sums = self._sums(design, rows, self._values(columns, rows))
        if before:
            sums = replace(sums, products=sums.products + sums.gram @ before.blend[used, 0])
        own = [shapes[k]._replace(prior=shapes[k].prior[used]) for k in kept]
        found = sums.weigh(own[: len(self.shapes.smooth)], own[len(self.shapes.smooth) :])
        return Weighed({kept[k]: size for k, size in found.chosen.items()}, columns @ found.blend)

    def _sums(self, design: Design, rows: Ints, columns: Floats) -> Sums:
        own, sampling = design.residuals, design.sample.sampling.take(rows)
        weight, moved = own.weight[rows], own.variation[rows, 0]
        expected = (design.sample.treatment - own.treatment)[rows, 0]
        order = np.argsort(np.argsort(expected, kind="stable")) / len(rows)
        band = (order * np.clip(len(rows) // _BAND_ROWS, 1, _MOST_BANDS)).astype(np.int64)
        fixed = design.fitter.levels.codes if design.fitter.levels else []
        levels = Levels([band, *(each[rows] for each in fixed)], weight)
        # Slopes that differ between rows, and what a row's features or spread add to its outcome.
        varying = np.c_[_hats(expected, _SLOPE_KNOTS)[1], self.pilot[rows], self.usual[rows]]
        others = np.c_[moved[:, None] * varying, expected, self.usual[rows], design.spread()[rows]]
        every = np.c_[columns, own.noise(self.pilot[:, None])[rows], others]
        every = np.column_stack(design.fitter.run.map(levels.within, every.T))
        wanted, others = np.hsplit(every, [columns.shape[1] + 1])
        others = others / np.sqrt(weight @ others**2 + 1e-20 * weight @ moved**2)
        inner = np.linalg.pinv(others.T * weight @ others, 1e-10, hermitian=True)
        wanted = wanted - others @ (inner @ (others.T * weight @ wanted))
        columns, noise = wanted[:, :-1], wanted[:, -1]
        gram, influence = columns.T * weight @ columns, columns * (weight * noise)[:, None]
        lost = len(rows) / max(len(rows) - band.max() - 1 - others.shape[1], 1) * sampling.inflation
        spreads = [lost * gram * (weight @ noise**2 / len(rows)), lost * influence.T @ influence]
        if sampling.clusters.size:
            spreads.append(
                sampling.covariance_of_sums(influence - influence.mean(axis=0), pooled=False)
            )
        shared = _shared_by_dose(design.sample.treatment[rows, 0], columns, noise, weight)
        return Sums(gram, influence.sum(axis=0), [each + shared for each in spreads])

    def curve(self, design: Design, found: Weighed) -> tuple[Curve, float]:
        """And the variance that its error adds to every mean slope."""
        own, sampling = design.residuals, design.sample.sampling
        rows = np.arange(0, len(self.dose), len(self.dose) // _SCREENED + 1)
        step, share = _STEP * np.std(self.dose - self.usual), sampling.take(rows).share
        above, below = (self._values(found.blend, rows, shift) for shift in (step, -step))
        slopes = (above - below) / (2 * step)
        knots, hats = _hats(self.usual[rows], _SLOPE_KNOTS)
        mean = share @ slopes
        table = (
            mean + np.linalg.lstsq(hats.T * share @ hats, hats.T * share @ (slopes - mean), 1e-6)[0]
        )
        # A regression sees an error in the bends as one in the slope, but not as their mean slope.
        pull = (own.weight * own.variation[:, 0] / design.spread())[rows]
        line = np.c_[self.dose[rows], self._values(found.blend, rows)]
        line = line - hats @ np.linalg.lstsq(hats.T * share @ hats, hats.T * share @ line, 1e-6)[0]
        gaps = mean - pull @ line[:, 1:] / (pull @ line[:, 0])
        table[:, 1:] -= gaps[1:]
        scatter = share @ (slopes[:, 0] - hats @ table[:, 0]) ** 2 / len(self.dose)
        jumps = [k - len(self.shapes.smooth) for k in found.chosen if k >= len(self.shapes.smooth)]
        edges = self.shapes.edges[sorted(jumps)].ravel()
        curve = curve_of([*self.shapes.tables(found.blend), (knots, table)], self._slopes, edges)
        return curve, float(gaps[1:] @ gaps[1:] + scatter)

    def bend(self, curve: Curve) -> Floats:
        return curve.between(self.usual, self.dose[:, None], self.usual, self.pilot)[0, :, 0]

    def told(self, found: Weighed) -> Json:
        smooth, jumps = len(self.shapes.smooth), []
        for k in sorted(k for k in found.chosen if k >= smooth):
            size, *errors = self.shapes.jumps[k - smooth].prior[:, 0] @ found.blend
            at = float(self.shapes.edges[k - smooth, 1])
            jumps.append(
                {"at": at, "estimate": float(size), "std_error": float(np.linalg.norm(errors))}
            )
        return {
            "linear": not found.chosen,
            "bends": any(k < smooth for k in found.chosen),
            "jumps": jumps,
        }


def _shared_by_dose(dose: Floats, columns: Floats, noise: Floats, weight: Floats) -> Floats | float:
    """The sums' variance from luck that rows of one dose share, as in a week of one promotion.

    It shows as steps between neighbouring doses. Their median is blind to a few true jumps.
    """
    level = np.unique(dose, return_inverse=True)[1]
    common = np.bincount(level) >= _LEAST_SHARING
    if (count := common.sum() - 1) < _LEAST_DOSES:
        return 0.0
    mass = sums_by(level, weight)[common]
    means = sums_by(level, weight * noise)[common] / mass
    chance = np.mean(weight * noise**2) * (1 / mass[1:] + 1 / mass[:-1])
    # The median of a squared normal is 0.455, and that of n has a relative error of 2.3 / √n.
    excess = np.diff(means) ** 2 / 0.455 - chance * (1 + 2 * 2.3 / np.sqrt(count))
    sums = np.array([sums_by(level, weight * own) for own in columns.T])
    return max(float(np.median(excess)) / 2, 0) * sums @ sums.T


def _hats(values: Floats, count: int) -> tuple[Floats, Floats]:
    """Knots at quantiles, and the (rows, knots) basis of the lines between them."""
    knots = np.unique(np.quantile(values, np.linspace(0, 1, count)))
    if np.ptp(knots) <= 1e-9 * np.abs(knots).max():
        knots = knots[0] + np.array([-1.0, 1.0]) * max(abs(knots[0]), 1)
    return knots, np.column_stack([np.interp(values, knots, own) for own in np.eye(len(knots))])
