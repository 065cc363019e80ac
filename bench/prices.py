"""What the best price loses against the true one, and whether its promised gain is kept.

python -m bench.prices [--seeds 10] [--first 1000] [--econml]
"""

import argparse
import itertools
import warnings

import numpy as np
import polars as pl
from joblib import Parallel, delayed
from scipy.special import expit

from bench.tables import print_table
from engine.decisions.prices.best import best_prices
from engine.decisions.prices.request import Pricing
from engine.decisions.prices.response import Response
from engine.fit import fit
from engine.spec.spec import ModelSpec

ROWS, NEW_ROWS, NOISE, LOW, HIGH = 10_000, 200, 0.2, 7.0, 13.0
FEATURES = ["x1", "x2", "x3"]
# Demand at a price, for rows whose sensitivity `s` lies around 1; and the cost.
DEMANDS = {
    "straight": (lambda p, s: 1 - 0.15 * s * (p - 10), 3.0),
    "logit": (lambda p, s: expit(-0.5 - 0.45 * s * (p - 10)), 6.0),
    "curved": (lambda p, s: (p / 10) ** (-1.6 * s - 2.5 * np.log(p / 10)), 4.0),
    "stepped": (lambda p, s: (p / 10) ** (-1.2 * s) * np.where(p >= 10, 0.72, 1), 5.5),
    "constant": (lambda p, s: (p / 10) ** (-2.5 * s), 6.0),
}
DESIGNS = ("randomized", "confounded", "panel")


def _rows(count, rng):
    x = rng.normal(size=(3, count))
    return dict(zip(FEATURES, x, strict=True)), 1 + 0.25 * np.tanh(x[0]), 100 * np.exp(0.4 * x[1])


def problem(demand, design, seed):
    """A table, and the spec that suits it."""
    rng = np.random.default_rng(seed)
    (table, sensitivity, size), spec = _rows(ROWS, rng), {"features": FEATURES}
    season, (store, week) = rng.normal(size=ROWS), np.divmod(np.arange(ROWS), 50)
    push = shock = np.zeros(ROWS)
    if design == "confounded":
        push, shock, spec["confounders"] = season + table["x2"], 0.3 * np.tanh(season), ["season"]
    elif design == "panel":
        level, swing = rng.normal(size=ROWS)[store], rng.normal(size=50)[week]
        push, shock = level + swing, 0.3 * np.tanh(level) + 0.1 * np.tanh(swing)
        spec["panel"] = {"unit": "store", "time": "week"}
    share = (
        rng.random(ROWS) if design == "randomized" else expit(0.5 * push + rng.normal(size=ROWS))
    )
    price = (LOW + (HIGH - LOW) * share).round(2)
    luck = np.exp(shock + NOISE * rng.normal(size=ROWS))
    sold = size * DEMANDS[demand][0](price, sensitivity) * luck / luck.mean()
    table |= {"season": season, "store": store, "week": week, "price": price, "sold": sold}
    return pl.DataFrame(table), spec


def _fit(frame, spec, shape="auto"):
    logs = {"outcome": {"column": "sold", "transform": "log"}}
    logs["treatment"] = {"column": "price", "transform": "log", "shape": shape}
    return fit(frame, ModelSpec(**spec, **logs)).model


def _econml(frame, spec, rows, grid, cost):
    """LinearDML with a cubic spline of the log price, and its default nuisances."""
    from econml.dml import LinearDML
    from sklearn.preprocessing import SplineTransformer

    warnings.simplefilter("ignore")
    others = frame.select(spec.get("confounders", []))
    if "panel" in spec:
        # Its forests take minutes on indicators, so it gets each level's means.
        logs = pl.col("price", "sold").log().mean()
        others = frame.select(logs.over(name).name.suffix(name) for name in ("store", "week"))
    peer = LinearDML(treatment_featurizer=SplineTransformer(include_bias=False), random_state=0)
    x, w = frame[FEATURES].to_numpy(), others.to_numpy() if others.width else None
    peer.fit(np.log(frame["sold"].to_numpy()), np.log(frame[["price"]].to_numpy()), X=x, W=w)
    new, doses = pl.DataFrame(rows).to_numpy(), np.log(grid)
    start = np.full((len(new), 1), doses[0])
    moved = np.array([peer.effect(new, T0=start, T1=start * 0 + dose) for dose in doses])
    return grid[((grid - cost)[:, None] * np.exp(moved)).argmax(axis=0)]


def measure(demand, design, seed, econml):
    (frame, spec), (quantity, cost) = problem(demand, design, seed), DEMANDS[demand]
    rng, model = np.random.default_rng([seed, 1]), _fit(frame, spec)
    rows, sensitivity, size = _rows(NEW_ROWS, rng)
    now, grid = rng.uniform(8, 12, NEW_ROWS), np.arange(100 * LOW, 100 * HIGH + 1) / 100

    def profit(price):
        return (price - cost) * size * quantity(price, sensitivity)

    def priced(model):
        features = model.schema.encode_frame(pl.DataFrame(rows))[0]
        bounds = {"min": LOW, "max": HIGH}
        asked = Pricing(unit_cost=cost, current_price={"column": "now"}, bounds=bounds)
        return best_prices(
            response := Response.of(model, features, 0.95), asked, {"now": now}
        ), response

    (found, response), earned = priced(model), profit(grid[:, None])
    gain, most, best = (
        profit(found["price"]) - profit(now),
        earned.max(axis=0),
        grid[earned.argmax(axis=0)],
    )
    result = {
        "lost": 1 - profit(found["price"]).sum() / most.sum(),
        "gain": np.mean(
            (found["profit_change_lower"] <= gain) & (gain <= found["profit_change_upper"])
        ),
        "price": np.mean((found["lower"] - 0.01 <= best) & (best <= found["upper"] + 0.01)),
        "bends": model.bends,
    }
    if demand == "constant":
        for name, own in (("auto", response), ("linear", priced(_fit(frame, spec, "linear"))[1])):
            moved = own.moved(np.full((1, NEW_ROWS), 10.0), np.tile(grid[::60], (1, NEW_ROWS, 1)))
            result[name] = np.mean(
                (moved[0, 0] + 2.5 * np.outer(sensitivity, np.log(grid[::60] / 10))) ** 2
            )
    if econml:
        result["econml"] = 1 - profit(_econml(frame, spec, rows, grid, cost)).sum() / most.sum()
    return {"demand": demand, "design": design} | result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=1000, help="Seeds from 1000 were not tuned on")
    parser.add_argument("--econml", action="store_true")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    jobs = itertools.product(DEMANDS, DESIGNS, seeds, [options.econml])
    found = Parallel(-1, "multiprocessing")(delayed(measure)(*job) for job in jobs)
    found = pl.DataFrame(found, infer_schema_length=None)
    columns = {"Lost": pl.mean("lost"), "At worst": pl.max("lost"), "Gain covered": pl.mean("gain")}
    columns |= {"Price covered": pl.mean("price"), "Bends": pl.mean("bends")}
    columns |= {"EconML lost": pl.mean("econml")} if options.econml else {}
    parts = [*found.group_by("demand", "design", maintain_order=True), (("all", ""), found)]
    rows = [[*key, *(f"{v:.2%}" for v in part.select(**columns).row(0))] for key, part in parts]
    print_table(["Demand", "Design", *columns], rows)
    ratio = (found["auto"].mean() / found["linear"].mean()) ** 0.5
    print(f"With one elasticity, the curve's RMSE is {ratio:.3f} of the line's.")


if __name__ == "__main__":
    main()
