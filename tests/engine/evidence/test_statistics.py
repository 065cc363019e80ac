"""The statistics on plain arrays, against definitions, invariances and known truth."""

import numpy as np
import pytest

from engine.core.sampling import Sampling
from engine.evidence.bins import quantile_edges
from engine.evidence.calibration import calibration, heterogeneity
from engine.evidence.checks import robustness
from engine.evidence.projection import Projection
from engine.evidence.ranking import Ranking


def plain(rows, weight=None, cluster=None):
    clusters = np.empty((rows, 0), np.int64) if cluster is None else cluster[:, None]
    return Sampling(np.ones(rows) if weight is None else weight, clusters)


def test_areas_match_their_integrals():
    # With scores equal to a uniform priority, TOC(q) = (1 − q) / 2.
    priority = (np.arange(20_000) + 0.5) / 20_000
    ranking = Ranking(priority, priority, plain(20_000))
    assert ranking.autoc()[0] == pytest.approx(1 / 4, abs=1e-4)
    assert ranking.qini()[0] == pytest.approx(1 / 12, abs=1e-4)
    curves = ranking.curves()
    assert curves["toc"]["estimate"] == pytest.approx((1 - np.array(curves["share"])) / 2)


def test_ties_make_the_order_of_rows_irrelevant():
    rng = np.random.default_rng(0)
    priority = np.where(rng.random(1000) < 0.9, 0.0, rng.normal(size=1000))
    scores, weight = priority + rng.normal(size=1000), rng.uniform(0.2, 3, 1000)
    order = rng.permutation(1000)
    first = Ranking(priority, scores, plain(1000, weight))
    second = Ranking(priority[order], scores[order], plain(1000, weight[order]))
    for area in ("autoc", "qini"):
        assert first.areas()[area] == pytest.approx(second.areas()[area])
    assert first.curves()["qini"]["lower"] == pytest.approx(second.curves()["qini"]["lower"])


def test_a_constant_priority_scores_zero():
    ranking = Ranking(np.ones(500), np.random.default_rng(0).normal(size=500), plain(500))
    for area in ranking.areas().values():
        assert (area["estimate"], area["std_error"]) == (0, 0)
    assert not any(ranking.curves()["qini"]["upper"])


def test_a_weight_of_two_is_two_copies():
    rng = np.random.default_rng(1)
    priority, scores, copies = rng.normal(size=200), rng.normal(size=200), rng.integers(1, 4, 200)
    rows = np.repeat(np.arange(200), copies)
    weighted = Ranking(priority, scores, plain(200, copies.astype(float))).areas()
    copied = Ranking(priority[rows], scores[rows], plain(len(rows), cluster=rows)).areas()
    assert weighted["autoc"] == pytest.approx(copied["autoc"])


@pytest.mark.parametrize("area", ["autoc", "qini"])
def test_influence_is_the_derivative_in_a_rows_weight(area):
    rng = np.random.default_rng(2)
    priority = rng.integers(12, size=40).astype(float)
    scores = priority + rng.normal(size=40)
    value, influence, _ = getattr(Ranking(priority, scores, plain(40)), area)()
    nudged = [
        getattr(Ranking(priority, scores, plain(40, 1 + 1e-6 * step)), area)()[0]
        for step in np.eye(40)
    ]
    slopes = (np.array(nudged) - value) / 1e-6 * 40
    assert slopes == pytest.approx(influence - influence.mean(), abs=1e-3)


def test_clustered_errors_match_the_spread_over_samples():
    rng = np.random.default_rng(3)
    cluster, found = np.repeat(np.arange(80), 10), []
    for _ in range(200):
        priority = rng.normal(size=80)[cluster] + 0.3 * rng.normal(size=800)
        scores = priority + rng.normal(size=80)[cluster] + rng.normal(size=800)
        ranking = Ranking(priority, scores, plain(800, cluster=cluster))
        areas, curve = ranking.areas(), ranking.curves()["qini"]
        middle = {key: values[5] for key, values in curve.items()}
        found.append([[a["estimate"], a["std_error"]] for a in (*areas.values(), middle)])
    estimates, errors = np.transpose(found, (2, 0, 1))
    assert errors.mean(0) == pytest.approx(estimates.std(0), rel=0.15)


def test_projection_is_weighted_least_squares_with_hc3_errors():
    rng = np.random.default_rng(4)
    terms, weight = rng.normal(size=(300, 2)) * [1e-4, 1e5] + [0, 1e7], rng.uniform(0.5, 2, 300)
    scores = 1 + 2e4 * terms[:, 0] + rng.normal(size=300)
    padded = np.column_stack([terms, terms @ [1e9, 1], np.full(300, 0.1)])
    found = Projection.onto(padded, plain(300, weight)).coefficients(scores)
    design = np.column_stack([np.ones(300), terms * [1e4, 1e-5]])
    solver = np.linalg.inv(design.T @ (design * weight[:, None])) @ (design.T * weight)
    slopes = solver @ scores
    residual = (scores - design @ slopes) / (1 - np.einsum("ij,ji->i", design, solver))
    errors = np.sqrt(solver**2 @ residual**2)
    assert [c["estimate"] for c in found[:3]] == pytest.approx(slopes * [1, 1e4, 1e-5])
    assert [c["std_error"] for c in found[:3]] == pytest.approx(errors * [1, 1e4, 1e-5], rel=0.01)
    assert [c["estimate"] for c in found[3:]] == [None, None]


@pytest.mark.parametrize("clustered", [False, True])
def test_without_heterogeneity_the_tests_keep_their_size(clustered):
    rng = np.random.default_rng(5)
    cluster, rejected = np.arange(600) // (6 if clustered else 1), []
    sampling = plain(600, cluster=cluster if clustered else None)
    for _ in range(300):
        terms = rng.lognormal(size=(600, 5))[cluster]
        scores = 1 + rng.normal(size=600)[cluster] + rng.standard_t(4, 600)
        flat = Projection.onto(terms, sampling).flat_p_value(scores)
        slope = calibration(np.log(terms[:, 0]), scores, sampling, False)["slope"]["p_value"]
        rejected.append([flat < 0.05, slope < 0.05, heterogeneity(slope, flat)["detected"]])
    assert all(0.01 <= rate <= 0.08 for rate in np.mean(rejected, axis=0))


def test_calibration_finds_exaggerated_predictions():
    rng = np.random.default_rng(6)
    effect = rng.normal(size=5000)
    found = calibration(2 * effect + 1, effect + rng.normal(size=5000), plain(5000), False)
    assert found["slope"]["estimate"] == pytest.approx(0.5, abs=0.02)
    assert found["bias"]["lower"] < 1 < found["bias"]["upper"]
    assert [q["rows"] for q in found["quantiles"]] == [1000] * 5
    assert np.all(np.diff([q["estimate"] for q in found["quantiles"]]) > 0)
    assert calibration(np.ones(5000), effect, plain(5000), False)["slope"]["estimate"] is None


def test_a_confounder_of_the_robustness_value_explains_the_whole_effect():
    rng = np.random.default_rng(7)
    hidden, first, second = rng.normal(size=(3, 100_000))
    # It explains a fifth of each, and the treatment does nothing.
    treatment, outcome = hidden + 2 * first, hidden + 2 * np.sqrt(0.8) * second
    [found] = robustness(outcome, treatment[:, None], plain(100_000))
    assert found["robustness_value"] == pytest.approx(0.2, abs=0.01)
    assert 0.18 < found["robustness_value_interval"] < found["robustness_value"]


def test_quantile_edges_keep_ties_together():
    values = np.array([0.0] * 90 + list(range(1, 11)) + [np.nan])
    assert quantile_edges(values, np.ones(101), 4).tolist() == [0]
    assert quantile_edges(np.arange(100.0), np.ones(100), 4).tolist() == [24, 49, 74]
    assert quantile_edges(np.ones(5), np.ones(5), 4).tolist() == []


def test_large_clusters_that_agree_by_chance_give_no_false_certainty():
    rng, sizes = np.random.default_rng(0), np.r_[[400] * 3, [20] * 12]
    cluster = np.repeat(np.arange(15), sizes)
    draws = (rng.normal(size=15)[cluster] + rng.normal(size=len(cluster)) for _ in range(1000))
    found = [plain(len(cluster), cluster=cluster).mean(values) for values in draws]
    assert np.mean([each["lower"] < 0 < each["upper"] for each in found]) > 0.95
    # The three large ones alone would give a t distribution with 4.6% out there.
    assert np.mean([abs(each["estimate"]) > 4.5 * each["std_error"] for each in found]) < 0.01
