"""How well a priority finds the rows with large effects.

With u the share of rows ranked above a row, TOC(q) = E[Γ | u ≤ q] − E[Γ] for doubly robust scores
Γ. AUTOC is ∫ TOC(q) dq and the Qini coefficient ∫ q TOC(q) dq (the rank-weighted average
treatment effects of Yadlowsky et al.). Tied rows are taken in equal parts, so the order of the
rows never matters and a constant priority scores exactly 0.
"""

import numpy as np
from scipy.special import xlogy

from engine.core.arrays import Floats
from engine.core.sampling import Json, Sampling

SHARES = np.arange(1, 21) / 20
# As `Sampling.interval` takes it: the estimate, each row's influence, and its score's loading.
Area = tuple[float, Floats, Floats]


class Ranking:
    """Rows in falling order of priority, as blocks of ties."""

    def __init__(self, priority: Floats, scores: Floats, sampling: Sampling) -> None:
        self.sampling = sampling
        self.average = float(sampling.share @ scores)
        self.scores = scores - self.average
        self.block = np.unique(-priority, return_inverse=True)[1]
        self.mass = np.bincount(self.block, sampling.share)
        totals = np.bincount(self.block, sampling.share * self.scores)
        self.block_score = totals / self.mass
        # The share of rows, and their centred scores' sum, up to each block's edge.
        self.edges = np.concatenate([[0.0], np.cumsum(self.mass)[:-1], [1.0]])
        self.gains = np.concatenate([[0.0], np.cumsum(totals)[:-1], [0.0]])

    def autoc(self) -> Area:
        inner = self.edges[1:-1]
        return self._area(-xlogy(self.edges, self.edges), -np.log(inner) - 1)

    def qini(self) -> Area:
        return self._area(self.edges * (1 - self.edges) / 2, 0.5 - self.edges[1:-1])

    def _area(self, integral: Floats, slope: Floats) -> Area:
        """Σ over blocks of mean score × the rise of G, given G and G′ at the edges.

        A row moves the sum through its own block's mean, and by pushing every later edge along.
        """
        rise = np.diff(integral)
        steps = -slope * np.diff(self.block_score)
        pushed = np.append(np.cumsum(steps[::-1])[::-1], 0.0)
        loading = (rise / self.mass)[self.block]
        own = loading * (self.scores - self.block_score[self.block])
        return float(rise @ self.block_score), own + pushed[self.block], loading

    def curves(self) -> Json:
        """At each share treated: TOC, and the gain per row over treating that share at random."""
        gains = np.interp(SHARES, self.edges, self.gains)
        # The effect at the margin, smoothed: the error of the cut-off itself moves such rows.
        above, below = (np.interp(SHARES + step, self.edges, self.gains) for step in (-0.05, 0.05))
        # How many blocks each share takes, the last of them in part.
        taken = np.interp(SHARES, self.edges, np.arange(len(self.edges)))
        points, block = [], self.block.astype(np.float64)
        for share, gain, margin, blocks in zip(
            SHARES, gains, (below - above) / 0.1, taken, strict=True
        ):
            loading = blocks - block
            loading.clip(0, 1, out=loading)
            loading -= share
            points.append(
                self.sampling.interval(gain, loading * (self.scores - margin), loading).json()
            )
        keys = ("estimate", "std_error", "lower", "upper")
        qini = {key: [point[key] for point in points] for key in keys}
        toc = {
            key: [v if v is None else v / q for v, q in zip(values, SHARES.tolist(), strict=True)]
            for key, values in qini.items()
        }
        return {"share": SHARES.tolist(), "average_effect": self.average, "toc": toc, "qini": qini}

    def areas(self) -> Json:
        return {
            "autoc": self.sampling.interval(*self.autoc()).json(),
            "qini": self.sampling.interval(*self.qini()).json(),
        }
