"""Several instruments: two-stage least squares on residuals, and its two tests."""

import numpy as np
from scipy.special import chdtrc

from engine.core.arrays import Floats
from engine.core.errors import InputError
from engine.core.sampling import Sampling, number
from engine.designs.residuals import Residuals


def blended(instruments: Floats, treatment: Floats, weight: Floats) -> Floats:
    """(rows, effects): what the instruments foretell of each treatment and of no other."""
    axes = _orthonormal(instruments, weight)
    foretold = axes @ (axes.T * weight @ treatment)
    if _orthonormal(foretold, weight).shape[1] < treatment.shape[1]:
        message = "The instruments repeat one another, or cannot tell the treatments apart."
        raise InputError("invalid_instrument", f"{message} Each treatment needs one of its own.")
    return Residuals(treatment[:, 0], foretold, weight).variation


def joint_f(instruments: Floats, residuals: Residuals, sampling: Sampling) -> float:
    """The least over the treatments of the effective F (Montiel Olea and Pflueger 2013).

    It is the usual F where errors are alike. Each treatment is taken less what the instruments move
    through the others (Sanderson and Windmeijer 2016).
    """
    axes, treatment = _orthonormal(instruments, sampling.share), residuals.treatment
    slopes = axes.T * sampling.share @ treatment
    inverse, count, found = np.linalg.inv(slopes.T @ slopes), axes.shape[1], []
    for blend in (inverse / np.diag(inverse)).T:
        left = (treatment - axes @ slopes) @ blend
        noise = np.trace(sampling.covariance(axes * left[:, None], pooled=False))
        # Fitting the slopes took their share of the noise.
        noise *= (count - len(blend) + 1) / count / max(1 - count / sampling.rows, 1e-9)
        found.append(np.sum((slopes @ blend) ** 2) / (noise + 1e-300))
    return float(min(found))


def overidentification(
    instruments: Floats, residuals: Residuals, sampling: Sampling
) -> float | None:
    """The robust score test that the noise goes with no instrument (Wooldridge 1995)."""
    axes, used = (_orthonormal(z, sampling.share) for z in (instruments, residuals.variation))
    spare = axes @ np.linalg.svd(axes.T * sampling.share @ used)[0][:, used.shape[1] :]
    if not 0 < spare.shape[1] < sampling.dof:
        return None
    products = spare * residuals.noise(residuals.constant)[:, None]
    means, spread = sampling.share @ products, sampling.covariance(products, pooled=False)
    return number(chdtrc(len(means), means @ np.linalg.lstsq(spread, means)[0]))


def _orthonormal(columns: Floats, weight: Floats) -> Floats:
    """A basis of their span under the weights."""
    scaled = columns / np.sqrt(weight @ columns**2 + 1e-300)
    sizes, axes = np.linalg.eigh(scaled.T * weight @ scaled)
    return scaled @ (axes[:, sizes > 1e-9] / np.sqrt(sizes[sizes > 1e-9]))
