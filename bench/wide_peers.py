"""EconML on the shapes of `bench.wide`, timed in its favour.

It runs in this process, with no HTTP, parsing or saving, on one thread. Its CPU time for a fit or
a batch is then halved, as if it used two cores perfectly. A bootstrap is not run: one model's time
is multiplied by the replicates. Past `MOST_ROWS` it gets that many, and its time grows linearly.
"""

import time
import warnings
from dataclasses import dataclass, replace

import joblib
import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bench.peers import CACHE, econml_model
from bench.shapes import simulate

MOST_ROWS = 50_000
NEW_ROWS = 10_000
# EconML's causal forest is the fastest of the peers' forests and of their flexible defaults.
# Nothing there fits `stratified` or `causal_tree` with intervals.
STANDS_IN = {"auto": "causal_forest", "orthogonal_forest": "causal_forest"}


@dataclass
class Timed:
    fit: float
    one_row: float
    batch: float
    error: float | None  # root mean squared; None if it saw only part of the rows


def estimator(shape, name, replicates):
    """Seconds with intervals, or None where EconML has no such model."""
    name = STANDS_IN.get(name, name)
    if name in ("stratified", "causal_tree") or (name == "r_learner" and shape.arms > 2):
        return None
    fit, one_row, batch, error = _estimator(replace(shape, rows=min(shape.rows, MOST_ROWS)), name)
    models, scale = 1 + replicates * name.endswith("learner"), max(1, shape.rows / MOST_ROWS)
    error = error if scale == 1 else None
    return Timed(fit * models * scale / 2, one_row * models, batch * models / 2, error)


def routes(shape):
    """Seconds by route: the forest's intervals for all rows, DRTester, and DRPolicyTree."""
    found = _routes(replace(shape, rows=min(shape.rows, MOST_ROWS)))
    return {route: time * max(1, shape.rows / MOST_ROWS) / 2 for route, time in found.items()}


def _seconds(work):
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        work()
        return time.process_time() - start


def _arrays(shape):
    """Features with labels spread out, treatment, outcome; new features and their effects."""
    table, spec, _ = simulate(shape)
    new, _, truth = simulate(replace(shape, rows=NEW_ROWS), seed=1)
    both = pl.concat([table, new]).select(spec["features"])
    texts = [column.name for column in both if column.dtype == pl.String]
    both = both.to_dummies(texts, drop_first=True) if texts else both
    old, new = np.split(both.to_numpy().astype(float), [shape.rows])
    treatment = table["t"] if shape.arms else table["t"].log()
    return old, treatment.to_numpy(), table["y"].to_numpy(), new, truth


def _fitted(shape, name, x, t, y):
    """The model, from the rows that a holdout leaves, and its seconds."""
    model, part = econml_model(name, discrete=bool(shape.arms)), slice(shape.rows * 4 // 5)
    return model, _seconds(lambda: model.fit(y[part], t[part], X=x[part]))


@joblib.Memory(CACHE, verbose=0).cache
def _estimator(shape, name):
    x, t, y, new, truth = _arrays(shape)
    model, fit = _fitted(shape, name, x, t, y)
    learner = name.endswith("learner")
    serve = model.const_marginal_effect if learner else model.const_marginal_effect_interval
    one_row = min(_seconds(lambda: serve(new[:1])) for _ in range(5))
    found = model.const_marginal_effect(new).reshape(len(new), -1).T
    return fit, one_row, _seconds(lambda: serve(new)), np.mean((found - truth) ** 2) ** 0.5


@joblib.Memory(CACHE, verbose=0).cache
def _routes(shape):
    from econml.policy import DRPolicyTree
    from econml.validate import DRTester

    x, t, y, _, _ = _arrays(shape)
    forest, _ = _fitted(shape, "causal_forest", x, t, y)
    found = {"scores": _seconds(lambda: forest.const_marginal_effect_interval(x))}
    if not shape.arms:
        return found
    like = econml_model("dr_learner")
    nuisances = {key: getattr(like, key) for key in ("model_regression", "model_propensity")}
    (old, held), (t_old, t_held), (y_old, y_held) = (
        np.split(each, [shape.rows * 4 // 5]) for each in (x, t, y)
    )

    def evaluate():
        tester = DRTester(cate=forest, **nuisances)
        tester.fit_nuisance(held, t_held, y_held, old, t_old, y_old).evaluate_all(held, old)

    found["evaluations"] = _seconds(evaluate)
    tree = DRPolicyTree(max_depth=3, **nuisances)
    return found | {"policies": _seconds(lambda: tree.fit(y_old, t_old, X=old))}
