"""What an estimator returns, and the shared way from a tuned learner to it."""

from dataclasses import dataclass, field
from typing import Any

from engine.arrays import Bools, Floats
from engine.errors import Notice, notice
from engine.inference.scores import Signal, has_arm_scores
from engine.learners.choose import learn_each
from engine.learners.options import LearnerOptions
from engine.learners.task import Tuned, combine
from engine.model.effects import Effects, Replicated
from engine.model.join import join
from engine.nuisance import Nuisances
from engine.run import Run


@dataclass(frozen=True)
class Estimate:
    """An estimator is a function (nuisances, options, replicates, run) -> Estimate.

    `replicates` is the spec's: None for the estimator's own default, 0 for no intervals.
    """

    predictor: Effects
    # (rows, effects): each training row's effects, from a fit that did not see it.
    out_of_fold: Floats
    interval_method: str
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    # How many independent draws the variance rests on, where that is few enough to matter.
    degrees_of_freedom: float = float("inf")
    # What the predictor's outputs are, unless there is one for each arm or treatment.
    effects: list[dict[str, Any]] | None = None
    # A cap on the rows of a request, for a predictor that is slow.
    max_rows: int | None = None
    # Nuisances of the estimator's own, if the average effects should come from those.
    averaged: Nuisances | None = None
    # False if the estimand is by choice a projection or an average, which needs no bias allowance.
    smooths: bool = True
    # For the bias allowance: out-of-fold `effects` and their signal, if not the usual ones.
    judged: tuple[Floats, Signal] | None = None


def final_stage(nuisances: Nuisances, learner: LearnerOptions, signal: Signal, run: Run) -> Tuned:
    """One learner per effect, side by side."""
    return side_by_side(learn_each(learner, nuisances.effect_tasks(signal), run))


def side_by_side(learners: list[Tuned]) -> Tuned:
    return combine(lambda *parts: join(parts), *learners)


def half_sample(nuisances: Nuisances, index: int) -> Bools:
    return nuisances.units.half(nuisances.run.random("half", index))


def replicate(nuisances: Nuisances, learner: Tuned, replicates: int | None, run: Run) -> Estimate:
    """Fit on all rows, and again on each of `replicates` half-samples."""
    if replicates is None:
        replicates = 40 if nuisances.sample.rows < 50_000 else 20
    point, *draws = run.stage("bootstrap", 0.3, 1).map(
        lambda index: learner.fit(half_sample(nuisances, index) if index else None),
        range(replicates + 1),
    )
    return Estimate(
        Replicated(point, join(draws) if draws else None),
        learner.out_of_fold(nuisances.features, nuisances.folds, nuisances.run),
        "half_samples",
        {"replicates": replicates},
        degrees_of_freedom=max(replicates - 1, 1),
    )


def variance_weighted(nuisances: Nuisances) -> list[Notice]:
    """The warning that residual regressions owe when confounders are averaged out."""
    if not nuisances.sample.has_confounders or has_arm_scores(nuisances):
        return []
    message = (
        "Among rows with the same features, these effects give more weight to those whose "
        "treatment varies more given the confounders."
    )
    return [notice("variance_weighted", message)]
