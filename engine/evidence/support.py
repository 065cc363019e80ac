"""What a model keeps of its rows' support: where in the features it ends, and the doses seen.

Each is one tree, split only where the rows clearly differ. It never looks at the outcome.
"""

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.resample import some_rows
from engine.designs.design import Design
from engine.evidence.averages import Groups
from engine.forest.bags import growth
from engine.forest.exact import tree_of_means
from engine.model.join import lookup
from engine.model.predictors import Predictor
from engine.model.trees import Trees

# A row is unsupported when this share of the rows like it say nothing. With fewer, the others
# still show an effect for its features, and the model warns of poor overlap.
_MOSTLY = 0.75
# Enough to find a kind of row that is a thousandth of the data.
_SHAPING_ROWS = 30_000
_DEPTH = 12
# One more row lies outside the range of 20 others about one time in ten.
_RANGE_ROWS = 20
# Nodes cost a scan of every column, so their number is bounded.
_MOST_LEAVES = 1000


def doubt(design: Design, repeats: int) -> Predictor | None:
    """Per effect, 0 where the features are supported, and else how far off an estimate may be.

    None if that is 0 everywhere. Each effect has `repeats` outputs, such as one per quantile.
    """
    silent = design.unsupported()
    if not silent.any() and design.sample.instrument is None:
        return None
    scores, targets = next(design.estimands())[1], silent.astype(float)
    if scores.first_stage is not None:
        targets = np.c_[targets, scores.denominator]
    tree, leaf = _partition(design, targets, 3)
    groups = Groups(leaf, design.sample.sampling)
    mostly = [groups.sums(own) > _MOSTLY * groups.sums(1.0) for own in silent.T]
    unsupported = np.column_stack(mostly) | ~groups.moved(scores)[:, None]
    if not unsupported.any():
        return None
    return lookup(tree, np.where(unsupported, design.widest_effect(), 0.0).repeat(repeats, axis=1))


def doses(design: Design) -> Predictor | None:
    """The least of each continuous treatment among rows with such features, then the greatest."""
    if design.sample.arm is not None:
        return None
    treatment = design.sample.treatment
    centred = treatment - treatment.mean(axis=0)
    tree, leaf = _partition(design, np.c_[centred, np.abs(centred)], _RANGE_ROWS)
    least, most = np.full((2, tree.leaves, treatment.shape[1]), [[[np.inf]], [[-np.inf]]])
    for column, low, high in zip(treatment.T, least.T, most.T, strict=True):
        np.minimum.at(low, leaf, column)
        np.maximum.at(high, leaf, column)
    return lookup(tree, np.c_[least, most])


def _partition(design: Design, targets: Floats, min_leaf: int) -> tuple[Trees, Ints]:
    """A tree whose leaves differ in the means of (rows, k) targets, and each row's leaf."""
    inputs, random = design.fitter.features, design.fitter.run.random("support")
    rows = some_rows(np.arange(inputs.rows), _SHAPING_ROWS, random)
    limits = growth(inputs, max(min_leaf, len(rows) // _MOST_LEAVES // 2), _DEPTH)
    tree = tree_of_means(inputs.take(rows), targets[rows], np.ones(len(rows)), 0.01, limits)
    return tree, tree.find(inputs.bins)[0].astype(np.int64)
