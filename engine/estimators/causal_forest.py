"""The honest causal forest (Athey, Tibshirani and Wager 2019).

τ(x) is the slope of the outcome's residual on the treatments' residuals, or its instrumental
form, with each row weighted by how often it shares a leaf with x.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engine.core.arrays import Array, Bins, Floats, Ints
from engine.core.run import Run
from engine.designs.design import Design
from engine.designs.scores import Signal
from engine.estimators.steps.estimate import Estimate, within_levels
from engine.forest.bags import Bag, Grow, assemble, bag_shape, grow_bags, growth, out_of_bag
from engine.forest.grow import grow_by_influence
from engine.learners import smooth
from engine.model.moments import Moments
from engine.spec.options import CausalForest

_TREES = 250
# Tuned leaves grow with the rows past this ratio, which bounds the model's size.
_ROWS_PER_MIN_LEAF = 20_000
_FEW_FEATURES = 4
_LIKELY = 0.95
_TUNING_ROWS = 100_000
_OUT_OF_BAG_TREES = 250


def fit(design: Design, options: CausalForest, replicates: int | None, run: Run) -> Estimate:
    design = within_levels(design, run)
    forest, min_leaf = Forest.of(design), options.min_leaf
    if min_leaf is None:
        forest, min_leaf = _tune(forest, run.stage("choosing the leaf size", 0, 0.2))
    count, size = bag_shape(options.trees or _TREES, replicates)
    bags = forest.bags(min_leaf, (count, size), run.stage("growing trees", 0.2, 0.9))
    rows = np.arange(design.sample.rows)
    some = bags[: max(20, _OUT_OF_BAG_TREES // size)]
    details: dict[str, Any] = {"trees": count * size, "bags": count, "min_leaf": min_leaf}
    if forest.focus is not None:
        details["split_on"] = [design.fitter.columns[column].name for column in forest.focus]
    return Estimate(
        assemble(bags, forest.moments),
        forest.out_of_bag(some, rows, run.stage("predicting out of bag", 0.9, 1)),
        "little_bags",
        details,
        design.caveats(),
        design=design,
        gives_way=None if options.min_leaf else "if it loses",
    )


def _tune(forest: "Forest", run: Run) -> tuple["Forest", int]:
    """The leaf size with the least out-of-bag loss, on all features or on those that matter.

    Deep in a tree most splits fall on noise, which leaves the leaves wide along the features that
    do matter. Leaving the noise out often halves the error, and the out-of-bag loss says when.
    """
    design = forest.design
    signal, quiet = design.signal(), run.silent()

    def focused() -> Forest | None:
        if design.sample.feature_count <= _FEW_FEATURES:
            return None
        tasks = design.fitter.effect_tasks(*signal)
        found = quiet.map(lambda task: smooth.posterior(task, quiet).relevance, tasks)
        focus = np.flatnonzero(np.max(found, axis=0) > _LIKELY)
        few = 0 < len(focus) <= design.sample.feature_count / 2
        return replace(forest, focus=focus) if few else None

    def tried(each: Forest | None) -> tuple[int, float, Forest] | None:
        return (*each.tune_leaf(signal, quiet), each) if each else None

    trials = run.each(lambda: tried(forest), lambda: tried(focused()))
    min_leaf, _, best = min(filter(None, trials), key=lambda trial: trial[1])
    return best, min_leaf


@dataclass(frozen=True)
class Forest:
    """A design's moments, and the forests that can be grown on them."""

    design: Design
    moments: Moments
    # A leaf needs rows on both sides of whatever identifies its effect.
    high: Bins
    focus: Ints | None = None  # the features to split on, if not all

    @classmethod
    def of(cls, design: Design) -> "Forest":
        high = design.sides()[:, -design.sample.effects :]
        return cls(design, design.moments(), np.ascontiguousarray(high, np.uint8))

    def grower(self, min_leaf: int) -> Grow:
        inputs, (values, layout, _), high = self.design.fitter.features, self.moments, self.high
        limits = growth(inputs, min_leaf, focus=self.focus)

        def grow(rows: Array, seed: int) -> tuple[Ints, Bins]:
            # Copied together, a tree's rows stay in the processor's cache.
            own, sides, bins = (each.take(rows, axis=0) for each in (values, high, inputs.bins))
            order = np.arange(len(rows), dtype=np.uint32)
            return grow_by_influence(own, layout, sides, bins, order, limits, seed)

        return grow

    def bags(self, min_leaf: int, shape: tuple[int, int], run: Run) -> list[Bag]:
        inputs, units = self.design.fitter.features, self.design.sample.units
        return grow_bags(self.grower(min_leaf), inputs, self.moments.values, units, shape, run)

    def out_of_bag(self, bags: list[Bag], rows: Ints, run: Run) -> Floats:
        """A row that the bags cannot judge gets the overall effect."""
        found = out_of_bag(bags, self.design.fitter.features, self.moments, rows, run)
        return np.where(np.isfinite(found), found, self.design.residuals.constant)

    def tune_leaf(self, signal: Signal, run: Run) -> tuple[int, float]:
        """Shrink the leaves while the out-of-bag loss falls. Gives the best size and its loss.

        A pilot's few trees add noise that would favour large leaves. The product of the errors of
        two independent pilots leaves it out, and estimates the loss of a forest without end.
        """
        sample = self.design.sample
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
