"""Data on which effects are easily wild or falsely certain. `bench.hard` runs many more seeds."""

import numpy as np
import pytest

from tests.real_data import real_data
from tests.simulations import hard as cases
from tests.simulations.sweep import summary
from tests.simulations.sweep.measure import measure

QUICK = {"bootstrap": {"replicates": 0}}


def means(case, seeds, **spec):
    found = [case(seed, **spec) for seed in range(seeds)]
    return {name: np.mean([each[name] for each in found]) for name in found[0]}


@pytest.mark.parametrize("estimator", ["auto", "r_learner", "s_learner"])
def test_no_row_with_a_rare_flag_or_a_large_count_is_far_off(estimator):
    # The effects themselves run from −2 to 6.
    assert cases.rare_flags(0, estimator=estimator, **QUICK)["worst error"] < 3


def test_dml_gives_a_rare_flag_no_term():
    # Its lines still carry on to the largest counts. Terms for the flags would make it 15.
    assert cases.rare_flags(0, estimator="dml", **QUICK)["worst error"] < 4


def test_a_stray_value_or_a_long_tail_changes_little():
    for name, value in cases.stray_values(0, **QUICK).items():
        assert value < 0.1 if name.startswith("rmse") else abs(value - 1) < 0.12


def test_a_rare_lift_follows_the_baseline():
    found = means(cases.rare_lift, 2, bootstrap={"replicates": 8})
    assert found["rmse"] < found["a constant's"]
    assert found["share under −rate"] == found["share surely negative"] == 0


@pytest.mark.parametrize("estimator", ["auto", "s_learner", "t_learner"])
def test_predictions_average_to_the_models_own_average(estimator):
    (gap,) = cases.rare_arms(0, estimator=estimator, **QUICK).values()
    assert gap < 0.15


def test_few_conversions_make_no_group_significant():
    found = means(cases.no_effect, 8, estimator="dml")
    assert found["groups with p < 0.05"] < 0.08
    assert found["AUTOC above 0"] + found["better than random"] < 0.2


@pytest.mark.parametrize(
    "spec", [{}, {"propensity": "randomized"}, {"estimator": "causal_forest"}], ids=str
)
def test_each_of_many_labels_is_shrunk_by_its_own_evidence(spec):
    found = cases.publishers(0, 20_000, 1000, **spec)
    # Without them the error is 1.
    assert found["rmse"] < 0.55
    assert min(found["covered"], found["covered in the tail"]) > 0.92


def test_one_giant_cluster_is_not_taken_for_many():
    found = means(cases.giant_cluster, 30, estimator="dml")
    assert min(found.values()) > 0.9


def test_a_tree_does_not_split_on_copies_of_noise():
    assert means(cases.copied_rows, 20)["splits"] <= 0.25


@pytest.mark.parametrize("seed", range(3))
def test_a_weakish_instrument_gives_the_published_return_to_schooling(seed):
    real_data()
    found = cases.schooling(seed, **QUICK)
    assert found["estimate"] == pytest.approx(0.13, abs=0.025)
    assert found["std_error"] == pytest.approx(0.055, rel=0.2)
    assert found["outcome R²"] > 0.15


def test_poor_overlap_does_as_well_as_a_plain_t_learner():
    real_data()
    found = cases.realcause(0, **QUICK)
    assert found["rmse, cps"] < 1.03 * 9025 and found["rmse, psid"] < 1.03 * 13_757


def test_a_slice_of_the_sweep_is_calibrated():
    real_data()
    results = [measure(seed, rows=1000) for seed in range(300, 332)]
    assert not any(summary.is_far(each) or summary.is_wild(each) for each in results)
    assert sum(map(summary.is_unanswered, results)) <= 1
    # So few problems pin a coverage down to about three points.
    assert min(summary.coverage(results, key) for key in ("averages", "groups", "policies")) > 0.87
    assert (summary.rows_covered(results) > [0.47, 0.77, 0.92]).all()
