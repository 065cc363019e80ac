"""Baselines and relative lifts under every design."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from engine.core.run import Run
from engine.decisions.policy import effects_at_stake
from engine.decisions.request import PolicyOptions
from engine.decisions.training import train
from engine.evidence.file import Evidence
from engine.evidence.groups.effects import GroupOptions, group_effects
from engine.model.included import predicted
from tests.engine.fitting import each_estimator, quick_fit

ROWS = 12_000
X = np.array([[0.0], [1.0]])


def shop(kind):
    """The mean under control is 0.2 or 0.4 by x. The treatment adds a half and a quarter of it."""
    rng = np.random.default_rng(0)
    x, c, z = rng.integers(2, size=(3, ROWS))
    t, days = 1 * (rng.random(ROWS) < expit(c - x)), rng.integers(1, 4, ROWS)
    store, week = np.divmod(np.arange(ROWS), 8)
    if kind == "instrument":
        t = np.where(rng.random(ROWS) < 0.7, z, c)
    if kind.startswith("rollout"):
        x, t = store % 2, 1 * (week >= 3 + store // 2 % 3 * 3)
    mean = (0.2 + 0.2 * x + 0.1 * t) * (0.7 + 0.6 * c)
    y = 1 * (rng.random(ROWS) < mean)
    if kind == "logged":
        y = mean * rng.gamma(4, 1 / 4, ROWS)
    if kind in ("exposure", "rollout log"):
        y = rng.poisson(mean * days)
    counts = {"column": "y", "link": "log", "exposure": "days"}
    spec = {
        "logged": {"outcome": {"column": "y", "transform": "log"}},
        "logit": {"outcome": {"column": "y", "link": "logit"}},
        "exposure": {"outcome": counts},
        "instrument": {"instrument": "z"},
        "rollout": {"panel": {"unit": "store", "time": "week"}},
        "rollout log": {"panel": {"unit": "store", "time": "week"}, "outcome": counts},
        "clusters": {"cluster": "store", "weight": "days", "fixed_effects": ["week"]},
    }.get(kind, {})
    table = {"x": x, "c": c, "z": z, "t": t, "y": y, "days": days, "store": store, "week": week}
    return pl.DataFrame(table), {"features": ["x"], "confounders": ["c"]} | spec


@pytest.mark.parametrize(
    "kind",
    ["plain", "clusters", "logged", "logit", "exposure", "instrument", "rollout", "rollout log"],
)
def test_rows_and_groups_get_their_baseline_and_lift(kind, tmp_path):
    table, spec = shop(kind)
    fitted = quick_fit("r_learner", table, replicates=8, **spec)
    model, truth = fitted.model, np.array([0.5, 0.25])
    rows, _ = predicted(model, X, 0.99, True, ["baseline", "relative"], 1)
    assert rows["baseline"][0] == pytest.approx([0.2, 0.4], abs=0.03)
    assert ((rows["relative_lower"] < truth) & (truth < rows["relative_upper"])).all()
    fitted.save_evidence(table, tmp_path / "evidence")
    evidence = Evidence(tmp_path / "evidence")
    groups = group_effects(model, evidence, table, GroupOptions(by="x", level=0.995))["groups"]
    assert [each["baseline"] for each in groups] == pytest.approx([0.2, 0.4], abs=0.035)
    for each, lift in zip(groups, truth, strict=True):
        assert (
            max(lift - 0.55, -0.1)
            < each["relative"]["lower"]
            < lift
            < each["relative"]["upper"]
            < lift + 0.8
        )
    (whole,) = group_effects(model, evidence, table, GroupOptions())["groups"]
    assert whole["relative"] == pytest.approx(model.average_effects[0]["relative"], rel=1e-4)
    assert all(0.25 < each["baseline"] < 0.35 for each in model.average_effects)


def test_a_policy_under_a_link_weighs_the_outcome_itself(tmp_path):
    """The odds rise more where x is 0, but every row gains a tenth."""
    table, spec = shop("logit")
    spec |= {"features": ["x", "label"], "holdout": {"fraction": 0.3}}
    table = table.with_columns(label=(pl.col("store") % 61).cast(pl.String))
    fitted = quick_fit("auto", table, **spec)
    assert effects_at_stake(fitted.model, np.c_[X, X])[0][0] == pytest.approx([0.1, 0.1], abs=0.035)
    fitted.save_evidence(table, tmp_path / "evidence")
    options = PolicyOptions(value_per_outcome=10, costs={"1": 0.5})
    _, told = train(options, fitted.model, Evidence(tmp_path / "evidence"), table, Run())
    assert told["outcomes"]["y"]["lower"] < 0.1 < told["outcomes"]["y"]["upper"]
    assert told["return_on_spend"]["lower"] < 2 < told["return_on_spend"]["upper"]


@each_estimator("discrete", but=["stratified"])
def test_a_baseline_and_its_effect_stay_possible(name):
    """The treatment ends most of a rare spend, so that noise would take it below 0."""
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=3000), rng.random(3000) < 0.5
    y = (rng.random(3000) < expit(2 * x - 2) * np.where(t, 0.1, 1)) * rng.gamma(2, 10, 3000)
    model = quick_fit(name, {"x": x, "t": t, "y": y}, features=["x"]).model
    found, _ = predicted(
        model, np.linspace(-4, 4, 50)[:, None].copy(), 0.95, False, ["baseline", "relative"], 1
    )
    assert found["baseline"].min() >= 0 and (found["baseline"] + found["estimate"]).min() >= 0
    assert np.nanmin(found["relative"]) >= -1
    assert not model.held or found["baseline"][0, 10] < 0.6
