import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from engine.core.errors import InputError
from tests.engine.fitting import average, each_estimator, near, predict, quick_fit
from tests.simulations.targeting import mean_time

OUTCOME = {"column": "time", "event": "event", "horizon": 2}


def followed(time, until, **columns):
    return {"time": np.minimum(time, until), "event": time <= until, **columns}


def confounded(rows=4000):
    """c raises the hazard, the chance of treatment and the loss to follow-up, as t does that."""
    rng = np.random.default_rng(0)
    x, c = rng.integers(2, size=(2, rows))
    t = rng.random(rows) < expit(2 * c - 1)
    time = rng.exponential(1 / ((0.3 + 0.9 * c) * np.where(t & (x > 0), 0.4, 1)))
    return followed(time, rng.exponential(1 / (0.1 + 0.5 * c + 0.2 * t)), x=x, c=c, t=t)


@each_estimator("discrete")
def test_censoring_that_depends_on_covariates_and_arm_is_undone(name):
    model = quick_fit(name, confounded(), outcome=OUTCOME, features=["x"], confounders=["c"]).model
    rates = np.array([0.3, 1.2])
    truth = np.mean(mean_time(0.4 * rates, 2) - mean_time(rates, 2))
    assert near(average(model)[0], truth / 2, 3)
    assert predict(model, x=[0, 1]).estimate[0] == pytest.approx([0, truth], abs=0.13)


def test_whole_months_give_kaplan_and_meiers_answer():
    rng = np.random.default_rng(0)
    t = rng.random(3000) < 0.5
    table = pl.DataFrame(followed(rng.geometric(0.2 - 0.1 * t), rng.integers(1, 12, 3000), t=t))

    def survival(own):
        ended = [own.filter(time=k)["event"].sum() / (own["time"] >= k).sum() for k in range(1, 7)]
        return np.prod(1 - np.array(ended))

    outcome = OUTCOME | {"horizon": 6, "measure": "survival"}
    found = average(quick_fit("dml", table, outcome=outcome, features=[]).model)[0]
    assert found["baseline"] == pytest.approx(survival(table.filter(t=False)), abs=0.003)
    assert found["estimate"] == pytest.approx(
        survival(table.filter(t=True)) - found["baseline"], abs=0.003
    )


def test_with_stores_weights_and_an_instrument():
    rng, rows = np.random.default_rng(0), 20_000
    store, z, hidden = rng.integers(200, size=rows), *rng.integers(2, size=(2, rows))
    level, t = (
        np.exp(0.6 * rng.normal(size=200))[store],
        np.where(rng.random(rows) < 0.7, z, hidden),
    )
    rate = 0.5 * level * (0.7 + 0.6 * hidden)
    table = followed(
        rng.exponential(1 / (rate * 0.5**t)),
        rng.exponential(3 / level),
        t=t,
        z=z,
        store=store,
        w=1.0 + store % 2,
    )
    spec = {"instrument": "z", "fixed_effects": ["store"], "cluster": "store", "weight": "w"}
    found = average(quick_fit("dml", table, outcome=OUTCOME, features=[], **spec).model)[0]
    assert near(
        found, np.average(mean_time(rate / 2, 2) - mean_time(rate, 2), weights=table["w"]), 3
    )
    assert found["baseline"] == pytest.approx(
        np.average(mean_time(rate, 2), weights=table["w"]), abs=0.04
    )


def test_a_dose():
    rng = np.random.default_rng(0)
    x, t = rng.random((2, 8000))
    rate = np.exp(x - 1 - t)
    table = followed(rng.exponential(1 / rate), rng.exponential(2 / (0.3 + t)), x=x, t=t)
    truth = np.mean(mean_time(rate * np.exp(-0.01), 2) - mean_time(rate, 2)) / 0.01
    assert near(
        average(quick_fit("auto", table, outcome=OUTCOME, features=["x"]).model)[0], truth, 3
    )


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("no_events", {"event": False}),
        ("invalid_time", {"time": pl.col("time") - 1}),
        ("invalid_event", {"event": pl.col("x") + 1}),
        (
            "horizon_too_long",
            {"time": pl.col("time").clip(0, 1), "event": pl.col("event") & (pl.col("time") < 1)},
        ),
    ],
)
def test_times_that_cannot_show_the_effect_are_refused(code, change):
    with pytest.raises(InputError) as refusal:
        quick_fit(
            "dml",
            pl.DataFrame(confounded(500)).with_columns(**change),
            outcome=OUTCOME,
            features=["x"],
        )
    assert refusal.value.code == code
