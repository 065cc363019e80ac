"""The training rows as arrays: all that an estimator sees of a dataset."""

from dataclasses import dataclass

import numpy as np

from engine.arrays import Floats, Ints

# A label's code must fit a byte beside the bin for missing values.
MAX_LABELS = 254


def is_binary(values: Floats) -> bool:
    return bool(((values == 0) | (values == 1)).all() and values.any() and not values.all())


@dataclass(frozen=True)
class Sample:
    """Rows with a finite outcome and treatment and a positive weight, after any transform."""

    # (rows, features + confounders), C order. NaN is missing; labels are codes from 0.
    covariates: Floats
    # Per covariate, how many label codes it has (at most MAX_LABELS); 0 for a number.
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
    def binary_outcome(self) -> bool:
        return is_binary(self.outcome)

    @property
    def binary_instrument(self) -> bool:
        return self.instrument is not None and is_binary(self.instrument)

    @property
    def units(self) -> Ints:
        """What is resampled and kept whole in a fold: the first cluster column, or the row."""
        return self.clusters[:, 0] if self.clusters.shape[1] else np.arange(self.rows)
