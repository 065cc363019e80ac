"""Each half's lassos on all its rows: where every local fit starts.

A penalty is counted in standard errors of the column's gradient, so it follows the noise, the
weights and the clusters. Columns that pass √(2 log columns) of them are chosen, and then hardly
shrunk (Belloni, Chernozhukov, Hansen and Kozbur 2016 choose columns this way). The bar for the
others is lowered for as long as that predicts the other half better.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.special import expit, logit

from engine.core.arrays import Array, Bools, Floats
from engine.core.run import Run
from engine.forest.orthogonal.sampling import Side, sides
from engine.forest.orthogonal.targets import Targets
from engine.model.orthogonal.local import PRECISION, Penalties, add_predictions, refit

_CHOSEN = 0.1
_LOWER_BARS = (2.0, 1.0, 0.4)
_SELECTION_ROUNDS = 4
# Of the target's standard deviation. Below it a fit would chase float32's rounding.
_LEAST_NOISE = 1e-3


@dataclass(frozen=True)
class Half:
    side: Side
    start: Array  # (all rows, targets): the linear predictors
    # (targets, columns): a gradient's standard error × √rows.
    noise: Floats
    kept: Bools  # per column: chosen for some target, or made from a feature


def strict_bar(columns: int) -> float:
    """The standard errors that pure noise seldom reaches in any of these columns."""
    return math.sqrt(2 * math.log(2 * columns))


def halve(posed: Targets, run: Run) -> tuple[Half, Half]:
    first, second = sides(posed.sample, run)
    one, other = run.each(
        lambda: _half(posed, first, second.rows, run.silent()),
        lambda: _half(posed, second, first.rows, run.silent()),
    )
    return one, other


def _half(posed: Targets, side: Side, others: Array, run: Run) -> Half:
    rows, learnt = side.rows, posed.learnt
    start = np.empty(posed.observed.shape, np.float32)
    noise = np.ones((len(posed.logistic), posed.design.shape[1]))
    kept = posed.of_features.copy()
    for target, odds in posed.known.items():
        start[:, target] = odds
    fits = run.map(lambda target: _Lasso(posed, target, rows).tune(others), learnt)
    for target, (linear, errors, chosen) in zip(learnt, fits, strict=True):
        start[:, target], noise[target] = linear, errors
        kept |= chosen
    return Half(side, start, noise, kept)


def errors(observed: Array, linear: Array, logistic: Bools) -> Array:
    """(rows, targets) residuals, with 0 where a target is not observed."""
    return np.nan_to_num(observed - np.where(logistic, expit(linear), linear))


class _Lasso:
    """One target's lasso on one half. Each solution starts from the one before."""

    def __init__(self, posed: Targets, target: int, rows: Array) -> None:
        self.posed, self.logistic = posed, posed.logistic[target : target + 1]
        self.everywhere = posed.observed[:, target : target + 1].copy()
        self.rows = rows[~np.isnan(self.everywhere[rows, 0])]
        self.observed, self.weight = self.everywhere[self.rows], posed.sample.weight[self.rows]
        mean = self.weight @ self.observed[:, 0] / max(self.weight.sum(), 1e-300)
        least = 0.5 / (len(self.rows) + 1)
        self.offset = logit(np.clip(mean, least, 1 - least)) if self.logistic[0] else mean
        self.linear = np.full(self.observed.shape, self.offset, np.float32)
        self.coefficients = np.zeros((1, posed.design.shape[1]))

    def tune(self, others: Array) -> tuple[Array, Floats, Bools]:
        """Linear predictors of all rows, the gradients' noise, and the chosen columns."""
        bar = strict_bar(self.coefficients.size)
        chosen = np.arange(self.coefficients.size) == 0
        for _ in range(_SELECTION_ROUNDS):
            self._solve(np.where(chosen, _CHOSEN, bar) * self._noise())
            before, chosen = chosen, chosen | (self.coefficients[0] != 0)
            if (before == chosen).all():
                break
        noise = self._noise()
        best, least = self._judge(others)
        for lower in (each for each in _LOWER_BARS if each < bar):
            self._solve(np.where(chosen, _CHOSEN, lower) * noise)
            linear, loss = self._judge(others)
            if not loss < least:
                break
            best, least = linear, loss
        return best[:, 0], noise, chosen

    def _solve(self, noise: Floats) -> None:
        known = self.observed, self.weight, self.logistic, np.zeros(1, np.int64)
        penalties = Penalties(np.zeros(1), noise[None])
        found = self.coefficients, self.linear
        refit(self.posed.design, self.rows, *known, penalties, PRECISION, *found)

    def _noise(self) -> Floats:
        design, sample = self.posed.design, self.posed.sample
        pull = self.weight * errors(self.observed, self.linear, self.logistic)[:, 0]
        pull /= np.linalg.norm(self.weight)
        # One event is the least that a 0/1 target can be wrong by.
        least = 1 / math.sqrt(len(pull) + 1) if self.logistic[0] else _LEAST_NOISE
        noise = np.full(design.shape[1], max(float(np.linalg.norm(pull)), least))
        if sample.clusters.shape[1] and len(pull):
            entries = pull.astype(np.float32), (sample.sampling.units[self.rows], self.rows)
            shape = sample.sampling.units.max() + 1, sample.rows
            by_cluster = scipy.sparse.csr_array(entries, shape=shape) @ design
            noise = np.maximum(noise, np.linalg.norm(by_cluster, axis=0))
        return noise

    def _judge(self, others: Array) -> tuple[Array, float]:
        linear = np.full(self.everywhere.shape, self.offset, np.float32)
        everyone = np.arange(len(linear), dtype=np.uint32)
        add_predictions(self.posed.design, everyone, self.coefficients, linear)
        left = errors(self.everywhere[others], linear[others], self.logistic)[:, 0]
        return linear, float(self.posed.sample.weight[others] @ left**2)
