"""Known truth under many confounders, and what the registry-wide tests do not reach."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from engine.core.errors import InputError
from engine.fit import fit
from engine.model.file import load, save
from engine.model.orthogonal.quantiles import Quantiles, at_most, thresholds
from engine.spec.spec import ModelSpec
from tests.engine.fitting import codes, numbers, predict, quick_fit
from tests.simulations import poster

NAME = "orthogonal_forest"
DRAWS = {
    "poster": lambda: poster.poster(0, 4000, 150, 20),
    "arms": lambda: poster.arms(0, 4000, 110),
    "instrument": lambda: poster.instrument(0, 4000, 110),
    "0/1 instrument": lambda: poster.instrument(0, 6000, 20, binary=True),
    "quantiles": lambda: poster.quantiles(0, 4000, 10),
}


@cache
def fitted(design, threads=1, **options):
    draw = DRAWS[design]()
    spec = draw.spec(**{"trees": 80, "min_leaf": 20, "folds": 2} | options)
    return draw, fit(draw.frame(), ModelSpec.model_validate(spec), threads).model


def error(draw, model):
    return np.sqrt(np.mean((model.predict(draw.new_features).estimate - draw.truth) ** 2))


@pytest.mark.parametrize(
    ("design", "most"),
    [
        ("poster", 0.12),
        ("arms", 0.2),
        ("instrument", 0.15),
        ("0/1 instrument", 0.3),
        ("quantiles", 0.3),
    ],
)
def test_each_moment_recovers_the_truth_under_confounding(design, most):
    draw, model = fitted(design)
    found = model.predict(draw.new_features)
    assert error(draw, model) < most
    assert np.mean((found.lower < draw.truth) & (draw.truth < found.upper)) > 0.85
    assert np.mean(found.upper - found.lower) < 6 * most


def test_fit_is_as_accurate_as_query_and_both_beat_global_residuals():
    stored, queried = (error(*fitted("poster", local=local)) for local in ("fit", "query"))
    lassos = {"outcome": "lasso", "treatment": "lasso"}
    draw = DRAWS["poster"]()
    spec = ModelSpec.model_validate(draw.spec(type="causal_forest", learners=lassos, trees=160))
    assert stored < 1.1 * queried
    assert queried < 0.7 * error(draw, fit(draw.frame(), spec).model)


def test_the_leaves_shrink_for_steps_and_grow_for_a_constant():
    def leaf(effect):
        draw = poster.poster(1, 4000, 5, 3, effect)
        spec = draw.spec(trees=8, folds=2) | {"bootstrap": {"replicates": 0}}
        return fit(draw.frame(), ModelSpec.model_validate(spec)).model.details["min_leaf"]

    assert leaf(poster.steps) < leaf(np.ones_like) / 2


def test_more_confounders_than_rows():
    draw = poster.poster(0, 600, 800, 5)
    spec = draw.spec(trees=40, min_leaf=5, folds=2) | {"bootstrap": {"replicates": 0}}
    assert error(draw, fit(draw.frame(), ModelSpec.model_validate(spec)).model) < 0.35


def test_many_weak_confounders_are_adjusted_for():
    """None of them passes the strict bar, and together they bias the slope by 0.67."""
    rng = np.random.default_rng(0)
    confounders = rng.normal(size=(2000, 150))
    common = confounders.mean(axis=1) * np.sqrt(150 / 2)
    t = common + rng.normal(size=2000)
    draw = poster.Confounded(
        rng.random((2000, 1)), confounders, t, t + 2 * common + rng.normal(size=2000), [], []
    )
    spec = draw.spec(trees=40, min_leaf=40, folds=2) | {"bootstrap": {"replicates": 0}}
    model = fit(draw.frame(), ModelSpec.model_validate(spec)).model
    assert model.predict(np.linspace(0, 1, 20)[:, None]).estimate.mean() == pytest.approx(
        1, abs=0.15
    )


OWN_PARTS = pytest.mark.parametrize(
    ("design", "options"), [("poster", {"local": "query"}), ("quantiles", {})]
)


@OWN_PARTS
def test_saving_batching_and_threads_change_nothing(design, options, tmp_path):
    draw, model = fitted(design, **options)
    points = draw.new_features[::20]
    expected = numbers(model.predict(points))
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    one_by_one = np.concatenate([numbers(loaded.predict(point[None])) for point in points], axis=2)
    assert np.array_equal(one_by_one, expected)
    assert np.array_equal(numbers(fitted(design, 2, **options)[1].predict(points)), expected)


def test_a_query_model_says_that_it_holds_rows_and_caps_requests():
    stored, queried = (fitted("poster", local=local)[1] for local in ("fit", "query"))
    assert "holds_training_rows" in codes(queried) - codes(stored)
    assert (queried.max_rows, stored.max_rows) == (1000, None)


@pytest.mark.parametrize(
    "damage",
    [
        lambda p: replace(p, members=replace(p.members, rows=p.members.rows + np.uint32(1))),
        lambda p: replace(p, members=replace(p.members, starts=p.members.starts[::-1])),
        lambda p: replace(p, fits=replace(p.fits, learnt=p.fits.learnt + 1)),
        lambda p: replace(p, fits=replace(p.fits, design=p.fits.design[:-1])),
        lambda p: replace(p, fits=replace(p.fits, noise=p.fits.noise[:, :, :-1])),
        lambda p: replace(p, pair=replace(p.pair, bags=p.pair.bags + 1)),
        lambda p: replace(p, equation=(2, *p.equation[1:])),
        lambda p: replace(p, equation=(*p.equation[:4], p.equation[4] - 1, p.equation[5])),
        lambda p: replace(p, pair=replace(p.pair, reader=Quantiles(np.ones((2, 30)), np.ones(1)))),
    ],
)
def test_a_file_whose_indices_do_not_fit_is_refused(damage, tmp_path):
    model = fitted("poster", local="query")[1]
    save(replace(model, predictor=damage(model.predictor)), tmp_path / "model")
    with pytest.raises(InputError, match="not a sound model file"):
        load(tmp_path / "model")


def coin_table(rows, outcome, arms=2):
    rng = np.random.default_rng(0)
    x, t = rng.random(rows), np.arange(rows) % arms
    return {"x": x, "t": t.astype(str), "y": outcome(x, t, rng)}


def quantile_model(table, levels, **spec):
    options = {"quantiles": levels, "min_leaf": 40, "trees": 32}
    treatment = {"column": "t", "control": "0"}
    return quick_fit(
        NAME, table, options=options, features=["x"], treatment=treatment, **spec
    ).model


def test_quantile_effects_are_listed_by_arm_and_level_and_follow_the_units():
    table = coin_table(
        3000, lambda x, t, rng: np.array([0, 3, -2])[t] + (1 + t) * rng.normal(size=3000), 3
    )
    model = quantile_model(table, [0.8, 0.3])
    listed = [(effect["treatment"], effect["quantile"]) for effect in model.effects]
    assert listed == [("1", 0.8), ("1", 0.3), ("2", 0.8), ("2", 0.3)]
    found = predict(model, x=np.linspace(0, 1, 20)).estimate
    assert found.mean(axis=1) == pytest.approx([3.84, 2.48, -0.32, -3.05], abs=0.35)
    scaled = quantile_model(table | {"y": 1e6 * table["y"] - 5e6}, [0.8, 0.3])
    assert predict(scaled, x=np.linspace(0, 1, 20)).estimate / 1e6 == pytest.approx(found, abs=1e-4)


def test_a_quantile_inside_a_mass_of_zeros_has_no_effect():
    """Spend is 0 for 80% of control and 60% of the treated, and exponential otherwise."""
    table = coin_table(
        4000, lambda x, t, rng: (rng.random(4000) < 0.2 * (1 + t)) * rng.exponential(size=4000)
    )
    model = quantile_model(table, [0.3, 0.9], replicates=8)
    found = predict(model, x=np.linspace(0, 1, 20))
    low, high = found.estimate
    assert not low.any() and np.isfinite(numbers(found)).all()
    assert high.mean() == pytest.approx(np.log(2), abs=0.2)


def test_thresholds_keep_the_jumps_of_a_count():
    counts = np.random.default_rng(0).poisson(2, 5000).astype(float)
    grid = thresholds(counts)
    mean = np.r_[
        1, np.repeat([at_most(counts, grid, k).mean() for k in range(1, len(grid) - 1)], 2)
    ]
    levels = np.array([0.1, 0.3, 0.5, 0.8])
    found = Quantiles(np.array([np.zeros(len(grid)), grid]), levels).solve(mean[None])[0]
    assert found[0] == pytest.approx(np.quantile(counts, levels))


@pytest.mark.parametrize(
    ("arms", "levels", "words"),
    [(2, [0.5, 0.999], "0.999 needs 5,000 rows"), (11, [0.5], "10 arms at most")],
)
def test_quantiles_past_the_data_are_refused(arms, levels, words):
    with pytest.raises(InputError, match=words):
        quantile_model(coin_table(1100, lambda x, t, rng: rng.normal(size=1100), arms), levels)


def test_too_few_clusters_are_refused():
    frame = poster.poster(0, 700, 2, 2).frame().with_columns(g=pl.int_range(700) % 7)
    with pytest.raises(InputError, match="at least 8 clusters"):
        quick_fit(NAME, frame, features=["x"], cluster="g")


def test_scores_for_groups_share_the_local_fits_accuracy():
    draw = DRAWS["poster"]()
    found = fit(draw.frame(), ModelSpec.model_validate(draw.spec(trees=40, min_leaf=20, folds=2)))
    x = draw.features[:, 0]
    for group in (x < 0.3, (x > 0.5) & (x < 0.7)):
        truth = poster.ramps(x[group]).mean()
        assert found.design.effect_scores(found.out_of_fold)[group, 0].mean() == pytest.approx(
            truth, abs=0.1
        )
