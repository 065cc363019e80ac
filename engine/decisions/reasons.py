"""Why each row got its arm: a tree's rule, or the features that move its net gain most."""

from typing import Any

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.decisions.policy import Policy
from engine.model.model import Model
from engine.table.conditions import shown

LISTED = 3


def reasons(
    policy: Policy, model: Model, features: Floats, effects: Floats, arm: Ints, threads: int
) -> list[Any]:
    """Contributions are to the net gain after any charges: that of the arm given or, for a row in
    control, of the arm that came nearest."""
    if policy.tree:
        rules = policy.tree.rules(model.schema)
        return [rules[leaf] for leaf in policy.tree.leaf_of(features)]
    ranked, needs = policy.offers(features, effects)
    nearest = (ranked - policy.cutoff.threshold * policy.cutoff.usage(needs))[1:].argmax(axis=0)
    effect, rows = np.where(arm > 0, arm - 1, nearest), np.arange(len(arm))
    inputs, total = model.binning(features), np.zeros(features.shape)
    each = zip(
        model.members, np.split(effects, len(model.members)), policy.charged_worth, strict=True
    )
    for member, own, worth in each:
        if worth:
            total += worth * member.amount_explainer(inputs, own.T, threads)[rows, :, effect]
    largest, known = (
        np.argsort(-np.abs(total), axis=1, kind="stable")[:, :LISTED],
        model.schema.features,
    )
    return [
        [
            {
                "feature": known[at].name,
                "value": shown(known[at], features[row, at]),
                "contribution": total[row, at],
                "arm": policy.arms[effect[row] + 1],
            }
            for at in largest[row]
            if abs(total[row, at]) > 0
        ]
        for row in rows
    ]
