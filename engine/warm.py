"""Importing every estimator and compiling or loading its kernels, before the first fit."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from engine.core.run import Run
from engine.designs.fitter import Fitter
from engine.designs.sample.fixed_effects import FixedEffect
from engine.designs.sample.sample import Sample
from engine.designs.slopes import Slopes
from engine.evidence import support
from engine.fit import estimator
from engine.learners import smooth
from engine.learners.export import export
from engine.model import warm
from engine.model.curve import departures, straight
from engine.spec.learners import Learners, Linear
from engine.spec.options import CausalForest, OrthogonalForest
from engine.spec.registry import ESTIMATORS


def warm_up() -> None:
    """It runs no LightGBM, polars or thread, so a fork may follow."""
    export(None, 0, 1.0, 0.0)
    with threadpool_limits(1):  # its first use searches the loaded libraries
        pass
    values = np.random.default_rng(0).normal(size=(3, 64))
    sample = Sample(
        covariates=values[0, :, None],
        labels=np.zeros(1, np.int64),
        feature_count=1,
        outcome=values[1],
        treatment=values[2, :, None],
        effect_names=("treatment",),
        arm=None,
        weight=np.ones(64),
        clusters=np.empty((64, 0), np.int64),
        fixed_effects=(FixedEffect(("store",), np.arange(64) % 2),),
    )
    lines = Learners(outcome=Linear(), treatment=Linear())
    design = Slopes.fit(Fitter.of(sample, Run(), lines), Run())
    support.doses(design)
    departures(straight(), *values)
    design = replace(design, fitter=replace(design.fitter, levels=None))
    smooth.posterior(replace(design.fitter.task(sample.outcome), sparse=True), Run())
    for name in ESTIMATORS:
        estimator(name)
    for forest in (CausalForest(trees=4, min_leaf=2), OrthogonalForest(trees=4, min_leaf=2)):
        estimator(forest.type)(design, forest, None, Run())
    # Last, because on a first start the API is compiling these into the same cache.
    warm.warm_up()
