"""The checks that do not depend on the estimator: nuisance fit, balance and sensitivity."""

import math
from dataclasses import replace

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.errors import Notice, notice
from engine.core.resample import some_rows
from engine.core.sampling import Json, Sampling, number
from engine.designs.design import Design
from engine.evidence.projection import linear_terms
from engine.table.wording import quoted

# A standardised difference or correlation that counts as imbalance.
_IMBALANCE = 0.25
# How many covariates are listed: those that are worst after adjustment.
_LISTED = 20


def check_design(design: Design, most: int) -> tuple[Json, list[Notice]]:
    """Balance is measured on `most` rows at most."""
    sample = design.sample
    everyone = sample.sampling
    names = [{"treatment": name} for name in sample.effect_names]
    outcome, treatment = design.unexplained()

    def explained(values: Floats, residual: Floats) -> Json:
        spread = everyone.share @ (values - everyone.share @ values) ** 2
        error = everyone.share @ residual**2
        return {"r_squared": number(1 - error / spread), "rmse": number(error**0.5)}

    fits = zip(names, sample.treatment.T, treatment.T, strict=True)
    found: Json = {
        "nuisance_fit": {
            "outcome": explained(sample.outcome, outcome),
            "treatments": [name | explained(values, left) for name, values, left in fits],
        }
    }
    if sample.arm is None:
        found["treatment_range"] = [
            name | {"minimum": float(values.min()), "maximum": float(values.max())}
            for name, values in zip(names, sample.treatment.T, strict=True)
        ]
    if levels := design.fitter.levels:
        left = (explained(own, levels.within(own))["r_squared"] for own in sample.treatment.T)
        found["fixed_effects"] = {
            "absorbed": [
                {"columns": list(e.columns), "levels": e.levels} for e in sample.fixed_effects
            ],
            "treatments": [n | {"variance_left": 1 - v} for n, v in zip(names, left, strict=True)],
        }
    if sample.period is not None:
        found["sensitivity"] = []
    elif sample.instrument is None:
        own = design.residuals
        values = robustness(own.outcome, own.treatment, replace(everyone, weight=own.weight))
        found["sensitivity"] = [name | entry for name, entry in zip(names, values, strict=True)]
    elif sample.instruments is None:
        fit = explained(sample.instrument, design.residuals.variation[:, 0])
        found["nuisance_fit"]["instrument"] = fit
    rows = some_rows(np.arange(sample.rows), most, design.fitter.run.random("balance"))
    found["balance"], notices = _balance(design, rows)
    return found, notices


def _balance(design: Design, rows: Ints) -> tuple[Json, list[Notice]]:
    sample = design.sample
    sampling = sample.sampling.take(rows)
    share = sampling.share
    measure, before, after = design.contrasts(rows, share)
    names, terms = linear_terms(sample.covariates[rows], design.fitter.columns)
    report = _contrasts([name["feature"] for name in names], terms, share, before, after)
    # What chance alone gives a column, be it constant within clusters or not.
    by_unit = [np.bincount(sampling.units, np.abs(side)) for side in after.T]
    chance = max(np.sqrt(side @ side) for side in by_unit)
    notices = []
    if (report["worst_after"] or 0) > max(_IMBALANCE, 4 * chance):
        column = report["covariates"][0]["column"]
        message = (
            f"Even after adjustment, the treatment goes with {quoted(column)} "
            f"({report['worst_after']:.2f} standard deviations), so the estimates lean on the "
            "outcome model there."
        )
        notices.append(notice("imbalance", message, column=column))
    return {"measure": measure, **report}, notices


def _contrasts(
    names: list[str], terms: Floats, share: Floats, before: Floats, after: Floats
) -> Json:
    """Each covariate's largest contrast over its terms and the effects, in standard deviations."""
    centred = terms - share @ terms
    spread = np.sqrt(share @ centred**2)
    spread[spread <= 1e-12 * np.abs(terms[0])] = np.inf
    sizes = np.array([np.abs(side.T @ centred).max(axis=0) / spread for side in (before, after)])
    worst: dict[str, Floats] = {}
    for name, pair in zip(names, sizes.T, strict=True):
        worst[name] = np.maximum(worst.get(name, pair), pair)
    return {
        "worst_before": number(sizes[0].max(initial=0)),
        "worst_after": number(sizes[1].max(initial=0)),
        "covariates": [
            {"column": name, "before": number(pair[0]), "after": number(pair[1])}
            for name, pair in sorted(worst.items(), key=lambda item: -item[1][1])[:_LISTED]
        ],
    }


def robustness(outcome: Floats, treatment: Floats, sampling: Sampling) -> list[Json]:
    """Per effect, how strong an unobserved confounder must be to explain it away.

    A confounder that explains a share r of the residual variance of both treatment and outcome
    moves the partially linear coefficient by at most r / √(1 − r) × sd(outcome) / sd(treatment),
    with both deviations taken after every adjustment (Cinelli and Hazlett). The robustness value
    is the r at which that equals the coefficient.
    """
    weighted = treatment * sampling.share[:, None]
    inverse = np.linalg.pinv(weighted.T @ treatment)
    slopes = inverse @ (outcome @ weighted)
    left = outcome - treatment @ slopes
    found = []
    for effect, slope in enumerate(slopes):
        coefficient = sampling.interval(slope, left * (treatment @ inverse[effect])).json()
        unit = math.sqrt(sampling.share @ left**2 * inverse[effect, effect])
        nearest = max(coefficient["lower"] or 0, -(coefficient["upper"] or 0), 0)
        found.append(
            {
                "coefficient": coefficient,
                "robustness_value": _share_needed(abs(slope), unit),
                "robustness_value_interval": _share_needed(nearest, unit),
            }
        )
    return found


def _share_needed(bias: float, unit: float) -> float:
    return float(2 * bias / (bias + math.hypot(bias, 2 * unit))) if bias else 0.0
