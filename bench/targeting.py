"""Policies under costs and limits, contributions, several outcomes and the client, over HTTP.

python -m bench.targeting [policies] [contributions] [outcomes] [client]

The last needs `client/` on PYTHONPATH.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import polars as pl

from bench.peers import econml_model
from bench.tables import print_table
from engine.decisions.allocation import find_cutoff
from tests.running import Service
from tests.simulations import designs
from tests.simulations.targeting import COUPON_SPEC, ECONOMICS, FEATURES, coupons

SEEDS = range(100, 106)
LIMIT, BUDGET = 0.001, 0.2
CAPS = {
    "Costs paid on use": {},
    "And a limit": {"limits": {"unsubscribed": LIMIT}},
    "And a budget": {"limits": {"unsubscribed": LIMIT}, "budget": {"per_row": BUDGET}},
}


def policies(service):
    new = coupons(50_000, 99)
    columns, truth = (
        new[FEATURES].to_dict(as_series=False),
        new["gain", "harm", "cost"].to_numpy().T,
    )
    offers = np.stack([np.zeros(truth.shape), truth], axis=1)
    share, found, lines = np.full(new.height, 1 / new.height), {name: [] for name in CAPS}, []
    for seed in SEEDS:
        model = service.fit(
            dataset=service.upload(coupons(100_000, seed)),
            **COUPON_SPEC,
            bootstrap={"replicates": 0},
        )["model"]
        for name, caps in CAPS.items():
            job = service.run(
                "/v1/policies", {"name": "policy", "model": model, **ECONOMICS, **caps}
            )
            made = service.call("POST", "/v1/policies/policy/decide", {"columns": columns})
            found[name].append([*truth @ made["probabilities"]["1"] / new.height, job["seconds"]])
    for count, (name, results) in enumerate(found.items()):
        needs, caps = offers[1 : 1 + count], np.array([LIMIT, BUDGET][:count])
        best = (
            truth[0]
            * find_cutoff(offers[0], needs, share, caps).probabilities(offers[0], needs)[1]
            @ share
        )
        gain, harm, cost, seconds = np.transpose(results)
        spans = gain / best, harm / LIMIT, cost / BUDGET
        cells = [
            f"{s.mean():.0%} ({s.min():.0%} to {s.max():.0%})" * (at <= count)
            for at, s in enumerate(spans)
        ]
        lines.append([name, f"{best:.3f}", *cells, f"{seconds.mean():.1f} s"])
    print_table(
        ["Policy", "Best gain", "Of that, earned", "Harm ÷ limit", "Cost ÷ budget", "Time"], lines
    )


def seconds(work, turns):
    times = []
    for _ in range(turns):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def contributions(service):
    draw, lines = designs.draw(designs.nie_wager_b, 10_000, seed=11, width=20), []
    table, new = draw.frame(), draw.new_frame()[:1000]
    flags = table.with_columns(y=pl.col("y") > pl.col("y").median())
    one, many = {"rows": new[:1].to_dicts()}, {"columns": new.to_dict(as_series=False)}
    cases = [
        ("auto", table),
        ("auto", flags),
        ("causal_forest", table),
        ("x_learner", table),
        ("r_learner", table),
        ("dml", table),
    ]
    for name, rows in cases:
        model = service.fit(dataset=service.upload(rows), **draw.spec(estimator=name))["model"]

        def ask(body, turns, model=model, **more):
            return seconds(lambda: service.predict(model, **body, **more), turns)

        plain, explained = ask(one, 300), ask(one, 300, include=["contributions"])
        batch = ask(many, 3, include=["contributions"], intervals=False) / new.height
        peer = econml_model("causal_forest" if name == "auto" else name)
        with warnings.catch_warnings(action="ignore"):
            peer.fit(rows["y"].cast(float).to_numpy(), draw.treatment, X=draw.features)
            # It takes its background, of 100 rows at most, from the rows that it explains.
            theirs = seconds(lambda peer=peer: peer.shap_values(new[:100].to_numpy()), 1) / 100
        cells = (
            f"{explained * 1e3:.2f} ms",
            f"{explained / plain:.1f}×",
            f"{batch * 1e3:.3f} ms",
            f"{theirs * 1e3:.2f} ms",
            f"{theirs / batch:,.0f}×",
        )
        lines.append([f"`{name}`" + ", 0/1 outcome" * (rows is flags), *cells])
    print_table(["Model", "One row", "÷ `predict`", "A batch, per row", "EconML", "Faster"], lines)


def outcomes(service):
    lines = []
    for rows, width in ((10_000, 20), (100_000, 20)):
        draw = designs.draw(designs.nie_wager_b, rows, seed=11, width=width)
        others = {
            f"y{k}": draw.outcome * k + np.random.default_rng(k).normal(size=rows) for k in (1, 2)
        }
        dataset = service.upload(draw.frame().with_columns(**others))
        one, three = (
            seconds(
                lambda o=outcome, d=draw, s=dataset: service.fit(
                    dataset=s, **d.spec() | {"outcome": o}
                ),
                3,
            )
            for outcome in ("y", ["y", *others])
        )
        lines.append([f"{rows:,}", f"{one:.1f} s", f"{three:.1f} s", f"{three / one:.2f}×"])
    print_table(["Rows", "One outcome", "Three", "Ratio"], lines)


def client(service):
    from cate_client import Client

    draw, lines = designs.draw(designs.nie_wager_b, 100_000, seed=11, width=20), []
    frame, arrow = (
        draw.frame().select(draw.names),
        {"Accept": "application/vnd.apache.arrow.stream"},
    )
    body, dataset = frame.write_ipc_stream(None).getvalue(), service.upload(draw.frame()[:10_000])
    for name in ("dml", "causal_forest", "auto"):
        ref = service.fit(dataset=dataset, **draw.spec(estimator=name))["model"]
        model, url = Client(service.url).model(ref), f"/v1/models/{ref}/predict"
        raw = seconds(lambda url=url: service.http.post(url, content=body, headers=arrow), 7)
        with warnings.catch_warnings(action="ignore"):
            own = [seconds(partial(model.predict, each), 7) for each in (frame, frame.to_pandas())]
        lines.append([f"`{name}`", f"{raw * 1e3:.0f} ms", *(f"{each / raw:.2f}×" for each in own)])
    print_table(
        ["100,000 rows", "Arrow bytes, sent raw", "Client, polars", "Client, pandas"], lines
    )


if __name__ == "__main__":
    with Service(threads=2) as running:
        for part in (policies, contributions, outcomes, client):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part(running)
