"""Learn a policy on some rows, and value it on others."""

from dataclasses import dataclass, replace

import numpy as np

from engine.core.arrays import Array, Floats, Ints
from engine.core.errors import InputError, notice
from engine.core.run import Run
from engine.core.sampling import Json
from engine.decisions.allocation import best_arms
from engine.decisions.policy import Policy
from engine.decisions.request import PolicyOptions
from engine.decisions.tree.node import Node
from engine.decisions.tree.search import TreeSearch
from engine.decisions.value import Payoffs, conclusion
from engine.table.schema import FeatureSchema

# Without a holdout, the share of the training rows that is set aside to value the policy.
JUDGED = {"threshold": 1 / 2, "tree": 1 / 3}
# More rows than this add time to a tree's search, and nothing to a shallow tree.
_TREE_ROWS = 200_000
_PRICE_STEPS = 8


def unjudged(options: PolicyOptions, arms: tuple[str, ...]) -> tuple[Policy, Json]:
    """Without the model's rows, a policy can only take its effects on trust."""
    message = (
        "The model's training rows are not here, so the policy follows its effects unchecked. "
        "Value it with an evaluation on new rows."
    )
    unknown = dict.fromkeys(("value", "shares", "cost_per_row", "judged_on"))
    told: Json = {"conclusion": message, **unknown, "versus": [], "threshold": 0.0, "rules": []}
    return options.following(arms), told | {"warnings": [notice("unjudged_policy", message)]}


@dataclass(frozen=True)
class Trial:
    """Rows on which a policy can be tried."""

    features: Floats
    # (arms − 1, rows), each predicted without its row.
    effects: Floats
    payoffs: Payoffs
    # Which cross-fitted model predicted each row; None when the served model did.
    folds: Ints | None = None

    def take(self, rows: Array) -> "Trial":
        folds = None if self.folds is None else self.folds[rows]
        return Trial(self.features[rows], self.effects[:, rows], self.payoffs.take(rows), folds)

    def probabilities(self, policy: Policy) -> Floats:
        if self.folds is None or policy.tree or not policy.budget:
            return policy.probabilities(self.features, self.effects)
        # Each fold's model has a spread of its own, so each meets the budget at its own threshold.
        found = np.empty(self.payoffs.gains.shape)
        for fold in np.unique(self.folds):
            rows = self.folds == fold
            part = self.take(rows)
            twin = policy.within_budget(part.features, part.effects, part.payoffs.sampling.share)
            found[:, rows] = twin.probabilities(part.features, part.effects)
        return found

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
) -> tuple[Policy, Json]:
    """The policy and what to say of it. A budget's total must already have its rows."""
    payoffs, random = choosing.payoffs, Run(options.seed).random("tree")
    blank = options.following(payoffs.arms)
    if options.form == "tree":
        if payoffs.sampling.rows > _TREE_ROWS:
            choosing = choosing.take(random.choice(payoffs.sampling.rows, _TREE_ROWS, False))
        chosen = _best_tree(blank, options, schema, choosing)
    else:
        chosen = _threshold_or_same_arm(blank, choosing)
    policy = chosen.within_budget(population.features, population.effects, population.share)
    probabilities = policy.probabilities(population.features, population.effects)
    shares = (probabilities @ population.share).round(12)
    judged = judging.judge(policy)
    # What will be spent follows from the served model, not from its cross-fitted twins.
    judged["shares"] = dict(zip(policy.arms, shares.tolist(), strict=True))
    judged["cost_per_row"] = float(shares @ policy.arm_costs)
    return policy, {
        "conclusion": conclusion(judged, limited=policy.cutoff.threshold > 0),
        **judged,
        "threshold": policy.cutoff.threshold,
        "rules": _rules(policy, schema, population, judging),
        "chosen_on_rows": choosing.payoffs.sampling.rows,
        "judged_on_rows": judging.payoffs.sampling.rows,
    }


def _with_tree(blank: Policy, tree: Node, trial: Trial) -> Policy:
    share = trial.payoffs.sampling.share
    return blank.changed(tree=tree).within_budget(trial.features, trial.effects, share)


def _threshold_or_same_arm(blank: Policy, trial: Trial) -> Policy:
    """Follow the model, unless ignoring the features does better by more than a standard error."""
    payoffs = trial.payoffs
    flat = _with_tree(blank, Node(gains=(payoffs.gains @ payoffs.sampling.share).tolist()), trial)
    targeted = blank.within_budget(trial.features, trial.effects, payoffs.sampling.share)
    lead = payoffs.lead(trial.probabilities(flat) - trial.probabilities(targeted))
    return flat if lead["estimate"] > (lead["std_error"] or np.inf) else blank


def _best_tree(
    blank: Policy, options: PolicyOptions, schema: FeatureSchema, trial: Trial
) -> Policy:
    """Under a budget, the best of the trees met while bisecting for the budget's price."""
    payoffs, usage = trial.payoffs, blank.usage
    min_leaf = options.min_leaf or max(30, payoffs.sampling.rows // 100)
    search = TreeSearch(
        trial.features, schema.label_counts, payoffs.gains, payoffs.sampling, min_leaf
    )
    tried = []

    def overspends(price: float) -> bool:
        tree = search.grow(2 if options.depth is None else options.depth, price * usage)
        tried.append(_with_tree(blank, tree, trial))
        arms = best_arms(tried[-1].leaf_gains, usage, price)[tree.leaf_of(trial.features)]
        spent = float(payoffs.sampling.share @ usage[arms])
        return blank.budget is not None and spent > blank.budget.allowance * (1 + 1e-9)

    if overspends(0.0):
        low, high = 0.0, tried[0].cutoff.threshold * 2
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
    conditions = policy.tree.conditions(schema)
    shares = np.bincount(
        policy.tree.leaf_of(population.features), population.share, len(conditions)
    )
    chances = policy.cutoff.probabilities(policy.leaf_gains, policy.usage)
    leaf_of, rules = policy.tree.leaf_of(judging.features), []
    for leaf, when in enumerate(conditions):
        part = judging.payoffs.take(leaf_of == leaf)
        rules.append(
            {
                "when": " and ".join(when) or "always",
                "arm": policy.arms[chances[:, leaf].argmax()],
                "probabilities": dict(zip(policy.arms, chances[:, leaf].tolist(), strict=True)),
                "share": float(shares[leaf]),
                "net_gain": part.lead(np.broadcast_to(chances[:, leaf, None], part.gains.shape)),
            }
        )
    return rules
