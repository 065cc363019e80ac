"""The honest causal forest (Athey, Tibshirani and Wager 2019).

τ(x) is the slope of the outcome's residual on the treatments' residuals, or its instrumental
form, with each row weighted by how often it shares a leaf with x.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from engine.arrays import Array, Bins, Floats, Ints
from engine.estimators.steps.estimate import Estimate, variance_weighted
from engine.forest.bags import Bag, Grow, assemble, bag_shape, grow_bags, growth, out_of_bag
from engine.forest.grow import grow_by_influence
from engine.forest.moments import Moments, mean_moments, slope_moments
from engine.inference.scores import (
    Signal,
    constant_effect,
    effect_scores,
    has_arm_scores,
    needs_scores,
    residual_signal,
)
from engine.learners import smooth
from engine.nuisance import Nuisances
from engine.run import Run
from engine.spec.options import CausalForest

_TREES = 250
# A leaf's Gram matrix grows with the square of the arms, and its scores only with their number.
_MOST_JOINT_ARMS = 6
# Tuned leaves grow with the rows past this ratio, which bounds the model's size.
_ROWS_PER_MIN_LEAF = 20_000
_FEW_FEATURES = 4
_LIKELY = 0.95
_TUNING_ROWS = 100_000
_OUT_OF_BAG_TREES = 250


def fit(nuisances: Nuisances, options: CausalForest, replicates: int | None, run: Run) -> Estimate:
    forest, min_leaf = Forest(nuisances), options.min_leaf
    if min_leaf is None:
        forest, min_leaf = _tune(forest, run.stage("choosing the leaf size", 0, 0.2))
    count, size = bag_shape(options.trees or _TREES, replicates)
    bags = forest.bags(min_leaf, (count, size), run.stage("growing trees", 0.2, 0.9))
    rows = np.arange(nuisances.sample.rows)
    some = bags[: max(20, _OUT_OF_BAG_TREES // size)]
    details: dict[str, Any] = {"trees": count * size, "bags": count, "min_leaf": min_leaf}
    if forest.focus is not None and nuisances.schema:
        details["split_on"] = [nuisances.schema.names[column] for column in forest.focus]
    return Estimate(
        assemble(bags, forest.moments),
        forest.out_of_bag(some, rows, run.stage("predicting out of bag", 0.9, 1)),
        "little_bags",
        details,
        variance_weighted(nuisances),
    )


def _tune(forest: "Forest", run: Run) -> tuple["Forest", int]:
    """The leaf size with the least out-of-bag loss, on all features or on those that matter.

    Deep in a tree most splits fall on noise, which leaves the leaves wide along the features that
    do matter. Leaving the noise out often halves the error, and the out-of-bag loss says when.
    """
    nuisances = forest.nuisances
    signal, quiet = residual_signal(nuisances), run.silent()

    def focused() -> list[Forest]:
        if nuisances.sample.feature_count <= _FEW_FEATURES:
            return []
        found = quiet.map(
            lambda task: smooth.posterior(task, quiet), nuisances.effect_tasks(signal)
        )
        focus = np.flatnonzero(np.max([each.relevance for each in found], axis=0) > _LIKELY)
        few = 0 < len(focus) <= nuisances.sample.feature_count / 2
        return [replace(forest, focus=focus)] if few else []

    def tried(forests: list[Forest]) -> list[tuple[int, float, Forest]]:
        return [(*each.tune_leaf(signal, quiet), each) for each in forests]

    plain, narrow = run.each(lambda: tried([forest]), lambda: tried(focused()))
    min_leaf, _, best = min(plain + narrow, key=lambda trial: trial[1])
    return best, min_leaf


@dataclass
class Forest:
    """A sample's moments, and the forests that can be grown on them."""

    nuisances: Nuisances
    focus: Ints | None = None  # the features to split on, if not all

    @cached_property
    def moments(self) -> Moments:
        nuisances, sample = self.nuisances, self.nuisances.sample
        many_arms = has_arm_scores(nuisances) and sample.effects >= _MOST_JOINT_ARMS
        if needs_scores(nuisances) or many_arms:
            return mean_moments(effect_scores(nuisances), sample.weight)
        instrument = None if sample.instrument is None else nuisances.instrument_residual
        residuals = nuisances.outcome_residual, nuisances.treatment_residual
        return slope_moments(*residuals, sample.weight, instrument)

    @cached_property
    def high(self) -> Bins:
        """A leaf needs rows on both sides of whatever identifies its effect."""
        nuisances = self.nuisances
        sides = nuisances.sample.treatment if has_arm_scores(nuisances) else nuisances.lever
        return np.ascontiguousarray(sides > 0, np.uint8)

    def grower(self, min_leaf: int) -> Grow:
        inputs, (values, layout, _), high = self.nuisances.features, self.moments, self.high
        limits = growth(inputs, min_leaf, focus=self.focus)

        def grow(rows: Array, seed: int) -> tuple[Ints, Bins]:
            # Copied together, a tree's rows stay in the processor's cache.
            own, sides, bins = (each.take(rows, axis=0) for each in (values, high, inputs.bins))
            order = np.arange(len(rows), dtype=np.uint32)
            return grow_by_influence(own, layout, sides, bins, order, limits, seed)

        return grow

    def bags(self, min_leaf: int, shape: tuple[int, int], run: Run) -> list[Bag]:
        inputs, units = self.nuisances.features, self.nuisances.units
        return grow_bags(self.grower(min_leaf), inputs, self.moments.values, units, shape, run)

    def out_of_bag(self, bags: list[Bag], rows: Ints, run: Run) -> Floats:
        """A row that the bags cannot judge gets the overall effect."""
        found = out_of_bag(bags, self.nuisances.features, self.moments, rows, run)
        return np.where(np.isfinite(found), found, constant_effect(self.nuisances))

    def tune_leaf(self, signal: Signal, run: Run) -> tuple[int, float]:
        """Shrink the leaves while the out-of-bag loss falls. Gives the best size and its loss.

        A pilot's few trees add noise that would favour large leaves. The product of the errors of
        two independent pilots leaves it out, and estimates the loss of a forest without end.
        """
        sample = self.nuisances.sample
        rows = np.arange(0, sample.rows, sample.rows // _TUNING_ROWS + 1)
        target, weight = signal.target[rows], signal.weight[rows]
        rarest = int(min(self.high.sum(axis=0).min(), (1 - self.high).sum(axis=0).min()))
        sizes = [max(5, sample.rows // _ROWS_PER_MIN_LEAF)]
        # A tree is shaped by a quarter of the rows, and should have room for several splits.
        while 2.5 * sizes[-1] * 24 <= rarest and len(sizes) < 5:
            sizes.append(round(2.5 * sizes[-1]))
        if len(sizes) == 1:
            return max(1, min(sizes[0], rarest // 12)), 0.0
        count = 48 if sample.rows < 20_000 else 24 if sample.rows < 250_000 else 16
        best, least = sizes[-1], np.zeros(0)
        for done, size in enumerate(reversed(sizes), start=1):
            bags = self.bags(size, (count, 2 if sample.rows < 20_000 else 1), run)
            first, second = (self.out_of_bag(bags[k::2], rows, run) for k in (0, 1))
            loss = np.sum(weight * (target - first) * (target - second), axis=1)
            # Smaller leaves have to win by half a standard error: luck alone often favours one.
            if done == 1 or np.sum(least - loss) > 0.5 * np.linalg.norm(least - loss):
                best, least = size, loss
            if best > 3 * size:
                break
        return best, float(np.sum(least))
