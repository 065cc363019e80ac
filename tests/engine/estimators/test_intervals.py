"""Intervals cover the true effect, also where the estimator is biased."""

from dataclasses import replace

import numpy as np
import pytest

from tests.engine.fitting import quick_fit
from tests.simulations import designs


def fitted(name, draw, **options):
    table = draw.frame()
    return quick_fit(name, table, features=draw.names, replicates=None, options=options).model


def coverage(model, draw):
    found = model.predict(draw.new_features)
    return np.mean((found.lower[0] <= draw.truth) & (draw.truth <= found.upper[0]))


@pytest.mark.parametrize(
    ("name", "options"),
    [("causal_forest", {"trees": 400}), ("r_learner", {"learners": {"final": "lasso"}})],
)
def test_the_allowance_covers_what_resampling_misses(name, options):
    draw = designs.draw(designs.nie_wager_d, 3000, seed=11, width=6)
    model = fitted(name, draw, **options)
    assert model.interval_method.endswith("+bias_allowance")
    assert coverage(replace(model, allowance=None), draw) < 0.8
    assert coverage(model, draw) > 0.9


def test_the_allowance_less_than_doubles_the_width_where_there_is_no_bias():
    draw = designs.draw(designs.nie_wager_c, 3000, seed=11, width=6)
    model = fitted("causal_forest", draw, trees=400)
    with_it, without = (
        m.predict(draw.new_features) for m in (model, replace(model, allowance=None))
    )
    assert np.array_equal(with_it.estimate, without.estimate)
    assert np.mean(with_it.upper - with_it.lower) < 2 * np.mean(without.upper - without.lower)


def test_bounds_lean_towards_the_truth():
    draw = designs.draw(designs.nie_wager_b, 3000, seed=11, width=6)
    found = fitted("causal_forest", draw, trees=200, min_leaf=60).predict(draw.new_features)
    lean = (found.upper + found.lower)[0] / 2 - found.estimate[0]
    assert np.corrcoef(lean, draw.truth - found.estimate[0])[0, 1] > 0.8
