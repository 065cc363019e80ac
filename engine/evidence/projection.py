"""The best linear projection of the effect: least squares of doubly robust scores on terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from engine.core.arrays import Floats
from engine.core.sampling import UNKNOWN, Interval, Json, Sampling, number
from engine.learners.gram import independent
from engine.table.feature import Feature

# Labels of one feature that get a term of their own, the commonest first.
LABELS = 10
# A label or a gap seen in fewer rows has no usable standard error.
LEAST_ROWS = 10


def linear_terms(features: Floats, described: Sequence[Feature]) -> tuple[list[Json], Floats]:
    """Numbers as they are, and indicators of labels (against the commonest) and of gaps."""
    names: list[Json] = []
    columns = []
    for feature, values in zip(described, features.T, strict=True):
        gaps = np.isnan(values)
        flags: list[tuple[Json, np.ndarray]] = []
        if feature.labels is None:
            names.append({"feature": feature.name})
            columns.append(np.where(gaps, feature.median or 0.0, values))
        else:
            shown = feature.labels[:LABELS]
            flags += [
                ({"label": feature.label(code)}, values == code) for code in range(1, len(shown))
            ]
            flags.append(({"other_labels": True}, values >= len(shown)))
        for name, flag in [*flags, ({"missing": True}, gaps)]:
            if flag.sum() >= LEAST_ROWS:
                names.append({"feature": feature.name, **name})
                columns.append(flag)
    return names, np.array(columns, np.float64).reshape(-1, len(features)).T


@dataclass(frozen=True)
class Projection:
    sampling: Sampling
    # The terms that are not linear functions of earlier ones, and their means.
    kept: list[int]
    means: Floats
    width: int
    # (rows, kept): centred, orthonormal under the weights, and the map to the terms' own units.
    basis: Floats
    to_terms: Floats

    @classmethod
    def onto(cls, terms: Floats, sampling: Sampling) -> "Projection":
        means = sampling.share @ terms
        centred = terms - means
        gram = centred.T @ (centred * sampling.share[:, None])
        # Centring a constant leaves rounding error, which must not pass for variation.
        kept = independent(gram, floor=1e-10 * np.diag(gram) + (1e-12 * means) ** 2)
        scale = np.sqrt(np.diag(gram)[kept])
        root = np.linalg.cholesky(gram[np.ix_(kept, kept)] / np.outer(scale, scale))
        to_terms = np.linalg.inv(root).T / scale[:, None]
        basis = (centred if len(kept) == len(means) else centred[:, kept]) @ to_terms
        return cls(sampling, kept, means[kept], len(means), basis, to_terms)

    def coefficients(self, scores: Floats) -> list[Json]:
        """The intercept, then each term's slope, with leverage-corrected (HC3) errors."""
        sampling, basis = self.sampling, self.basis
        average = sampling.share @ scores
        rotated = (sampling.share * (scores - average)) @ basis
        leverage = sampling.share * (1 + np.einsum("ij,ij->i", basis, basis))
        residual = (scores - average - basis @ rotated) / np.maximum(1 - leverage, 0.01)
        spread = sampling.covariance(np.column_stack([residual, basis * residual[:, None]]))
        back = np.eye(len(self.kept) + 1)
        back[0, 1:], back[1:, 1:] = -self.means @ self.to_terms, self.to_terms
        errors = np.sqrt(np.einsum("ij,jk,ik->i", back, spread, back).clip(0))
        found = [dict(UNKNOWN) for _ in range(self.width + 1)]
        places = [0, *(term + 1 for term in self.kept)]
        for place, value, error in zip(places, back @ [average, *rotated], errors, strict=True):
            found[place] = Interval(value, error, sampling.dof, sampling.level).json()
        return found

    def flat_p_value(self, scores: Floats) -> float | None:
        """The score test that every slope is 0.

        Its variance is taken under that hypothesis, which keeps its size with rare labels,
        heavy-tailed scores and few clusters, where a Wald test rejects far too often.
        """
        if not self.kept or self.sampling.dof < 1:
            return None
        influence = self.basis * (scores - self.sampling.share @ scores)[:, None]
        sizes, axes = np.linalg.eigh(self.sampling.covariance(influence, pooled=False))
        usable = sizes > 1e-9 * sizes[-1]
        if not usable.any():
            return None
        along = (self.sampling.share @ influence) @ axes[:, usable]
        return number(chdtrc(usable.sum(), (along**2 / sizes[usable]).sum()))
