"""The long forms of the cases in tests/engine/estimators/test_cases.py.

python -m bench.cases [--seeds 200] [--estimators dml causal_forest ...]
"""

import argparse
import itertools
import tracemalloc

import numpy as np
import polars as pl

from bench.tables import print_table
from engine.fit import fit
from engine.spec.spec import ModelSpec

FEATURES = ["x1", "x2", "x3", "x4", "x5"]


def base(rows=1000, seed=0, levels=None):
    """Five uniform features, a coin, and Y = x2 + (1 + 2·x1)·T + N(0, 1). The average effect is 2.

    With `levels`, each feature takes that many values.
    """
    rng = np.random.default_rng([seed, rows])
    x = rng.random((5, rows))
    x = (np.floor(x * levels) + 0.5) / levels if levels else x
    t, noise = rng.integers(2, size=rows), rng.normal(size=rows)
    columns = dict(zip(FEATURES, x, strict=True))
    return columns | {"t": t, "noise": noise, "y": x[1] + (1 + 2 * x[0]) * t + noise}


def continuous(rows=1000, seed=0):
    """A confounded dose, whose effect is 2 everywhere."""
    table = base(rows, seed)
    dose = 2 * table["x2"] + np.random.default_rng([seed, rows, 1]).normal(size=rows)
    return table | {"t": dose, "y": table["x2"] + 2 * dose + table["noise"]}


def _fit(table, estimator, replicates=None, seed=0):
    spec = {"outcome": "y", "treatment": "t", "features": FEATURES, "estimator": estimator}
    spec |= {"bootstrap": {"replicates": replicates}, "seed": seed}
    return fit(pl.DataFrame(table), ModelSpec.model_validate(spec)).model


def average_coverage(design, estimator, rows, seeds):
    """How often the average effect's interval holds 2, and its mean width."""
    models = (_fit(design(rows, seed), estimator, 0, seed) for seed in range(seeds))
    entries = [model.average_effects[0] for model in models]
    lower, upper = np.transpose([(entry["lower"], entry["upper"]) for entry in entries])
    return np.mean((lower <= 2) & (upper >= 2)), np.mean(upper - lower)


def false_alarms(estimator, seeds):
    """With no effect at all: how often heterogeneity is claimed, and intervals leave out 0."""
    claims, misses, new = [], [], np.random.default_rng(0).random((200, 5))
    for seed in range(seeds):
        table = base(seed=seed)
        model = _fit(table | {"y": table["x2"] + table["noise"]}, estimator, seed=seed)
        found = model.predict(new)
        claims.append(model.diagnostics["heterogeneity"][0]["detected"])
        misses.append(np.mean((found.lower > 0) | (found.upper < 0)))
    return np.mean(claims), np.mean(misses)


def scoring_memory(model, rows):
    """The peak of the bytes that arrays take while these many rows are scored with intervals."""
    features = np.random.default_rng(0).random((rows, len(model.schema.names)))
    model.predict(features[:1])
    tracemalloc.start()
    model.predict(features)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--estimators", nargs="+", default=["dml"])
    asked = parser.parse_args()
    rows = []
    for name, design in itertools.product(asked.estimators, (base, continuous)):
        covered, width = average_coverage(design, name, 1000, asked.seeds)
        later = average_coverage(design, name, 4000, max(2, asked.seeds // 20))[1]
        rows.append([name, design.__name__, f"{covered:.3f}", f"{later / width:.2f}"])
    print_table(["Average effect", "Data", "Coverage (0.95)", "Width at 4× the rows (0.5)"], rows)
    rows = [[name, *np.round(false_alarms(name, asked.seeds), 3)] for name in asked.estimators]
    print_table(["No effect", "Heterogeneity claimed (0.05)", "Intervals without 0 (0.05)"], rows)
    rows = []
    for trees in (40, 400):
        model = _fit(base(), {"type": "causal_forest", "trees": trees})
        rows.append([trees, *(scoring_memory(model, size) // size for size in (10**5, 10**6))])
    print_table(["Trees", "Bytes a row at 100,000 rows (flat)", "At 1,000,000"], rows)


if __name__ == "__main__":
    main()
