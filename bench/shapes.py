"""Tables of unusual shapes, with known effects, for `bench.wide`."""

from dataclasses import dataclass

import numpy as np
import polars as pl


@dataclass(frozen=True)
class Shape:
    rows: int
    numbers: int
    texts: int = 0
    arms: int = 2  # 0: the treatment is a price
    clusters: int = 0


SHAPES = {
    "tiny": Shape(500, 5),
    "text": Shape(30_000, 3, texts=12),
    "five_arms": Shape(40_000, 12, texts=2, arms=5),
    "clustered_price": Shape(80_000, 10, texts=2, arms=0, clusters=500),
    "wide": Shape(4_000, 500),
    "huge": Shape(10_000_000, 4, texts=1),
}


def simulate(shape, seed=0):
    """A table, its spec, and the (effects, rows) true effects."""
    rng, rows = np.random.default_rng(seed), shape.rows
    x = rng.standard_t(5, size=(shape.numbers, rows)).round(4)
    table = {f"x{j}": column for j, column in enumerate(x)}
    effect = np.tanh(x[0]) + (x[1] > 0.5) / 2
    for j in range(shape.texts):
        codes = np.minimum(rng.geometric(1 / (3 + 4 * j), rows), 10 + 20 * j)
        table[f"label{j}"] = "kind " + pl.Series(codes).cast(pl.String)
        effect += np.cos(codes) / (2 + j)
    spec = {"outcome": "y", "features": list(table), "holdout": {"fraction": 0.2}}
    outcome = x[1] / 2 + rng.normal(size=rows)
    if shape.clusters:
        table["shop"], spec["cluster"] = rng.integers(shape.clusters, size=rows), "shop"
        outcome += rng.normal(size=shape.clusters)[table["shop"]]
    if shape.arms:
        pushed = rng.random(rows) < 0.2 * (x[0] > 0)
        arm = np.minimum(rng.integers(shape.arms, size=rows) + pushed, shape.arms - 1)
        doses = np.linspace(0, 1, shape.arms)
        table |= {"t": arm, "y": outcome + effect * doses[arm]}
        spec["treatment"] = {"column": "t", "kind": "discrete"}
        return pl.DataFrame(table), spec, np.outer(doses[1:], effect)
    price, elasticity = np.exp(1 + 0.05 * x[1] + 0.2 * rng.normal(size=rows)), effect / 2 - 2.5
    table |= {"t": price, "y": outcome + elasticity * np.log(price)}
    spec["outcome"] = {"column": "y", "scale": "log"}
    spec["treatment"] = {"column": "t", "transform": "log"}
    return pl.DataFrame(table), spec, elasticity[None]
