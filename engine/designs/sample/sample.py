"""The training rows as arrays: all that an estimator sees of a dataset."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.resample import Units
from engine.core.sampling import Sampling
from engine.designs.sample.fixed_effects import FixedEffect, finest, nests
from engine.spec.spec import Link


def is_binary(values: Floats) -> bool:
    return bool(((values == 0) | (values == 1)).all() and values.any() and not values.all())


class FollowUp(NamedTuple):
    events: int
    censored: int
    # The share of rows with next to no chance of being followed to the horizon.
    short_share: float
    # For some rows, their (rows, times) chances of lasting past each time.
    rows: Ints
    times: Floats
    lasting: Floats


class Censoring(NamedTuple):
    """Of an outcome that is a time."""

    # Where that is the time of the event, and not the end of follow-up.
    ended: Bools
    horizon: float
    survival: bool
    # Set once `engine.designs.survival` has put scores in place of the times.
    follow_up: FollowUp | None = None


@dataclass(frozen=True)
class Sample:
    """Rows with a finite outcome and treatment and a positive weight, after any transform."""

    # (rows, features + confounders), C order. NaN is missing; labels are codes from 0.
    covariates: Floats
    # Per covariate, how many label codes trees tell apart (at most MAX_LABELS); 0 for a number.
    labels: Ints
    # The first `feature_count` covariates are the features.
    feature_count: int
    outcome: Floats
    # (rows, effects): 0/1 indicators of the non-control arms, or the continuous treatments.
    treatment: Floats
    # The non-control arms' labels, or the continuous treatments' columns.
    effect_names: tuple[str, ...]
    # The arm of each row, with control as 0. None for continuous treatments.
    arm: Ints | None
    # Sampling weights with mean 1.
    weight: Floats
    # (rows, 0 to 2): cluster codes, dense from 0.
    clusters: Ints
    # A two-valued instrument is coded 0 and 1.
    instrument: Floats | None = None
    # (rows, arms), control first: known probabilities of the arms, or of a 0/1 instrument.
    propensity: Floats | None = None
    # The propensity is the arms' shares, on the user's word that assignment was random.
    randomized: bool = False
    # The label of the arm that the others are compared with.
    control: str = "control"
    fixed_effects: tuple[FixedEffect, ...] = ()
    # (rows, instruments), where there are several. `instrument` is then the first.
    instruments: Floats | None = None
    link: Link | None = None
    # Its logarithm.
    exposure: Floats | float = 0.0
    # Of a rollout: each row's place among the periods. The first fixed effect is the unit.
    period: Ints | None = None
    # Whether `outcome` is the log of an amount.
    logged: bool = False
    censoring: Censoring | None = None
    # Of more than two arms: the probability of each row's own, where only that was logged.
    chosen: Floats | None = None

    @property
    def arms(self) -> tuple[str, ...]:
        return self.control, *self.effect_names

    @property
    def rows(self) -> int:
        return len(self.outcome)

    @property
    def effects(self) -> int:
        return self.treatment.shape[1]

    @property
    def features(self) -> Floats:
        return self.covariates[:, : self.feature_count]

    @property
    def has_confounders(self) -> bool:
        return self.covariates.shape[1] > self.feature_count

    @property
    def averages_out(self) -> bool:
        """Whether rows with the same features may differ in what is adjusted for."""
        absorbed = any(each.covariate is None for each in self.fixed_effects)
        return self.has_confounders or absorbed or self.chosen is not None

    @property
    def outcome_range(self) -> tuple[float, float | None] | None:
        """The least and any greatest that the outcome's mean can be."""
        if self.censoring:
            return 0, 1 if self.censoring.survival else self.censoring.horizon
        if self.logged or self.link or self.outcome.min() < 0:
            return None
        return 0, 1 if self.binary_outcome else None

    @property
    def binary_outcome(self) -> bool:
        return is_binary(self.outcome)

    @property
    def binary_instrument(self) -> bool:
        alone = self.instruments is None
        return alone and self.instrument is not None and is_binary(self.instrument)

    @cached_property
    def sampling(self) -> Sampling:
        """Fitted levels take their share of the noise out of the residuals, so it is put back.

        Levels inside a cluster take nothing from its sum. Levels made of whole clusters take a
        cluster each, as far as the treatment varies between those.
        """
        used = 0.0
        for effect in finest(self.fixed_effects):
            if any(nests(effect.codes, cluster) for cluster in self.clusters.T):
                continue
            used += (effect.levels - 1) / (self.rows - 1)
            if self.clusters.size and nests(cluster := self.clusters[:, 0], effect.codes):
                within = self.treatment[:, -1] - effect.sums(self.treatment[:, -1]) / effect.sums()
                between = np.bincount(cluster, within) ** 2 @ (1 / np.bincount(cluster))
                used += (effect.levels - 1) / cluster.max() * between / (within @ within + 1e-300)
        return Sampling(self.weight, self.clusters, inflation=1 / max(1 - used, 1 / self.rows))

    @cached_property
    def strata(self) -> Ints:
        """What a fold or a half-sample must have its share of."""
        group = np.zeros(self.rows, np.int64) if self.arm is None else self.arm
        if self.instrument is not None and self.binary_instrument:
            return 2 * group + self.instrument.astype(np.int64)
        return group

    @cached_property
    def units(self) -> Units:
        return Units(self.sampling.units, self.strata)

    @cached_property
    def indicators(self) -> Floats:
        """(rows, arms): 1 for the row's arm, control first."""
        return np.column_stack([1 - self.treatment.sum(axis=1), self.treatment])
