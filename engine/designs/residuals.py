"""The partially linear model, with ~ for a residual: Ỹ = θ · T̃ + noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.core.arrays import Floats


@dataclass(frozen=True)
class Residuals:
    outcome: Floats
    treatment: Floats  # (rows, effects)
    weight: Floats
    # (rows, effects): what the noise is uncorrelated with, if that is not the treatment itself.
    instrument: Floats | None = None

    @cached_property
    def gram(self) -> Floats:
        return (self.treatment.T * self.weight) @ self.treatment

    @cached_property
    def variation(self) -> Floats:
        """(rows, effects): the unconfounded variation in each treatment.

        It is the instrument's residual, or the part of a treatment's residual that the other
        treatments' residuals do not explain.
        """
        if self.instrument is not None:
            return self.instrument
        inverse = np.linalg.inv(self.gram)
        return self.treatment @ (inverse / np.diag(inverse))

    @cached_property
    def constant(self) -> Floats:
        """(effects,): the θ of all rows together."""
        weighted = self.variation.T * self.weight
        return np.linalg.solve(weighted @ self.treatment, weighted @ self.outcome).astype(float)

    def noise(self, effects: Floats) -> Floats:
        return self.outcome - (effects * self.treatment).sum(axis=1)

    def scores(self, pilot: Floats | None, strength: Floats) -> Floats:
        """τ̂ + variation × (Ỹ − τ̂ · T̃) / E[variation × T̃ | covariates], for a pilot τ̂."""
        pilot = self.constant if pilot is None else pilot
        return pilot + self.variation * self.noise(pilot)[:, None] / strength
