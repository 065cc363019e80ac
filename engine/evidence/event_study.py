"""A rollout's effect by the periods since its start, and the test of trends before that."""

import numpy as np
from scipy.special import fdtrc

from engine.core.errors import Notice, notice
from engine.core.sampling import Interval, Json, freedom, number, sums_by
from engine.designs.rollout import Rollout
from engine.evidence.averages import Groups

# Each period costs a solve for the levels.
_MOST_PERIODS = 104
_MOST_LEADS = 8
_DIVERGING = 0.05


def event_study(design: Rollout) -> tuple[Json, list[Notice]]:
    scores, heard = (
        next(design.estimands())[1],
        ~design.lacking[:, 1] & (design.since < _MOST_PERIODS),
    )
    periods, group = np.unique(np.where(heard, design.since, np.inf), return_inverse=True)
    averages = Groups(group, design.sample.sampling).averages(scores, 1)
    after = [
        {"periods_since": int(period)} | averages.combine(weights)
        for period, weights in zip(periods, np.eye(len(periods)), strict=True)
        if np.isfinite(period)
    ]
    before, p_value = _leads(design)
    found = {
        "event_study": before + after,
        "pre_trend": {"p_value": p_value, "periods": len(before)},
    }
    if p_value is None or p_value >= _DIVERGING:
        return found, []
    message = (
        f"Before they started, the treated units already moved apart from the others (p = "
        f"{p_value:.2g}). If that went on, it is counted as effect: see `event_study`."
    )
    return found, [notice("pre_trend", message, p_value=p_value)]


def _leads(design: Rollout) -> tuple[list[Json], float | None]:
    """Among untreated rows, the last periods before a start against the earlier ones."""
    since, sampling, own = design.since, design.sample.sampling, design.imputation
    starting = np.isfinite(since) & (since < 0)
    starters = len(np.unique(sampling.units[starting]))
    # Some periods must be left to compare with, and few clusters can test only few.
    count = int(min(_MOST_LEADS, -since[starting].min() - 1, max(starters // 5, 1)))
    if count < 1:
        return [], None
    leads = np.arange(-count, 0)
    terms = np.column_stack([own.levels.within(1.0 * (since == lead)) for lead in leads])
    gram = (terms.T * own.weight) @ terms
    if np.linalg.eigvalsh(gram)[0] <= 1e-9 * np.trace(gram):
        return [], None
    loading = own.weight[:, None] * terms @ np.linalg.inv(gram)
    slopes = own.left @ loading
    # Each cluster's share of a slope is its leverage on it.
    shares = (loading * terms) / np.sum(loading * terms, axis=0)
    influence = loading * (own.left - terms @ slopes)[:, None]
    spread = sampling.covariance_of_sums(influence, shares=shares.clip(0), pooled=False)
    dof = min(freedom(sums_by(each, shares.clip(0))).min() for each in sampling.clusters.T)
    entries = [
        {
            "periods_since": int(lead),
            **Interval(slope, error, dof).json(),
            "reliable": bool(dof >= 1),
        }
        for lead, slope, error in zip(leads, slopes, np.sqrt(np.diag(spread)), strict=True)
    ]
    if (left := dof - count + 1) < 1:
        return entries, None
    # Hotelling's T², since the covariance is itself estimated from the clusters.
    statistic = slopes @ np.linalg.lstsq(spread, slopes)[0] * left / (dof * count)
    return entries, number(fdtrc(count, left, statistic))
