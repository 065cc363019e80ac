"""Ranking on real experiments, beside grf and LightGBM: `python -m bench.experiments`.

Each method learns from a random half of the rows, and is judged by its AUTOC on the other half. It
needs CATE_TEST_DATA. The peers take about half an hour the first time, and are then kept.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import polars as pl

from bench import peers
from bench.tables import print_table
from engine.core.sampling import Sampling
from engine.evidence.ranking import Ranking
from engine.fit import fit
from engine.spec.spec import ModelSpec
from tests.simulations.designs import Draw

# The file, its features, its outcome, its treatment and that column's control.
EXPERIMENTS = {
    "Hillstrom": ("hillstrom.csv.gz", slice(8), "visit", "segment", "No E-Mail"),
    "Starbucks": ("starbucks.csv.gz", slice(3, None), "purchase", "Promotion", "No"),
}


def ours(draw):
    spec = draw.spec(propensity="randomized", bootstrap={"replicates": 0})
    model = fit(draw.frame(), ModelSpec(**spec), threads=2).model
    return model.predict(model.schema.encode_frame(draw.new_frame())[0]).estimate[0]


METHODS = {
    "auto": ours,
    "grf": lambda draw: peers.grf_ranking(draw, trees=400).estimate,
    "LightGBM S": lambda draw: peers.econml_learner(draw, kind="s").estimate,
    "LightGBM T": lambda draw: peers.econml_learner(draw, kind="t").estimate,
}


def splits(name, count):
    """Per split, a draw for each arm against control. Its `truth` is the held-out rows' scores."""
    file, features, outcome, treatment, control = EXPERIMENTS[name]
    table = pl.read_csv(Path(os.environ["CATE_TEST_DATA"]) / file, infer_schema_length=None)
    x = table[:, features]
    labels = tuple(k for k, kind in enumerate(x.dtypes) if kind == pl.String)
    x = x.with_columns(pl.col(pl.String).rank("dense")).to_numpy().astype(float)
    y, arm = table[outcome].to_numpy().astype(float), table[treatment].to_numpy()
    for seed in range(count):
        learnt, draws = np.random.default_rng(seed).random(len(y)) < 0.5, []
        for treated in sorted(set(arm) - {control}):
            t, pair = 1.0 * (arm == treated), np.isin(arm, [treated, control])
            old, new = pair & learnt, pair & ~learnt
            scores = (y - y[pair].mean()) * (t - t[pair].mean()) / t[pair].var()
            draws.append(Draw(x[old], t[old], y[old], x[new], scores[new], labels))
        yield draws


def autoc(method, draw):
    rows = Sampling(np.ones(len(draw.truth)), np.empty((len(draw.truth), 0), int))
    return Ranking(method(draw), draw.truth, rows).autoc()[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=20)
    count, rows = parser.parse_args().splits, []
    for name in EXPERIMENTS:
        found = np.array(
            [
                [np.mean([autoc(method, draw) for draw in draws]) for method in METHODS.values()]
                for draws in splits(name, count)
            ]
        )
        lead = found[:, 0] - found[:, 1 + found[:, 1:].mean(axis=0).argmax()]
        rows.append([name, *(f"{v:.5f}" for v in found.mean(axis=0)), f"{np.sum(lead > 0)}"])
    print_table(["AUTOC", *METHODS, f"Splits of {count} in which auto leads the best peer"], rows)
