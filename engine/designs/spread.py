"""How much of a continuous treatment is left to vary in each row, given all that is adjusted for.

It is learnt in logs, since one kind of row may have a thousandth of another's variance.
"""

from dataclasses import replace

import numpy as np
from scipy.special import digamma, polygamma

from engine.core.arrays import Bools, Floats
from engine.designs.fitter import Fitter
from engine.designs.sample.fixed_effects import FixedEffect, finest
from engine.designs.support import THIN_DOSE
from engine.learners.task import Task

# Of the mean variance. All that lies well below the thin ones is alike.
_FLOOR = THIN_DOSE / 10
# Standard errors by which variances must differ. Weights that follow noise only add error.
_CLEARLY = 3.0
# A level of a few rows may show next to no variance by luck. It counts as showing at least this
# share of its likely one, or its noise would swamp the other levels.
_UNLUCKY = 0.1
# A band's mean square is then good to a tenth.
_BAND_ROWS, _MOST_BANDS = 200, 20


def relative_variance(fitter: Fitter, squares: Floats, treatment: Floats) -> Floats:
    """E[squares | covariates, levels] over its mean, and exactly 1 unless it clearly varies.

    It is 0 in a level whose `treatment` never moves: any residual there is made of other levels'.
    """
    effects, still = finest(fitter.sample.fixed_effects), np.zeros(len(squares), bool)
    for effect in fitter.sample.fixed_effects:
        still |= effect.still(treatment)
    if still.all():
        return np.zeros(len(squares))
    squares = squares / np.average(squares, weights=fitter.sample.weight * ~still)
    found = _by_covariates(fitter, squares, ~still)
    for effect in effects:
        found *= _by_level(effect, squares / found, ~still)
    return found * ~still


def clearly_leads(fitter: Fitter, task: Task, predicted: Floats) -> bool:
    """Whether out-of-fold predictions go with the target."""
    sampling = replace(fitter.sample.sampling, weight=task.weight).cross_fitted()
    lead = task.within_folds(predicted)
    gain, error, *_ = sampling.ratio(lead * (task.target - task.mean))
    return gain > _CLEARLY * error and lead.std() > 1e-9


def _by_covariates(fitter: Fitter, squares: Floats, moving: Bools) -> Floats:
    if not fitter.sample.covariates.size:
        return np.ones(len(squares))
    task = fitter.task(np.log(squares + _FLOOR), moving.astype(float))
    logs = fitter.out_of_fold(fitter.learn(fitter.learners.treatment, task))[:, 0]
    if not clearly_leads(fitter, task, logs):
        return np.ones(len(squares))
    lead = task.within_folds(logs)
    # A mean log is not the log of the mean, and a learner shrinks. Bands of it mend both.
    count = int(np.clip(moving.sum() // _BAND_ROWS, 2, _MOST_BANDS))
    band = np.searchsorted(np.quantile(lead[moving], np.arange(1, count) / count), lead)
    ratios = squares / np.exp(lead)
    factor = np.bincount(band, task.weight * ratios) / np.bincount(band, task.weight).clip(1e-300)
    return np.maximum(np.exp(lead) * factor[band], _FLOOR)


def _by_level(effect: FixedEffect, ratios: Floats, moving: Bools) -> Floats | float:
    """Each level's mean ratio, if the levels differ by more than chance.

    Shrinking the means would leave part of the weighting in. So the shrunken ones are only a floor.
    """
    sizes = np.bincount(effect.codes, moving)
    if np.count_nonzero(seen := sizes > 1) < 2:
        return 1.0
    means = np.bincount(effect.codes, ratios * moving) / sizes.clip(1) + _FLOOR
    # A level's mean is about a χ², with fewer degrees of freedom under heavier tails than normal.
    tails = np.mean((ratios / means[effect.codes] - 1)[moving] ** 2) / 2
    half = (sizes.clip(2) - 1) / max(tails, 1) / 2
    logs, noise = np.log(means) - digamma(half) + np.log(half), polygamma(1, half)
    logs -= np.average(logs, weights=seen / noise)
    # Logs show a few levels of low variance, and the means themselves a few of high variance.
    excess = seen * (logs**2 / noise - 1)
    scaled = means * sizes / (sizes - 1).clip(1)
    plain = seen * ((scaled / np.average(scaled, weights=seen * half) - 1) ** 2 * half - 1)
    tests = (excess, 2 + polygamma(3, half) / noise**2), (plain, 2 + 6 / half)
    if all(found.sum() < _CLEARLY * np.sqrt(seen @ variance) for found, variance in tests):
        return 1.0
    between = max(excess.sum(), 0) / np.sum(seen / noise)
    likely = np.exp(logs * between / (between + noise))
    likely /= np.average(likely, weights=sizes)
    return np.where(seen, np.maximum(means, _UNLUCKY * likely), 1.0)[effect.codes]
