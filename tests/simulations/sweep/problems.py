"""One random problem from a seed: a population with known effects, and a sample of it.

The population is a finite table, and the sample is drawn from it with replacement. So every true
average is an exact mean. What clusters and confounders add to an effect has mean zero.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from tests.simulations.sweep import tables

# Seeds from here on, and the tables that only they use, were never tuned on.
RESERVED = 1_000_000
# Each factor's levels, with their odds.
FACTORS = {
    "rows": {300: 3, 1000: 5, 3000: 6, 10_000: 4, 30_000: 1.4, 100_000: 0.6},
    "design": {"two arms": 4, "several arms": 2, "continuous": 2.5, "instrument": 1.5},
    "assignment": {"randomized": 1, "confounded": 1},
    "outcome": {"normal": 3, "heavy tails": 2, "0/1": 1.5, "rare 0/1": 1.5, "mostly zero": 2},
    "effect": {"none": 1, "constant": 1.5, "lines": 2, "curves": 2, "steps": 2, "products": 1.5},
    "grouping": {
        "none": 5,
        "equal clusters": 1.3,
        "unequal clusters": 1.3,
        "crossed clusters": 0.6,
        "fixed effects": 1.8,
    },
    "weights": {"no": 3, "yes": 1},
    "confounders": {"no": 2, "yes": 1},
    "question": {"plain": 7}
    | dict.fromkeys(
        ("curve", "log", "logit", "rollout", "instruments", "survival", "outcomes"), 0.6
    ),
}
# The levels that a question allows. Where another was drawn, it takes one of these.
_AMOUNTS = ["normal", "heavy tails"]
_UNINSTRUMENTED = ["two arms", "several arms", "continuous"]
_ALLOWED = {
    "curve": {"design": ["continuous"], "outcome": _AMOUNTS, "confounders": ["no"]},
    "log": {"design": _UNINSTRUMENTED, "outcome": ["mostly zero"]},
    "logit": {"design": _UNINSTRUMENTED, "outcome": ["0/1"], "grouping": ["none", "fixed effects"]},
    "rollout": {"design": ["two arms"], "outcome": _AMOUNTS, "grouping": ["none"]},
    "instruments": {"design": ["instrument"]},
    "survival": {"outcome": ["0/1"]},
    "outcomes": {"design": ["two arms", "several arms"]},
}
_PERIODS = 8
# Added to amounts, so that their baseline is clear of 0 and a lift has a meaning.
_LEVEL = 10
_ARMS = np.array(["none", "a", "b", "c"])


@dataclass(frozen=True)
class Problem:
    factors: dict
    frame: pl.DataFrame
    spec: dict
    # Its features, and a `segment` to group by.
    population: pl.DataFrame
    # Per row of the population: (rows, effects), and its weight in the headline average.
    effects: np.ndarray
    share: np.ndarray
    # For arms, the outcome under control and the effects, in the outcome's own units. None where
    # those depend on more than the population says.
    amounts: tuple[np.ndarray, np.ndarray] | None


def draw(seed, **given):
    """`given` fixes some factors."""
    rng = np.random.default_rng(seed)
    factors = (
        _factors(rng, seed >= RESERVED)
        | {"question": _level("question", other := np.random.default_rng([seed, 1]))}
        | given
    )
    for name, levels in _ALLOWED.get(question := factors["question"], {}).items():
        factors[name] = factors[name] if factors[name] in levels else str(other.choice(levels))
    rows, confounded = factors["rows"], factors["assignment"] == "confounded"
    seen, real = tables.covariates(factors["covariates"], max(30_000, 2 * rows), rng)
    x = tables.drivers(real, rng)
    spec = {"outcome": "y", "treatment": "t", "features": seen.columns, "confounders": []}
    if factors["confounders"] == "yes":
        # The effect varies with the features alone, and with a confounder that none foretells.
        kept = (seen.width + 1) // 2
        spec |= {"features": seen.columns[:kept], "confounders": [*seen.columns[kept:], "c"]}
    count = int(rng.integers(2, 4)) if factors["design"] == "several arms" else 1
    base = _standard(sum(_shape(kind, x, rng) for kind in ("lines", "curves", _any(rng))))
    own = x[:, : len(spec["features"])]
    shapes = np.column_stack([_shape(factors["effect"], own, rng) for _ in range(count)])
    lean = confounded * np.column_stack(
        [np.tanh(0.4 * base + 0.4 * _shape(_any(rng), x, rng)) for _ in range(count)]
    )
    outcome = _Outcome.of(factors, base, shapes, rng)

    weight = np.ones(len(x))
    if factors["weights"] == "yes":
        weight = np.exp(0.4 * _shape("lines", x, rng).clip(-2, 2) + rng.normal(0, 0.4, len(x)))
        spec["weight"] = "w"
    some = rng.choice(len(x), rows, p=1 / weight / np.sum(1 / weight))
    if question == "rollout":
        some = some[np.arange(rows) // _PERIODS]
    groups = _Groups.of(factors, spec, rng)
    c = rng.choice([-1.0, 1.0], rows) * (factors["confounders"] == "yes")
    push = lean[some] + confounded * (0.4 * c + groups.push)[:, None]
    complying = 0.55 + 0.25 * np.tanh(_shape("lines", own, rng))
    doses, hidden, columns = _assign(factors, spec, push, complying[some], groups.unit, rng)
    share = complying if "instrument" in spec and doses.dtype == bool else np.ones(len(x))
    if question == "rollout":
        doses, hidden, columns, share = _roll_out(spec, lean[:, 0], some, rng)
    varies = factors["effect"] != "none"
    twist = varies * (0.5 * c * ("instrument" not in spec) + groups.slope)
    y = outcome.sample(some, doses, 0.5 * c + groups.level + hidden, twist, rng)
    effects, baseline = outcome.effects, outcome.baseline
    if outcome.kind in _AMOUNTS:
        y, baseline = y + _LEVEL, baseline + _LEVEL
    if question == "survival":
        y, columns["ended"], spec["outcome"] = _censored(y, x[some, 0] + 0.5 * c, doses, rng)
        effects, baseline = -effects, (1 if "measure" in spec["outcome"] else 2) - baseline
    if question == "outcomes":
        spec["outcome"] = ["y", "harm"]
        columns["harm"] = 1 * (rng.random(rows) < 0.05 + 0.1 * doses.any(axis=1) * (x[some, 0] > 0))
    amounts = (baseline, effects) if doses.dtype == bool and question != "rollout" else None
    if question in ("log", "logit"):
        spec["outcome"], mean = (
            {"column": "y", "link": question},
            np.exp if question == "log" else expit,
        )
        exact = amounts and not (c.any() or groups.level.any())
        gains = mean(baseline[:, None] + effects) - mean(baseline)[:, None]
        amounts = (mean(baseline), gains) if exact else None
    if question == "curve":
        bend = rng.choice([-1, 1]) * rng.uniform(0.3, 2)
        y, effects = y + bend * doses[:, 0] ** 2, effects + 2 * bend * 0.3 * lean

    edges = np.unique(np.quantile(own[:, -1], [0.25, 0.5, 0.75]))
    segment = np.searchsorted(edges, own[:, -1])
    population = seen.with_columns(segment=segment * (np.bincount(segment) > len(x) / 10)[segment])
    frame = population[some].with_columns(**columns, **groups.columns, y=y, c=c, w=weight[some])
    truth = effects, share / share.sum(), amounts
    return Problem(factors, frame, spec, population, *truth)


def _censored(early, risk, doses, rng):
    """An event that comes before the horizon, 2, is evenly spread. Follow-up is uneven."""
    time = np.where(early, 0, 2) + 2 * rng.random(len(early))
    until = rng.exponential(4 / np.exp(0.7 * np.tanh(risk) + 0.3 * doses[:, 0]))
    outcome = {"column": "y", "event": "ended", "horizon": 2}
    return (
        np.minimum(time, until),
        time <= until,
        outcome | ({"measure": "survival"} if rng.random() < 0.5 else {}),
    )


def _factors(rng, reserved):
    found = {name: _level(name, rng) for name in FACTORS if name != "question"}
    if found["outcome"] == "rare 0/1":
        found["rows"] = int(rng.choice([3000, 10_000, 30_000, 100_000], p=[0.3, 0.35, 0.25, 0.1]))
    real = [name for name in tables.REAL if reserved or name not in tables.RESERVED]
    return {"covariates": str(rng.choice(real if rng.random() < 0.5 else tables.SIMULATED))} | found


def _level(factor, rng):
    chances = np.array(list(FACTORS[factor].values()))
    return list(FACTORS[factor])[rng.choice(len(chances), p=chances / chances.sum())]


def _standard(values):
    return (values - values.mean()) / (values.std() + 1e-9)


def _any(rng):
    return rng.choice(["lines", "curves", "steps", "products"])


def _shape(kind, x, rng):
    """A function of a few columns with mean 0 and spread 1, or else 0."""
    total = np.zeros(len(x))
    # The first columns matter most often, so that baseline, treatment and effect share some.
    odds = (x.std(axis=0) > 0.5) / np.arange(2, x.shape[1] + 2) + 1e-9
    for _ in range(0 if kind in ("none", "constant") else rng.integers(1, 5)):
        a, b = x[:, rng.choice(len(odds), 2, p=odds / odds.sum())].T
        at, other = rng.uniform(-0.8, 0.8, 2)
        options = {
            "lines": [a],
            "curves": [np.sin(2 * a + 3 * at), np.tanh(2 * a - at), abs(a - at), (a + b).clip(at)],
            "steps": [a > at, (a > at) & (b < other), (a > at) & (b > other)],
            "products": [np.tanh(a) * np.tanh(b), a * (b > other), (a - at).clip(-2, 2) * b],
        }[kind]
        total += rng.normal() * options[rng.integers(len(options))]
    return _standard(total).clip(-5, 5)


@dataclass(frozen=True)
class _Outcome:
    kind: str
    baseline: np.ndarray
    effects: np.ndarray
    # The spread of the noise; for events, that of their amounts' logs; for counts, a gamma's shape.
    noise: np.ndarray

    @classmethod
    def of(cls, factors, base, shapes, rng):
        kind, some = factors["outcome"], factors["effect"] != "none"
        if factors["question"] in ("log", "logit"):
            effects = some * rng.normal(0, 0.3, shapes.shape[1]) + rng.uniform(0.1, 0.4) * shapes
            index = rng.uniform(-1.5, 0) + rng.uniform(0.3, 0.8) * base.clip(-3, 3)
            return cls(factors["question"], index, effects, rng.choice([2, 100]))
        if kind in ("normal", "heavy tails"):
            size = np.exp(rng.uniform(np.log(0.15), np.log(1.2)))
            effects = some * rng.normal(0, 0.7, shapes.shape[1]) + size * shapes
            noise = np.exp(rng.choice([0, 0.4]) * base.clip(-2, 2))
            return cls(kind, rng.uniform(0.5, 3) * base, effects, noise)
        rate = rng.uniform(0.08, 0.2)
        if kind == "rare 0/1":
            rate = np.exp(
                rng.uniform(np.log(np.clip(40 / factors["rows"], 0.001, 0.03)), np.log(0.03))
            )
        chance = 0.3 * expit(rng.uniform(0.3, 1.5) * base + np.log(rate / (0.3 - rate)))
        lift = some * rng.uniform(0, 0.3, shapes.shape[1]) + 0.4 * np.tanh(shapes)
        # An effect is a share of the baseline, unless that holds more than features or would vary.
        if factors["confounders"] == "yes" or factors["effect"] == "constant" or rng.random() < 0.3:
            chance = (chance + chance.mean()) / 2
            return cls(kind, chance, 0.7 * chance.mean() * lift, rng.uniform(0.3, 1.2))
        return cls(kind, chance, chance[:, None] * lift, rng.uniform(0.3, 1.2))

    def sample(self, rows, doses, shift, twist, rng):
        """`shift` moves a row's baseline and `twist` its effects. Both are symmetric around 0."""
        baseline, effects = self.baseline[rows], self.effects[rows]
        if self.kind in ("log", "logit"):
            # Ratios do not average, so these effects vary with the features alone.
            index = baseline + 0.5 * shift + (effects * doses).sum(axis=1)
            if self.kind == "logit":
                return 1.0 * (rng.random(len(rows)) < expit(index))
            return rng.poisson(np.exp(index) * rng.gamma(self.noise, 1 / self.noise, len(rows)))
        if self.kind in ("normal", "heavy tails"):
            noise = rng.normal(size=len(rows))
            if self.kind == "heavy tails":
                skewed = (np.exp(noise) - np.exp(0.5)) / 2
                noise = skewed if rng.random() < 0.5 else rng.standard_t(3, len(rows)) / 1.7
            effects = effects + 0.5 * twist[:, None]
            return baseline + shift + (effects * doses).sum(axis=1) + self.noise[rows] * noise
        effects = effects * (1 + 0.4 * np.tanh(twist))[:, None]
        chance = baseline * (1 + 0.3 * np.tanh(shift)) + (effects * doses).sum(axis=1)
        events = 1.0 * (rng.random(len(rows)) < chance)
        if self.kind == "mostly zero":
            return events * rng.lognormal(-(self.noise**2) / 2, self.noise, len(rows))
        return events


@dataclass(frozen=True)
class _Groups:
    """What a row's store and week add to its baseline, its effect and its treatment."""

    columns: dict
    level: np.ndarray
    slope: np.ndarray
    push: np.ndarray
    unit: np.ndarray  # what is assigned as one

    @classmethod
    def of(cls, factors, spec, rng):
        kind, rows = factors["grouping"], factors["rows"]
        nothing, each = np.zeros(rows), np.arange(rows)
        if kind == "none":
            return cls({}, nothing, nothing, nothing, each)
        count = int(np.exp(rng.uniform(np.log(12), np.log(rows / 12))))
        odds = np.exp((kind == "unequal clusters") * 1.2 * rng.normal(size=count))
        store, week = rng.choice(count, rows, p=odds / odds.sum()), rng.integers(20, size=rows)
        (level, slope), (season, swing) = rng.normal(size=(2, count)), rng.normal(size=(2, 20))
        level, slope = level[store], slope[store] * rng.choice([0, 0.7])
        columns, unit = {"store": np.char.add("s", store.astype(str)), "week": week}, each
        if kind == "fixed effects":
            how = rng.integers(3)
            level = level + (how == 0) * season[week]
            if how == 2:
                spec["confounders"] = [*spec["confounders"], "store"]
            else:
                spec["fixed_effects"] = ["store", "week"][: 2 - how]
            if slope.any() or rng.random() < 0.5:
                spec["cluster"] = "store"
            return cls(columns, level, slope, 0.5 * np.tanh(level), each)
        spec["cluster"] = "store"
        if kind == "crossed clusters":
            spec["cluster"] = ["store", "week"]
            level, slope = level + 0.5 * season[week], slope + 0.3 * swing[week]
        elif count >= 40 and factors["assignment"] == "randomized" and rng.random() < 0.4:
            unit = store
        return cls(columns, 0.7 * level, slope, nothing, unit)


def _assign(factors, spec, push, complying, unit, rng):
    """(rows, effects) doses, what a hidden confounder adds to the baseline, and the columns."""
    design, (rows, count) = factors["design"], push.shape
    several = factors["question"] == "instruments"
    if design == "continuous" or (design == "instrument" and (rng.random() < 0.4 or several)):
        hidden, luck = rng.uniform(-1, 1, (2, rows))
        moved = 0.3 * push[:, 0] + rng.uniform(-0.7, 0.7, rows)[unit]
        if design == "continuous":
            return moved[:, None], 0, {"t": moved}
        spec["instrument"], dose = "z", 0.7 * moved + 0.25 * hidden + 0.15 * luck
        if several:
            others = {f"z{k}": rng.uniform(-0.7, 0.7, rows) for k in range(rng.integers(1, 9))}
            spec["instrument"], dose = ["z", *others], 0.7 * dose + 0.3 * others["z0"]
            return dose[:, None], hidden, {"t": dose, "z": moved} | others
        return dose[:, None], hidden, {"t": dose, "z": moved}
    uneven = rng.choice([0, -1, -2, 2], p=[0.55, 0.15, 0.15, 0.15]) if rows > 1000 else 0
    tilt = uneven / count * (design != "instrument" and unit.max() == rows - 1)
    odds = np.exp(np.c_[np.zeros(rows), 1.2 * push + tilt])
    arm = (rng.random(rows)[unit] * odds.sum(axis=1) > odds.cumsum(axis=1).T).sum(axis=0)
    if factors["assignment"] == "randomized" and rng.random() < 0.7:
        spec["propensity"] = "randomized"
    if design == "instrument":
        spec["instrument"], side = "z", rng.choice([-1, 1], rows)
        hidden = side * (rng.random(rows) > complying)
        taken = np.where(hidden, hidden > 0, arm > 0)
        return taken[:, None], hidden, {"t": 1 * taken, "z": arm}
    spec["treatment"] = {"column": "t", "control": "none"}
    return arm[:, None] == np.arange(1, count + 1), 0, {"t": _ARMS[arm]}


def _roll_out(spec, lean, some, rng):
    """As `_assign`, and each of the population's rows' expected number of treated periods."""
    (unit, period), starts = (
        np.divmod(np.arange(len(some)), _PERIODS),
        np.array([2, 4, 6, _PERIODS]),
    )
    odds = np.exp(np.outer(lean, [1, 0.3, -0.3, -1]))
    odds /= odds.sum(axis=1, keepdims=True)
    start = starts[(rng.random(len(some))[unit] > odds[some].cumsum(axis=1).T).sum(axis=0)]
    level = rng.normal(size=len(some))[unit] - 0.3 * start + rng.normal(size=_PERIODS)[period]
    spec |= {"panel": {"unit": "unit", "time": "period"}, "treatment": "t", "propensity": None}
    columns = {"t": 1 * (period >= start), "unit": unit, "period": period}
    return (period >= start)[:, None], level, columns, odds @ (_PERIODS - starts)
