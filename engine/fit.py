"""From a table and a spec to a model: the steps that every estimator shares."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from threadpoolctl import threadpool_limits

from engine.arrays import Floats
from engine.estimators.steps.estimate import Estimate
from engine.evaluation.diagnostics import diagnose
from engine.inference.averages import average_effects
from engine.inference.bias import allowance
from engine.inference.sandwich import degrees_of_freedom
from engine.inference.scores import effect_scores, residual_signal
from engine.model.effects import Allowance
from engine.model.model import Model
from engine.nuisance import Nuisances
from engine.run import Progress, Run
from engine.sample.prepare import Prepared, prepare
from engine.spec.resolve import resolve
from engine.spec.spec import ModelSpec
from engine.table.summary import summarize


@dataclass(frozen=True)
class Fit:
    """A model, with the out-of-fold rows that evidence about it comes from."""

    model: Model
    prepared: Prepared
    nuisances: Nuisances
    scores: Floats
    out_of_fold: Floats


def fit(
    frame: pl.DataFrame, spec: ModelSpec, threads: int = 1, progress: Progress | None = None
) -> Fit:
    run = Run(spec.seed, threads, progress)
    run.stage("reading the data", 0, 0.05)
    spec = resolve(spec, summarize(frame.select(c for c in spec.columns() if c in frame.columns)))
    prepared = prepare(frame, spec)
    # A threaded BLAS would fight the fit's own threads, and round differently by their number.
    with threadpool_limits(1):
        return _fit(prepared, spec, run)


def estimator(name: str) -> Callable[[Nuisances, Any, int | None, Run], Estimate]:
    return importlib.import_module(f"engine.estimators.{name}").fit


def _fit(prepared: Prepared, spec: ModelSpec, run: Run) -> Fit:
    sample, options, replicates = prepared.sample, spec.estimator, spec.bootstrap.replicates
    nuisances = Nuisances(sample, run, options.learners, options.folds, prepared.covariate_schema)
    nuisances.learn_side_by_side(run.stage("learning the treatment and outcome", 0.05, 0.3))
    estimate = estimator(options.type)(
        nuisances, options, replicates, run.stage("learning the effects", 0.3, 0.9)
    )
    run.stage("measuring bias and checking", 0.9, 1)
    scores = effect_scores(nuisances, estimate.out_of_fold)
    model = _model(prepared, spec, nuisances, estimate)
    room, checked = nuisances.run.each(
        lambda: _allowance(nuisances, estimate) if model.interval_method else None,
        lambda: _checked(model, prepared, nuisances, estimate, scores),
    )
    if room:
        method = f"{model.interval_method}+bias_allowance"
        checked = replace(checked, allowance=room, interval_method=method)
    return Fit(checked, prepared, nuisances, scores, estimate.out_of_fold)


def _model(prepared: Prepared, spec: ModelSpec, nuisances: Nuisances, estimate: Estimate) -> Model:
    sample = prepared.sample
    freedom = min(degrees_of_freedom(sample.clusters), estimate.degrees_of_freedom)
    return Model(
        spec=spec,
        schema=prepared.schema,
        arms=prepared.arms,
        max_rows=estimate.max_rows,
        effects=estimate.effects or [{"treatment": name} for name in sample.effect_names],
        binning=nuisances.binning,
        predictor=estimate.predictor,
        interval_method=estimate.interval_method if spec.bootstrap.replicates != 0 else None,
        degrees_of_freedom=freedom if math.isfinite(freedom) else None,
        bounds=(-1, 1) if sample.binary_outcome and sample.arm is not None else None,
        details=estimate.details,
        warnings=[*prepared.warnings, *estimate.warnings],
    )


def _allowance(nuisances: Nuisances, estimate: Estimate) -> Allowance | None:
    if not estimate.smooths or not nuisances.sample.feature_count:
        return None
    held_out = estimate.out_of_fold
    judged = estimate.judged or (held_out, residual_signal(nuisances, held_out))
    return allowance(nuisances, *judged, nuisances.run)


def _checked(
    model: Model, prepared: Prepared, nuisances: Nuisances, estimate: Estimate, scores: Floats
) -> Model:
    """With its average effects, its diagnostics and their warnings."""
    averages, (found, notices) = nuisances.run.each(
        lambda: average_effects(
            estimate.averaged or nuisances, scores, model.spec.estimand or "ate", prepared.arms
        ),
        lambda: diagnose(nuisances, scores, estimate.out_of_fold, prepared, model),
    )
    return replace(
        model,
        average_effects=averages.entries,
        diagnostics=averages.diagnostics | found,
        warnings=[*model.warnings, *averages.warnings, *notices],
    )
