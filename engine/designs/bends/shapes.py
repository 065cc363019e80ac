"""The bends and jumps that are tried, as tables of the form of `engine.model.curve`."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from engine.core.arrays import Floats
from engine.model.curve import FUNCTIONS, Curve

# Reading a parabola between so many knots is off by a ten-thousandth of its height.
_KNOTS = 101
_PIECES = 10
# Between the curvatures of neighbouring pieces: it takes about half the range to forget one.
_PERSISTENCE = 0.85
_MOST_JUMPS = 48
# On either side of a jump.
_LEAST_ROWS = 30
# Of a dose: far above the rounding of its log, and far below a cent.
_HAIR = 1e-7
# Two powers of a dose's distance from the usual one, times each of 1, δ and δ².
OWN_COLUMNS = 6


class Shape(NamedTuple):
    name: str
    # (columns, k): the shape as k independent normals.
    prior: Floats


@dataclass(frozen=True)
class Shapes:
    """The columns are the pieces of a bend in the dose, then the jumps, then `OWN_COLUMNS`."""

    doses: Floats
    by_dose: Floats
    offsets: Floats
    # The distance from the usual dose, squared and cubed.
    by_offset: Floats
    smooth: list[Shape]
    jumps: list[Shape]
    # Per jump, the last dose below it and the first above, in original units.
    edges: Floats

    @classmethod
    def of(cls, dose: Floats, offset: Floats, is_log: bool) -> Self:
        ordered, spread = np.sort(dose), offset.std()
        edges = _round_doses(np.exp(ordered) if is_log else ordered)
        cuts = (edges[:, 1] - _HAIR * np.abs(edges[:, 1]))[:, None] * [1 - _HAIR, 1]
        cuts = np.sort(np.log(cuts) if is_log else cuts)
        doses = np.unique(np.r_[_knots(ordered), cuts.ravel()])
        ends = np.unique(np.quantile(ordered, np.linspace(0.002, 0.998, _PIECES + 1)))
        ends = ends if len(ends) > 1 else ordered[[0, -1]]
        pieces = _ramps(doses, ends) / spread
        offsets = _knots(np.sort(offset))
        # Neither has a mean slope.
        powers = (offsets[:, None] / spread) ** [2, 3] - np.outer(offsets / spread, [0, 3])
        count = len(ends) - 1
        columns = np.eye(count + len(cuts) + OWN_COLUMNS)
        apart = np.abs(np.subtract.outer(range(count), range(count)))
        # A wide piece holds few rows, and should not bend in proportion to its width.
        prior = np.sqrt(np.diff(ends) / spread)[:, None] * np.linalg.cholesky(_PERSISTENCE**apart)
        smooth = [
            Shape("bend", columns[:, :count] @ prior),
            Shape("parabola", columns[:, -6:-5]),
            Shape("twist", columns[:, -5:-4]),
            Shape("bend with the slope", columns[:, -4:-3]),
            Shape("other change with the slope", columns[:, -3:]),
        ]
        jumps = [Shape("jump", columns[:, [count + k]]) for k in range(len(cuts))]
        return cls(
            doses,
            np.c_[pieces, doses[:, None] >= cuts[:, 1]],
            offsets,
            powers,
            smooth,
            jumps,
            edges,
        )

    def tables(self, blend: Floats) -> list[tuple[Floats, Floats]]:
        """All but the last function of a curve, for (columns, k) coefficients."""
        return [
            (self.doses, self.by_dose @ blend[:-OWN_COLUMNS]),
            *((self.offsets, self.by_offset @ own) for own in np.split(blend[-OWN_COLUMNS:], 3)),
        ]


def curve_of(tables: list[tuple[Floats, Floats]], slopes: Floats, edges: Floats) -> Curve:
    """Without the last table, no slope is taken out."""
    tables = [*tables, (np.arange(2.0), np.zeros((2, tables[0][1].shape[1])))][:FUNCTIONS]
    knots, values = (np.concatenate(each) for each in zip(*tables, strict=True))
    starts = np.cumsum([0, *(len(own) for own, _ in tables)])
    return Curve(knots, np.ascontiguousarray(values), starts, slopes, edges)


def _knots(ordered: Floats) -> Floats:
    """Even, and again where the rows are. A few stray rows lie beyond them, on a straight line."""
    quantiles = np.quantile(ordered, np.linspace(0.001, 0.999, _KNOTS))
    low, high = quantiles[[0, -1]] if np.ptp(quantiles) else ordered[[0, -1]]
    steps = np.r_[(quantiles - low) / (high - low), np.linspace(0, 1, _KNOTS)]
    return low + (high - low) * np.unique(steps.round(4))


def _ramps(at: Floats, ends: Floats) -> Floats:
    """Per piece, the function whose slope rises evenly from 0 to 1 over it."""
    beyond = at[:, None] - ends[:-1]
    inside = beyond.clip(0, width := np.diff(ends))
    return inside**2 / (2 * width) + (beyond - width).clip(0)


def _round_doses(ordered: Floats) -> Floats:
    """(jumps, 2): the roundest doses that divide the rows in ways of their own, and a cent less.

    Where rows lie at a round dose itself, the jump may also come just after it.
    """
    found: dict[int, tuple[float, float]] = {}
    if len(ordered) < 2 * _LEAST_ROWS or (high := ordered[-_LEAST_ROWS]) <= 0:
        return np.empty((0, 2))
    low, top = max(ordered[_LEAST_ROWS - 1], high * 1e-4), int(np.floor(np.log10(high)))
    # One digit, then halves, then two digits, and so on, in every decade.
    for unit in (1, 0.5, 0.1, 0.05, 0.01):
        decades = [np.arange(1, 10, unit) * 10.0**power for power in range(top - 4, top + 1)]
        doses, more = np.concatenate(decades).round(8 - top), dict(found)
        for dose in doses[(doses > low) & (doses <= high * (1 + _HAIR))]:
            cent = min(0.01, dose / 100)
            for below, above in ((dose - cent, dose), (dose, dose + cent)):
                rows = int(np.searchsorted(ordered, above * (1 - _HAIR)))
                at_it = np.ptp(np.searchsorted(ordered, dose * np.array([1 - _HAIR, 1 + _HAIR])))
                if min(rows, len(ordered) - rows) >= _LEAST_ROWS and (
                    above == dose or at_it >= _LEAST_ROWS
                ):
                    more.setdefault(rows, (below, above))
        if len(more) > _MOST_JUMPS and found:
            break
        found = more
    return np.array(sorted(found.values())).reshape(-1, 2)
