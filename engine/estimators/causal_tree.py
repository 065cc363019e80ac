"""The honest causal tree (Athey and Imbens 2016).

Half of the rows choose the splits, and the other half gives each leaf's effect: the slope of the
outcome's residual on the treatment's. An interval is for the leaf's average effect.
"""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.run import Run
from engine.designs.design import Design
from engine.estimators.steps.estimate import Estimate, within_levels
from engine.estimators.steps.partition import Report, enough, group_effects, group_errors
from engine.forest.bags import growth
from engine.forest.exact import grow_exactly, least_gain
from engine.forest.rules import Turn, describe_rule, goes_right, leaf_paths
from engine.forest.weights import tree_filling
from engine.learners.random_effects import shifts
from engine.model.effects import Replicated
from engine.model.inputs import BINS
from engine.model.join import lookup
from engine.model.moments import Moments
from engine.model.trees import Trees, pack, unpack
from engine.spec.options import CausalTree


@dataclass(frozen=True)
class _Tree:
    shape: Trees
    paths: list[list[Turn]]  # per leaf
    leaf: Ints  # per row
    honest_leaf: Ints  # the same, but −1 for a row that gives no effect


def fit(design: Design, options: CausalTree, replicates: int | None, run: Run) -> Estimate:
    design = within_levels(design, run)
    sample, moments, side = design.sample, design.moments(), design.sides()
    min_leaf = options.min_leaf or max(10, int(side.sum(axis=0).min()) // 100)
    redundancy = _redundancy(design)

    def grow(rows: Bools) -> _Tree:
        return _grow(design, moments, side, rows, min_leaf, redundancy, options)

    def held_out(fold: int) -> None:
        other, own = grow(design.fitter.folds != fold), design.fitter.folds == fold
        effects = group_effects(moments, other.honest_leaf, other.shape.leaves)[0]
        out_of_fold[own] = effects[other.leaf[own]]

    out_of_fold = np.empty(sample.treatment.shape)
    tree, *_ = run.stage("growing trees", 0, 0.7).each(
        lambda: grow(np.ones(sample.rows, bool)),
        *(partial(held_out, fold) for fold in range(design.fitter.folds.max() + 1)),
    )
    count, report = tree.shape.leaves, Report(design, replicates)
    effects = group_effects(moments, tree.honest_leaf, count)[0]
    errors = group_errors(
        design, moments, tree.honest_leaf, count, replicates, run.stage("errors", 0.7, 1)
    )
    rules = [
        {
            **describe_rule(path, design.fitter.binning, design.fitter.columns),
            "share": float(np.average(tree.leaf == leaf, weights=sample.weight)),
            "honest_rows": int(np.count_nonzero(tree.honest_leaf == leaf)),
            "effects": report.effects(effects[leaf], errors[leaf]),
        }
        for leaf, path in enumerate(tree.paths)
    ]
    return Estimate(
        Replicated(lookup(tree.shape, effects), lookup(tree.shape, errors), True),
        np.where(np.isfinite(out_of_fold), out_of_fold, design.residuals.constant),
        report.method,
        {"min_leaf": min_leaf, "rules": rules},
        design.caveats(),
        report.freedom,
        smooths=False,
        design=design,
    )


def _redundancy(design: Design) -> Floats:
    """A cluster's rows share part of their noise, which counts as far as they share a column."""
    bins, cluster = design.fitter.features.bins, design.sample.sampling.units
    if not design.sample.clusters.size:
        return np.ones(bins.shape[1])
    scores = design.effect_scores()
    between = (shifts(cluster, cluster.max() + 1, own, design.sample.weight) for own in scores.T)
    shared = min(max(s.between / v for s, v in zip(between, scores.var(axis=0), strict=True)), 1)
    centred = (column - column.mean() for column in bins.T)
    together = [np.sum(np.bincount(cluster, own) ** 2) / (own @ own or 1) for own in centred]
    return np.maximum(1 + shared * (np.array(together) - 1), 1)


def _grow(
    design: Design,
    moments: Moments,
    side: Bools,
    rows: Bools,
    min_leaf: int,
    redundancy: Floats,
    options: CausalTree,
) -> _Tree:
    inputs, effects = design.fitter.features, design.sample.effects
    honest = tree_filling(design.sample.units, design.fitter.run)
    nodes, sets = grow_exactly(
        moments.values,
        moments.layout,
        np.ascontiguousarray(side),
        effects,
        least_gain(inputs, effects, options.significance),
        redundancy,
        inputs.bins,
        np.flatnonzero(rows & ~honest).astype(np.uint32),
        growth(inputs, min_leaf, options.max_depth),
    )
    ahead, leaves = unpack(nodes)[0], itertools.count()

    def visit(node: int, filling: Ints) -> None:
        """A split is undone if the honest rows of a child are too few to show an effect."""
        if ahead[node]:
            column, right = goes_right(Trees(nodes, first, sets, 0), node)
            went = right[inputs.bins[filling, column]]
            children = filling[~went], filling[went]
            if all(enough(side, design.sample.clusters, some) for some in children):
                for step, some in enumerate(children):
                    visit(node + ahead[node] + step, some)
                return
        nodes[node] = pack(0, 0, BINS + next(leaves), 0)

    # Leaves below an undone split are never reached, but must still name a leaf that exists.
    nodes[ahead == 0], first = pack(0, 0, BINS, 0), np.zeros(1, np.int64)
    visit(0, np.flatnonzero(rows & honest))
    shape = Trees(nodes, first, sets, next(leaves))
    paths = list(leaf_paths(shape).values())
    leaf = shape.find(inputs.bins)[0].astype(np.int64)
    # With no split there is nothing to be honest about, and all rows give the effect.
    return _Tree(shape, paths, leaf, np.where(rows & (honest | (len(paths) == 1)), leaf, -1))
