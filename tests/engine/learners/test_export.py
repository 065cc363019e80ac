"""The export and the tree walk against LightGBM's own predictions."""

import lightgbm
import numpy as np
import pytest

from engine.learners.export import export
from engine.model.inputs import Binning, Widths
from engine.model.join import join


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(4000, 2)), rng.integers([3, 254], size=(4000, 2))])
    y = np.sin(2 * x[:, 0]) + (x[:, 2] == 1) + rng.normal(size=254)[x[:, 3].astype(int)]
    x[rng.random(x.shape) < 0.1] = np.nan
    y += np.isnan(x[:, 1]) + rng.normal(size=4000) / 4
    return Binning.fit(x, np.array([0, 0, 3, 254]))(x), y


def train(inputs, y, rounds, **settings):
    """On half of the rows, so that the others bring labels that it never saw."""
    labels = np.flatnonzero(inputs.label_bins).tolist()
    fixed = {"verbose": -1, "num_threads": 1, "use_missing": False, "min_data_in_bin": 1}
    rows = lightgbm.Dataset(inputs.bins[:2000], y[:2000], categorical_feature=labels)
    return lightgbm.train(fixed | settings, rows, rounds)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_leaves": 2},
        {"num_leaves": 64, "min_data_in_leaf": 2, "min_data_per_group": 2, "cat_smooth": 1},
        {"num_leaves": 8, "max_bin": 63, "extra_trees": True},
        {"min_data_in_leaf": 1500, "feature_pre_filter": False},
    ],
)
def test_exported_trees_predict_as_lightgbm_does(data, settings):
    inputs, y = data
    booster = train(inputs, y, 40, **settings)
    for rounds in (1, 25):
        trees = export(booster, rounds, 2.0, 0.5)
        trees.check(Widths(4, inputs.bins.shape[1]))
        expected = 0.5 + 2 * booster.predict(inputs.bins, num_iteration=rounds, num_threads=1)
        assert trees(inputs)[:, 0] == pytest.approx(expected, abs=1e-12)


def test_joined_ensembles_keep_their_own_leaves_and_label_sets(data):
    inputs, y = data
    boosters = [train(inputs, sign * y, 300, num_leaves=5 + sign, cat_smooth=1) for sign in (1, -1)]
    parts = [export(booster, 300, 1.0, 0.0) for booster in boosters]
    assert all(len(part.trees.sets) > 10 for part in parts)
    expected = np.column_stack([each.predict(inputs.bins, num_threads=1) for each in boosters])
    assert join(parts)(inputs) == pytest.approx(expected, abs=1e-12)
