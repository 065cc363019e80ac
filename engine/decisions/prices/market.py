"""What rows earn at any doses, and which doses earn the most. Prices and spend are both this."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.core.arrays import Bools, Floats
from engine.core.errors import LimitError
from engine.core.run import Run
from engine.decisions.prices import search as layout
from engine.decisions.prices.response import Response, ends
from engine.decisions.prices.search import Rules, search
from engine.model.links import mean_of
from engine.model.model import Model

# The search of edges visits every corner of the bounds.
_MOST_CORNERED = 6
MAX_CANDIDATES = 2_000
MAX_TRIALS = 4 * 10**8
_USUAL_TURNS = 5
_BLOCK = 4096
# Of the range of doses seen: the step over which a curve's slope is in doubt around the best dose.
_NEAR = 0.05
Offers = list[list[float]] | None


def method(model: Model, offers: Offers, sold: bool) -> int:
    """How the search goes. If `sold`, the doses are the outcomes' prices."""
    several, first = len(model.members) > 1, model.members[0]
    if offers:
        choices = math.prod(map(len, offers))
        if (largest := max(map(len, offers)) if several else choices) > MAX_CANDIDATES:
            message = (
                f"`candidates` gives {largest:,} choices, and the limit is {MAX_CANDIDATES:,}."
            )
            raise LimitError("too_many_candidates", message, limit=MAX_CANDIDATES)
        return layout.COMBINATIONS if choices <= MAX_CANDIDATES else layout.TURNS
    plain = sold and not several and not first.bends and first.spec.measured.link != "logit"
    return layout.EDGES if plain and len(model.effects) <= _MOST_CORNERED else layout.TURNS


def trials(model: Model, offers: Offers, sold: bool) -> int:
    """About how many quantities are worked out for one row. Each takes about 0.05 µs."""
    count, outcomes = len(model.spec.treatments), len(model.members)
    turn = layout.CURVED_STEPS + 2 * layout.HALVINGS
    tried = {
        layout.EDGES: (count + 1) * 2**count,
        layout.COMBINATIONS: math.prod(map(len, offers or ())),
        layout.TURNS: max(map(len, offers or ()), default=turn) * count * min(count, _USUAL_TURNS),
    }[method(model, offers, sold)]
    return tried * outcomes * (3 if count == 1 or outcomes > 1 else 3 + 2 * count)


@dataclass(frozen=True)
class Market:
    """See `engine.decisions.prices.search` for the objective."""

    response: Response
    # (treatments, rows)
    start: Floats
    low: Floats
    high: Floats
    cost: Floats | float
    spend: Floats | float
    # (outcomes, treatments), and 0 unless the doses are prices.
    earns: Floats
    # (outcomes, rows). A quantity is `scale` times the mean at an index.
    worth: Floats | float
    scale: Floats
    # At `start`, as a span.
    index: Floats
    offers: Offers = None

    @cached_property
    def sold(self) -> bool:
        return bool(self.earns.any())

    def quantities(self, index: Floats) -> Floats:
        """From (..., outcomes, rows)."""
        found = np.empty(index.shape)
        for at, member in enumerate(self.response.model.members):
            found[..., at, :] = mean_of(index[..., at, :], member.spec.measured.mean_link)
        return self.scale * (np.maximum(found, 0) if self.sold else found)

    def gains(self, doses: Floats, *costs: Floats | float) -> list[Floats]:
        """For each cost, the gain over `start` and its bounds, as (3, rows)."""
        moved = self.response.moved(self.start, doses[..., None])[..., 0]
        start, moved = ends(self.index), ends(moved)
        # The estimates first, then every pairing of the two intervals' ends.
        before = self.quantities(start)[[0, 1, 1, 2, 2]]
        after = self.quantities(start[[0, 1, 1, 2, 2]] + moved[[0, 1, 2, 1, 2]])
        spent, found = np.sum(self.spend * (doses - self.start), axis=0), []
        for cost in costs:
            new, old = (self.worth + self.earns @ (each - cost) for each in (doses, self.start))
            change = new * after - old * before
            reach = np.array([change[0] - change.min(axis=0), change.max(axis=0) - change[0]])
            gain = change[:1].sum(axis=1) - spent
            found.append(ends(np.concatenate([gain, np.sqrt((reach**2).sum(axis=1))])))
        return found

    def choose(self) -> Floats:
        """(3, treatments, rows): the best doses and their bounds, or NaN.

        The bounds are the optima when the slopes, alone or all together, sit at their own bounds.
        """
        if self.response.arms is not None:
            return self._among_arms(self.response.arms)
        best, span = self.best(), self.response.effects
        if not self.response.critical:
            return np.array([best] * 3)
        if any(member.curve for member in self.response.model.members):
            steps = _NEAR * (self.response.seen[1] - self.response.seen[0])[..., None]
            near = self.response.original(self.response.scaled(best)[..., None] + steps * [-1, 1])
            # The lesser side, since the other may hold a jump.
            reach = (self.response.moved(best, near)[1:] / np.maximum(steps, 1e-300)).mean(axis=0)
            span = np.array([span[0], *np.fmax(span[1:], reach.min(axis=2)[:, None])])
        sets, (outcomes, count) = ends(span)[1:], self.earns.shape
        if outcomes == 1 < count:
            alone = np.eye(count, dtype=bool)[:, None, :, None]
            sets = np.concatenate([sets, *(np.where(alone, each, span[0]) for each in sets)])
        found = np.concatenate([best[None], self._search(sets)])
        return np.array([best, np.fmin.reduce(found), np.fmax.reduce(found)])

    def best(self) -> Floats:
        return self._search(self.response.effects[:1])[0]

    def at_bound(self, doses: Floats) -> Bools:
        """Whether no lower dose was allowed, or no higher one."""
        low, high = self.low.copy(), self.high.copy()
        for k, own in enumerate(self.offers or ()):
            ordered = np.r_[np.sort(own), np.nan]
            low[k] = ordered[np.searchsorted(ordered, low[k] * (1 - layout.SLACK))]
            high[k] = ordered[np.searchsorted(ordered, high[k] * (1 + layout.SLACK), "right") - 1]
        return (doses <= low) | (doses >= high)

    def _search(self, slopes: Floats) -> Floats:
        response, rows = self.response, self.response.rows
        doses = np.empty((layout.LOG + 1, *self.start.shape))
        given = self.cost, self.spend, self.start, self.low, self.high
        for field, value in enumerate(
            (*given, response.centre, *response.seen, np.c_[response.logs])
        ):
            doses[field] = value
        goods = np.zeros((layout.LINK + 1, *self.scale.shape))
        # A lone quantity's size only scales what its prices earn, and may be unknown or 0.
        goods[layout.SCALE] = 1.0 if self.sold and len(self.scale) == 1 else self.scale
        goods[layout.INDEX], goods[layout.WORTH] = self.index[0], self.worth
        plain = layout.FLOORED if self.sold else layout.FREE
        for at, member in enumerate(response.model.members):
            links = {"log": layout.EXPONENTIAL, "logit": layout.LOGISTIC, None: plain}
            goods[layout.LINK, at] = links[member.spec.measured.mean_link]
            if member.curve:
                goods[layout.TILT, at] = member.curve.tilt(response.effects[0, at, 0])
        out, slopes = np.full((len(slopes), *self.start.shape), np.nan), slopes.copy()
        Run(threads=response.threads).map(
            lambda at: search(self._rules, doses, goods, slopes, at, min(at + _BLOCK, rows), out),
            range(0, rows, _BLOCK),
        )
        return out

    @cached_property
    def _rules(self) -> Rules:
        model, offers = self.response.model, self.offers or [[]] * len(self.start)
        flat = np.array([offer for own in offers for offer in own], np.float64)
        firsts = np.cumsum([0, *map(len, offers)])
        return Rules(method(model, self.offers, self.sold), self.earns, flat, firsts, *model.curves)

    def _among_arms(self, arms: Floats) -> Floats:
        """The bounds span the arms that are not clearly worse than the best."""
        every = np.broadcast_to(arms, (1, self.response.rows, len(arms)))
        prices = every.transpose(2, 0, 1)
        slack = layout.SLACK * prices
        allowed = (self.low - slack <= prices) & (prices <= self.high + slack)
        allowed = allowed[:, 0] & np.isin(arms, self.offers or arms)[:, None]

        def earned(index: Floats, moved: Floats) -> Floats:
            sold = self.quantities(index + np.moveaxis(moved, -1, 0))
            found = np.sum(self.earns @ (prices - self.cost) * sold, axis=1)
            return np.where(allowed & ~np.isnan(found), found, -np.inf)

        moved = self.response.moved(self.start, every)[0]
        worth = earned(self.index[0], moved)
        chosen, most = worth.argmax(axis=0), worth.max(axis=0)
        index = self.index[0] + moved[:, np.arange(len(chosen)), chosen]
        hopes = earned(index, ends(self.response.moved(arms[chosen][None], every))[2])
        rivals = np.where((hopes >= most) | (worth == most), arms[:, None], np.nan)
        found = np.array([arms[chosen], np.fmin.reduce(rivals), np.fmax.reduce(rivals)])
        return np.where(most > -np.inf, found, np.nan)[:, None]
