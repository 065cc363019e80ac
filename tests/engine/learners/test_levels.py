"""Absorbed levels against least squares on indicator columns."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.learners.levels import Levels


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(5, 200), st.integers(0, 99)
)
def test_the_fit_is_that_on_indicator_columns(sizes, rows, seed):
    rng = np.random.default_rng(seed)
    codes = [rng.integers(size, size=rows) for size in sizes]
    values, root = 1e6 + rng.normal(size=rows), rng.uniform(0.2, 3, rows)
    indicators = np.hstack([np.eye(size)[own] for size, own in zip(sizes, codes, strict=True)])
    slopes = np.linalg.lstsq(indicators * root[:, None], (values - 1e6) * root, rcond=1e-10)[0]
    assert Levels(codes, root**2).fit(values) - 1e6 == pytest.approx(indicators @ slopes, abs=1e-6)


def test_levels_that_meet_only_their_neighbours_are_solved():
    """Each product sells in three weeks, so news takes a thousand steps to cross the panel."""
    product, week = np.divmod(np.arange(3000), 3)
    week += product
    values = np.sin(product / 50) + (week / 500) ** 2
    assert np.abs(Levels([product, week], np.ones(3000)).within(values)).max() < 1e-6


def test_with_no_index_the_chances_are_the_levels_shares():
    level, given = np.repeat([0, 1], 100), np.r_[np.arange(100) < 2, np.arange(100) < 60] * 1.0
    found = Levels([level], np.ones(200)).chances(given, np.zeros(200))
    assert found[[0, -1]] == pytest.approx([0.02, 0.6], abs=1e-4)
