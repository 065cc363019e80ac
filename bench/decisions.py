"""Decisions against known truth, against grf, and against the clock.

python -m bench.decisions [policies] [prices] [size] [grf] [online] [batch] [memory]

With no part named it runs them all. `grf` needs Rscript, with grf installed, on PATH.
"""

import argparse
import http.client
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import polars as pl
from scipy.optimize import brentq

from bench.tables import print_table, verdict
from engine.core.run import Run
from engine.core.sampling import Sampling
from engine.decisions.request import PolicyOptions
from engine.decisions.training import train
from engine.decisions.unseen.scores import fresh_designs
from engine.designs.sample.observations import build_sample
from engine.evidence import file as evidence
from engine.evidence.calibration import calibration
from engine.evidence.projection import Projection
from engine.evidence.ranking import Ranking
from engine.fit import fit
from engine.spec.spec import ModelSpec
from tests.running import Service
from tests.simulations import designs


def campaign(rng, rows, arms):
    """Ten features, confounded arms, and effects that are a ramp, a step and an interaction."""
    x = rng.random((10, rows))
    effects = np.array([3 * x[0] - 0.5, 2.0 * (x[1] > 0.6), 4 * x[2] * x[3]])[: arms - 1]
    odds = np.exp(np.array([0 * x[4], x[4] - 0.5, 0.5 - x[0], x[5] - 0.5])[:arms])
    arm = (rng.random(rows) > (odds / odds.sum(0)).cumsum(0)[:-1]).sum(0)
    gained = np.vstack([np.zeros(rows), effects])[arm, np.arange(rows)]
    features = pl.DataFrame(x.T, schema=[f"x{i}" for i in range(10)])
    outcome = 2 * x[4] + x[0] + gained + rng.normal(size=rows)
    return features, features.with_columns(t=arm, y=outcome), effects


def best_gain(gains, usage, allowance):
    """By the dual of the linear programme, at the price where the budget is just spent."""

    def excess(price):
        return usage[(gains - price * usage[:, None]).argmax(0)].mean() - allowance

    price = brentq(excess, 0, 100) if excess(0) > 0 else 0
    return (gains - price * usage[:, None]).max(0).mean() + price * allowance


def policies(options):
    def rows(service):
        for arms in (2, 3, 4):
            rng = np.random.default_rng(arms)
            features, frame, _ = campaign(rng, 20_000, arms)
            spec = {"outcome": "y", "treatment": {"column": "t", "kind": "discrete"}}
            service.fit(dataset=service.upload(frame), features=features.columns, **spec)
            new, _, effects = campaign(rng, 20_000, arms)
            costs = np.array([0, 1, 0.5, 0.8])[:arms]
            gains = np.vstack([np.zeros(len(new)), effects]) - costs[:, None]
            body = {"name": "p", "model": "model", "costs": dict(zip("0123", costs, strict=False))}
            for budget in (None, {"share": 0.2}, {"per_row": 0.15}):
                usage = np.sign(costs) if budget and "share" in budget else costs
                allowance = next(iter(budget.values())) if budget else 1.0
                cells = [str(arms), orjson.dumps(budget).decode() if budget else "none"]
                for form in ({"form": "threshold"}, {"form": "tree", "depth": 3}):
                    service.run("/v1/policies", body | form | {"budget": budget})
                    columns = {column.name: column.to_numpy() for column in new}
                    made = service.call("POST", "/v1/policies/p/decide", {"columns": columns})
                    arm = np.array(made["arm"], int)
                    spent = usage[arm].mean()
                    # Against the best that the money really spent could have bought, if more.
                    best = best_gain(gains, usage, max(allowance, spent))
                    gain = gains[arm, np.arange(len(arm))].mean()
                    cells.append(verdict(100 * gain / best, "≥", 90, "%"))
                    cells.append(f"{spent / allowance:.1%}" if budget else "")
                yield [*cells, "≥ 90%"]

    header = ["Arms", "Budget", "Threshold: gain", "spent", "Tree of depth 3: gain", "spent"]
    with Service(**options.settings) as service:
        print_table([*header, "Target"], rows(service))


def sales(rng, rows, log_price):
    """Prices follow the season, and so does demand. The best price for a unit cost of 1."""
    x, season = rng.random((5, rows)), rng.random(rows)
    price = 1.6 * np.exp(0.3 * (season - 0.5) + 0.1 * x[0] + rng.normal(0, 0.15, rows))
    slope = -2 - 2 * x[0] - 0.5 * (x[1] > 0.5) if log_price else -1 - x[0] - 0.5 * (x[1] > 0.5)
    moved = slope * (np.log(price) if log_price else price)
    units = np.exp(4 + season + x[2] + moved + rng.normal(0, 0.3, rows))
    features = pl.DataFrame(x.T, schema=[f"x{i}" for i in range(5)])
    frame = features.with_columns(season=season, price=price, units=units)
    return features, frame, slope / (1 + slope) if log_price else 1 - 1 / slope


def fit_sales(service, frame, log_price=True, **spec):
    return service.fit(
        dataset=service.upload(frame),
        outcome={"column": "units", "transform": "log"},
        treatment={"column": "price", "transform": "log" if log_price else None},
        features=[name for name in frame.columns if name.startswith("x")],
        confounders=["season"],
        **spec,
    )["model"]


def prices(options):
    def rows(service):
        for log_price, name in ((True, "Constant elasticity"), (False, "Log-linear")):
            rng = np.random.default_rng(0)
            model = fit_sales(service, sales(rng, 20_000, log_price)[1], log_price)
            new, _, best = sales(rng, 2000, log_price)
            body = {"rows": new.to_dicts(), "unit_cost": 1, "bounds": {"min": 1, "max": 3}}
            found = service.call("POST", f"/v1/models/{model}/prices", body)
            miss = np.abs(found["price"] / best - 1)
            covered = np.mean((found["lower"] <= best) & (best <= found["upper"]))
            cells = miss.mean(), np.mean(miss <= 0.05), covered
            yield [name, *(f"{cell:.1%}" for cell in cells), "within 5%"]

    with Service(**options.settings) as service:
        header = ["Demand", "Mean miss", "Rows within 5%", "Bounds hold the optimum", "Target"]
        print_table(header, rows(service))


def size(options):
    def rows():
        for estimator in options.estimators:
            claims = [_false_claims(estimator, seed) for seed in range(options.seeds)]
            for name, level in claims[0]:
                rate = np.mean([found[name, level] for found in claims])
                yield [estimator, name, f"{rate:.1%}", f"near {level}%"]

    print_table([f"Constant effect, {options.seeds} seeds", "Claim", "Made", "Target"], rows())


def _false_claims(estimator, seed):
    """By name and stated level in %: whether heterogeneity is claimed where there is none."""
    draw, new = (designs.draw(designs.nie_wager_c, 1000, s, width=6) for s in (seed, 10**6 + seed))
    spec = draw.spec(estimator=estimator, bootstrap={"replicates": 0}, seed=seed)
    fitted = fit(frame := draw.frame(), ModelSpec(**spec))
    model, test = fitted.model, fitted.model.diagnostics["heterogeneity"][0]
    with tempfile.TemporaryDirectory() as folder:
        fitted.save_evidence(frame, path := Path(folder, evidence.FILE))
        budgeted = PolicyOptions(budget={"share": 0.3})
        policy = train(budgeted, model, evidence.Evidence(path), frame, Run())[1]
    rows, schema = np.arange(len(new.outcome)), fitted.prepared.covariate_schema
    sample = build_sample(new.frame(), rows, model.spec, model.arms, schema)[0]
    predicted = model.predict(sample.features).estimate
    (design,) = fresh_designs([sample], Run(seed))
    judged = predicted[0], design.effect_scores(predicted.T)[:, 0], sample.sampling
    p_values = {
        "Heterogeneity": test["p_value"],
        "Calibration": test["calibration_p_value"],
        "Projection": test["projection_p_value"],
        "Unseen: AUTOC": Ranking(*judged).areas()["autoc"]["p_value"],
        "Unseen: calibration": calibration(*judged, False)["slope"]["p_value"],
    }
    return {(name, 5): p is not None and p < 0.05 for name, p in p_values.items()} | {
        ("AUTOC above 0", 2.5): model.diagnostics["ranking"][0]["autoc"]["lower"] > 0,
        ("A policy beats random", 2.5): policy["versus"][-1]["verdict"] == "better",
    }


def grf(_):
    names = ["AUTOC", "Qini", "Calibration slope", "The same, by `test_calibration`"]

    def rows():
        for design in ("Plain", "Weighted clusters"):
            rng = np.random.default_rng(0)
            draw = designs.draw(designs.nie_wager_b, 3000, 0, width=5)
            plain = design == "Plain"
            cluster = np.arange(3000) // (1 if plain else 10)
            weight = np.ones(3000) if plain else rng.uniform(0.5, 2, 3000)
            with tempfile.TemporaryDirectory() as folder:
                frame = draw.frame().with_columns(cluster=cluster, weight=weight)
                frame.write_csv(f"{folder}/data.csv")
                subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
                scores, predicted = pl.read_csv(f"{folder}/scores.csv").to_numpy().T
                theirs = pl.read_csv(f"{folder}/found.csv").to_numpy()
            sampling = Sampling(weight, cluster[:, None][:, : int(not plain)])
            slope = calibration(predicted, scores, sampling, False)["slope"]
            ours = [*Ranking(predicted, scores, sampling).areas().values(), slope, slope]
            ours += Projection.onto(draw.features, sampling).coefficients(scores)[1:3]
            labels = [*names, "Projection on x1", "Projection on x2"]
            for name, own, (estimate, error) in zip(labels, ours, theirs, strict=True):
                mine = f"{own['estimate']:.4f} ({own['std_error']:.4f})"
                yield [design, name, mine, f"{estimate:.4f} ({error:.4f})"]

    print_table(["Rows", "Statistic on grf's scores", "cate-service", "grf"], rows())


def _latencies(service, requests, seconds):
    """The median time of each request, sent in turns over one bare connection."""
    connection = http.client.HTTPConnection(service.url.removeprefix("http://"))
    times, end = [[] for _ in requests], time.perf_counter() + seconds
    while time.perf_counter() < end:
        for (path, body), found in zip(requests, times, strict=True):
            began = time.perf_counter()
            connection.request("POST", path, body)
            reply = connection.getresponse()
            assert reply.read() and reply.status == 200
            found.append(time.perf_counter() - began)
    connection.close()
    return [statistics.median(found) for found in times]


def online(options):
    def rows(service, estimator):
        rng = np.random.default_rng(0)
        features, frame, _ = campaign(rng, 5000, 2)
        spec = {"outcome": "y", "treatment": "t", "features": features.columns}
        model = service.fit(dataset=service.upload(frame), estimator=estimator, **spec)["model"]
        service.run("/v1/policies", {"name": "p", "model": model, "budget": {"share": 0.3}})
        sold = sales(rng, 5000, True)[1]
        demand = fit_sales(service, sold, estimator=estimator)
        pricing = {"unit_cost": 1, "current_price": {"column": "price"}, "baseline_quantity": 10}
        pricing["bounds"] = {"max_change": 0.3}
        routes = [
            ("decide", model, "/v1/policies/p/decide", features, {}),
            ("prices", demand, f"/v1/models/{demand}/prices", sold, pricing),
        ]
        for name, ref, path, data, more in routes:
            for count in (1, 5000):
                body = {"rows": data.head(count).to_dicts()}
                pair = [(f"/v1/models/{ref}/predict", body), (path, body | more)]
                plain, own = _latencies(service, [(p, orjson.dumps(b)) for p, b in pair], 1.5)
                times = [
                    f"{plain * 1e3:.2f} ms",
                    f"{own * 1e3:.2f} ms",
                    verdict(own / plain, "≤", 1.5, "×"),
                ]
                yield [estimator, name, f"{count:,}", *times, "≤ 1.5×"]

    with Service(**options.settings) as service:
        found = (row for estimator in options.estimators for row in rows(service, estimator))
        print_table(["Estimator", "Route", "Rows", "`predict`", "Route", "Ratio", "Target"], found)


def _fit_wide(service, estimator):
    draw = designs.draw(designs.nie_wager_b, 10_000, 0, width=20)
    return service.fit(dataset=service.upload(draw.frame()), **draw.spec(estimator=estimator))


def batch(options):
    def rows(service):
        dataset = service.upload(designs.draw(designs.nie_wager_b, 10**6, 1, width=20).frame())
        for estimator in options.estimators:
            path = f"/v1/models/{_fit_wide(service, estimator)['model']}"
            scoring = service.run(f"{path}/scores", {"dataset": dataset})["seconds"]
            for propensity in ("randomized", None):
                job = service.run(
                    f"{path}/evaluations", {"dataset": dataset, "propensity": propensity}
                )
                times = [f"{scoring:.1f} s", f"{job['seconds']:.1f} s"]
                ratio = verdict(job["seconds"] / scoring, "≤", 3, "×")
                yield [estimator, propensity or "estimated", *times, ratio, "≤ 3×"]

    with Service(**options.settings) as service:
        print_table(
            ["1M × 20", "Propensity", "Scoring", "Evaluating", "Ratio", "Target"], rows(service)
        )


def memory(options):
    with Service(**options.settings) as service:
        model = _fit_wide(service, options.estimators[0])["model"]
        part = designs.draw(designs.nie_wager_b, 250_000, 1, width=20).frame().drop("t", "y")
        path = service.folder / "large.parquet"
        pl.concat([part.lazy()] * 40).sink_parquet(path)
        job = service.run(f"/v1/models/{model}/scores", {"dataset": service.upload(path)})
        cells = [f"{job['seconds']:.0f} s", f"{job['peak_memory'] / 1e9:.2f} GB", "< 1 GB"]
        header = [f"Scoring {job['result']['rows']:,} × 20", "Time", "Peak memory", "Target"]
        print_table(header, [[options.estimators[0], *cells]])


PARTS = {part.__name__: part for part in (policies, prices, size, grf, online, batch, memory)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--estimators", nargs="+", default=["auto", "causal_forest"])
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    arguments.settings = {"threads": arguments.threads, "job_niceness": 0}
    for name in arguments.parts or PARTS:
        PARTS[name](arguments)
