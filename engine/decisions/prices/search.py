"""The doses that earn the most, row by row.

Each outcome's index moves by Σ θₖ (g(dₖ) − g(d₀ₖ)), with g the log or the identity, and by its
curve. The objective is Σ quantity × (worth + Σ earnsₖ (dₖ − costₖ)) − Σ spendₖ dₖ.

Take one straight outcome that earns its prices, without the logit link. For a fixed sum of margins
its index is convex in the prices that lower demand, so at most one price of the optimum lies inside
its bounds. It is then enough to search the edges of the box of bounds, and along an edge the
stationary point has a closed form or is bracketed. Otherwise each dose is searched over its whole
range in turn, until none moves.
"""

import math
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.kernel import inlined, kernel
from engine.model.curve import departure, packed

EDGES, COMBINATIONS, TURNS = range(3)
# From an index to a quantity.
FREE, FLOORED, EXPONENTIAL, LOGISTIC = range(4)
# Of `doses`, (fields, treatments, rows). The usual dose and the least and greatest one known are as
# the model takes them.
COST, SPEND, START, LOW, HIGH, CENTRE, LEAST, GREATEST, LOG = range(9)
# Of `goods`, (fields, outcomes, rows).
SCALE, INDEX, WORTH, TILT, LINK = range(5)
# What one row's `doses` has besides.
_ORIGIN, _TRIAL, _SHIFT, _BEST = range(LOG + 1, LOG + 5)
# Lets an offer sit on a bound that was computed with rounding.
SLACK = 1e-12
# A line has one peak, and a curve may have one between each two of its ten pieces' ends.
STRAIGHT_STEPS, CURVED_STEPS = 8, 24
HALVINGS = 11
_MOST_TURNS = 30


class Rules(NamedTuple):
    """What all rows share."""

    method: int
    earns: Floats  # (outcomes, treatments)
    # Each treatment's offers, one after another. None at all allows any dose.
    offers: Floats
    firsts: Ints
    # The curves of all outcomes, or of none, and the doses around their jumps.
    knots: Floats
    table: Floats
    starts: Ints
    edges: Floats


class _Row(NamedTuple):
    doses: Floats
    goods: Floats
    slopes: Floats
    # Room to work in.
    cell: Floats
    points: Floats


@inlined
def _set(doses: Floats, k: int, dose: float) -> None:
    doses[_TRIAL, k] = dose
    doses[_SHIFT, k] = (math.log(dose) if doses[LOG, k] else dose) - doses[_ORIGIN, k]


@inlined
def _allowed(doses: Floats, k: int, dose: float) -> bool:
    return doses[LOW, k] - SLACK * abs(dose) <= dose <= doses[HIGH, k] + SLACK * abs(dose)


@inlined
def _bend(rules: Rules, row: _Row, j: int) -> float:
    doses = row.doses
    about = doses[CENTRE, 0], row.goods[TILT, j], doses[LEAST, 0], doses[GREATEST, 0]
    dose = doses[_ORIGIN, 0] + doses[_SHIFT, 0]
    departure(rules.knots, rules.table, rules.starts[j], dose, about, row.cell)
    return row.cell[0]


@inlined
def _try(rules: Rules, row: _Row, most: float) -> float:
    """Keep the trial doses if they earn more than `most`."""
    doses, goods, earned = row.doses, row.goods, 0.0
    for k in range(doses.shape[1]):
        earned -= doses[SPEND, k] * doses[_TRIAL, k]
    for j in range(goods.shape[1]):
        index, margin, link = goods[INDEX, j], goods[WORTH, j], goods[LINK, j]
        for k in range(doses.shape[1]):
            index += row.slopes[j, k] * doses[_SHIFT, k]
            margin += rules.earns[j, k] * (doses[_TRIAL, k] - doses[COST, k])
        if len(rules.starts):
            index += _bend(rules, row, j)
        if link >= EXPONENTIAL:
            index = math.exp(index) if link == EXPONENTIAL else 1 / (1 + math.exp(-index))
        earned += margin * goods[SCALE, j] * (max(index, 0.0) if link == FLOORED else index)
    if not earned > most:
        return most
    for k in range(doses.shape[1]):
        doses[_BEST, k] = doses[_TRIAL, k]
    return earned


@kernel
def _stationary(rules: Rules, row: _Row, k: int) -> float:
    """Where the objective is flat in price k, with the others' margins as a rebate on its cost."""
    doses, earns = row.doses, rules.earns[0]
    slope, cost, baseline = row.slopes[0, k], doses[COST, k], row.goods[INDEX, 0]
    for other in range(doses.shape[1]):
        if other != k:
            cost -= earns[other] * (doses[_TRIAL, other] - doses[COST, other]) / earns[k]
            baseline += row.slopes[0, other] * doses[_SHIFT, other]
    if row.goods[LINK, 0] == EXPONENTIAL:
        return cost * slope / (1 + slope) if doses[LOG, k] else cost - 1 / slope
    if not doses[LOG, k]:
        return (cost + doses[START, k] - baseline / slope) / 2
    low, high = max(doses[LOW, k], -cost), doses[HIGH, k]
    for _ in range(40):
        price = (low + high) / 2
        if baseline + slope * (math.log(price) - doses[_ORIGIN, k] + 1 - cost / price) > 0:
            low = price
        else:
            high = price
    return low


@kernel
def _along_edges(rules: Rules, row: _Row, most: float) -> float:
    doses, count = row.doses, row.doses.shape[1]
    for corner in range(1 << count):
        for k in range(count):
            _set(doses, k, doses[HIGH if corner >> k & 1 else LOW, k])
        most = _try(rules, row, most)
        for k in range(count):
            if not corner >> k & 1 and rules.earns[0, k]:
                price = _stationary(rules, row, k)
                if doses[LOW, k] < price < doses[HIGH, k]:
                    _set(doses, k, price)
                    most = _try(rules, row, most)
                    _set(doses, k, doses[LOW, k])
    return most


@kernel
def _combinations(rules: Rules, row: _Row) -> float:
    sizes, most = np.diff(rules.firsts), -np.inf
    for number in range(sizes.prod()):
        allowed = True
        for k in range(len(sizes) - 1, -1, -1):
            number, place = divmod(number, sizes[k])
            _set(row.doses, k, rules.offers[rules.firsts[k] + place])
            allowed &= _allowed(row.doses, k, row.doses[_TRIAL, k])
        most = _try(rules, row, most) if allowed else most
    return most


@kernel
def _grid(rules: Rules, row: _Row, k: int) -> tuple[int, float, int]:
    """Fill the row's points with the bounds, the jumps, and a grid over the doses that it had.

    No curve turns beyond those. Gives their number, and a first step with its number of halvings.
    """
    doses, points, edges = row.doses, row.points, rules.edges
    low, high, first, last = doses[LOW, k], doses[HIGH, k], doses[LEAST, k], doses[GREATEST, k]
    first, last = (math.exp(first), math.exp(last)) if doses[LOG, k] else (first, last)
    first, last = max(first, low), min(last, high)
    first, last = (first, last) if first < last else (low, high)
    steps = CURVED_STEPS if len(rules.starts) else STRAIGHT_STEPS
    points[0], points[1], points[2], step = low, high, last, (last - first) / steps
    for at in range(steps + len(edges)):
        points[3 + at] = first + step * at if at < steps else edges[at - steps]
    width = max(step, first - low, high - last)
    halvings = HALVINGS + math.ceil(math.log2(width / step)) if step > 0 else 0
    return 3 + steps + len(edges), width, halvings


@kernel
def _turn(rules: Rules, row: _Row, k: int, most: float) -> float:
    """The best of dose k, with the others held: among its offers, or by closing in on a grid."""
    doses, edges, first = row.doses, rules.edges, rules.firsts[k]
    offered = rules.firsts[k + 1] - first
    count, width, halvings = (offered, 0.0, 0) if offered else _grid(rules, row, k)
    for trial in range(count + 2 * halvings):
        if trial < count:
            dose = rules.offers[first + trial] if offered else row.points[trial]
        else:
            width *= -0.5 if width > 0 else -1.0
            dose = doses[_BEST, k] + width
        allowed = _allowed(doses, k, dose)
        # Where exactly a jump lies between its two doses, the data cannot say.
        for jump in range(0, 0 if offered else len(edges), 2):
            allowed &= not edges[jump] < dose < edges[jump + 1]
        if allowed:
            _set(doses, k, dose)
            most = _try(rules, row, most)
    _set(doses, k, doses[_BEST, k])
    return most


@kernel
def _optimise(rules: Rules, row: _Row) -> float:
    doses, count = row.doses, row.doses.shape[1]
    if rules.method == COMBINATIONS:
        return _combinations(rules, row)
    # The present doses go first, so that one which makes no difference stays put.
    for k in range(count):
        dose = min(max(doses[START, k], doses[LOW, k]), doses[HIGH, k])
        if len(rules.offers):
            dose = np.inf
            for offer in rules.offers[rules.firsts[k] : rules.firsts[k + 1]]:
                closer = abs(offer - doses[START, k]) < abs(dose - doses[START, k])
                dose = offer if closer and _allowed(doses, k, offer) else dose
            if dose == np.inf:
                return -np.inf
        _set(doses, k, dose)
    most = _try(rules, row, -np.inf)
    if rules.method == EDGES:
        return _along_edges(rules, row, most)
    for _ in range(_MOST_TURNS if count > 1 else 1):
        before = most
        for k in range(count):
            most = _turn(rules, row, k, most)
        if most - before <= 1e-7 * abs(most):
            break
    return most


@kernel
def search(
    rules: Rules, doses: Floats, goods: Floats, slopes: Floats, first: int, stop: int, out: Floats
) -> None:
    """For some rows and each of (sets, outcomes, treatments, rows) slopes, fill in `out`.

    That is (sets, treatments, rows), and is left alone where no dose can be chosen.
    """
    outcomes, count = rules.earns.shape
    own, made = np.empty((_BEST + 1, count)), np.empty((len(goods), outcomes))
    points = np.empty(3 + CURVED_STEPS + len(rules.edges))
    row = _Row(own, made, np.empty((outcomes, count)), np.empty(1), points)
    for at in range(first, stop):
        for k in range(count):
            for field in range(len(doses)):
                own[field, k] = doses[field, k, at]
            own[_ORIGIN, k] = math.log(own[START, k]) if own[LOG, k] else own[START, k]
            own[_SHIFT, k] = 0.0
        for j in range(outcomes):
            for field in range(len(goods)):
                made[field, j] = goods[field, j, at]
            if len(rules.starts):
                made[INDEX, j] -= _bend(rules, row, j)
        for each in range(len(slopes)):
            known = True
            for j in range(outcomes):
                for k in range(count):
                    row.slopes[j, k] = slopes[each, j, k, at]
                    known &= not math.isnan(row.slopes[j, k])
            if known and _optimise(rules, row) > -np.inf:
                for k in range(count):
                    out[each, k, at] = own[_BEST, k]


def warm_up() -> None:
    rules = Rules(EDGES, np.ones((1, 1)), np.empty(0), np.zeros(2, np.int64), *packed([]))
    three = np.ones((1, 1, 1))
    search(rules, three, three, three[None], 0, 0, three)
