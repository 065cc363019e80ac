"""Simulated data with a known effect.

The published designs are those of Nie and Wager (2021) and Athey, Tibshirani and Wager (2019).
The defaults were tuned on `PUBLISHED` and `OWN`; `RESERVED` was only ever used to report.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from tests.simulations.sweep import problems


@dataclass
class Draw:
    features: np.ndarray
    treatment: np.ndarray
    outcome: np.ndarray
    new_features: np.ndarray
    truth: np.ndarray
    categorical: tuple = ()

    @property
    def names(self):
        return [f"x{i + 1}" for i in range(self.features.shape[1])]

    def frame(self):
        table = pl.DataFrame(self.features, schema=self.names)
        return table.with_columns(t=self.treatment, y=self.outcome)

    def new_frame(self):
        return pl.DataFrame(self.new_features, schema=self.names)

    def spec(self, **more):
        labels = [self.names[i] for i in self.categorical]
        base = {"outcome": "y", "treatment": "t", "features": self.names, "categorical": labels}
        return base | more


def softplus(u):
    return np.logaddexp(0, u)


def nie_wager_a(rng, rows, width=12):
    x = rng.random((rows, width)).T
    wave = np.sin(np.pi * x[0] * x[1])
    base = wave + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2
    return x, base, wave.clip(0.1, 0.9), (x[0] + x[1]) / 2


def nie_wager_b(rng, rows, width=12):
    x = rng.normal(size=(rows, width)).T
    base = np.maximum(x[0] + x[1], x[2]).clip(0) + (x[3] + x[4]).clip(0)
    return x, base, 0.5, x[0] + softplus(x[1])


def nie_wager_c(rng, rows, width=12):
    x = rng.normal(size=(rows, width)).T
    return x, 2 * softplus(x[0] + x[1] + x[2]), expit(-x[1] - x[2]), np.ones(rows)


def nie_wager_d(rng, rows, width=12):
    x = rng.normal(size=(rows, width)).T
    u, v = (x[0] + x[1] + x[2]).clip(0), (x[3] + x[4]).clip(0)
    return x, (u + v) / 2, 1 / (1 + np.exp(-x[0]) + np.exp(-x[1])), u - v


def athey(rng, rows, width=10):
    x = rng.random((rows, width)).T
    ramp = 1 + expit(20 * (x[:2] - 1 / 3))
    return x, 2 * x[2] - 1, (1 + 20 * x[2] * (1 - x[2]) ** 3) / 4, ramp[0] * ramp[1]


def steps(rng, rows, width=10):
    x = rng.random((rows, width)).T
    effect = 1.0 * (x[0] > 0.6) - 1.0 * (x[1] < 0.3) * (x[2] > 0.5)
    return x, 2 * (x[3] > 0.5) + x[0], 0.3 + 0.4 * x[3], effect


def waves(rng, rows, width=8):
    x = rng.uniform(-1, 1, (rows, width)).T
    return x, np.cos(3 * x[2]) + x[0] * x[3], expit(x[2]), np.sin(4 * x[0]) + x[1] * x[2]


def retail(rng, rows):
    """Skewed spend, counts, and two label columns (the last two)."""
    spend, visits = rng.lognormal(3, 1, rows), rng.poisson(3, rows)
    region, channel = rng.integers(8, size=rows), rng.integers(3, size=rows)
    x = np.vstack([spend, visits, rng.exponential(size=(4, rows)), region, channel])
    lift = np.array([0.5, -0.3, 0.0, 0.8, 0.0, -0.6, 0.2, 0.0])[region]
    effect = 0.4 * np.log(spend / 20) + lift + 0.3 * (visits > 3)
    return x, 0.5 * np.log(spend) + 0.2 * visits + 0.3 * channel, expit(0.2 * visits - 0.8), effect


def correlated(rng, rows, width=60):
    x = rng.normal(size=(width, rows))
    for i in range(1, width):
        x[i] = 0.7 * x[i - 1] + np.sqrt(0.51) * x[i]
    effect = 0.5 * x[4] + 0.5 * np.tanh(2 * x[20]) - 0.3 * x[40]
    return x, x[::6].sum(0) / 3 + np.abs(x[1]), expit(0.5 * x[0] - 0.5 * x[6]), effect


def small_lift(rng, rows, width=8):
    """For a 0/1 outcome: the base is a probability."""
    x = rng.normal(size=(rows, width)).T
    return x, 0.05 + 0.2 * expit(x[0] + x[1] - 1), 0.5, 0.06 * expit(2 * x[2])


def small_arm(rng, rows, width=10):
    x = rng.normal(size=(rows, width)).T
    return x, x[0] + softplus(2 * x[1]), 0.1 * expit(x[0]), 1 + np.abs(x[2])


def bump(rng, rows, width=15):
    x = rng.normal(size=(rows, width)).T
    effect = 2 * np.exp(-((x[0] - 0.5) ** 2) - (x[1] + 0.3) ** 2 / 2)
    return x, x[2] ** 2 / 2 + np.sin(2 * x[3]), expit(0.7 * x[3]), effect


def segments(rng, rows):
    """An effect that is a line with another slope in each of five segments (the last column)."""
    segment = rng.integers(5, size=rows)
    x = np.vstack([rng.gamma(2, size=(7, rows)), segment])
    effect = np.array([0.4, 0.0, -0.3, 0.2, 0.0])[segment] * (x[0] - 1) + 0.5 * (x[1] > 2.5)
    return x, np.sqrt(x[2]) + 0.4 * segment, expit(0.4 * (x[2] - 2)), effect


def many_small(rng, rows, width=30):
    x = rng.random((rows, width)).T
    effect = (x[:12] - 0.5).T @ np.linspace(1, 0.2, 12) + 2 * (x[0] - 0.5) * (x[12] - 0.5)
    return x, 3 * x[13] * x[14] + x[:5].sum(0), 0.2 + 0.6 * x[13], effect


# Each design with its number of training rows.
PUBLISHED = {nie_wager_a: 4000, nie_wager_b: 4000, nie_wager_c: 4000, nie_wager_d: 4000}
PUBLISHED[athey] = 1600
OWN = {steps: 4000, waves: 4000, retail: 4000, correlated: 3000, small_lift: 8000, small_arm: 6000}
RESERVED = {bump: 4000, segments: 3000, many_small: 4000}
_LABELS = {retail: (6, 7), segments: (7,)}


def draw(design, rows, seed, new_rows=1000, continuous=False, **shape):
    """Y = base + (T − ½) effect + N(0, 1), and the true effects of `new_rows` further rows."""
    rng = np.random.default_rng([seed, rows])
    x, base, propensity, effect = design(rng, rows + new_rows, **shape)
    size = rows + new_rows
    if continuous:
        treatment = propensity + 0.5 * rng.normal(size=size)
    else:
        treatment = (rng.random(size) < propensity).astype(float)
    mean = base + (treatment - 0.5) * effect
    if design is small_lift:
        outcome = (rng.random(size) < mean).astype(float)
    else:
        outcome = mean + rng.normal(size=size)
    x = np.ascontiguousarray(x.T, dtype=float)
    labels = _LABELS.get(design, ())
    return Draw(x[:rows], treatment[:rows], outcome[:rows], x[rows:], effect[rows:], labels)


def savings(folder, seed):
    """A strong simulated effect over the real covariates of the 401(k) data. Reserved."""
    rng = np.random.default_rng(seed)
    names = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
    table = pl.read_csv(folder / "sipp1991.csv.gz", columns=names, infer_schema_length=None)
    x = rng.permutation(table[names].to_numpy().astype(float))[:5000]
    age, income, school, size, married, _, _, _, owner = x.T
    rich = np.log(income.clip(2000) / 30_000)
    effect = 2 * np.tanh(2 * rich) * (1 + married) + ((age - 40) / 12) ** 2 - 2 * owner * (size > 3)
    treatment = (rng.random(len(x)) < expit(rich + (school - 13) / 5)).astype(float)
    outcome = 3 * rich + age / 10 + (treatment - 0.5) * effect + rng.normal(size=len(x))
    return Draw(x[:4000], treatment[:4000], outcome[:4000], x[4000:], effect[4000:])


def fresh(count):
    """Reserved problems of the sweep, cut down to what every peer takes."""
    plain = {"design": "two arms", "grouping": "none", "weights": "no", "confounders": "no"}
    for seed in itertools.count(problems.RESERVED):
        problem = problems.draw(seed, **plain)
        names = problem.spec["features"]
        if problem.factors["rows"] <= 3000 and problem.factors["covariates"] != "many labels":
            table = pl.concat([problem.frame[names], problem.population[names][:1000]])
            labels = tuple(k for k, kind in enumerate(table.dtypes) if kind == pl.String)
            table = table.with_columns(pl.col(pl.String).rank("dense")).fill_null(strategy="mean")
            old, new = np.split(table.to_numpy().astype(float), [problem.frame.height])
            t, y = 1.0 * (problem.frame["t"] == "a").to_numpy(), problem.frame["y"].to_numpy()
            yield Draw(old, t, y, new, problem.effects[:1000, 0], labels)
            if not (count := count - 1):
                return


def ihdp(folder, number):
    """Hill's (2011) simulated outcomes over real covariates, with a fifth of the rows held out."""
    table = np.loadtxt(folder / "ihdp" / f"ihdp_{number}.csv.gz", delimiter=",")
    new = np.arange(len(table)) % 5 == 0
    old, held = table[~new], table[new]
    return Draw(old[:, 5:], old[:, 0], old[:, 1], held[:, 5:], held[:, 4] - held[:, 3])
