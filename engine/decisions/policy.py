"""A learned policy as data, and the decisions that it makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from engine.core.arrays import Array, Bools, Floats, Ints
from engine.core.errors import InputError, Notice, notice
from engine.decisions.allocation import Cutoff, chances, find_cutoff
from engine.decisions.economics import Budget, net_gains
from engine.decisions.tree.node import Node
from engine.spec.arms import arm_position
from engine.spec.spec import Part
from engine.table.hashing import Hashes, hash_rows, scramble
from engine.table.wording import LISTED_ROWS, row_list

Explore = Annotated[
    float,
    Field(
        ge=0,
        le=1,
        description="The share of decisions made at random among the eligible arms, so that "
        "the logs can train and judge the next model.",
    ),
]


@dataclass(frozen=True)
class Decisions:
    arm: Ints
    # What the model expects the arm to earn over control. NaN where it cannot tell.
    net_gain: Floats
    # (arms, rows): the chance that each arm had.
    probabilities: Floats
    warnings: list[Notice]


class Policy(Part):
    """Gives each row the arm with the largest net gain, after the budget's charge.

    The gains are the model's, or with a tree those of the row's leaf.
    """

    arms: tuple[str, ...]
    costs: list[float]
    value_per_outcome: float
    budget: Budget | None = None
    cutoff: Cutoff = Cutoff()
    tree: Node | None = None
    # Whether rows at the threshold differ enough for their features to serve as lottery tickets.
    distinct_rows: bool = False
    # Makes one policy's draws for an id independent of another's.
    salt: int = 0

    @cached_property
    def labels(self) -> Array:
        return np.array(self.arms, object)

    @cached_property
    def arm_costs(self) -> Floats:
        return np.array(self.costs)

    @cached_property
    def usage(self) -> Floats:
        return self.budget.usage(self.arm_costs) if self.budget else np.zeros(len(self.arms))

    @cached_property
    def leaf_gains(self) -> Floats:
        return np.array([leaf.gains for leaf in self.tree.leaves()] if self.tree else []).T

    def changed(self, **fields: Any) -> "Policy":
        """Unlike `model_copy`, this leaves the cached arrays behind."""
        return Policy(**{name: getattr(self, name) for name in Policy.model_fields} | fields)

    def within_budget(self, features: Floats, effects: Floats, share: Floats) -> "Policy":
        """With the threshold at which rows with these shares of the weight just meet the budget."""
        if self.budget is None:
            return self
        ranked = self.priorities(features, self.net_gains(effects))
        cutoff, distinct = find_cutoff(ranked, self.usage, share, self.budget.allowance), False
        if cutoff.lottery:
            tied = np.not_equal(*cutoff.arms(ranked, self.usage))
            counts = np.unique(hash_rows(features[tied]), return_counts=True)[1]
            # Rows that look alike win together, so they must be few for the budget to hold.
            distinct = bool(counts @ (counts - 1) < 1e-3 * tied.sum() ** 2 and tied.sum() >= 30)
        return self.changed(cutoff=cutoff, distinct_rows=distinct)

    def net_gains(self, effects: Floats) -> Floats:
        return net_gains(effects, self.arm_costs, self.value_per_outcome)

    def priorities(self, features: Floats, gains: Floats) -> Floats:
        """(arms, rows): what the arms are ranked by. An effect that is unknown ranks last."""
        if self.tree is None:
            return np.fmax(gains, -np.inf)
        return np.where(np.isnan(gains), -np.inf, self.leaf_gains[:, self.tree.leaf_of(features)])

    def probabilities(self, features: Floats, effects: Floats) -> Floats:
        ranked = self.priorities(features, self.net_gains(effects))
        return self.cutoff.probabilities(ranked, self.usage)

    def decide(
        self,
        features: Floats,
        effects: Floats,
        eligible: Bools | None = None,
        explore: float = 0.0,
        keys: Hashes | None = None,
    ) -> Decisions:
        """`eligible` is (arms, rows) or (arms, 1). Rows with the same key get the same draw."""
        gains, notices = self.net_gains(effects), []
        ranked = self.priorities(features, gains)
        if eligible is not None:
            # An eligible arm must beat an ineligible one even when its effect is unknown.
            ranked = np.where(eligible, np.fmax(ranked, -1e300), -np.inf)
        arm, dearer = self.cutoff.arms(ranked, self.usage)
        probabilities = chances(arm, dearer, self.cutoff.lottery, len(self.arms))
        if explore:
            evenly = 1 / len(self.arms) if eligible is None else eligible / eligible.sum(axis=0)
            probabilities = (1 - explore) * probabilities + explore * evenly
            if self.budget:
                message = "Exploration is not counted in the policy's budget, and may exceed it."
                notices.append(notice("explore_outside_budget", message))
        if explore or self.cutoff.lottery:
            if keys is None and self.distinct_rows and not explore:
                keys = hash_rows(features)
            edges = probabilities.cumsum(axis=0)
            arm = (edges <= self._draws(len(arm), keys) * edges[-1]).sum(axis=0)
        net_gain = gains[arm, np.arange(len(arm))]
        if eligible is not None and (forced := (net_gain < 0) & ~eligible[0]).any():
            notices.append(_forced(np.flatnonzero(forced)))
        return Decisions(arm, net_gain, probabilities, notices)

    def _draws(self, rows: int, keys: Hashes | None) -> Floats:
        if keys is None:
            # Seeded afresh, as forked processes would otherwise repeat one another's draws.
            return np.random.default_rng().random(rows)
        return (scramble(keys ^ np.uint64(self.salt)) >> np.uint64(11)) * 2.0**-53

    def eligibility(self, given: Sequence[Any] | None, rows: int) -> Bools | None:
        """From one list of arms for all rows, or a list for each row."""
        if given is None:
            return None
        lists = given if given and isinstance(given[0], list) else [given]
        if lists is given and len(lists) != rows:
            raise InputError(
                "invalid_eligible_arms",
                f"`eligible_arms` has {len(lists):,} lists for {rows:,} rows. Give one list of "
                "arms, or one for each row.",
            )
        eligible = np.zeros((len(self.arms), len(lists)), bool)
        known: dict[str, list[int]] = {}
        for row, labels in enumerate(lists):
            if not labels:
                raise InputError(
                    "invalid_eligible_arms",
                    f"`eligible_arms` leaves row {row} no arm. List control where nothing else "
                    "may be given.",
                    row=row,
                )
            if (key := repr(labels)) not in known:
                known[key] = [arm_position(label, self.arms, "eligible_arms") for label in labels]
            eligible[known[key], row] = True
        return eligible


def _forced(rows: Array) -> Notice:
    first = rows[:LISTED_ROWS].tolist()
    message = (
        f"Control is not among the eligible arms of {row_list(first, len(rows))}, and the arm "
        "given there is expected to lose money. List control wherever doing nothing is allowed."
    )
    return notice("control_not_eligible", message, rows=first, count=len(rows))
