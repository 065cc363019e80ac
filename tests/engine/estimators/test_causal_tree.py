"""The causal tree: its split rule, its honesty and its rules."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from engine.forest.weights import tree_filling
from tests.engine.fitting import predict, quick_fit


def tree(table, features, options=None, **spec):
    options = {"learners": {"outcome": "linear", "treatment": "linear"}, **(options or {})}
    spec = {"replicates": None} | spec
    return quick_fit("causal_tree", table, features=features, options=options, **spec)


def slope(fitted, rows):
    design = fitted.design
    return np.polyfit(design.residuals.treatment[rows, 0], design.residuals.outcome[rows], 1)[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_split_maximises_the_exact_rule_and_the_other_half_gives_the_effects(seed):
    rng = np.random.default_rng(seed)
    x = dict(zip("abc", rng.integers(30, size=(3, 600)), strict=True))
    t = rng.normal(size=600) * (0.3 + x["b"] / 10)
    table = x | {"t": t, "y": t * (x["a"] + x["b"]) / 60 + rng.normal(size=600)}
    fitted = tree(table, list(x), {"max_depth": 1, "min_leaf": 15, "significance": 1})
    honest = tree_filling(fitted.design.sample.units, fitted.design.fitter.run)
    high = fitted.design.residuals.treatment[:, 0] > 0
    gains = {}
    for name, cut in ((name, cut + 0.5) for name in x for cut in range(29)):
        left, right = ~honest & (x[name] < cut), ~honest & (x[name] > cut)
        if min((rows & side).sum() for rows in (left, right) for side in (high, ~high)) >= 15:
            gap = slope(fitted, left) - slope(fitted, right)
            gains[name, cut] = left.sum() * right.sum() * gap**2
    name, cut = max(gains, key=gains.get)
    rules = fitted.model.details["rules"]
    assert [rule["rule"] for rule in rules] == [f"{name} <= {cut}", f"{name} > {cut}"]
    for rule, side in zip(rules, (x[name] < cut, x[name] > cut), strict=True):
        assert rule["honest_rows"] == (honest & side).sum()
        assert rule["effects"][0]["estimate"] == pytest.approx(slope(fitted, honest & side), 1e-4)


def holds(condition, value):
    if value is None:
        return condition["missing"]
    if "among" in condition:
        return value in condition["among"]
    value = value.isoformat() if isinstance(value, date) else value
    above, within = condition.get("above"), condition.get("at_most")
    return (above is None or value > above) and (within is None or value <= within)


def test_each_row_meets_one_rule_and_is_given_its_effect():
    rng = np.random.default_rng(0)
    rows = 6000
    age, day, t = rng.uniform(18, 80, rows), rng.integers(365, size=rows), rng.normal(size=rows)
    region, member = rng.choice(list("NESW"), rows), rng.random(rows) < 0.5
    gap, blank = rng.random((2, rows)) < 0.15
    effect = np.where(gap, -9, age // 30) + 2 * (region > "R") + 1.5 * member + 1.5 * (day > 100)
    features = {
        "age": pl.Series(np.where(gap, np.nan, age), nan_to_null=True),
        "region": [None if b else str(r) for b, r in zip(blank, region, strict=True)],
        "member": member,
        "joined": [date(2024, 1, 1) + timedelta(int(d)) for d in day],
    }
    table = features | {"t": t, "y": effect * t + rng.normal(size=rows)}
    model = tree(table, list(features), {"max_depth": 6}).model
    rules, frame = model.details["rules"], pl.DataFrame(features).head(600)
    frame = pl.concat([frame, frame.head(50).with_columns(joined=None)])
    found = predict(model, **frame.to_dict())
    for place, row in enumerate(frame.to_dicts()):
        (rule,) = [r for r in rules if all(holds(c, row[c["feature"]]) for c in r["conditions"])]
        assert rule["effects"][0]["estimate"] == found.estimate[0, place]
        assert rule["effects"][0]["lower"] == pytest.approx(found.lower[0, place])
    assert sum(rule["share"] for rule in rules) == pytest.approx(1)
    text = "\n".join(rule["rule"] for rule in rules)
    for phrase in ("age is missing", "member in [true]", "joined > 2024-04-10", "region in ["):
        assert phrase in text


def test_noise_gives_no_split_and_forced_splits_stay_honest():
    rng = np.random.default_rng(1)
    x = dict(zip("abcde", rng.random((5, 8000)), strict=True))
    table = x | {"t": rng.integers(2, size=8000), "y": rng.normal(size=8000)}
    (rule,) = tree(table, list(x)).model.details["rules"]
    assert (rule["rule"], rule["honest_rows"]) == ("all rows", 8000)
    forced = tree(table, list(x), {"significance": 1, "max_depth": 10}).model.details["rules"]
    ratios = [rule["effects"][0]["estimate"] / rule["effects"][0]["std_error"] for rule in forced]
    assert len(ratios) > 20
    assert np.sqrt(np.mean(np.square(ratios))) == pytest.approx(1, abs=0.25)


def test_every_leaf_spans_several_clusters():
    rng = np.random.default_rng(2)
    store, t = np.arange(6000) // 150, rng.normal(size=6000)
    table = {"store": store, "size": store * 1.0, "t": t, "y": store * t + rng.normal(size=6000)}
    rules = tree(table, ["size"], cluster="store").model.details["rules"]
    assert len(rules) > 1
    assert min(rule["honest_rows"] for rule in rules) >= 5 * 150
