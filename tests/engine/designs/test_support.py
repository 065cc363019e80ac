"""Where the data say nothing, no number is trusted; elsewhere averages are plain and exact."""

import numpy as np
import pytest

from engine.core.errors import InputError
from tests.engine.fitting import average, codes, each_estimator, near, predict, quick_fit

X = {"x": [0, 1]}


def draws(rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.integers(2, size=rows), rng.normal(size=(3, rows))


def unsupported(prediction):
    return next((w["rows"] for w in prediction.warnings if w["code"] == "unsupported"), [])


@each_estimator("continuous")
def test_a_group_whose_dose_hardly_moves_is_unsupported(name):
    _, x, noise = draws()
    t = np.where(x, 0.01, 1) * noise[0]
    table = {"x": x, "t": t, "y": np.where(x, -3, -1) * t + noise[1]}
    model = quick_fit(name, table, features=["x"], replicates=4).model
    found = predict(model, **X)
    assert unsupported(found) == [1] and np.isnan(found.estimate[0, 1])
    assert found.estimate[0, 0] == pytest.approx(-1, abs=0.1)
    assert not average(model)[0]["reliable"] and near(average(model, "overlap")[0], -1)


@each_estimator()
def test_a_group_that_never_got_the_arm_is_unsupported(name):
    rng, x, noise = draws()
    t = (rng.random(4000) < 0.5) & (x == 0)
    model = quick_fit(name, {"x": x, "t": t, "y": t + noise[0]}, features=["x"], replicates=4).model
    found = predict(model, **X)
    assert unsupported(found) == [1] and np.isnan(found.supported[0]).tolist() == [False, True]
    assert not found.lower[0, 1] > -5 and not found.upper[0, 1] < 5
    assert found.upper[0, 0] - found.lower[0, 0] < 1


@each_estimator("instrument")
def test_a_group_that_the_instrument_does_not_move_is_unsupported(name):
    _, x, (z, hidden, noise) = draws()
    t = z * (x == 0) + hidden
    table = {"x": x, "z": z, "t": t, "y": (1 + 4 * x) * t + hidden + noise}
    model = quick_fit(name, table, features=["x"], instrument="z").model
    found = predict(model, **X)
    assert unsupported(found) == [1] and np.isnan(found.estimate[0, 1])
    assert found.estimate[0, 0] == pytest.approx(1, abs=0.3) and near(average(model)[0], 1)


@pytest.mark.parametrize("name", ["auto", "dml", "causal_forest"])
def test_prices_that_never_moved_borrow_no_variation_from_the_weeks(name):
    rng, (sku, week) = np.random.default_rng(0), np.indices((200, 20)).reshape(2, -1)
    x, noise = sku % 2, rng.normal(size=(2, 4000))
    t = rng.normal(size=200)[sku] + (x == 0) * (rng.normal(size=20)[week] + noise[0])
    table = {"x": x, "sku": sku, "week": week, "t": t, "y": np.where(x, -3, -1) * t + noise[1]}
    model = quick_fit(name, table, features=["x"], fixed_effects=["sku", "week"]).model
    found = predict(model, **X)
    assert unsupported(found) == [1] and found.estimate[0, 0] == pytest.approx(-1, abs=0.1)
    assert not average(model)[0]["reliable"] and near(average(model, "overlap")[0], -1)


@each_estimator("continuous")
@pytest.mark.parametrize("spec", [{"confounders": ["c"]}, {"fixed_effects": ["store"]}])
def test_a_doses_effect_is_the_plain_average_over_what_is_adjusted_for(name, spec):
    """Weighted by the treatment's variance, these slopes would come to 0.33."""
    _, x, noise = draws(8000)
    c = (store := np.arange(8000) // 80) % 2
    t = c + np.where(c, 0.3, 1) * noise[0]
    table = {"x": x, "c": c, "store": store, "t": t, "y": (4 * c + x) * t + c + noise[1] / 2}
    model = quick_fit(name, table, features=["x"], **spec).model
    found = predict(model, **X)
    assert found.estimate[0] == pytest.approx([2, 3], abs=0.2)
    assert near(average(model)[0], 2.5) and near(average(model, "overlap")[0], 0.83)
    assert "variance_weighted" not in codes(model) | codes(found)


def test_another_treatments_effect_is_not_noise():
    _, _, (p, q, noise) = draws()
    table = {"p": p, "q": q, "y": p + 10 * q + noise}
    model = quick_fit("auto", table, features=[], treatment=["p", "q"]).model
    for estimand in ("ate", "overlap"):
        entry = average(model, estimand)[0]
        assert near(entry, 1) and entry["std_error"] == pytest.approx(0.016, rel=0.1)


@pytest.mark.parametrize("propensity", [{"1": 0.5}, "randomized"])
@pytest.mark.parametrize("blur", [0, 0.5])
def test_a_feature_that_copies_the_arm_is_refused_by_name(propensity, blur):
    _, t, noise = draws()
    table = {"x": noise[0], "copy": t + blur * noise[1], "t": t, "y": t + noise[2]}
    with pytest.raises(InputError, match="'copy'") as refusal:
        quick_fit("auto", table, features=["x", "copy"], propensity=propensity)
    assert refusal.value.details["column"] == "copy"


@pytest.mark.parametrize("propensity", [{"1": 0.5}, "randomized"])
def test_users_who_keep_their_arm_need_a_cluster(propensity):
    rng, arm, own = draws(2000)
    user = np.arange(30_000) // 15
    table = {"user": user, "a": own[0, user], "b": own[1, user], "t": arm[user]}
    table["y"] = arm[user] + own[2, user] + rng.normal(size=30_000)
    spec = {"features": ["a", "b"], "propensity": propensity}
    with pytest.raises(InputError, match="set `cluster`") as refusal:
        quick_fit("dml", table, **spec)
    assert "leave propensity out" not in str(refusal.value)
    for role in ("cluster", "id_column"):
        model = quick_fit("dml", table, **spec | {role: "user"}).model
        assert near(average(model)[0], 1) and model.spec.cluster == "user"
        assert average(model)[0]["std_error"] == pytest.approx(0.046, rel=0.1)
