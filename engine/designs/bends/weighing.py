"""Which shapes the data show, and their posterior, from the sums of one regression."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from engine.core.arrays import Floats
from engine.designs.bends.shapes import Shape

# A shape's variance in the data, in units of the noise in one coefficient: all equally likely.
_SIZES = np.geomspace(3, 1e7, 27)
# Against a line, and shared among the smooth shapes and again among the jumps: "very strong".
_ODDS = 30.0
# What a shape that was not found may still amount to: three standard errors.
_UNSEEN = 9.0
_MOST_CHANGES = 16
_MOST_ERRORS = 8


class Weighed(NamedTuple):
    # The variance of the prior of each shape that the data show, by its position.
    chosen: dict[int, float]
    # (columns, 1 + k): the coefficients, then components of their error.
    blend: Floats


@dataclass(frozen=True)
class Sums:
    """Of columns Φ, noise e and weights W: Φ'WΦ, Φ'We, and estimates of the latter's variance."""

    gram: Floats
    products: Floats
    spreads: list[Floats]

    def weigh(self, smooth: list[Shape], jumps: list[Shape]) -> Weighed:
        priors = [self._unit(shape.prior) for shape in smooth + jumps]
        # Any one estimate may be too small by chance, and a false bend is the worse fault.
        noise = np.array([max(np.sum(p * (v @ p)) for v in self.spreads) for p in priors])
        # A shape that moves no row has no noise of its own, and may still lend others its scale.
        noise = np.where(noise > 0, noise, noise.max()) + 1e-300
        chosen: dict[int, float] = {}
        for _ in range(_MOST_CHANGES):
            found = self._evidence(priors, noise, chosen)
            # Once the response is known to bend, another smooth shape needs no more than even odds.
            bent = [
                any(k < len(smooth) for k in chosen.keys() - {own}) for own in range(len(smooth))
            ]
            odds = [1 if known else _ODDS * len(smooth) for known in bent] + [
                _ODDS * len(jumps)
            ] * len(jumps)
            gains, sizes = found[:, 0] - np.log(odds), found[:, 1]
            chosen = {k: sizes[k] for k in chosen}
            worst = min(chosen, key=gains.__getitem__, default=None)
            best = max(set(range(len(priors))) - chosen.keys(), key=gains.__getitem__, default=None)
            if worst is not None and gains[worst] < 0:
                del chosen[worst]
            elif best is not None and gains[best] > 0:
                chosen[best] = sizes[best]
            else:
                break
        return Weighed(chosen, self._posterior(priors, noise, chosen, len(smooth)))

    def _unit(self, prior: Floats) -> Floats:
        size = np.sum(prior * (self.gram @ prior))
        return (
            prior / np.sqrt(size) if size > 1e-9 * np.trace(self.gram) / len(prior) else 0 * prior
        )

    def _fit(
        self, priors: list[Floats], sizes: dict[int, float], noise: float
    ) -> tuple[Floats, Floats]:
        """The posterior's mean is first @ products, and the second is a root of its covariance."""
        prior = np.hstack(
            [np.empty((len(self.gram), 0)), *(priors[k] * np.sqrt(v) for k, v in sizes.items())]
        )
        values, axes = np.linalg.eigh(prior.T @ self.gram @ prior / noise)
        root = prior @ axes / np.sqrt(1 + values.clip(0))
        return root @ root.T / noise, root

    def _evidence(self, priors: list[Floats], noise: Floats, chosen: dict[int, float]) -> Floats:
        """Per shape, beside the other chosen ones: its log Bayes factor, and its likeliest size."""
        given, found = {}, np.empty((len(priors), 2))
        for own in (None, *chosen):
            others = {k: size for k, size in chosen.items() if k != own}
            taken = self.gram @ self._fit(priors, others, noise[list(others) or [0]].max())[0]
            given[own] = self.gram - taken @ self.gram, self.products - taken @ self.products
        for own, prior in enumerate(priors):
            gram, products = given.get(own, given[None])
            values, axes = np.linalg.eigh(prior.T @ gram @ prior)
            grown = 1 + np.outer(_SIZES, values.clip(0))
            squares = (products @ prior @ axes) ** 2 / noise[own]
            fits = np.sum(_SIZES[:, None] * squares / grown - np.log(grown), axis=1) / 2
            found[own] = logsumexp(fits) - np.log(len(_SIZES)), _SIZES[fits.argmax()] * noise[own]
        return found

    def _posterior(
        self, priors: list[Floats], noise: Floats, chosen: dict[int, float], smooth: int
    ) -> Floats:
        """Its error also spans the bends that the data neither show nor rule out."""
        scale = noise[list(chosen) or [0]].max()
        mean = self._fit(priors, chosen, scale)[0] @ self.products
        wide = {k: _UNSEEN * noise[k] for k in range(smooth)}
        solver, root = self._fit(
            priors, wide | {k: max(v, wide.get(k, 0)) for k, v in chosen.items()}, scale
        )
        errors = np.c_[root, solver @ self.products - mean]
        # The components that move the rows most. The rest hardly move them at all.
        axes = np.linalg.eigh(errors.T @ self.gram @ errors)[1][:, ::-1]
        return np.c_[mean, errors @ axes[:, : _MOST_ERRORS + len(chosen)]]
