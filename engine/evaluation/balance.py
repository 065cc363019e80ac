"""How far the treatment goes with each covariate, before and after adjustment."""

import numpy as np

from engine.arrays import Floats
from engine.evaluation.sampling import Json, number

# How many covariates are listed: those that are worst after adjustment.
LISTED = 20


def arm_contrasts(indicators: Floats, weight: Floats) -> Floats:
    """(rows, arms − 1): row weights that give an arm's mean less control's. `weight` may be
    (rows, arms)."""
    shares = indicators * weight
    shares /= shares.sum(axis=0).clip(1e-300)
    return shares[:, 1:] - shares[:, :1]


def correlations(treatment: Floats, share: Floats) -> Floats:
    """(rows, effects): row weights that give the correlation with a standardised column."""
    centred = treatment - share @ treatment
    return centred * share[:, None] / np.sqrt(share @ centred**2).clip(1e-300)


def balance(names: list[str], terms: Floats, share: Floats, before: Floats, after: Floats) -> Json:
    """Each covariate's largest contrast over its terms and the effects, in standard deviations."""
    centred = terms - share @ terms
    spread = np.sqrt(share @ centred**2)
    spread[spread <= 1e-12 * np.abs(terms[0])] = np.inf
    sizes = np.array([np.abs(side.T @ centred).max(axis=0) / spread for side in (before, after)])
    worst: dict[str, Floats] = {}
    for name, pair in zip(names, sizes.T, strict=True):
        worst[name] = np.maximum(worst.get(name, pair), pair)
    return {
        "worst_before": number(sizes[0].max(initial=0)),
        "worst_after": number(sizes[1].max(initial=0)),
        "covariates": [
            {"column": name, "before": number(pair[0]), "after": number(pair[1])}
            for name, pair in sorted(worst.items(), key=lambda item: -item[1][1])[:LISTED]
        ],
    }
