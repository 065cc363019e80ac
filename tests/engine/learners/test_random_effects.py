"""Shrunken group means against the posterior that knows the true variances."""

import numpy as np
import pytest

from engine.learners.random_effects import shifts


@pytest.mark.parametrize("spread", [0.2, 1.0, 30.0])
def test_the_shifts_are_nearly_those_of_the_true_prior(spread):
    rng = np.random.default_rng(0)
    group = (2000 * rng.random(30_000) ** 3).astype(int)
    truth = rng.normal(0, spread, 2001)
    target = 5 + truth[group] + rng.normal(size=30_000)
    found, sizes = shifts(group, 2001, target, np.ones(30_000)), np.bincount(group, minlength=2001)
    ideal = np.bincount(group, target - 5, 2001) / (sizes + spread**-2)
    assert found.between == pytest.approx(spread**2, rel=0.2)
    assert np.std(found.mean - truth) < 1.05 * np.std(ideal - truth)
    assert found.variance[-1] == found.between


def test_groups_of_one_row_show_nothing():
    target = np.random.default_rng(0).normal(size=50)
    assert not shifts(np.arange(50), 50, target, np.ones(50)).mean.any()
