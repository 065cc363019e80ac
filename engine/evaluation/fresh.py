"""Doubly robust scores for rows that no model has seen, from nuisances fitted on those rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.arrays import Floats, Ints
from engine.errors import InputError, Notice
from engine.evaluation.sampling import Sampling
from engine.evaluation.support import check_judgeable, overlapping_rows, strong_instrument
from engine.inference.scores import arm_scores, effect_scores, has_arm_scores
from engine.learners.task import Task
from engine.nuisance import Nuisances
from engine.run import Run
from engine.sample import Sample

# About how many rows the nuisances learn from. With known probabilities the outcome model only
# lowers the noise; estimated ones must also keep the bias below the error of all the rows.
_TAUGHT_IF_KNOWN = 40_000
_TAUGHT = 120_000


class _Thinned(Nuisances):
    """Learns from a part of a large sample, with every row of a rare arm, and predicts it all."""

    @cached_property
    def _taught(self) -> Floats:
        sample = self.sample
        arm = np.zeros(sample.rows, np.int64) if sample.arm is None else sample.arm
        sizes = np.bincount(arm).clip(1)
        most = _TAUGHT_IF_KNOWN if self.known_propensity else _TAUGHT
        chance = np.minimum(most / len(sizes) / sizes, 1)[arm]
        return (self.run.random("taught").random(sample.rows) < chance) / chance

    def task(self, target: Floats, rows: Floats | float = 1.0) -> Task:
        return super().task(target, rows * self._taught)


@dataclass(frozen=True)
class Scores:
    # The sample's rows that can be judged. Everything below follows them.
    rows: Ints
    sampling: Sampling
    effects: Floats
    # The scores of the outcome under control; None without arms, and with an instrument.
    control: Floats | None
    warnings: list[Notice]


def fresh_scores(sample: Sample, pilot: Floats, run: Run, level: float) -> Scores:
    """`pilot`, (rows, effects), is a guess at the effects. Only its errors are left to estimate."""
    nuisances = _Thinned(sample, run)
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
