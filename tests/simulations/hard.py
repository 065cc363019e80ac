"""Each case fits one draw, and gives some figures. The last two need CATE_TEST_DATA."""

import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from engine.core.run import Run
from engine.decisions.request import PolicyOptions
from engine.decisions.training import train
from engine.evidence.file import Evidence
from engine.evidence.groups.effects import GroupOptions, group_effects
from engine.fit import fit
from engine.spec.spec import ModelSpec


def _fit(table, seed, features, **spec):
    spec = {"outcome": "y", "treatment": "t", "features": list(features), "seed": seed} | spec
    return fit(pl.DataFrame(table), ModelSpec(**spec))


def _predict(model, table):
    found = model.predict(model.schema.encode_frame(pl.DataFrame(table))[0])
    return [
        part if part is None else part[0] for part in (found.estimate, found.lower, found.upper)
    ]


def _rmse(errors):
    return float(np.sqrt(np.mean(errors**2)))


def rare_flags(seed, **spec):
    """Skewed counts, flags that about one training row has, and heavy tails."""
    rng, rows = np.random.default_rng(seed), 104_000
    x = {"x0": rng.normal(size=rows), "x1": rng.normal(size=rows)}
    x |= {f"count{k}": rng.negative_binomial(0.3, 0.2, rows) for k in range(4)}
    x |= {f"flag{k}": 1 * (rng.random(rows) < 0.0003) for k in range(10)}
    t, effect = rng.random(rows) < expit(x["x0"] - 1), 2 + x["x1"]
    y = x["x0"] + x["x1"] * x["count1"] + effect * t + rng.standard_t(3, rows)
    table = pl.DataFrame(x | {"t": t, "y": y})
    errors = _predict(_fit(table[:4000], seed, x, **spec).model, table[4000:])[0] - effect[4000:]
    return {"rmse": _rmse(errors), "worst error": np.abs(errors).max()}


def stray_values(seed, **spec):
    """One confounder: as it is, with one wild value, and as its exponential."""
    rng = np.random.default_rng(seed)
    a, new = rng.normal(size=(2, 4000))
    t = rng.random(4000) < expit(a)
    y = 3 * a + (1 + a) * t + rng.normal(size=4000)
    views = {"clean": (a, new), "exp": (np.exp(2 * a), np.exp(2 * new))}
    views |= {str(wild): (np.r_[wild, a[1:]], new) for wild in (999, 999_999)}
    found = {}
    for name, (old, asked) in views.items():
        model = _fit({"a": old, "t": t, "y": y}, seed, "a", **spec).model
        found[f"rmse, {name}"] = _rmse(_predict(model, {"a": asked})[0] - 1 - new)
        found[f"average, {name}"] = model.average_effects[0]["estimate"]
    return found


def rare_lift(seed, **spec):
    """A lift of a fifth on a rate of about 0.2%, with few controls."""
    rng = np.random.default_rng(seed)
    x = {f"x{k}": rng.normal(size=100_000) for k in range(8)}
    rate, t = expit(-7.1 + 1.2 * x["x0"] + 0.6 * x["x1"]), rng.random(100_000) < 0.85
    y = rng.random(100_000) < rate * (1 + 0.2 * t)
    model = _fit(x | {"t": t, "y": y}, seed, x, **spec).model
    found, _, upper = _predict(model, x)
    return {
        "rmse": _rmse(found - 0.2 * rate),
        "a constant's": _rmse(model.average_effects[0]["estimate"] - 0.2 * rate),
        "share under −rate": np.mean(found < -rate),
        "share surely negative": np.mean(upper < 0),
    }


def rare_arms(seed, **spec):
    """Three arms and a rate of 0.2%, which one arm doubles."""
    rng = np.random.default_rng(seed)
    x, arm = {"u": rng.random(30_000), "v": rng.normal(size=30_000)}, rng.integers(3, size=30_000)
    y = rng.random(30_000) < 0.002 + 0.004 * x["u"] * (arm == 1)
    treatment = {"column": "t", "kind": "discrete"}
    model = _fit(x | {"t": arm, "y": y}, seed, x, treatment=treatment, **spec).model
    average = model.average_effects[0]
    gap = _predict(model, x)[0].mean() - average["estimate"]
    return {"mean prediction less the average, in errors": abs(gap) / average["std_error"]}


def no_effect(seed, **spec):
    """An A/A test with about eight conversions in control."""
    rng = np.random.default_rng(seed)
    x = {f"x{k}": rng.normal(size=40_000) for k in range(3)}
    table = {"t": rng.random(40_000) < 0.9, "y": rng.random(40_000) < 0.002}
    table = pl.DataFrame(x | table | {"label": rng.integers(10, size=40_000)})
    fitted = _fit(table, seed, x, propensity="randomized", bootstrap={"replicates": 0}, **spec)
    model, checks = fitted.model, fitted.model.diagnostics
    with tempfile.TemporaryDirectory() as folder:
        fitted.save_evidence(table, path := Path(folder) / "evidence")
        groups = group_effects(model, Evidence(path), table, GroupOptions(by="label"))["groups"]
        told = train(PolicyOptions(budget={"share": 0.3}), model, Evidence(path), table, Run())[1]
    return {
        "groups with p < 0.05": np.mean([(each["p_value"] or 1) < 0.05 for each in groups]),
        "average with p < 0.05": model.average_effects[0]["p_value"] < 0.05,
        "detected": checks["heterogeneity"][0]["detected"],
        "AUTOC above 0": checks["ranking"][0]["autoc"]["lower"] > 0,
        "better than random": told["versus"][-1]["verdict"] == "better",
    }


def publishers(seed, rows=100_000, count=5000, **spec):
    """A label with a long tail of rare values, each with an effect of its own."""
    rng, sizes = np.random.default_rng(seed), np.arange(1, count + 1) ** -0.8
    rank, x = rng.choice(count, 2 * rows, p=sizes / sizes.sum()), rng.normal(size=2 * rows)
    effect, t = 0.2 + 0.3 * x + rng.normal(size=count)[rank], rng.random(2 * rows) < 0.5
    y = x + effect * t + rng.normal(size=2 * rows)
    table = pl.DataFrame({"publisher": np.char.add("p", rank.astype(str)), "x": x, "t": t, "y": y})
    model = _fit(table[:rows], seed, ["publisher", "x"], **spec).model
    (found, lower, upper), truth = _predict(model, table[rows:]), effect[rows:]
    covered = (lower <= truth) & (truth <= upper)
    tail = covered[rank[rows:] >= 0.06 * count].mean()
    return {"rmse": _rmse(found - truth), "covered": covered.mean(), "covered in the tail": tail}


def giant_cluster(seed, **spec):
    """One of 40 clusters has half the rows, and each has its own effect."""
    rng = np.random.default_rng(seed)
    cluster, x = np.r_[np.zeros(1950, int), np.arange(1950) // 50 + 1], rng.normal(size=3900)
    t = rng.random(3900) < 0.5
    y = x + rng.normal(1, 0.5, 40)[cluster] * t + rng.normal(size=3900)
    model = _fit({"x": x, "t": t, "y": y, "g": cluster}, seed, "x", cluster="g", **spec).model
    average, (_, lower, upper) = model.average_effects[0], _predict(model, {"x": x})
    return {
        "average covered": average["lower"] <= 1 <= average["upper"],
        "rows covered": np.mean((lower <= 1) & (upper >= 1)),
    }


def copied_rows(seed):
    """200 rows copied 16 times, with a constant effect, for a tree."""
    rng = np.random.default_rng(seed)
    x, t = {f"x{k}": rng.normal(size=200) for k in range(3)}, rng.random(200) < 0.5
    table = pl.DataFrame(x | {"t": t, "y": t + rng.normal(size=200), "id": np.arange(200)})
    model = _fit(pl.concat([table] * 16), seed, x, cluster="id", estimator="causal_tree").model
    return {"splits": len(model.details["rules"]) > 1}


def schooling(seed, **spec):
    """Card's returns to schooling, where two-stage least squares gives 0.13 (0.055)."""
    table = pl.read_csv(Path(os.environ["CATE_TEST_DATA"]) / "card.csv.gz")
    others = ["expersq", "smsa", "south", "smsa66", *(f"reg66{k}" for k in range(2, 10))]
    roles = {"outcome": "lwage", "treatment": "educ", "instrument": "nearc4", "confounders": others}
    model = _fit(table, seed, ["exper", "black"], **roles, **spec).model
    found = {key: model.average_effects[0][key] or np.nan for key in ("estimate", "std_error")}
    return found | {"outcome R²": model.diagnostics["nuisance_fit"]["outcome"]["r_squared"]}


def realcause(seed, **spec):
    """The error against each row's noisy effect (Neal, Huang and Raghupathi 2020)."""
    found = {}
    for name in ("cps", "psid"):
        table = pl.read_csv(Path(os.environ["CATE_TEST_DATA"]) / f"realcause_{name}.csv.gz")
        table = table[np.random.default_rng(42).permutation(table.height)]
        old, new = table[: int(0.9 * table.height)], table[int(0.9 * table.height) :]
        model = _fit(old, seed, table.columns[:8], **spec).model
        found[f"rmse, {name}"] = _rmse(_predict(model, new)[0] - new["ite"].to_numpy())
    return found


SEEDS = {rare_flags: 8, stray_values: 6, rare_lift: 12, rare_arms: 10, no_effect: 100}
SEEDS |= {publishers: 2, giant_cluster: 100, copied_rows: 60, schooling: 7, realcause: 4}
