"""How a response departs from a line in the dose, with the error of that.

With t the dose, u the row's usual dose and δ its slope less the mean slope, the departure is
a(t) + b(t − u) + δ·c(t − u) + δ²·d(t − u) − s(u)·(t − u). The last term takes out the mean slope of
the others, so that a model's effect stays the mean slope. Each function is a table, read between
its knots and straight on beyond them. Column 0 is the estimate, and the others' squares add up to
its variance.

Beyond the doses that such rows had, either the last slope or the mean slope may go on. The estimate
is the lower of the two, so that no gain rests on the end of a curve, and the gap counts as error.
"""

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.kernel import inlined, kernel
from engine.model.inputs import Widths
from engine.model.parts import expect, part, require

FUNCTIONS = 5


@part
class Curve:
    # The functions, one after another.
    knots: Floats
    table: Floats
    starts: Ints
    # The least, the mean and the greatest slope in training.
    slopes: Floats
    # The doses, in original units, on either side of each jump.
    edges: Floats

    def tilt(self, slope: Floats) -> Floats:
        """δ, in quarters of the slopes' range."""
        low, mean, high = self.slopes
        return (np.minimum(np.maximum(slope, low), high) - mean) * (
            4 / (high - low) if high > low else 0
        )

    def between(
        self, start: Floats, end: Floats, usual: Floats, slope: Floats, seen: Floats | None = None
    ) -> Floats:
        """The departure's change and its variance, from a dose per row to each of (rows, doses).

        `seen` has each row's least and greatest known dose.
        """
        rows = np.empty((5, len(start)))
        rows[0], rows[1], rows[2] = start, usual, self.tilt(slope)
        rows[3:] = [[-np.inf], [np.inf]] if seen is None else seen
        return _between(
            self.knots, self.table, self.starts, rows, np.array(end, np.float64, order="C")
        )

    def check(self, widths: Widths) -> None:
        expect(self.knots, np.float64, None)
        expect(self.table, np.float64, len(self.knots), None)
        expect(self.starts, np.int64, FUNCTIONS + 1)
        expect(self.slopes, np.float64, 3)
        expect(self.edges, np.float64, None)
        ends = self.starts[0] == 0 and self.starts[-1] == len(self.knots)
        require(ends and np.diff(self.starts).min() > 1 and self.table.shape[1], "a bad curve")


def departures(curve: Curve, dose: Floats, usual: Floats, slope: Floats) -> Floats:
    """(rows, columns): every column at each row's dose."""
    dose, usual = (np.array(each, np.float64) for each in (dose, usual))
    return _departures(curve.knots, curve.table, curve.starts, dose, usual, curve.tilt(slope))


def straight() -> Curve:
    knots, starts = np.arange(2.0 * FUNCTIONS), 2 * np.arange(FUNCTIONS + 1)
    return Curve(knots, np.zeros((len(knots), 1)), starts, np.zeros(3), np.empty(0))


def packed(curves: list[Curve | None]) -> tuple[Floats, Floats, Ints, Floats]:
    """Their estimates one after another: knots, a table, each one's starts, and edges."""
    own = [each or straight() for each in curves]
    knots, table, edges = (
        np.concatenate([np.empty(0), *parts])
        for parts in ([c.knots for c in own], [c.table[:, 0] for c in own], [c.edges for c in own])
    )
    firsts = np.cumsum([0, *(len(each.knots) for each in own)])[:-1, None]
    starts = np.array([each.starts for each in own], np.int64).reshape(-1, FUNCTIONS + 1) + firsts
    return knots, table.reshape(-1, 1), starts, edges


@inlined
def _read(
    knots: Floats, table: Floats, low: int, stop: int, at: float, by: float, out: Floats
) -> None:
    high = stop - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if knots[middle] <= at else (low, middle)
    share = (at - knots[low]) / (knots[high] - knots[low])
    for column in range(len(out)):
        out[column] += by * (
            table[low, column] + share * (table[high, column] - table[low, column])
        )


@inlined
def _add(
    knots: Floats, table: Floats, starts: Ints, dose: float, usual: float, tilt: float, out: Floats
) -> None:
    """Add the departure to `out`, for as many columns as that has."""
    _read(knots, table, starts[0], starts[1], dose, 1.0, out)
    _read(knots, table, starts[1], starts[2], dose - usual, 1.0, out)
    _read(knots, table, starts[2], starts[3], dose - usual, tilt, out)
    _read(knots, table, starts[3], starts[4], dose - usual, tilt * tilt, out)
    _read(knots, table, starts[4], starts[5], usual, usual - dose, out)


@kernel
def _departures(
    knots: Floats, table: Floats, starts: Ints, dose: Floats, usual: Floats, tilt: Floats
) -> Floats:
    found = np.zeros((len(dose), table.shape[1]))
    for row in range(len(dose)):
        _add(knots, table, starts, dose[row], usual[row], tilt[row], found[row])
    return found


@inlined
def departure(
    knots: Floats,
    table: Floats,
    starts: Ints,
    dose: float,
    row: tuple[float, float, float, float],
    out: Floats,
) -> float:
    """Fill `out` for a row's usual dose, tilt and known range. Gives the gap beyond that range."""
    usual, tilt, low, high = row
    edge, held = min(max(dose, low), high), 0.0
    for at in range(1 + (edge != dose)):
        held = out[0]
        for column in range(len(out)):
            out[column] = 0.0
        _add(knots, table, starts, dose if at else edge, usual, tilt, out)
    gap = max(out[0] - held, 0.0) if edge != dose else 0.0
    out[0] -= gap
    return gap


@kernel
def _between(knots: Floats, table: Floats, starts: Ints, rows: Floats, end: Floats) -> Floats:
    found, (before, after) = np.zeros((2, len(end), end.shape[1])), np.zeros((2, table.shape[1]))
    for at in range(len(end)):
        row = rows[1, at], rows[2, at], rows[3, at], rows[4, at]
        first = departure(knots, table, starts, rows[0, at], row, before)
        for place in range(end.shape[1]):
            gap = departure(knots, table, starts, end[at, place], row, after) - first
            found[0, at, place], found[1, at, place] = after[0] - before[0], gap**2
            for column in range(1, len(after)):
                found[1, at, place] += (after[column] - before[column]) ** 2
    return found
