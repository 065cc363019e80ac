"""Testing what a user states about how arms were assigned, against the data."""

import numpy as np

from engine.arrays import Floats
from engine.errors import InputError
from engine.inference.sandwich import ratio
from engine.sample.sample import Sample

# Standard errors past which a statement is taken to be wrong.
_CLEARLY = 5.0


def check_randomized(sample: Sample, shares: Floats, estimated: Floats) -> None:
    """Refuse if propensities estimated out of fold foresee the arm. Both are (rows, arms)."""
    for name, surprise, lean in zip(
        *_surprises(sample, shares), (estimated - shares).T, strict=True
    ):
        gap, error = ratio(surprise * lean, sample.weight, sample.clusters)
        if gap > _CLEARLY * error > 0:
            raise InputError(
                "not_randomized",
                f'propensity is "randomized", but the features and confounders clearly predict '
                f"the arm {name} ({gap / error:.0f} standard errors). Give the logged "
                "probabilities, or leave propensity out to have them estimated.",
            )


def check_shares(sample: Sample, stated: Floats) -> None:
    """Refuse (rows, arms) probabilities that are far from the arms' shares of the rows."""
    for name, surprise, expected in zip(*_surprises(sample, stated), stated.T, strict=True):
        gap, error = ratio(surprise, sample.weight, sample.clusters)
        chance = np.sqrt(np.sum(sample.weight**2 * expected * (1 - expected))) / sample.rows
        if abs(gap) > _CLEARLY * max(error, chance) + 0.05 * expected.mean():
            share = np.average(expected, weights=sample.weight)
            raise InputError(
                "wrong_propensity",
                f"propensity gives the arm {name} {share:.1%} of the rows, but it has "
                f"{share + gap:.1%}. Correct it, or leave it out to have it estimated.",
            )


def _surprises(sample: Sample, stated: Floats) -> tuple[tuple[str, ...], Floats]:
    """The arms' names, and (arms, rows) weighted indicators less their stated expectations."""
    given = sample.arm == np.arange(stated.shape[1])[:, None]
    return ("control", *sample.effect_names), sample.weight * (given - stated.T)
