"""From a table and a spec to a model: the steps that every estimator shares."""

import importlib
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from engine.core.arrays import Floats
from engine.core.run import Progress, Run
from engine.core.sampling import UNKNOWN
from engine.designs.bends.search import find_bends
from engine.designs.choose import cross_fit
from engine.designs.design import Design
from engine.designs.fitter import Fitter
from engine.designs.rollout import Rollout
from engine.designs.sample.defaults import with_defaults
from engine.designs.sample.prepare import Prepared, prepare
from engine.estimators.steps.bias import allowance
from engine.estimators.steps.estimate import Estimate
from engine.estimators.steps.labels import with_labels
from engine.estimators.steps.settle import settled
from engine.evidence import file, support
from engine.evidence.averages import NO_LIFT, average_effects
from engine.evidence.baseline import baseline, usual_doses
from engine.evidence.diagnostics import diagnose
from engine.evidence.event_study import event_study
from engine.evidence.follow_up import follow_up
from engine.forest.weights import replay_mark
from engine.model.join import join
from engine.model.joint import Joint
from engine.model.marginals import Marginals
from engine.model.model import Model
from engine.spec.resolve import resolve
from engine.spec.spec import ModelSpec
from engine.table.summary import summarize


@dataclass(frozen=True)
class Fit:
    """A model, with the out-of-fold rows that evidence about it comes from."""

    model: Model
    prepared: Prepared
    design: Design
    out_of_fold: Floats
    # Of a model with several outcomes, each one's own fit. The fields above are then the first's.
    members: tuple["Fit", ...] = ()

    def save_evidence(self, frame: pl.DataFrame, path: Path) -> None:
        ids = None if (name := self.model.spec.id_column) is None else frame[name]
        outcomes = []
        for own in self.members or (self,):
            scores, folds = next(own.design.estimands(own.out_of_fold))[1], own.design.fitter.folds
            outcomes.append(file.arrays_of(own.prepared, scores, folds, own.out_of_fold, ids))
        file.save(outcomes, path)


def fit(
    frame: pl.DataFrame, spec: ModelSpec, threads: int = 1, progress: Progress | None = None
) -> Fit:
    run = Run(spec.seed, threads, progress)
    run.stage("reading the data", 0, 0.05)
    summary = summarize(frame.select(c for c in spec.columns() if c in frame.columns))
    spec = resolve(with_defaults(frame, resolve(spec, summary)), summary)
    prepared, options = prepare(frame, spec), spec.estimator
    # A threaded BLAS would fight the fit's own threads, and round differently by their number.
    with threadpool_limits(1):
        columns = prepared.covariate_schema.features
        fitter = Fitter.of(prepared.sample, run, options.learners, options.folds, columns)
        if not isinstance(spec.outcome, list):
            return _fit(prepared, fitter, spec, run)
        members = _members(frame, prepared, fitter, spec, run)
    joint = Joint.of(spec, [each.model for each in members])
    return replace(members[0], model=joint, members=tuple(members))


def _members(
    frame: pl.DataFrame, prepared: Prepared, fitter: Fitter, spec: ModelSpec, run: Run
) -> list[Fit]:
    """Side by side, so that one outcome's serial steps leave no thread idle."""
    shares, reporting = np.zeros(len(spec.outcomes)), threading.Lock()

    def member(at: int) -> Fit:
        def report(share: float, stage: str) -> None:
            with reporting:
                shares[at] = share
                run.stage(stage, float(shares.mean()), 1)

        own = spec.by_outcome()[at]
        rows = prepared.of_outcome(frame, own)
        return _fit(rows, replace(fitter, sample=rows.sample), own, replace(run, progress=report))

    return run.silent().map(member, range(len(shares)))


def estimator(name: str) -> Callable[[Design, Any, int | None, Run], Estimate]:
    return importlib.import_module(f"engine.estimators.{name}").fit


def _fit(prepared: Prepared, fitter: Fitter, spec: ModelSpec, run: Run) -> Fit:
    sample, options, replicates = prepared.sample, spec.estimator, spec.bootstrap.replicates
    design, usual = run.stage("learning the treatment and outcome", 0.05, 0.3).each(
        lambda: cross_fit(fitter, fitter.run), lambda: [] if spec.discrete else usual_doses(fitter)
    )
    bends = find_bends(design, [each.fitted for each in usual], spec.treatments)
    design = bends.design
    learning = run.stage("learning the effects", 0.3, 0.9)
    estimate = estimator(options.type)(design, options, replicates, learning)
    run.stage("measuring bias and checking", 0.9, 1)
    design = estimate.design or design
    # With no features, an effect is the signal's mean whatever the method.
    flat = estimate.smooths and not (sample.feature_count or estimate.effects)
    if estimate.gives_way or flat:
        estimate = settled(design, estimate)
    estimate = with_labels(design, estimate)
    model = _model(prepared, spec, design, estimate)
    smoothed = model.interval_method and estimate.smooths and (sample.feature_count or flat)
    if any(warning["code"] == "staggered_rollout" for warning in prepared.warnings):
        design = replace(design, lacking=np.ones(design.lacking.shape, bool))
    centre = np.column_stack([each.fitted for each in usual]) if usual else 0.0
    # An instrument's effects are those of rows whose baseline may be another.
    holds = spec.discrete and estimate.smooths and not (estimate.effects or spec.instruments)
    room, expected, checked, doubt, doses, replay, marginals = fitter.run.each(
        lambda: allowance(design, estimate, fitter.run) if smoothed else None,
        lambda: baseline(design, estimate.out_of_fold, centre, holds),
        lambda: _checked(model, design, estimate),
        lambda: support.doubt(design, len(model.effects) // sample.effects),
        lambda: support.doses(design),
        lambda: replay_mark(model, sample),
        lambda: fitter.once(
            "marginals", lambda: Marginals.of(sample.features, sample.sampling, fitter.run)
        ),
    )
    checked = replace(
        checked,
        doubt=doubt,
        doses=doses,
        replay=replay,
        usual=join([each.mean for each in usual]) if usual else None,
        marginals=marginals,
        **expected,
        curve=bends.curve,
        diagnostics=checked.diagnostics | bends.diagnostics,
        warnings=checked.warnings + bends.warnings,
    )
    if room:
        method = f"{model.interval_method}+bias_allowance"
        checked = replace(checked, allowance=room, interval_method=method)
    return Fit(checked, prepared, design, estimate.out_of_fold)


def _model(prepared: Prepared, spec: ModelSpec, design: Design, estimate: Estimate) -> Model:
    sample = prepared.sample
    freedom = min(sample.sampling.cluster_dof, estimate.degrees_of_freedom)
    most = (sample.outcome_range or (0, None))[1]
    return Model(
        spec=spec,
        schema=prepared.schema,
        arms=prepared.arms,
        max_rows=estimate.max_rows,
        effects=estimate.effects or [{"treatment": name} for name in sample.effect_names],
        binning=design.fitter.binning,
        predictor=estimate.predictor,
        interval_method=estimate.interval_method if spec.bootstrap.replicates != 0 else None,
        degrees_of_freedom=freedom if math.isfinite(freedom) else None,
        bounds=(-most, most) if spec.discrete and most else None,
        shared_variance=design.shared_variance(),
        inflation=_inflation(design, estimate) if estimate.smooths else 1.0,
        scale=estimate.scale,
        shift=estimate.shift,
        details=estimate.details,
        warnings=[*prepared.warnings, *estimate.warnings],
    )


def _inflation(design: Design, estimate: Estimate) -> float:
    """Resampling sees neither what fixed effects used up, nor a second cluster column.

    That column is taken to widen every effect's error as it widens the averages'.
    """
    sampling = design.sample.sampling
    if sampling.clusters.shape[1] < 2:
        return sampling.inflation
    seen = replace(sampling, clusters=sampling.clusters[:, :1], inflation=1.0)
    scores = design.effect_scores(estimate.out_of_fold).T
    errors = [(sampling.ratio(own).std_error, seen.ratio(own).std_error) for own in scores]
    return max([sampling.inflation, *((full / part) ** 2 for full, part in errors if part)])


def _checked(model: Model, design: Design, estimate: Estimate) -> Model:
    """With its average effects, its diagnostics and their warnings."""
    averaged, sample, pilot = estimate.averaged or design, design.sample, estimate.out_of_fold
    about = sample.sampling, sample.effect_names, model.spec.estimand or "ate"
    averages, (findings, doubts), (found, notices) = design.fitter.run.each(
        lambda: average_effects(averaged.estimands(pilot), *about),
        averaged.findings,
        lambda: diagnose(design, pilot, model),
    )
    if design.lacking.all():
        unknown = UNKNOWN | {"reliable": False} | (NO_LIFT if model.arms else {})
        averages = [entry | unknown for entry in averages]
    more, concerns = event_study(design) if isinstance(design, Rollout) else follow_up(design)
    findings, doubts = findings | more, doubts + concerns
    warnings = [*model.warnings, *doubts, *notices]
    return replace(model, average_effects=averages, diagnostics=findings | found, warnings=warnings)
