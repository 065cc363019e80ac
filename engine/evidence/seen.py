"""Which rows a model has seen, so that it is never judged on them.

An id settles the matter. Without one, a row is known by its values, and where those are coarse
two customers may look the same by chance. How often is estimated from the training rows
themselves (Good and Turing): a new row matches one that was seen once with probability 2 N₂ / n,
where N₂ counts the values seen exactly twice among n rows. Only matches far beyond that are held
against a dataset.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from engine.core.arrays import Bools, Floats, Ints
from engine.designs.sample.sample import Sample
from engine.table.hashing import Hashes, hash_ids, hash_rows


def _content(sample: Sample) -> tuple[Floats, ...]:
    return sample.covariates, sample.treatment, sample.outcome[:, None]


@dataclass(frozen=True)
class Seen:
    # Sorted, one per training row. `ids` is empty without an id column.
    contents: Hashes
    ids: Hashes
    # How many pairs of training rows would match if the columns were independent.
    chance_pairs: float

    @classmethod
    def of(cls, sample: Sample, ids: pl.Series | None) -> "Seen":
        pairs = sample.rows**2 / 2
        for values in np.hstack([block[:2000] for block in _content(sample)]).T:
            counts = np.unique(values, return_counts=True)[1]
            pairs *= float(counts @ (counts - 1) + 2) / len(values) ** 2
        return cls(
            np.sort(hash_rows(*_content(sample))),
            np.sort(hash_ids(pl.Series() if ids is None else ids)),
            float(pairs),
        )

    def among(self, sample: Sample, ids: pl.Series | None = None) -> Bools:
        """The sample's rows that were trained on."""
        seen = np.zeros(sample.rows, bool)
        if ids is not None:
            seen = _matches(self.ids, hash_ids(ids))[0] > 0
        seen[~seen] = self._by_content(hash_rows(*_content(sample))[~seen])
        return seen

    def _by_content(self, hashes: Hashes) -> Bools:
        """As many copies of each row as training had, or none if chance explains the matches.

        Further copies are other customers: leaving those out too would select on the outcome.
        """
        copies, earlier = _matches(self.contents, hashes)
        if not copies.any():
            return copies > 0
        values, counts = np.unique(self.contents, return_counts=True)
        # Columns that depend on one another make twins likelier than `chance_pairs` says.
        twins = np.count_nonzero(counts == 2) + min(100 * self.chance_pairs, 1.0)
        scale = 2 * len(hashes) / len(self.contents)
        allowed = twins * scale + 6 * math.sqrt(twins * scale * (1 + scale))
        suspect = bool(np.count_nonzero(copies == 1) > allowed)
        if not suspect and len(hashes) == len(self.contents) and len(values) > 4:
            suspect = np.array_equal(np.sort(hashes), self.contents)
        return (earlier < copies) & suspect


def _matches(known: Hashes, hashes: Hashes) -> tuple[Ints, Ints]:
    """Per hash: its copies among the known ones, and those that come before it here."""
    # Searching in order keeps the look-ups in the processor's cache.
    order = np.argsort(hashes)
    ordered, (copies, earlier) = hashes[order], np.empty((2, len(hashes)), np.int64)
    copies[order] = np.searchsorted(known, ordered, "right") - np.searchsorted(known, ordered)
    earlier[order] = np.arange(len(hashes)) - np.searchsorted(ordered, ordered)
    return copies, earlier
