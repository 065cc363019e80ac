"""Which features a model's effects depend on, and how the effect runs along each."""

from collections.abc import Callable

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.sampling import Json, Sampling, number
from engine.evidence.bins import averages_by_bin, quantile_bins
from engine.table.feature import Feature

Predict = Callable[[Floats], Floats]

# Permuting costs rows × features predictions, which may take about this many microseconds.
_ALLOWED = 16_000
_PERMUTED = 30
_PROFILE_LABELS = 12


def importance(
    features: Floats,
    effects: Floats,
    predict: Predict,
    row_cost: float,
    random: np.random.Generator,
) -> dict[int, float]:
    """Per feature tried, its share of the squared change in predictions when it is shuffled.

    Of many features, only those along which the out-of-fold `effects` move most are tried.
    """
    tried = np.arange(features.shape[1])
    if len(tried) > _PERMUTED:
        rows = random.integers(len(features), size=2000)
        tried = np.sort(np.argsort(-_drift(features[rows], effects[rows]))[:_PERMUTED])
    count = int(np.clip(_ALLOWED / (row_cost * (len(tried) + 1)), 8 if row_cost > 200 else 64, 250))
    base, donors = features[random.integers(len(features), size=(2, count))]
    batch = np.tile(base, (len(tried) + 1, 1, 1))
    for place, feature in enumerate(tried, 1):
        batch[place, :, feature] = donors[:, feature]
    found = predict(batch.reshape(-1, features.shape[1])).reshape(len(batch), -1)
    moved = np.nansum((found[1:] - found[0]) ** 2, axis=1)
    if moved.sum() <= 1e-20 * np.nansum(found[0] ** 2):
        return dict.fromkeys(tried.tolist(), 0.0)
    return {int(tried[place]): float(moved[place] / moved.sum()) for place in np.argsort(-moved)}


def _drift(features: Floats, effects: Floats) -> Floats:
    centred = effects - effects.mean(axis=0)
    return np.array([np.ptp(centred[order].cumsum(axis=0)) for order in features.T.argsort()])


def profile(
    feature: Feature, values: Floats, predicted: Floats, scores: Floats | None, sampling: Sampling
) -> list[Json]:
    """By bins of one feature: the model's mean effect, and the scores' average with its error."""
    gaps, names = np.isnan(values), []
    if feature.labels is None:
        bins: Ints = quantile_bins(values, sampling, int(np.clip(sampling.rows // 400, 3, 10)))
    else:
        names = [feature.label(code) for code in range(len(feature.labels[:_PROFILE_LABELS]))]
        bins = np.nan_to_num(values).clip(max=len(names)).astype(np.int64)
    bins[gaps] = _PROFILE_LABELS + 1
    observed = np.full(len(values), np.nan) if scores is None else scores
    found = averages_by_bin(bins, observed, sampling, predicted=predicted, value=values)
    for position, entry in zip(np.flatnonzero(np.bincount(bins)), found, strict=True):
        del entry["p_value"]
        if position > _PROFILE_LABELS:
            entry["label"] = "(missing)"
        elif feature.labels is not None:
            entry["value"], entry["label"] = None, [*names, "(other)"][position]
    return found


def distribution(effects: Floats, share: Floats) -> Json:
    """Percentiles of the predicted effects, and a histogram with the outer 0.5% in its ends."""
    order = np.argsort(effects)
    places = np.searchsorted(share[order].cumsum(), [0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995])
    low, *inner, high = effects[order[places.clip(max=len(order) - 1)]]
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) or 1) * 0.05, high + (abs(high) or 1) * 0.05
    shares, edges = np.histogram(effects.clip(low, high), 25, (low, high), weights=share)
    return {
        "percentiles": dict(zip(("5", "25", "50", "75", "95"), map(number, inner), strict=True)),
        "positive_share": float(share @ (effects > 0)),
        "edges": edges.tolist(),
        "shares": shares.tolist(),
    }
