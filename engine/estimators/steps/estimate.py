"""What an estimator returns, and the shared way from a tuned learner to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from engine.core.arrays import Floats
from engine.core.errors import Notice
from engine.core.run import Run
from engine.designs.design import Design
from engine.designs.scores import Signal
from engine.learners.choose import learn_each
from engine.learners.task import Tuned, combine
from engine.model.effects import Effects, Replicated
from engine.model.join import join
from engine.model.predictors import Predictor
from engine.spec.learners import LearnerOptions, Stack

_MOST_ROUNDS = 4
# A share of the differences between effects that is small beside their error.
_NEGLIGIBLE = 0.03


@dataclass(frozen=True)
class Estimate:
    """An estimator is a function (design, options, replicates, run) -> Estimate.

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
    # A design of the estimator's own, if the average effects should come from those.
    averaged: Design | None = None
    # The design that the effects were learnt from, if the estimator sharpened it.
    design: Design | None = None
    # False if the estimand is by choice a projection or an average, which needs no bias allowance.
    smooths: bool = True
    # For the bias allowance: out-of-fold `effects` and their signal, if not the usual ones.
    judged: tuple[Floats, Signal] | None = None
    # See `engine.estimators.steps.settle`. None where the user chose the method's settings.
    gives_way: Literal["in part", "if it loses"] | None = None
    # As in `Model`. `out_of_fold` already has them.
    scale: list[float] | None = None
    shift: Predictor | None = None
    # Per effect, further errors whose squares add to its variance.
    unresolved: Sequence[Sequence[Predictor]] = ()


def final_stage(design: Design, learner: LearnerOptions, signal: Signal, run: Run) -> Tuned:
    """One learner per effect, side by side."""
    return side_by_side(learn_each(learner, design.fitter.effect_tasks(*signal), run))


def sharpen(design: Design, run: Run) -> tuple[Design, Floats | None]:
    """The design after a first round of effects, and those effects.

    They also stand for the other treatments' effects, when there are several.
    """
    if not design.gains_from_pilot or not design.sample.feature_count:
        return design, None
    # Absorbing mixes a level's mean effect into each of its rows', by this share in each round.
    mixed = design.fitter.levels.count / design.sample.rows if design.fitter.levels else 0.0
    pilot = None
    for done in range(1, _MOST_ROUNDS + 1):
        learner = final_stage(design, Stack(), design.signal(pilot), run)
        pilot = design.fitter.out_of_fold(learner, design.fitter.features)
        sharper = design.sharpened(pilot)
        before, after = (
            design.sample.weight @ each.residuals.noise(pilot) ** 2 for each in (design, sharper)
        )
        # An error in the pilot is multiplied by the usual doses, and must not feed on itself.
        if after >= before:
            break
        design = sharper
        if mixed**done < _NEGLIGIBLE:
            break
    return design, pilot


def within_levels(design: Design, run: Run) -> Design:
    """For estimators that sharpen a design only where fixed effects call for it."""
    return sharpen(design, run.silent())[0] if design.fitter.levels else design


def side_by_side(learners: list[Tuned]) -> Tuned:
    return combine(lambda *parts: join(parts), *learners)


def replicate(design: Design, learner: Tuned, replicates: int | None, run: Run) -> Estimate:
    """Fit on all rows, and again on each of `replicates` half-samples."""
    if replicates is None:
        replicates = 40 if design.sample.rows < 50_000 else 20
    default = all(isinstance(each, Stack) for _, each in design.fitter.learners)
    fits = [lambda _: learner.fit(), *[learner.fit] * replicates]
    point, *draws = design.fitter.on_halves(fits, run.stage("bootstrap", 0.3, 1))
    return Estimate(
        Replicated(point, join(draws) if draws else None),
        design.fitter.out_of_fold(learner, design.fitter.features),
        "half_samples",
        {"replicates": replicates},
        degrees_of_freedom=max(replicates - 1, 1),
        gives_way="in part" if default else None,
    )
