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
from engine.decisions.economics import Stakes
from engine.decisions.tree.node import Node
from engine.model.model import Model
from engine.spec.arms import arm_position
from engine.table.hashing import Hashes, hash_rows, scramble
from engine.table.wording import naming

Explore = Annotated[
    float,
    Field(
        ge=0,
        le=1,
        description="The share of decisions made at random among the eligible arms, so that "
        "the logs can train and judge the next model.",
    ),
]
_FORCED = (
    "Control is not among the eligible arms of {}, and the arm given there is expected to lose "
    "money. List control wherever doing nothing is allowed."
)


@dataclass(frozen=True)
class Decisions:
    arm: Ints
    # What the model expects the arm to earn over control. NaN where it cannot tell.
    net_gain: Floats
    # (arms, rows): the chance that each arm had.
    probabilities: Floats
    warnings: list[Notice]


class Policy(Stakes):
    """Gives each row the arm with the largest net gain, after the charges for a budget and limits.

    The gains and needs are the model's, or with a tree those of the row's leaf.
    """

    cutoff: Cutoff = Cutoff()
    tree: Node | None = None
    # (caps, arms, leaves), where needs are effects.
    leaf_needs: list[list[list[float]]] | None = None
    # Per cap, how much more the chosen rows were measured to need than the model expects.
    excess: list[float] | None = None
    # Whether rows at the threshold differ enough for their features to serve as lottery tickets.
    distinct_rows: bool = False
    # Makes one policy's draws for an id independent of another's.
    salt: int = 0

    @cached_property
    def labels(self) -> Array:
        return np.array(self.arms, object)

    @cached_property
    def leaves(self) -> tuple[Floats, Floats]:
        """The gains of a tree's leaves, and their needs or else those that are the same for all."""
        gains = np.array([leaf.gains for leaf in self.tree.leaves()] if self.tree else []).T
        fixed = self.needs(np.zeros((len(self.worth) * (len(self.arms) - 1), 1)))
        return gains, np.array(self.leaf_needs) if self.leaf_needs else fixed

    @property
    def prices(self) -> list[float]:
        """The net gain that one unit of any budget, and then of each limit, must earn."""
        rates = self.cutoff.rates if self.cutoff.threshold else [0.0] * (1 + len(self.limits))
        return [0.0] * (not self.budget) + [self.cutoff.threshold * rate for rate in rates]

    @cached_property
    def charged_worth(self) -> Floats:
        """What one unit of each outcome is worth, less the charges that it brings."""
        money = bool(self.budget and self.budget.share is None)
        found = self.worth - money * self.prices[0] * self.spending
        found[list(self.limits)] -= self.prices[1 : 1 + len(self.limits)]
        return found

    def changed(self, **fields: Any) -> "Policy":
        """Unlike `model_copy`, this leaves the cached arrays behind."""
        return Policy(**{name: getattr(self, name) for name in Policy.model_fields} | fields)

    @property
    def aims(self) -> Floats:
        """What the expected needs must keep to, if the true ones are to keep the caps."""
        return np.maximum(self.caps - (self.excess or 0), 0)

    def within_budget(self, features: Floats, effects: Floats, share: Floats) -> "Policy":
        """With the prices at which rows with these shares of the weight just keep the caps."""
        if not len(self.caps):
            return self
        ranked, needs = self.offers(features, effects)
        cutoff, distinct = find_cutoff(ranked, needs, share, self.aims), False
        if cutoff.lottery:
            tied = np.not_equal(*cutoff.arms(ranked, needs))
            counts = np.unique(hash_rows(features[tied]), return_counts=True)[1]
            # Rows that look alike win together, so they must be few for the budget to hold.
            distinct = bool(counts @ (counts - 1) < 1e-3 * tied.sum() ** 2 and tied.sum() >= 30)
        return self.changed(cutoff=cutoff, distinct_rows=distinct)

    def offers(
        self, features: Floats, effects: Floats, gains: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """What the arms are ranked by, and what they need. An effect that is unknown ranks last.

        A need below 0 is most often noise, and must not pay for another row's.
        """
        gains = self.net_gains(effects) if gains is None else gains
        ranked, needs = self.leaves
        leaf = self.tree.leaf_of(features) if self.tree else None
        ranked = gains if leaf is None else ranked[:, leaf]
        if not self.uncertain:
            return np.where(np.isnan(gains), -np.inf, ranked), needs
        needs = needs[..., leaf] if self.leaf_needs else self.needs(effects)
        return np.where(np.isnan(gains + needs.sum(axis=0)), -np.inf, ranked), np.fmax(needs, 0)

    def probabilities(self, features: Floats, effects: Floats) -> Floats:
        return self.cutoff.probabilities(*self.offers(features, effects))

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
        ranked, needs = self.offers(features, effects, gains)
        if eligible is not None:
            # An eligible arm must beat an ineligible one even when its effect is unknown.
            ranked = np.where(eligible, np.fmax(ranked, -1e300), -np.inf)
        arm, dearer = self.cutoff.arms(ranked, needs)
        probabilities = chances(arm, dearer, self.cutoff.lottery, len(self.arms))
        if explore:
            evenly = 1 / len(self.arms) if eligible is None else eligible / eligible.sum(axis=0)
            probabilities = (1 - explore) * probabilities + explore * evenly
            if len(self.caps):
                message = "Exploration is not counted in the budget or limits, and may exceed them."
                notices.append(notice("explore_outside_budget", message))
        if explore or self.cutoff.lottery:
            if keys is None and self.distinct_rows and not explore:
                keys = hash_rows(features)
            edges = probabilities.cumsum(axis=0)
            arm = (edges <= self.draws(len(arm), keys) * edges[-1]).sum(axis=0)
        net_gain = gains[arm, np.arange(len(arm))]
        if eligible is not None:
            notices += naming("control_not_eligible", _FORCED, (net_gain < 0) & ~eligible[0])
        return Decisions(arm, net_gain, probabilities, notices)

    def draws(self, rows: int, keys: Hashes | None) -> Floats:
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


def effects_at_stake(
    model: Model, features: Floats, threads: int = 1
) -> tuple[Floats, list[Notice]]:
    """The effects that a policy weighs: in the outcomes' own units, and NaN where unsupported."""
    found = model.predict(features, intervals=False, threads=threads)
    return in_amounts(model, features, found.supported), found.warnings


def in_amounts(model: Model, features: Floats, effects: Floats) -> Floats:
    if not any(outcome.link for outcome in model.spec.outcomes):
        return effects
    inputs, each = model.binning(features), np.split(effects, len(model.members))
    return np.vstack(
        [own.in_amounts(inputs, e) for own, e in zip(model.members, each, strict=True)]
    )
