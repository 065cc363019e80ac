"""A sample made ready for learners: its folds, its bins, and the tasks that can be set on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.run import Run
from engine.designs.sample.sample import Sample, is_binary
from engine.learners.choose import learn
from engine.learners.task import Task, Tuned
from engine.model.inputs import Binning, Inputs
from engine.spec.learners import Lasso, LearnerOptions, Learners, Linear
from engine.table.feature import Feature

Result = TypeVar("Result")


@dataclass(frozen=True)
class Fitter:
    """It holds no result. "Covariates" are the features with the confounders."""

    sample: Sample
    run: Run
    learners: Learners
    folds: Ints
    binning: Binning  # of the features alone: the model's
    features: Inputs
    covariates: Inputs
    # The covariates' names and labels, for what is told to the user.
    columns: Sequence[Feature]
    # If learners see only some rows: those, and how many rows each stands for, with mean 1.
    taught: tuple[Ints, Floats] | None

    @classmethod
    def of(
        cls,
        sample: Sample,
        run: Run,
        learners: Learners | None = None,
        folds: int | None = None,
        columns: Sequence[Feature] = (),
        most_taught: int | None = None,
    ) -> Self:
        run, learners, taught = run.silent(), learners or Learners(), None
        if most_taught and sample.rows > most_taught:
            taught = _thinned(sample, most_taught, run)

        def binned(values: Floats) -> tuple[Binning, Inputs]:
            some = values[taught[0]] if taught else values
            binning = Binning.fit(some, sample.labels[: values.shape[1]], run)
            return binning, binning(values, run)

        # With many rows, a fit on part of them is nearly as good and a fold costs more.
        count = folds or (5 if sample.rows < 25_000 else 3 if sample.rows < 250_000 else 2)
        fold, (binning, features) = run.each(
            lambda: sample.units.folds(count, run.random("folds")), lambda: binned(sample.features)
        )
        if not sample.has_confounders:
            covariates = features
        elif all(isinstance(learner, Linear | Lasso) for _, learner in learners):
            # No tree will read bins, and with hundreds of confounders they cost as much as a fit.
            no_bins = np.empty((sample.rows, 0), np.uint8)
            covariates = Inputs(sample.covariates, no_bins, sample.labels, np.empty(0, np.int64))
        else:
            covariates = binned(sample.covariates)[1]
        return cls(sample, run, learners, fold, binning, features, covariates, columns, taught)

    def task(self, target: Floats, rows: Floats | float = 1.0) -> Task:
        """Predicting `target` from the covariates, with a factor on the sampling weights."""
        weight = self.sample.weight * rows
        clustered = self.sample.clusters.size > 0
        return Task(self.covariates, target, weight, self.folds, is_binary(target), 0, clustered)

    def effect_tasks(self, target: Floats, weight: Floats) -> list[Task]:
        """Predicting each column of `target` from the features alone."""
        tasks = map(self.task, np.ascontiguousarray(target.T))
        return [
            replace(task, inputs=self.features, weight=np.array(own), binary=False)
            for task, own in zip(tasks, weight.T, strict=True)
        ]

    def learn(self, learner: LearnerOptions, task: Task) -> Tuned:
        if self.taught:
            rows, factor = self.taught
            task = replace(task, inputs=task.inputs.take(rows), folds=task.folds[rows])
            task = replace(task, target=task.target[rows], weight=task.weight[rows] * factor)
        return learn(learner, task, self.run)

    def out_of_fold(self, model: Tuned, inputs: Inputs | None = None) -> Floats:
        return model.out_of_fold(inputs or self.covariates, self.folds, self.run)

    def regress(self, learner: LearnerOptions, target: Floats) -> Floats:
        """The target's expectation given the covariates, out of fold."""
        return self.out_of_fold(self.learn(learner, self.task(target)))[:, 0]

    def on_halves(self, fits: Sequence[Callable[[Bools], Result]], run: Run) -> list[Result]:
        """The replicates behind an interval: each fit on a half-sample of its own."""

        def one(index: int) -> Result:
            return fits[index](self.sample.units.half(self.run.random("half", index)))

        return run.each(*(partial(one, index) for index in range(len(fits))))


def _thinned(sample: Sample, most: int, run: Run) -> tuple[Ints, Floats]:
    """About `most` rows, with every row of a rare arm."""
    arm = np.zeros(sample.rows, np.int64) if sample.arm is None else sample.arm
    sizes = np.bincount(arm).clip(1)
    chance = np.minimum(most / len(sizes) / sizes, 1)[arm]
    rows = np.flatnonzero(run.random("taught").random(sample.rows) < chance)
    return rows, len(rows) / sample.rows / chance[rows]
