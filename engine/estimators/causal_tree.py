"""The honest causal tree (Athey and Imbens 2016).

Half of the rows choose the splits, and the other half gives each leaf's effect: the slope of the
outcome's residual on the treatment's. An interval is for the leaf's average effect.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import chdtri

from engine.arrays import Bools, Floats, Ints
from engine.estimators.causal_forest import Forest
from engine.estimators.steps.estimate import Estimate, variance_weighted
from engine.estimators.steps.naming import features_of
from engine.estimators.steps.partition import Report, enough, group_effects, group_errors, sides
from engine.estimators.steps.rules import Turn, describe_rule
from engine.forest.bags import growth
from engine.forest.exact import grow_exactly
from engine.forest.moments import Moments
from engine.forest.weights import tree_filling
from engine.inference.scores import constant_effect
from engine.model.effects import Replicated
from engine.model.inputs import BINS
from engine.model.join import join
from engine.model.predictors import Predictor, TreeSum
from engine.model.trees import Trees, pack, unpack
from engine.nuisance import Nuisances
from engine.run import Run
from engine.spec.options import CausalTree

# Neighbouring cuts of a column are so alike that its best is as lucky as the best of about 30.
_TRIES_PER_COLUMN = 30


@dataclass(frozen=True)
class _Tree:
    shape: Trees
    paths: list[list[Turn]]  # per leaf
    leaf: Ints  # per row
    honest_leaf: Ints  # the same, but −1 for a row that gives no effect


def fit(nuisances: Nuisances, options: CausalTree, replicates: int | None, run: Run) -> Estimate:
    sample, moments, side = nuisances.sample, Forest(nuisances).moments, sides(nuisances)
    min_leaf = options.min_leaf or max(10, int(side.sum(axis=0).min()) // 100)

    def grow(rows: Bools) -> _Tree:
        return _grow(nuisances, moments, side, rows, min_leaf, options)

    def held_out(fold: int) -> None:
        other, own = grow(nuisances.folds != fold), nuisances.folds == fold
        effects = group_effects(moments, other.honest_leaf, other.shape.leaves)[0]
        out_of_fold[own] = effects[other.leaf[own]]

    out_of_fold = np.empty(sample.treatment.shape)
    tree, *_ = run.stage("growing trees", 0, 0.7).each(
        lambda: grow(np.ones(sample.rows, bool)),
        *(partial(held_out, fold) for fold in range(nuisances.folds.max() + 1)),
    )
    count, report = tree.shape.leaves, Report(nuisances, replicates)
    effects = group_effects(moments, tree.honest_leaf, count)[0]
    errors = group_errors(
        nuisances, moments, tree.honest_leaf, count, replicates, run.stage("errors", 0.7, 1)
    )
    rules = [
        {
            **describe_rule(path, nuisances.binning, features_of(nuisances)),
            "share": float(np.average(tree.leaf == leaf, weights=sample.weight)),
            "honest_rows": int(np.count_nonzero(tree.honest_leaf == leaf)),
            "effects": report.effects(effects[leaf], errors[leaf]),
        }
        for leaf, path in enumerate(tree.paths)
    ]
    return Estimate(
        Replicated(_lookup(tree.shape, effects), _lookup(tree.shape, errors), True),
        np.where(np.isfinite(out_of_fold), out_of_fold, constant_effect(nuisances)),
        report.method,
        {"min_leaf": min_leaf, "rules": rules},
        variance_weighted(nuisances),
        report.freedom,
        smooths=False,
    )


def _grow(
    nuisances: Nuisances,
    moments: Moments,
    side: Bools,
    rows: Bools,
    min_leaf: int,
    options: CausalTree,
) -> _Tree:
    inputs, effects = nuisances.features, nuisances.sample.effects
    honest = tree_filling(nuisances.units, nuisances.run)
    tries = _TRIES_PER_COLUMN * max(1, len(inputs.source))
    nodes, sets = grow_exactly(
        moments.values,
        moments.layout,
        np.ascontiguousarray(side),
        effects,
        float(chdtri(effects, 1 - (1 - options.significance) ** (1 / tries))),
        inputs.bins,
        np.flatnonzero(rows & ~honest).astype(np.uint32),
        growth(inputs, min_leaf, options.max_depth),
    )
    ahead, column, payload, by_set = unpack(nodes)
    paths: list[list[Turn]] = []

    def visit(node: int, filling: Ints, path: list[Turn]) -> None:
        """A split is undone if the honest rows of a child are too few to show an effect."""
        if ahead[node]:
            right = np.arange(BINS) > payload[node]
            if by_set[node]:
                right = np.unpackbits(sets[payload[node]], bitorder="little") > 0
            goes_right = right[inputs.bins[filling, column[node]]]
            children = filling[~goes_right], filling[goes_right]
            if all(enough(side, nuisances.sample.clusters, some) for some in children):
                for step, taken in enumerate((~right, right)):
                    turn = Turn(int(column[node]), taken)
                    visit(node + ahead[node] + step, children[step], [*path, turn])
                return
        nodes[node] = pack(0, 0, BINS + len(paths), 0)
        paths.append(path)

    # Leaves below an undone split are never reached, but must still name a leaf that exists.
    nodes[ahead == 0] = pack(0, 0, BINS, 0)
    visit(0, np.flatnonzero(rows & honest), [])
    shape = Trees(nodes, np.zeros(1, np.int64), sets, len(paths))
    leaf = shape.find(inputs.bins)[0].astype(np.int64)
    # With no split there is nothing to be honest about, and all rows give the effect.
    return _Tree(shape, paths, leaf, np.where(rows & (honest | (len(paths) == 1)), leaf, -1))


def _lookup(shape: Trees, table: Floats) -> Predictor:
    first = np.zeros(1, np.int64)
    return join([TreeSum(shape, column.copy(), first, np.zeros(1)) for column in table.T])
