"""Learn a policy on some rows, and value it on others."""

from dataclasses import dataclass, replace

import numpy as np

from engine.core.arrays import Array, Floats, Ints
from engine.core.errors import InputError, notice
from engine.core.run import Run
from engine.core.sampling import Json, sums_by
from engine.decisions.allocation import Cutoff
from engine.decisions.policy import Policy
from engine.decisions.request import PolicyOptions
from engine.decisions.tree.node import Node
from engine.decisions.tree.search import TreeSearch
from engine.decisions.value import Payoffs, broken_limits, conclusion
from engine.model.model import Model
from engine.table.schema import FeatureSchema
from engine.table.wording import quoted

# Without a holdout, the share of the training rows that is set aside to value the policy.
JUDGED = {"threshold": 1 / 2, "tree": 1 / 3}
# More rows than this add time to a tree's search, and nothing to a shallow tree.
_TREE_ROWS = 200_000
_PRICE_STEPS = 8
# Each leaves of the gap about the share by which the model misjudges needs.
_CALIBRATIONS = 3
_CLEARLY = 2.0  # standard errors


def unjudged(options: PolicyOptions, model: Model) -> tuple[Policy, Json]:
    """Without the model's rows, a policy can only take its effects on trust."""
    message = (
        "The model's training rows are not here, so the policy follows its effects unchecked. "
        "Value it with an evaluation on new rows."
    )
    unknown = dict.fromkeys(
        ("value", "shares", "cost_per_row", "outcomes", "return_on_spend", "judged_on")
    )
    told: Json = {"conclusion": message, **unknown, "versus": [], "threshold": 0.0, "rules": []}
    return options.following(model.arms, model.spec.outcome_names), told | {
        "warnings": [notice("unjudged_policy", message)]
    }


@dataclass(frozen=True)
class Trial:
    """Rows on which a policy can be tried."""

    features: Floats
    # As `Stakes` takes them, each predicted without its row.
    effects: Floats
    payoffs: Payoffs
    # Which cross-fitted model predicted each row; None when the served model did.
    folds: Ints | None = None

    def take(self, rows: Array) -> "Trial":
        folds = None if self.folds is None else self.folds[rows]
        return Trial(self.features[rows], self.effects[:, rows], self.payoffs.take(rows), folds)

    def probabilities(self, policy: Policy) -> Floats:
        if self.folds is None or policy.tree or not len(policy.caps):
            return policy.probabilities(self.features, self.effects)
        # Each fold's model has a spread of its own, so each meets the budget at its own threshold.
        found = np.empty(self.payoffs.gains.shape)
        for fold in np.unique(self.folds):
            rows = self.folds == fold
            part = self.take(rows)
            twin = policy.within_budget(part.features, part.effects, part.payoffs.sampling.share)
            found[:, rows] = twin.probabilities(part.features, part.effects)
        return found

    def fitted(self, policy: Policy) -> Policy:
        """With the prices that keep its caps on these rows.

        A policy may pick the very rows whose costs and harms the model understates. The scores
        show that, but with far more noise, so they correct it only as far as they clearly differ.
        """
        sampling = self.payoffs.sampling
        if policy.uncertain and policy.tree:
            leaf, count = policy.tree.leaf_of(self.features), len(policy.tree.leaves())
            mass = sums_by(leaf, sampling.share, count).clip(1e-300)
            sums = (sums_by(leaf, (own * sampling.share).T, count) for own in self.needs(policy))
            policy = policy.changed(leaf_needs=[(own.T / mass).tolist() for own in sums])
        policy = policy.within_budget(self.features, self.effects, sampling.share)
        if not policy.uncertain:
            return policy
        gaps = policy.needs(self.payoffs.effects) - policy.offers(self.features, self.effects)[1]
        for _ in range(_CALIBRATIONS):
            found = map(sampling.ratio, (gaps * self.probabilities(policy)).sum(axis=1))
            excess = [
                gap * max(1 - (_CLEARLY * error / (gap or 1)) ** 2, 0) for gap, error, *_ in found
            ]
            if not any(excess):
                break
            policy = policy.changed(excess=excess).within_budget(
                self.features, self.effects, sampling.share
            )
        return policy

    def needs(self, policy: Policy) -> Floats:
        """As the model expects them, whatever tree the policy has."""
        return policy.changed(leaf_needs=None).offers(self.features, self.effects)[1]

    def judge(self, policy: Policy) -> Json:
        """Cross-fitted effects were learned from the other rows' outcomes, which widens the errors
        of the comparisons. A tree does not use them."""
        chances = self.probabilities(policy)
        judged = self.payoffs.judge(chances)
        if self.folds is not None and policy.tree is None:
            widened = replace(self.payoffs, sampling=self.payoffs.sampling.cross_fitted())
            judged["versus"] = widened.judge(chances)["versus"]
        return judged


@dataclass(frozen=True)
class Population:
    """Rows like those to come, with the served model's effects. Their outcomes play no part."""

    features: Floats
    effects: Floats
    share: Floats


def split(trial: Trial, options: PolicyOptions) -> tuple[Trial, Trial]:
    """Rows to choose by and rows to judge by, in whole clusters."""
    units = np.unique(trial.payoffs.sampling.units, return_inverse=True)[1]
    count = units.max() + 1
    if count < 4:
        message = "A policy needs 4 clusters or more: some to choose it, and others to value it."
        raise InputError("too_few_clusters", message)
    places = Run(options.seed).random("policy").permutation(count)
    judged = places[units] < max(2, round(JUDGED[options.form] * count))
    return trial.take(~judged), trial.take(judged)


def learn(
    options: PolicyOptions,
    schema: FeatureSchema,
    choosing: Trial,
    judging: Trial,
    population: Population,
    sizing: Trial | None = None,
) -> tuple[Policy, Json]:
    """The policy and what to say of it. A budget's total must already have its rows.

    `sizing` has the rows that measure its needs, if not those that choose it.
    """
    payoffs, random = choosing.payoffs, Run(options.seed).random("tree")
    blank = options.following(payoffs.stakes.arms, payoffs.stakes.outcomes)
    if options.form == "tree":
        if payoffs.sampling.rows > _TREE_ROWS:
            choosing = choosing.take(random.choice(payoffs.sampling.rows, _TREE_ROWS, False))
        chosen = _best_tree(blank, options, schema, choosing)
    else:
        chosen = _threshold_or_same_arm(blank, choosing)
    chosen = (sizing or choosing).fitted(chosen) if chosen.uncertain else chosen
    policy = chosen.within_budget(population.features, population.effects, population.share)
    probabilities = policy.probabilities(population.features, population.effects)
    shares = (probabilities @ population.share).round(12)
    judged = judging.judge(policy)
    # What will be spent follows from the served model, not from its cross-fitted twins.
    judged["shares"] = dict(zip(policy.arms, shares.tolist(), strict=True))
    if policy.cost_outcome is None:
        judged["cost_per_row"] = float(shares @ policy.arm_costs)
    limited = [policy.outcomes[at] for at in policy.limits]
    return policy, {
        "conclusion": _concluded(policy, options, judged),
        **judged,
        "threshold": policy.prices[0],
        "limit_prices": dict(zip(limited, policy.prices[1:], strict=False)),
        "warnings": broken_limits(judged, policy),
        "rules": _rules(policy, schema, population, judging),
        "chosen_on_rows": choosing.payoffs.sampling.rows,
        "judged_on_rows": judging.payoffs.sampling.rows,
    }


def _concluded(policy: Policy, options: PolicyOptions, judged: Json) -> str:
    told = conclusion(judged, limited=policy.cutoff.threshold > 0)
    if options.form != "tree" or options.depth == 0 or (policy.tree and policy.tree.split):
        return told
    arm, share = max(judged["shares"].items(), key=lambda item: item[1])
    plain = "nobody is treated" if arm == policy.arms[0] else f"everyone gets {quoted(arm)}"
    return (
        "No rule of this depth was found that clearly pays, so "
        f"{plain if share > 1 - 1e-9 else 'the arms go by lottery'}. A deeper tree or the form "
        '"threshold" may still find a gain.'
    )


def _with_tree(blank: Policy, tree: Node, trial: Trial) -> Policy:
    return trial.fitted(blank.changed(tree=tree))


def _threshold_or_same_arm(blank: Policy, trial: Trial) -> Policy:
    """Follow the model, unless ignoring the features does better by more than a standard error."""
    payoffs = trial.payoffs
    flat = _with_tree(blank, Node(gains=(payoffs.gains @ payoffs.sampling.share).tolist()), trial)
    targeted = trial.fitted(blank)
    lead = payoffs.lead(trial.probabilities(flat) - trial.probabilities(targeted))
    return flat if lead["estimate"] > (lead["std_error"] or np.inf) else blank


def _best_tree(
    blank: Policy, options: PolicyOptions, schema: FeatureSchema, trial: Trial
) -> Policy:
    """Under caps, the best of the trees met while bisecting for their price."""
    payoffs, share = trial.payoffs, trial.payoffs.sampling.share
    # The caps weigh against each other as they do for the model's own effects.
    rates = blank.within_budget(trial.features, trial.effects, share).cutoff.rates
    rates = rates if len(rates) == len(blank.caps) else (1 / blank.caps.clip(1e-12)).tolist()
    usage = Cutoff(rates=rates).usage(trial.needs(blank))
    min_leaf = options.min_leaf or max(30, payoffs.sampling.rows // 100)
    search = TreeSearch(
        trial.features, schema.label_counts, payoffs.gains, payoffs.sampling, min_leaf
    )
    tried = []

    def overspends(price: float) -> bool:
        tree = search.grow(2 if options.depth is None else options.depth, price * usage)
        tried.append(_with_tree(blank, tree, trial))
        gains, needs = tried[-1].offers(trial.features, trial.effects)
        chances = Cutoff(threshold=price, rates=rates).probabilities(gains, needs)
        return bool(((needs * chances).sum(axis=1) @ share > blank.caps * (1 + 1e-9)).any())

    if overspends(0.0):
        low, high = 0.0, 2 * tried[0].cutoff.threshold * max(tried[0].cutoff.rates) / max(rates)
        for _ in range(_PRICE_STEPS):
            if not overspends(high):
                break
            low, high = high, 2 * high
        for _ in range(_PRICE_STEPS):
            middle = (low + high) / 2
            low, high = (middle, high) if overspends(middle) else (low, middle)
    return max(tried, key=lambda p: payoffs.sampling.share @ payoffs.earned(trial.probabilities(p)))


def _rules(
    policy: Policy, schema: FeatureSchema, population: Population, judging: Trial
) -> list[Json]:
    """A tree's leaves, each with its gain as measured on the judging rows."""
    if policy.tree is None:
        return []
    conditions = policy.tree.rules(schema)
    shares = np.bincount(
        policy.tree.leaf_of(population.features), population.share, len(conditions)
    )
    chances = policy.cutoff.probabilities(policy.leaves[0], np.fmax(policy.leaves[1], 0))
    leaf_of, rules = policy.tree.leaf_of(judging.features), []
    for leaf, when in enumerate(conditions):
        part = judging.payoffs.take(leaf_of == leaf)
        rules.append(
            {
                "when": when,
                "arm": policy.arms[chances[:, leaf].argmax()],
                "probabilities": dict(zip(policy.arms, chances[:, leaf].tolist(), strict=True)),
                "share": float(shares[leaf]),
                "net_gain": part.lead(np.broadcast_to(chances[:, leaf, None], part.gains.shape)),
            }
        )
    return rules
