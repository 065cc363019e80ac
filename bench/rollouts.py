"""How often a rollout's intervals hold its effect, and its test rejects parallel trends.

python -m bench.rollouts [--draws 200]
"""

import argparse

import numpy as np
import polars as pl
from joblib import Parallel, delayed

from bench.tables import print_table
from engine.fit import fit
from engine.spec.spec import ModelSpec

WEEKS = 24
# Stores, how much of a week's noise lasts into the next, and the link.
KINDS = [(300, 0.0, None), (300, 0.7, None), (40, 0.7, None), (300, 0.7, "log")]


def measure(seed, stores, persistence, link):
    """Larger stores start earlier, in three waves. The effect grows by the week."""
    rng, week = np.random.default_rng([seed, stores]), np.arange(WEEKS)
    size, noise = rng.normal(size=(stores, 1)), rng.normal(0, 0.1, (stores, WEEKS))
    for at in week[1:]:
        noise[:, at] += persistence * noise[:, at - 1]
    since = week - np.select([size > 0.6, size > -0.1, size > -0.7], [6, 12, 18], 99)
    effect = (since >= 0) * (-0.04 - 0.008 * since)
    without = 0.5 * size + rng.normal(0, 0.1, WEEKS)
    y, att = without + effect + noise, effect[since >= 0].mean()
    if link:
        y, sold = rng.poisson(2 * np.exp(y)), np.exp(without) * (since >= 0)
        att = np.log(np.sum(sold * np.exp(effect)) / sold.sum())
    columns = {"store": np.arange(stores)[:, None], "week": week, "t": 1 * (since >= 0), "y": y}
    frame = pl.DataFrame(
        {name: np.broadcast_to(own, y.shape).ravel() for name, own in columns.items()}
    )
    spec = {"outcome": {"column": "y", "link": link}, "treatment": "t", "features": []}
    model = fit(frame, ModelSpec(**spec, panel={"unit": "store", "time": "week"})).model
    (average,), found = model.average_effects, model.diagnostics
    study = [(e, -0.04 - 0.008 * e["periods_since"]) for e in found["event_study"] if e["reliable"]]
    held = [e["lower"] <= truth <= e["upper"] for e, truth in study if e["periods_since"] >= 0]
    rejects = (found["pre_trend"]["p_value"] or 1) < 0.05
    return average["lower"] <= att <= average["upper"], np.mean(held), rejects


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    seeds, rows = range(parser.parse_args().draws), []
    for kind in KINDS:
        found = Parallel(-1)(delayed(measure)(seed, *kind) for seed in seeds)
        rows.append([*kind, *(f"{share:.1%}" for share in np.mean(found, axis=0))])
    print_table(["Stores", "Persistence", "Link", "att", "Event study", "Trends rejected"], rows)


if __name__ == "__main__":
    main()
