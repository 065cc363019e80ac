"""When the arms overlap enough for an average effect to mean something."""

from typing import Any

import numpy as np

from engine.arrays import Bools, Floats

# The usual rule of thumb for an instrument's first stage.
WEAK_F = 10.0
# Both are relative to an arm's share of the rows, so that a small arm is not taken for a gap.
_CLIP = 0.02
_THIN = 0.05
# The share of a population that may lack an arm before its average is given up.
_TOLERATED = 0.05


def floors(indicators: Floats, weight: Floats) -> Floats:
    """Per arm, the least estimated propensity that is divided by: 0.01 for two equal arms."""
    return _CLIP * np.average(indicators, axis=0, weights=weight)


def thin_rows(propensity: Floats, shares: Floats) -> Bools:
    """The rows that (almost) never get one of these (rows, arms) arms."""
    return np.any(propensity < _THIN * shares, axis=1)


def unsupported_share(propensity: Floats, shares: Floats, population: Floats) -> float:
    return float(np.average(thin_rows(propensity, shares), weights=population))


def supported(propensity: Floats, shares: Floats, population: Floats) -> bool:
    """`shares` are the arms' shares of the whole sample, and `population` weights the rows."""
    return unsupported_share(propensity, shares, population) <= _TOLERATED


def effective_size(weight: Floats) -> float:
    """The equally weighted rows that would be as precise."""
    return float(weight.sum() ** 2 / (weight @ weight)) if weight.any() else 0.0


def report(
    raw: Floats, used: Floats, indicators: Floats, weight: Floats, arms: tuple[str, ...]
) -> dict[str, Any]:
    """From (rows, arms) propensities before and after clipping."""
    edges = np.linspace(0, 1, 21)
    shares = np.average(indicators, axis=0, weights=weight)
    return {
        "clipped_rows": int((used > raw).any(axis=1).sum()),
        "unsupported_share": unsupported_share(raw, shares, weight),
        "histogram_edges": edges.tolist(),
        "arms": [
            {
                "arm": name,
                "rows": int(indicators[:, arm].sum()),
                "min_propensity": float(raw[:, arm].min()),
                "max_propensity": float(raw[:, arm].max()),
                "clipped_rows": int((used[:, arm] > raw[:, arm]).sum()),
                "effective_size": effective_size(weight * indicators[:, arm] / used[:, arm]),
                # This arm's propensity among its own rows, and among the others.
                "histogram": np.histogram(raw[indicators[:, arm] == 1, arm], edges)[0].tolist(),
                "histogram_others": np.histogram(raw[indicators[:, arm] == 0, arm], edges)[
                    0
                ].tolist(),
            }
            for arm, name in enumerate(arms)
        ],
    }
