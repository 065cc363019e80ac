"""The checks that do not depend on the estimator: nuisance fit, balance and sensitivity."""

import numpy as np

from engine.arrays import Floats, Ints
from engine.errors import Notice, notice
from engine.evaluation import balance
from engine.evaluation.projection import linear_terms
from engine.evaluation.sampling import Json, Sampling, number
from engine.evaluation.sensitivity import robustness
from engine.evaluation.support import some_rows
from engine.inference.scores import has_arm_scores
from engine.nuisance import Nuisances
from engine.sample.prepare import Prepared
from engine.table.wording import quoted

# A standardised difference or correlation that counts as imbalance.
_IMBALANCE = 0.25


def check_design(nuisances: Nuisances, prepared: Prepared, most: int) -> tuple[Json, list[Notice]]:
    """Balance is measured on `most` rows at most."""
    sample = nuisances.sample
    everyone = Sampling(sample.weight, sample.clusters)
    names = [{"treatment": name} for name in sample.effect_names]
    outcome, treatment = nuisances.outcome_residual, nuisances.treatment_residual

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
    if sample.instrument is None:
        values = robustness(outcome, treatment, everyone)
        found["sensitivity"] = [name | entry for name, entry in zip(names, values, strict=True)]
    else:
        fit = explained(sample.instrument, nuisances.instrument_residual)
        found["nuisance_fit"]["instrument"] = fit
    rows = some_rows(np.arange(sample.rows), most, nuisances.run.random("balance"))
    found["balance"], notices = _balance(nuisances, prepared, rows)
    return found, notices


def _balance(nuisances: Nuisances, prepared: Prepared, rows: Ints) -> tuple[Json, list[Notice]]:
    sample = nuisances.sample
    sampling = Sampling(sample.weight[rows], sample.clusters[rows])
    share = sampling.share
    if has_arm_scores(nuisances):
        measure, arms = "standardised_difference", nuisances.indicators[rows]
        before = balance.arm_contrasts(arms, share[:, None])
        after = balance.arm_contrasts(arms, share[:, None] / nuisances.propensity[rows])
    else:
        measure, assigned, left = "correlation", sample.treatment, nuisances.treatment_residual
        if sample.instrument is not None:
            assigned, left = sample.instrument[:, None], nuisances.instrument_residual[:, None]
        before, after = (balance.correlations(v[rows], share) for v in (assigned, left))
    names, terms = linear_terms(sample.covariates[rows], prepared.covariate_schema)
    report = balance.balance([name["feature"] for name in names], terms, share, before, after)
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
