"""Doubly robust scores for rows that no model has seen, from nuisances fitted on those rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from engine.arrays import Floats, Ints
from engine.errors import InputError, Notice
from engine.evaluation.sampling import Sampling
from engine.evaluation.support import check_judgeable, overlapping_rows, strong_instrument
from engine.inference.scores import arm_scores, effect_scores, has_arm_scores
from engine.learners.choose import learn
from engine.learners.options import LearnerOptions
from engine.learners.task import Task, Tuned
from engine.model.inputs import Binning
from engine.nuisance import Nuisances
from engine.run import Run
from engine.sample.sample import Sample

# About how many rows the nuisances learn from. With known probabilities the outcome model only
# lowers the noise; estimated ones must also keep the bias below the error of all the rows.
_TAUGHT_IF_KNOWN = 40_000
_TAUGHT = 120_000
_BY_ROW = (
    "covariates",
    "outcome",
    "treatment",
    "arm",
    "weight",
    "clusters",
    "instrument",
    "propensity",
)


class _Thinned(Nuisances):
    """Learns from a part of a large sample, with every row of a rare arm, and predicts it all."""

    def __init__(self, sample: Sample, run: Run) -> None:
        super().__init__(sample, run)
        arm = np.zeros(sample.rows, np.int64) if sample.arm is None else sample.arm
        sizes = np.bincount(arm).clip(1)
        chance = np.minimum(_most_taught(sample) / len(sizes) / sizes, 1)[arm]
        rows = self._taught = np.flatnonzero(run.random("taught").random(sample.rows) < chance)
        # How many rows each taught row stands for, with mean 1.
        self._factor = len(rows) / sample.rows / chance[rows]
        arrays = {k: v[rows] for k, v in vars(sample).items() if k in _BY_ROW and v is not None}
        arrays["weight"] *= self._factor
        part = self._part = Nuisances(replace(sample, **arrays), run)
        binning = Binning.fit(part.sample.covariates, sample.labels, self.run)
        self.covariates = binning(sample.covariates, self.run)
        # The part's folds are this sample's, so its fits are out of fold for every row here.
        part.folds, part.covariates = self.folds[rows], self.covariates.take(rows)

    @cached_property
    def outcome_model(self) -> Tuned:
        return self._part.outcome_model

    @cached_property
    def pair_models(self) -> list[Tuned]:
        return self._part.pair_models

    def regress(self, learner: LearnerOptions, task: Task) -> Floats:
        rows, part = self._taught, self._part
        target, weight = task.target[rows], task.weight[rows] * self._factor
        small = replace(
            task, inputs=part.covariates, target=target, weight=weight, folds=part.folds
        )
        return learn(learner, small, self.run).out_of_fold(task.inputs, task.folds, self.run)[:, 0]


def _most_taught(sample: Sample) -> int:
    return _TAUGHT if sample.propensity is None else _TAUGHT_IF_KNOWN


@dataclass(frozen=True)
class Scores:
    # The sample's rows that can be judged. Everything below follows them.
    rows: Ints
    sampling: Sampling
    effects: Floats
    # The scores of the outcome under control; None without arms, and with an instrument.
    control: Floats | None
    warnings: list[Notice]


def fresh_nuisances(sample: Sample, run: Run) -> Nuisances:
    nuisances = (_Thinned if sample.rows > _most_taught(sample) else Nuisances)(sample, run)
    nuisances.learn_side_by_side(run)
    return nuisances


def fresh_scores(nuisances: Nuisances, pilot: Floats, level: float) -> Scores:
    """`pilot`, (rows, effects), is a guess at the effects. Only its errors are left to estimate."""
    sample = nuisances.sample
    if not strong_instrument(nuisances):
        raise InputError(
            "weak_instrument",
            "In these rows the instrument hardly moves the treatment, so they cannot judge a "
            "model. Use more rows.",
        )
    control = propensity = None
    if has_arm_scores(nuisances):
        propensity = None if nuisances.known_propensity else nuisances.raw_propensity
        by_arm = arm_scores(nuisances)
        control, effects = by_arm[:, 0], by_arm[:, 1:] - by_arm[:, :1]
    else:
        effects = effect_scores(nuisances, pilot)
    rows, notices = overlapping_rows(propensity, sample.arm, sample.weight)
    check_judgeable(len(rows), sample.rows)
    sampling = Sampling(sample.weight, sample.clusters, level).take(rows)
    return Scores(
        rows, sampling, effects[rows], None if control is None else control[rows], notices
    )
