"""The grower against a plain NumPy twin."""

import numpy as np
import pytest

from engine.forest.bags import growth
from engine.forest.grow import grow_by_influence, leaf_means
from engine.model.inputs import Binning
from engine.model.moments import slope_moments
from engine.model.trees import Trees

MIN_LEAF = 8


def influence(y, t, z, weight):
    """Each row's influence on the weighted slope, with an intercept."""
    y, t, z = (column - np.average(column, weights=weight) for column in (y, t, z))
    return weight * z * (y - t * (weight @ (z * y)) / (weight @ (z * t)))


def candidates(column, is_label, pseudo):
    """Masks of the rows that go left. A gap goes either way."""
    if is_label:
        order = sorted(np.unique(column), key=lambda label: pseudo[column == label].mean())
        return [np.isin(column, order[:count]) for count in range(1, len(order))]
    filled = [np.where(np.isnan(column), end, column) for end in (-np.inf, np.inf)]
    return [each <= cut for each in filled for cut in np.unique(each)[:-1]]


def twin(x, labels, columns, high, rows):
    """The leaves, as sets of rows."""
    pseudo, best, chosen = influence(*(column[rows] for column in columns)), 0, None
    sides = [high[rows], ~high[rows]]
    needs = [max(MIN_LEAF, int(0.05 * side.sum())) for side in sides]
    for column, is_label in zip(x[rows].T, labels, strict=True):
        for left in candidates(column, is_label, pseudo):
            sizes = [min((side & left).sum(), (side & ~left).sum()) for side in sides]
            gain = pseudo[left].sum() ** 2 / (left.sum() * (~left).sum())
            if gain > best and np.all(np.array(sizes) >= needs):
                best, chosen = gain, left
    if chosen is None:
        return {frozenset(rows)}
    children = (twin(x, labels, columns, high, rows[mask]) for mask in (chosen, ~chosen))
    return set.union(*children)


def draw(seed, rows=500):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.integers(size, size=rows) for size in (100, 12, 4)]).astype(float)
    z = rng.normal(size=rows)
    t = z + rng.normal(size=rows) / 2
    y = t * (x[:, 0] / 50 + (x[:, 2] == 1)) + rng.normal(size=rows)
    x[rng.random(rows) < 0.2, 1] = np.nan
    return x, np.array([0, 0, 4]), y, t, z, rng.uniform(0.5, 1.5, rows)


def grow(inputs, moments, high, rows):
    limits, sides = growth(inputs, MIN_LEAF), high[:, None].astype(np.uint8)
    return grow_by_influence(
        moments.values, moments.layout, sides, inputs.bins, rows.astype(np.uint32), limits, 0
    )


def leaves(nodes, sets, inputs):
    return Trees(nodes, np.zeros(1, np.int64), sets, len(nodes) // 2 + 1).find(inputs.bins)[0]


@pytest.mark.parametrize("instrument", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_grower_finds_the_twins_leaves(seed, instrument):
    x, labels, y, t, z, weight = draw(seed)
    z, rows, inputs = z if instrument else t, np.arange(len(y)), Binning.fit(x, labels)(x)
    moments = slope_moments(y, t[:, None], weight, z if instrument else None)
    leaf = leaves(*grow(inputs, moments, z > 0, rows), inputs)
    expected = twin(x, labels, (y, t, z, weight), z > 0, rows)
    assert len(expected) > 10
    assert {frozenset(rows[leaf == value]) for value in np.unique(leaf)} == expected


def test_leaves_hold_the_means_of_the_rows_that_fill_them():
    x, labels, y, t, _, weight = draw(0, 2000)
    inputs, moments = Binning.fit(x, labels)(x), slope_moments(y, t[:, None], weight)
    nodes, sets = grow(inputs, moments, t > 0, np.arange(1400))
    leaf = leaves(nodes, sets, inputs)
    for filling in (np.arange(1400, 2000), np.arange(1400, 1410)):
        means = leaf_means(nodes, sets, inputs.bins, filling.astype(np.uint32), moments.values)
        for index, found in enumerate(means):
            own = moments.values[filling[leaf[filling] == index]]
            assert found == pytest.approx(own.mean(axis=0) if len(own) else 0, abs=1e-5)


def test_a_constant_treatment_gives_no_split():
    x, labels, y, t, _, weight = draw(0)
    moments = slope_moments(y, np.ones((len(y), 1)), weight)
    nodes, _ = grow(Binning.fit(x, labels)(x), moments, t > 0, np.arange(len(y)))
    assert len(nodes) == 1


def test_a_tree_too_large_for_the_cache_still_splits_each_nodes_own_rows():
    rng = np.random.default_rng(0)
    x, t = rng.integers(8, size=(300_000, 3)).astype(float), rng.choice([-0.5, 0.5], 300_000)
    effect = x @ [64, 8, 1]
    inputs = Binning.fit(x, np.zeros(3, np.int64))(x)
    moments = slope_moments(effect * t, t[:, None], np.ones(len(t)))
    nodes, sets = grow(inputs, moments, t > 0, np.arange(len(t)))
    leaf = Trees(nodes, np.zeros(1, np.int64), sets, len(nodes) // 2 + 1).find(inputs.bins)[0]
    assert len(np.unique(leaf * 512 + effect)) == len(np.unique(leaf)) >= 512
