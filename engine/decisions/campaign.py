"""A policy's decisions for one whole dataset, whose budget is met exactly and not on average."""

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.errors import InputError, Notice, notice
from engine.decisions.allocation import chances, find_cutoff, taken
from engine.decisions.economics import Budget
from engine.decisions.policy import Decisions, Policy

_ROUNDING = 1e-9


def with_budget(policy: Policy, budget: Budget) -> Policy:
    """The limits stay. Even under a tree, each row's needs are then its own."""
    excess = policy.excess and [0.0, *policy.excess[bool(policy.budget) :]]
    return policy.changed(budget=budget, excess=excess, leaf_needs=None)


def campaign(
    policy: Policy,
    offers: tuple[Floats, Floats],
    gains: Floats,
    draws: Floats,
    explore: float,
    fill: bool,
) -> Decisions:
    """`draws` are even between 0 and 1. They say which rows explore, and settle ties."""
    (ranked, needs), (arms, rows) = offers, gains.shape
    needs = np.broadcast_to(needs, (len(needs), arms, rows))
    if fill:
        # Paid enough for its share of the budget, every arm that is known is worth giving.
        extra = needs[0] - needs[0, 0]
        useful = (extra > 0) & np.isfinite(ranked)
        ranked = ranked + extra * 2 * np.max(
            np.abs(ranked[useful]) / extra[useful] + _ROUNDING, initial=0
        )
    drawn = np.where(draws < explore, draws / (explore or 1) * arms, -1).astype(np.int64)
    open_to = (drawn < 0) | (drawn == np.arange(arms)[:, None])
    held = np.where(open_to, np.where(drawn < 0, ranked, 0), -np.inf)
    caps = policy.aims * rows
    cutoff = find_cutoff(held, needs, np.ones(rows), caps).model_copy(update={"lottery": 1})
    arm, dearer = cutoff.arms(held, needs)
    left = caps * (1 + _ROUNDING) - taken(needs, arm).sum(axis=1)
    if left[0] < 0:
        raise InputError("budget_too_small", "`explore` alone spends more than the budget allows.")
    tied: Ints = np.flatnonzero(arm != dearer)
    tied = tied[np.argsort(draws[tied])]
    more = taken(needs[..., tied], dearer[tied]) - taken(needs[..., tied], arm[tied])
    won = tied[np.logical_and.accumulate((left >= more.cumsum(axis=1).T).all(axis=1))]
    lottery = chances(*cutoff.arms(ranked, needs), len(won) / max(len(tied), 1), arms)
    arm = arm.copy()
    arm[won] = dearer[won]
    probabilities = (1 - explore) * lottery + explore / arms
    return Decisions(
        arm,
        taken(gains, arm),
        probabilities,
        _unspent(taken(needs[0], arm), caps[0], needs[0].max()),
    )


def _unspent(used: Floats, cap: float, dearest: float) -> list[Notice]:
    if used.sum() > cap - dearest:
        return []
    message = (
        f"Only {used.sum() / cap:.1%} of the budget is spent: more would lose money or pass a "
        "limit. Set `fill` to spend it even at a loss."
    )
    return [notice("budget_not_spent", message)]
