"""The training rows behind one prediction.

A model keeps no row lists. Who filled each tree follows from the seed and the sample, so the
weights are rebuilt by walking those rows down the stored trees. Nothing is fitted.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from engine.arrays import Array, Bins, Bools, Floats
from engine.errors import InputError
from engine.forest.bags import honest_halves
from engine.forest.predict import MomentForest
from engine.inference.resample import Units
from engine.model.model import Model
from engine.model.trees import Trees, find_leaves
from engine.run import Run
from engine.sample import Sample

Part = TypeVar("Part")

WEIGHING = ("causal_tree", "causal_forest")


def check_weighs(model: Model) -> None:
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
    bins, target = model.binning(sample.features).bins, model.binning(features).bins
    units, run = Units.of(sample), Run(model.spec.seed)
    if model.spec.estimator.type == "causal_tree":
        trees = next(_parts(model.predictor, Trees))
        unsplit = trees.leaves == len(trees.roots)
        found = leaf_weights(
            trees, [np.flatnonzero(tree_filling(units, run) | unsplit)], bins, target
        )
    else:
        forest = next(_parts(model.predictor, MomentForest))
        found = leaf_weights(forest.trees, _bag_fillings(forest, units, run), bins, target)
    found *= sample.weight
    return found / (found.sum() or 1)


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


def _bag_fillings(forest: MomentForest, units: Units, run: Run) -> Iterator[Array]:
    size = len(forest.trees.roots) // forest.bags
    for bag in range(forest.bags):
        for _, filling, _ in honest_halves(units, size, run.random("bag", bag))[1]:
            yield filling


def _parts(part: Any, kind: type[Part]) -> Iterator[Part]:
    if isinstance(part, kind):
        yield part
    elif dataclasses.is_dataclass(part):
        for field in dataclasses.fields(part):
            yield from _parts(getattr(part, field.name), kind)
    elif isinstance(part, tuple):
        for each in part:
            yield from _parts(each, kind)
