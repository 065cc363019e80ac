"""Weighted cross-products of terms, many of which are zero in most rows.

BLAS multiplies the common terms. A label or an outer bend is added only in the rows that have it,
so hundreds of labels cost about as much as the columns that they come from.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.kernel import kernel

# The share of the rows from which BLAS is the quicker way to multiply a term.
_COMMON = 0.2


def cross_products(blocks: Iterator[tuple[Floats, Floats, Floats]]) -> Floats:
    """Σ weight × v v' for v = (1, terms, target), over blocks of (terms, target, weight)."""
    first = next(blocks)
    drawn = first[0][:: len(first[0]) // 128 + 1]
    is_common = np.count_nonzero(drawn, axis=0) >= _COMMON * len(drawn)
    common, rare = np.flatnonzero(is_common), np.flatnonzero(~is_common)
    width = len(common) + 2
    plain, mixed = np.zeros((width, width)), np.zeros((len(rare), width))
    sparse = np.zeros((len(rare), len(rare)))
    for terms, target, weight in chain([first], blocks):
        scaled = _add_rare(terms, target, weight, common, rare, mixed, sparse)
        plain += scaled.T @ scaled
    order = np.argsort(np.concatenate([[-1], common, [len(is_common)], rare]))
    return np.block([[plain, mixed.T], [mixed, sparse]]).take(order, axis=0).take(order, axis=1)


@kernel
def _add_rare(
    terms: Floats,
    target: Floats,
    weight: Floats,
    common: Ints,
    rare: Ints,
    mixed: Floats,
    sparse: Floats,
) -> Floats:
    """Add the rare terms' products, and give √weight × (1, common terms, target)."""
    scaled = np.empty((len(terms), len(common) + 2))
    places, values = np.empty(len(rare), np.uint64), np.empty(len(rare))
    for row in range(len(terms)):
        root = np.sqrt(weight[row])
        scaled[row, 0], scaled[row, -1] = root, root * target[row]
        for k in range(len(common)):
            scaled[row, k + 1] = root * terms[row, np.uint64(common[k])]
        count = np.uint64(0)
        for k in range(len(rare)):
            value = terms[row, np.uint64(rare[k])]
            places[count], values[count] = k, root * value
            count += np.uint64(value != 0)
        for a in range(count):
            place, value = places[a], values[a]
            for k in range(scaled.shape[1]):
                mixed[place, k] += value * scaled[row, k]
            for b in range(count):
                sparse[place, places[b]] += value * values[b]
    return scaled


@kernel
def add_to_groups(places: Ints, values: Floats, weight: Floats, sums: Floats) -> None:
    """Add each row's weighted values to the sums of all its (rows, k) places."""
    for row in range(len(places)):
        for place in places[row]:
            for column in range(values.shape[1]):
                sums[place, column] += weight[row] * values[row, column]
