"""Doubly robust scores: per row, a noisy but unbiased view of its effect."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from engine.arrays import Floats

if TYPE_CHECKING:
    from engine.nuisance import Nuisances


def arm_scores(nuisances: "Nuisances") -> Floats:
    """(rows, arms): μ_t + 1{T = t} (Y − μ_t) / e_t, whose mean is the outcome under arm t."""
    expected = nuisances.arm_outcomes
    surprise = nuisances.sample.outcome[:, None] - expected
    return expected + nuisances.indicators * surprise / nuisances.propensity


def constant_effect(nuisances: "Nuisances") -> Floats:
    """(effects,): the slope of the outcome's residual on the treatments', by the lever."""
    lever = nuisances.lever.T * nuisances.sample.weight
    sides = lever @ nuisances.treatment_residual, lever @ nuisances.outcome_residual
    return np.linalg.solve(*sides).astype(np.float64)


def effect_scores(nuisances: "Nuisances", out_of_fold: Floats | None = None) -> Floats:
    """(rows, effects). Without arms they correct a pilot: `out_of_fold` effects, or a constant.

    That score is τ̂ + lever × (Ỹ − τ̂ · T̃) / E[lever × T̃ | covariates].
    """
    if has_arm_scores(nuisances):
        scores = arm_scores(nuisances)
        return scores[:, 1:] - scores[:, :1]
    pilot = constant_effect(nuisances) if out_of_fold is None else out_of_fold
    left = nuisances.outcome_residual - (pilot * nuisances.treatment_residual).sum(axis=1)
    return pilot + nuisances.lever * left[:, None] / nuisances.leverage


def has_arm_scores(nuisances: "Nuisances") -> bool:
    return nuisances.sample.arm is not None and nuisances.sample.instrument is None


def needs_scores(nuisances: "Nuisances") -> bool:
    """With confounders, a residual regression would weight effects by Var(T | covariates)."""
    return has_arm_scores(nuisances) and nuisances.sample.has_confounders


@dataclass(frozen=True)
class Signal:
    """Each effect as a weighted regression on the features. Both arrays are (rows, effects)."""

    target: Floats
    weight: Floats


def score_signal(nuisances: "Nuisances") -> Signal:
    scores = effect_scores(nuisances)
    return Signal(scores, np.broadcast_to(nuisances.sample.weight[:, None], scores.shape))


def residual_signal(nuisances: "Nuisances", pilot: Floats | None = None) -> Signal:
    """The R-loss Σ (Ỹ − T̃ τ)², as the target Ỹ / T̃ with weight T̃².

    Each arm is fitted on its own and control's rows, with expectations conditional on that pair.
    Each of several continuous treatments is fitted with the others' `pilot` effects taken out.
    """
    sample = nuisances.sample
    weight = sample.weight[:, None]
    if needs_scores(nuisances):
        return score_signal(nuisances)
    if sample.instrument is not None:
        return Signal(effect_scores(nuisances, pilot), weight * nuisances.leverage**2)
    if sample.arm is None:
        lever = nuisances.lever
        centre = constant_effect(nuisances) if pilot is None else pilot
        left = nuisances.outcome_residual - (centre * nuisances.treatment_residual).sum(axis=1)
        return _slopes(left[:, None], lever, weight, centre)
    propensity, expected = nuisances.propensity, nuisances.arm_outcomes
    share = propensity[:, 1:] / (propensity[:, 1:] + propensity[:, :1])
    residual = sample.outcome[:, None] - share * expected[:, 1:] - (1 - share) * expected[:, :1]
    in_pair = nuisances.indicators[:, :1] + sample.treatment
    return _slopes(residual, sample.treatment - share, weight * in_pair, 0.0)


def _slopes(outcome: Floats, lever: Floats, weight: Floats, centre: Floats | float) -> Signal:
    usable = np.abs(lever) > 1e-6 * lever.std(axis=0)
    return Signal(centre + outcome / np.where(usable, lever, np.inf), weight * lever**2 * usable)
