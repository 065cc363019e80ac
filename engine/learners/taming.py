"""Numbers as the default learners see them: no stray value, long tail or rare flag has leverage."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from engine.core.arrays import Floats

# A term of fewer rows would mostly fit their noise.
LEAST_ROWS = 5
# Evenly spread values correlate 0.98 with their normal scores, and exponential ones 0.92.
_SKEWED = 0.95
# A normal column spans about this many standard deviations. No column is scaled to span more.
_WIDEST = 8.0


class View(NamedTuple):
    """See `Terms`."""

    mean: float
    spread: float
    low: float
    high: float
    origin: float = 0.0
    width: float = 0.0

    def __call__(self, values: Floats) -> Floats:
        values = values.clip(self.low, self.high)
        if self.width:
            values = np.arcsinh((values - self.origin) / self.width)
        return (values - self.mean) / self.spread


def tame(ordered: Floats) -> list[View]:
    """Of sorted values: a skewed column's logarithm and then the column itself, or that alone."""
    warp = _warp(ordered[np.arange(1, 100) * len(ordered) // 100])
    views = [_bounded(ordered, *each) for each in ([warp] if warp else []) + [(0.0, 0.0)]]
    return [view for view in views if view.high > view.low]


def _warp(percentiles: Floats) -> tuple[float, float] | None:
    """The origin and width that make a skewed column most nearly normal."""
    distinct, counts = np.unique(percentiles, return_counts=True)
    if len(distinct) < 4:
        return None
    scores = ndtri(np.repeat(counts.cumsum() - counts / 2, counts) / len(percentiles))
    if np.corrcoef(percentiles, scores)[0, 1] > _SKEWED:
        return None
    tried = [
        (origin, width)
        for origin in percentiles[[0, len(percentiles) // 2, -1]]
        for width in np.geomspace(np.sort(np.abs(distinct - origin))[1], np.ptp(distinct), 6)
    ]
    warped = [np.arcsinh((percentiles - origin) / width) for origin, width in tried]
    return tried[np.argmax(np.corrcoef(scores, warped)[0, 1:])]


def _bounded(ordered: Floats, origin: float, width: float) -> View:
    """It ends half the bulk's range beyond the bulk or, if that is one value, with enough rows."""
    values = View(0.0, 1.0, -np.inf, np.inf, origin, width)(ordered)
    ends = np.array([LEAST_ROWS - 1, -LEAST_ROWS]).clip(-len(values), len(values) - 1)
    low, high = values[[len(values) // 100, -1 - len(values) // 100]]
    if reach := (high - low) / 2:
        ends = np.flatnonzero((values >= low - reach) & (values <= high + reach))[[0, -1]]
    values = values.clip(*values[ends])
    spread = max(values.std(), np.ptp(values) / (_WIDEST if reach else 2))
    return View(values.mean(), spread or 1.0, ordered[ends[0]], ordered[ends[1]], origin, width)
