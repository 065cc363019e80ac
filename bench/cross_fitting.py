"""Why the nuisances are cross-fitted: without it dml is biased, and its interval misses.

python -m bench.cross_fitting [--seeds 200]

Both rows use the same learners. The first takes each row's residuals from a fit that saw
the row, which the service never does.
"""

import argparse

import numpy as np
import polars as pl
from scipy.special import expit

from bench.tables import print_table
from engine.core.run import Run
from engine.designs.fitter import Fitter
from engine.designs.sample.prepare import prepare
from engine.designs.slopes import Slopes
from engine.estimators import dml
from engine.spec.resolve import resolve
from engine.spec.spec import ModelSpec
from engine.table.summary import summarize

ROWS, EFFECT = 1000, 0.5
NAMES = [f"c{index}" for index in range(10)]
# The treatment is learnt with care, and the outcome by trees deep enough to recall their rows.
LEARNERS = {"outcome": {"type": "random_forest", "trees": 30, "min_leaf": 5}, "treatment": "lasso"}
SPEC = ModelSpec.model_validate(
    {
        "outcome": "y",
        "treatment": "t",
        "features": [],
        "confounders": NAMES,
        "estimator": {"type": "dml", "basis": "constant", "learners": LEARNERS},
    }
)


def draw(seed):
    rng = np.random.default_rng(seed)
    c = rng.normal(size=(len(NAMES), ROWS))
    t = c[0] + expit(c[2]) / 4 + rng.normal(size=ROWS)
    y = EFFECT * t + expit(c[0]) + c[2] / 4 + rng.normal(size=ROWS)
    return pl.DataFrame(c.T, schema=NAMES).with_columns(t=t, y=y)


class InSample(Fitter):
    def out_of_fold(self, model, inputs=None):
        return model.fit()(inputs or self.covariates)


def coefficient(kind, frame, seed):
    spec, run = resolve(SPEC, summarize(frame)), Run(seed)
    prepared, options = prepare(frame, spec), spec.estimator
    design = Slopes.fit(kind.of(prepared.sample, run, options.learners), run)
    (entry,) = dml.fit(design, options, None, run).details["coefficients"]
    return entry["estimate"], entry["std_error"], entry["lower"] <= EFFECT <= entry["upper"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    seeds = range(parser.parse_args().seeds)
    rows = []
    for name, kind, target in [
        ("In sample", InSample, "biased"),
        ("Cross-fitted", Fitter, "near 0.95"),
    ]:
        found = [coefficient(kind, draw(seed), seed) for seed in seeds]
        estimates, errors, covered = np.transpose(found)
        figures = estimates.mean() - EFFECT, estimates.std(), errors.mean(), covered.mean()
        rows.append([name, *(f"{figure:.3f}" for figure in figures), target])
    header = ["Residuals", f"Bias (effect {EFFECT})", "Spread", "Standard error", "Coverage"]
    print_table([*header, "Target"], rows)


if __name__ == "__main__":
    main()
