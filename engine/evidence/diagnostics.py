"""The checks that come with every model, all from its out-of-fold rows."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.errors import Notice, notice
from engine.core.resample import some_rows
from engine.core.run import Run
from engine.core.sampling import Json, Sampling
from engine.designs.design import Design
from engine.evidence.calibration import calibration, heterogeneity
from engine.evidence.checks import check_design
from engine.evidence.importance import distribution, importance, profile
from engine.evidence.judgeable import LEAST_ROWS, supported_rows
from engine.evidence.projection import Projection, linear_terms
from engine.evidence.ranking import Ranking
from engine.evidence.segments import segments
from engine.model.model import Model
from engine.table.wording import quoted

# A check looks at a random part of the rows where all of them would pass either size.
_ROWS = 200_000
_CELLS = 4_000_000
_PROFILES = 6
# Microseconds for predicting a quantile model's rows, which have no out-of-fold effects.
_PREDICTING = 100_000
_MOST_TERMS = 200


def diagnose(design: Design, out_of_fold: Floats, model: Model) -> tuple[Json, list[Notice]]:
    most = min(_ROWS, _CELLS // max(design.sample.covariates.shape[1], 10 * len(model.effects)))
    varied = design.sample.feature_count and "quantile" not in model.effects[0]
    (checks, doubts), (found, notices), kinds = design.fitter.run.each(
        lambda: check_design(design, most),
        lambda: _check_effects(design, out_of_fold, model, most),
        lambda: segments(design, out_of_fold) if varied and not design.lacking.all() else [],
    )
    return {
        "training_rows": design.sample.rows,
        "segments": kinds,
    } | checks | found, doubts + notices


def _check_effects(
    design: Design, out_of_fold: Floats, model: Model, most: int
) -> tuple[Json, list[Notice]]:
    """Scores measure mean effects, so quantile effects get only the checks that need no scores."""
    sample, run = design.sample, design.fitter.run
    effects, row_cost = model.effects, model.row_cost
    everyone, quantiles = replace(sample.sampling, events=design.events()), "quantile" in effects[0]
    rows, narrowed = supported_rows(design.lacking, sample.weight)
    narrowed = [] if model.spec.rollout else narrowed  # its effect is on the treated rows anyway
    scored = len(rows) >= LEAST_ROWS and not quantiles
    if narrowed and scored:
        # Where an arm is rare its few rows carry huge scores, and no test would keep its size.
        everyone = replace(everyone, weight=sample.weight * design.precision())
    if quantiles:
        most = int(np.clip(_PREDICTING / row_cost, 50, 5000))
    rows = some_rows(rows if scored else np.arange(sample.rows), most, run.random("diagnostics"))
    sampling, features = everyone.take(rows), sample.features[rows]
    if quantiles:
        predicted = np.nan_to_num(_predict(model, features))
    else:
        predicted = _level_folds(out_of_fold[rows], design.fitter.folds[rows], sampling)

    scores = design.effect_scores(out_of_fold)[rows]
    described, tests = design.fitter.run.each(
        lambda: _describe(model, features, predicted, scores if scored else None, sampling, run),
        lambda: _against_scores(model, features, predicted, scores, sampling) if scored else {},
    )
    notices = narrowed + _miscalibrated(tests["calibration"]) if scored else []
    return {"rows": len(rows)} | described | tests, notices


def _predict(model: Model, features: Floats) -> Floats:
    return model.predict(features, intervals=False).estimate.T


def _describe(
    model: Model,
    features: Floats,
    predicted: Floats,
    scores: Floats | None,
    sampling: Sampling,
    run: Run,
) -> Json:
    """Which features the effects depend on, their spread, and their run along the main ones."""
    shares, schema, effects = {}, model.schema, model.effects
    if features.size:
        predict, random = partial(_predict, model), run.random("importance")
        shares = importance(features, predicted, predict, model.row_cost, random)
    shown = list(shares)[: max(1, min(_PROFILES, 24 // len(effects)))]
    columns = predicted.T.copy()

    def along(effect: int, place: int) -> Json:
        feature, observed = schema.features[place], None if scores is None else scores[:, effect]
        own = sampling if scores is None else sampling.about(effect)
        bins = profile(feature, features[:, place].copy(), columns[effect], observed, own)
        return effects[effect] | {"feature": feature.name, "bins": bins}

    spreads = zip(effects, columns, strict=True)
    return {
        "importance": [{"feature": schema.names[k], "share": v} for k, v in shares.items()],
        "distribution": [effect | distribution(own, sampling.share) for effect, own in spreads],
        "profiles": run.map(lambda pair: along(*pair), product(range(len(effects)), shown)),
    }


def _level_folds(predicted: Floats, folds: Ints, sampling: Sampling) -> Floats:
    """Give every fold the same mean prediction.

    A fold with high outcomes is predicted by the others, which then have low ones, so the
    differences between folds would count against the model. A constant stays a constant.
    """
    predicted = np.where(np.isfinite(predicted), predicted, 0.0)
    mass = np.bincount(folds, sampling.share).clip(1e-300)
    for column in predicted.T:
        mean, size = sampling.share @ column, np.abs(column).max()
        column -= (np.bincount(folds, sampling.share * column) / mass)[folds]
        column[:] = mean + (column if np.abs(column).max() > 1e-9 * size else 0)
    return predicted


def _against_scores(
    model: Model, features: Floats, predicted: Floats, scores: Floats, sampling: Sampling
) -> Json:
    names, columns = linear_terms(features, model.schema.features)
    projection = None
    if len(names) <= min(_MOST_TERMS, sampling.rows // 5):
        projection = Projection.onto(columns, sampling)
    found: Json = {key: [] for key in ("calibration", "heterogeneity", "ranking", "projection")}
    for index, effect in enumerate(model.effects):
        own, observed = predicted[:, index].copy(), scores[:, index].copy()
        about = sampling.about(index)
        calibrated, flat = calibration(own, observed, about, cross_fitted=True), None
        if projection:
            intercept, *slopes = projection.coefficients(observed)
            listed = [name | slope for name, slope in zip(names, slopes, strict=True)]
            found["projection"].append(effect | {"intercept": intercept, "terms": listed})
            flat = projection.flat_p_value(observed)
        ranking = Ranking(own, observed, about.cross_fitted())
        found["calibration"].append(effect | calibrated)
        found["heterogeneity"].append(effect | heterogeneity(calibrated["slope"]["p_value"], flat))
        found["ranking"].append(effect | ranking.areas() | {"curves": ranking.curves()})
    return found


def _miscalibrated(calibrations: list[Json]) -> list[Notice]:
    notices = []
    for entry in calibrations:
        slope = entry["slope"]
        if slope["upper"] is not None and 0 < slope["upper"] < 0.4:
            message = (
                f"Predicted effects of {quoted(entry['treatment'])} differ far more than the data "
                f"bear out (calibration slope {slope['estimate']:.2f}, where 1 is right). Try the "
                "estimator auto."
            )
            notices.append(notice("overfitted_effects", message, treatment=entry["treatment"]))
    return notices
