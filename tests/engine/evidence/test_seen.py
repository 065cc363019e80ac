"""Telling training rows from new ones that happen to look like them."""

import numpy as np
import polars as pl
import pytest

from engine.designs.sample.sample import Sample
from engine.evidence.seen import Seen
from engine.table.hashing import hash_ids, hash_keys


def sample(values):
    rows = len(values)
    return Sample(
        covariates=values[:, 2:],
        labels=np.zeros(values.shape[1] - 2, np.int64),
        feature_count=1,
        outcome=values[:, 0],
        treatment=values[:, 1:2],
        effect_names=("t",),
        arm=None,
        weight=np.ones(rows),
        clusters=np.empty((rows, 0), np.int64),
    )


def test_one_old_row_is_found_among_fine_values_even_after_a_text_file():
    old, new = np.random.default_rng(0).normal(size=(2, 2000, 4))
    old[7, 3] = np.nan
    new[100] = [float(f"{value:.15g}") for value in old[7]]
    found = Seen.of(sample(old), None).among(sample(new))
    assert np.flatnonzero(found).tolist() == [100]


@pytest.mark.parametrize("levels", [2, 6, 15, 40, 400])
def test_coarse_rows_may_match_by_chance_but_not_wholesale(levels):
    rng = np.random.default_rng(levels)
    for _ in range(20):
        old, new = rng.geometric(1 / levels, (2, 1500, 4)).clip(max=2 * levels).astype(float)
        seen = Seen.of(sample(old), None)
        assert not seen.among(sample(new)).any()
        assert seen.among(sample(rng.permutation(old))).all()


def test_an_id_is_the_same_as_a_number_or_as_text():
    ids = [pl.Series([7, 80]), pl.Series([7.0, 80.0]), pl.Series(["7", " 80"])]
    hashes = [*map(hash_ids, ids), hash_keys([7.0, "80"], "id")]
    assert all((found == hashes[0]).all() for found in hashes)
    assert len(set(hash_ids(pl.Series(["007", "7", "ab", "ba", "x" * 999, "x" * 998 + "y"])))) == 6


def test_twins_of_training_rows_survive_when_the_training_rows_are_dropped():
    whole = np.random.default_rng(0).geometric(0.2, (3000, 4)).astype(float)
    left = whole[~Seen.of(sample(whole[:2000]), None).among(sample(whole))]
    assert sorted(map(tuple, left)) == sorted(map(tuple, whole[2000:]))
