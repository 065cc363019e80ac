"""Small problems that peers have been reported to get wrong, and how ours are measured."""

import tracemalloc

import numpy as np
import polars as pl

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


def fitted(table, estimator, replicates=None, seed=0):
    spec = {"outcome": "y", "treatment": "t", "features": FEATURES, "estimator": estimator}
    spec |= {"bootstrap": {"replicates": replicates}, "seed": seed}
    return fit(pl.DataFrame(table), ModelSpec.model_validate(spec)).model


def average_coverage(design, estimator, rows, seeds):
    """How often the average effect's interval holds 2, and its mean width."""
    models = (fitted(design(rows, seed), estimator, 0, seed) for seed in range(seeds))
    entries = [model.average_effects[0] for model in models]
    lower, upper = np.transpose([(entry["lower"], entry["upper"]) for entry in entries])
    return np.mean((lower <= 2) & (upper >= 2)), np.mean(upper - lower)


def false_alarms(estimator, seeds):
    """With no effect at all: how often heterogeneity is claimed, and intervals leave out 0."""
    claims, misses, new = [], [], np.random.default_rng(0).random((200, 5))
    for seed in range(seeds):
        table = base(seed=seed)
        model = fitted(table | {"y": table["x2"] + table["noise"]}, estimator, seed=seed)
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
