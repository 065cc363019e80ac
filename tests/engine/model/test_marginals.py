import numpy as np
import pytest

from engine.core.run import Run
from engine.core.sampling import Sampling
from engine.model.marginals import Marginals


def features(rng, rows):
    """Normal, skewed, rare, with gaps, a label, and one that stores of 20 rows share."""
    gaps = np.where(rng.random(rows) < 0.3, np.nan, rng.random(rows))
    store = rng.normal(size=rows // 20).repeat(20)
    return np.c_[
        rng.normal(size=rows),
        rng.poisson(0.5, rows),
        rng.random(rows) > 0.03,
        gaps,
        rng.zipf(1.5, rows),
        store,
    ]


def drift(old, new):
    sampling = Sampling(np.ones(len(old)), np.arange(len(old))[:, None] // 20)
    known = Marginals.of(old, sampling, Run())
    return known.drift(list("abcdef"), known.counts(new), len(new))


@pytest.mark.parametrize(("old", "new"), [(200, 200), (5000, 40), (300, 5000)])
def test_rows_from_one_source_seldom_count_as_drifted(old, new):
    rng = np.random.default_rng(0)
    found = [
        each["drifted"]
        for _ in range(100)
        for each in drift(features(rng, old), features(rng, new))
    ]
    assert np.mean(found) < 0.01


def test_the_distance_is_the_share_of_rows_that_moved():
    rng = np.random.default_rng(0)
    old, new = features(rng, 20_000), features(rng, 20_000)
    new[:, 0] += 1
    new[:4000, 2], new[:10_000, 3] = 0, np.nan
    found = drift(old, new)
    assert [each["drifted"] for each in found] == [True, False, True, True, False, False]
    assert [found[k]["distance"] for k in (0, 2, 3)] == pytest.approx(
        [0.383, 0.194, 0.35], abs=0.025
    )
