"""Testing what a user states about how arms were assigned, against the data."""

from collections.abc import Sequence

import numpy as np

from engine.core.arrays import Array, Floats
from engine.core.errors import InputError
from engine.core.resample import some_rows
from engine.core.run import Run
from engine.core.sampling import effective_size
from engine.designs.sample.sample import Sample
from engine.table.feature import Feature
from engine.table.hashing import hash_rows
from engine.table.wording import quoted

# Standard errors past which a statement is taken to be wrong.
_CLEARLY = 5.0
# A share of an arm's variance that no rounding of logged probabilities explains.
_MUCH = 0.1
# So large a share shows in this many rows, and in this many bands of a number.
_ROWS, _BANDS = 10_000, 8
_CLUSTER = "If one person or store has several rows and keeps one arm, set `cluster` to its id."


def check_stated(sample: Sample, stated: Floats, columns: Sequence[Feature], run: Run) -> None:
    """Given right (rows, arms) probabilities, nothing known beforehand foresees the arm."""
    _check_shares(sample, stated)
    surprise = sample.indicators - stated
    rows = some_rows(np.arange(sample.rows), _ROWS, run.random("stated"))
    units = effective_size(np.bincount(sample.sampling.units[rows]).astype(float))
    for column, values in zip(columns, sample.covariates[rows].T, strict=False):
        if column.labels is None:
            ordered = np.sort(values)
            edges = ordered[np.arange(1, _BANDS) * len(rows) // _BANDS]
            values = sum(np.searchsorted(edges, values, side) for side in ("left", "right"))
        if _foresees(values, surprise[rows], units) > _MUCH:
            remedy = "If it was recorded after the treatment, remove it. " + _otherwise(sample)
            raise _refusal(sample, f"{quoted(column.name)} alone does", remedy, column=column.name)
    if not sample.clusters.size and sample.covariates.size:
        alike = hash_rows(sample.covariates)
        # A rule on coarse features foresees the arm too, but has few kinds of row.
        many = len(np.unique(alike[rows])) > np.sqrt(sample.rows)
        if many and _foresees(alike, surprise, sample.rows) > _MUCH:
            raise _refusal(sample, "rows with the same values keep the same arm", _CLUSTER)


def check_unforeseen(sample: Sample, shares: Floats, estimated: Floats) -> None:
    """Refuse if propensities estimated out of fold foresee the arm. Both are (rows, arms)."""
    for own in ((sample.indicators - shares) * (estimated - shares)).T:
        gap, error, *_ = sample.sampling.ratio(own)
        if gap > _CLEARLY * error > 0:
            remedy = (
                _otherwise(sample) if sample.clusters.size else f"{_CLUSTER} {_otherwise(sample)}"
            )
            raise _refusal(sample, f"by {gap / error:.0f} standard errors", remedy)


def check_chosen(sample: Sample, chosen: Floats) -> None:
    """If every row could get every arm, each arm's rows stand for all, by their inverse chances."""
    for name, given in zip(sample.arms, sample.indicators.T, strict=True):
        stood, error, *_ = sample.sampling.ratio(given / chosen)
        if abs(stood - 1) > _CLEARLY * max(error, given.sum() ** -0.5) + 0.05:
            raise InputError(
                "wrong_propensity",
                f"By the chosen arm's probabilities, the rows of {quoted(name)} stand for "
                f"{stood:.0%} of all rows, and not 100%. Correct the column, or remove the rows "
                "that could not have had every arm.",
            )


def _foresees(values: Array, surprise: Floats, units: float) -> float:
    """The largest share of an arm's variance that equal values explain, beyond chance."""
    group = np.unique(values, return_inverse=True)[1]
    sizes, centred = np.bincount(group), surprise - surprise.mean(axis=0)
    shares = (
        np.bincount(group, own) ** 2 @ (1 / sizes) / (own @ own + 1e-300) for own in centred.T
    )
    return float(max(shares) - (len(sizes) - 1 + _CLEARLY * np.sqrt(2 * (len(sizes) - 1))) / units)


def _otherwise(sample: Sample) -> str:
    remedy = "give the logged probabilities" if sample.randomized else "correct the probabilities"
    return f"Otherwise {remedy}, or leave propensity out to have them estimated."


def _refusal(sample: Sample, how: str, remedy: str, **details: str) -> InputError:
    code, claim = "wrong_propensity", "Beyond what propensity gives,"
    if sample.randomized:
        code, claim = "not_randomized", 'propensity is "randomized", but'
    message = f"{claim} the features and confounders clearly predict the arm: {how}. {remedy}"
    return InputError(code, message, **details)


def _check_shares(sample: Sample, stated: Floats) -> None:
    """Refuse probabilities that are far from the arms' shares of the rows."""
    for name, given, expected in zip(sample.arms, sample.indicators.T, stated.T, strict=True):
        gap, error, *_ = sample.sampling.ratio(given - expected)
        chance = np.sqrt(np.sum(sample.weight**2 * expected * (1 - expected))) / sample.rows
        if abs(gap) > _CLEARLY * max(error, chance) + 0.05 * expected.mean():
            share = sample.sampling.share @ expected
            raise InputError(
                "wrong_propensity",
                f"propensity gives the arm {name} {share:.1%} of the rows, but it has "
                f"{share + gap:.1%}. Correct it, or leave it out to have it estimated.",
            )
