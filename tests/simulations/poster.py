"""Simulated data for the orthogonal forest: many confounders, of which a few matter."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.special import expit, ndtri

LEVELS = (0.1, 0.5, 0.9)


@dataclass
class Confounded:
    """One feature `x`. `truth` is (effects, new rows)."""

    features: np.ndarray
    confounders: np.ndarray
    treatment: np.ndarray
    outcome: np.ndarray
    new_features: np.ndarray
    truth: np.ndarray
    instrument: np.ndarray | None = None
    options: dict = field(default_factory=dict)

    @property
    def names(self):
        return [f"c{i}" for i in range(self.confounders.shape[1])]

    def frame(self):
        more = {} if self.instrument is None else {"z": self.instrument}
        table = pl.DataFrame(self.confounders, schema=self.names, orient="row")
        return table.with_columns(x=self.features[:, 0], t=self.treatment, y=self.outcome, **more)

    def spec(self, **estimator):
        if "type" not in estimator:
            estimator = {"type": "orthogonal_forest"} | self.options | estimator
        roles = {"outcome": "y", "treatment": "t", "features": ["x"], "confounders": self.names}
        more = {} if self.instrument is None else {"instrument": "z"}
        return roles | more | {"estimator": estimator}


def ramps(x):
    return np.select([x <= 0.3, x <= 0.6], [x + 2, 6 * x + 0.5], 5.9 - 3 * x)


def steps(x):
    return np.select([x <= 0.2, x <= 0.6], [1.0, 5.0], 3.0)


def _covariates(seed, rows, width, support):
    """A stream, the feature, the confounders, two sparse sums of them, and new points."""
    rng = np.random.default_rng([seed, rows, support])
    x, confounders = rng.random(rows), rng.normal(size=(rows, width))
    # The coefficients do not change with the seed, so that draws differ by sampling alone.
    sums = confounders[:, :support] @ np.random.default_rng(support).random((support, 2))
    return rng, x, confounders, *sums.T, np.linspace(0.005, 0.995, 100)


def poster(seed, rows=5000, width=500, support=10, effect=ramps):
    """The design of Oprescu, Syrgkanis and Wu (2019): a continuous treatment."""
    rng, x, confounders, pull, base, new = _covariates(seed, rows, width, support)
    treatment = pull + rng.uniform(-1, 1, rows)
    outcome = effect(x) * treatment + base + rng.uniform(-1, 1, rows)
    return Confounded(x[:, None], confounders, treatment, outcome, new[:, None], effect(new)[None])


def arms(seed, rows=5000, width=200, support=5):
    rng, x, confounders, pull, base, new = _covariates(seed, rows, width, support)
    treatment = 1.0 * (rng.random(rows) < expit(0.7 * pull))
    outcome = ramps(x) * treatment + (1 + x) * base + rng.normal(size=rows)
    return Confounded(x[:, None], confounders, treatment, outcome, new[:, None], ramps(new)[None])


def instrument(seed, rows=5000, width=200, support=5, binary=False):
    """The instrument depends on the confounders, and a hidden cause moves treatment and outcome."""
    rng, x, confounders, pull, base, new = _covariates(seed, rows, width, support)
    hidden, noise = rng.normal(size=(2, rows))
    if binary:
        lever = 1.0 * (rng.random(rows) < expit(0.7 * pull))
        treatment = 1.0 * (2.5 * lever - 1.25 + 0.3 * pull + hidden > 0)
    else:
        lever = pull + rng.normal(size=rows)
        treatment = lever + hidden + 0.5 * pull
    outcome = ramps(x) * treatment + base + 1.5 * hidden + 0.5 * noise
    truth = ramps(new)[None]
    return Confounded(x[:, None], confounders, treatment, outcome, new[:, None], truth, lever)


def quantiles(seed, rows=5000, width=200, support=5):
    """Treatment shifts the outcome by 2x and widens it. Given x, each arm's outcome is normal."""
    rng, x, confounders, pull, _, new = _covariates(seed, rows, width, support)
    pull /= np.linalg.norm(np.random.default_rng(support).random((support, 2))[:, 0])
    treatment = 1.0 * (rng.random(rows) < expit(pull))
    outcome = x + 0.8 * pull + 2 * x * treatment + (1 + x * treatment) * rng.normal(size=rows)
    wider = np.hypot(0.8, 1 + new) - np.hypot(0.8, 1)
    truth = 2 * new + np.outer(ndtri(LEVELS), wider)
    options = {"quantiles": list(LEVELS)}
    return Confounded(
        x[:, None], confounders, treatment, outcome, new[:, None], truth, None, options
    )
