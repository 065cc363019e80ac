"""The training rows behind one prediction.

A model keeps no row lists. Who filled each tree follows from the seed and the sample, so the
weights are rebuilt by walking those rows down the stored trees. Nothing is fitted. NumPy
does not promise to keep its random streams, so a replay is checked before it is trusted.
"""

import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from engine.core.arrays import Array, Bins, Bools, Floats
from engine.core.errors import InputError
from engine.core.resample import Units
from engine.core.run import Run
from engine.designs.sample.sample import Sample
from engine.forest.bags import honest_halves
from engine.forest.orthogonal import sampling
from engine.model.effects import Replicated
from engine.model.forest import MomentForest
from engine.model.model import Model
from engine.model.orthogonal.predict import QueriedOrthogonalForest, StoredOrthogonalForest
from engine.model.predictors import TreeSum
from engine.model.trees import Trees, find_leaves
from engine.spec.options import OrthogonalForest

WEIGHING = ("causal_tree", "causal_forest", "orthogonal_forest")
# `_draws` under the NumPy that wrote formats 1 and 2, whose models have no mark of their own.
_RELEASED_DRAWS = 4018648985
_MARKED_ROWS = 10_000


def check_weighs(model: Model) -> None:
    if isinstance(model.spec.outcome, list):
        message = "Each outcome weighs the training rows in its own way. Fit one outcome alone."
        raise InputError("unsupported", message, estimators=[])
    if model.spec.estimator.type not in WEIGHING:
        raise InputError(
            "unsupported",
            f"The estimator {model.spec.estimator.type} does not weigh training rows. These do: "
            f"{', '.join(WEIGHING)}.",
            estimators=list(WEIGHING),
        )


def row_weights(model: Model, sample: Sample, features: Floats) -> Floats:
    """Per row of the model's training sample, its share in the effect at (1, features).

    Sampling weights are included. The shares add up to 1, or to 0 if every leaf is empty.
    """
    check_weighs(model)
    if (model.replay or _RELEASED_DRAWS) != (
        replay_mark(model, sample) if model.replay else _draws()
    ):
        raise InputError(
            "replay_changed",
            "The rows behind this model's leaves can no longer be drawn again, as happens when "
            "NumPy changes its random streams. Its predictions hold. Fit it again for `weights`.",
        )
    bins, target = model.binning(sample.features).bins, model.binning(features).bins
    found = leaf_weights(*_filled_trees(model, sample), bins, target) * sample.weight
    return found / (found.sum() or 1)


def replay_mark(model: Model, sample: Sample) -> int | None:
    """A checksum of the rows that fill the first tree and of their leaves, kept at the fit."""
    if model.spec.estimator.type not in WEIGHING:
        return None
    trees, fillings = _filled_trees(model, sample)
    rows = next(iter(fillings))[:_MARKED_ROWS].astype(np.int64)
    bins = model.binning(sample.features[rows]).bins
    leaves = find_leaves(trees.nodes, trees.roots[:1], trees.sets, bins)[0]
    return 1 + zlib.crc32(np.r_[rows, leaves].astype("<i8").tobytes())


def _draws() -> int:
    """A checksum of each kind of draw that a replay makes."""
    random = Run().random("replay")
    drawn = random.permutation(999), random.integers(2, size=999, dtype=bool), random.random(99)
    return zlib.crc32(
        np.hstack([*drawn, random.integers(2), random.integers(2**32)]).astype("<f8").tobytes()
    )


def leaf_weights(trees: Trees, fillings: Iterable[Array], bins: Bins, target: Bins) -> Floats:
    """Σ over trees of 1{the row fills the target's leaf} / the rows that fill it."""
    weights = np.zeros(len(bins))
    for tree, (leaf, rows) in enumerate(zip(trees.find(target)[:, 0], fillings, strict=False)):
        root = trees.roots[tree : tree + 1]
        found = find_leaves(trees.nodes, root, trees.sets, bins.take(rows, axis=0))
        if len(beside := rows[found[0] == leaf]):
            weights[beside] += 1 / len(beside)
    return weights


def tree_filling(units: Units, run: Run) -> Bools:
    """The honest half of a single tree."""
    return units.half(run.random("honest tree"))


def _filled_trees(model: Model, sample: Sample) -> tuple[Trees, Iterable[Array]]:
    """The model's trees, and the rows that fill each."""
    predictor, units, run = model.predictor, sample.units, Run(model.spec.seed)
    if isinstance(predictor, MomentForest):
        return predictor.trees, _bag_fillings(predictor, units, run)
    if isinstance(predictor, Replicated) and isinstance(predictor.point, TreeSum):
        trees = predictor.point.trees  # the one tree, once for each effect
        unsplit = trees.leaves == len(trees.roots)
        return trees, [np.flatnonzero(tree_filling(units, run) | unsplit)]
    assert isinstance(predictor, StoredOrthogonalForest | QueriedOrthogonalForest)
    options = model.spec.estimator
    assert isinstance(options, OrthogonalForest)
    trees, bags = predictor.pair.trees, predictor.pair.bags
    shape = bags, len(trees.roots) // (2 * bags)
    return trees, sampling.fillings(sample, shape, options.subsample, run)


def _bag_fillings(forest: MomentForest, units: Units, run: Run) -> Iterator[Array]:
    size = len(forest.trees.roots) // forest.bags
    for bag in range(forest.bags):
        for _, filling, _ in honest_halves(units, size, run.random("bag", bag))[1]:
            yield filling
