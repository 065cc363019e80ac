"""A sample made ready for learners: its folds, its bins, and the tasks that can be set on it."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import InputError
from engine.core.run import Run
from engine.designs.sample.fixed_effects import finest
from engine.designs.sample.sample import Sample, is_binary
from engine.learners.basis import additive_terms
from engine.learners.choose import learn
from engine.learners.levels import Levels
from engine.learners.task import Task, Tuned
from engine.model.inputs import Binning, Inputs
from engine.model.terms import Terms
from engine.spec.learners import Lasso, LearnerOptions, Learners, Linear
from engine.table.feature import Feature

Result = TypeVar("Result")

_KNOTS = 5
# Each term of the starting regression costs a number for every level.
_MOST_LEVELS_WITH_KNOTS = 100_000
_MOST_TURNS = 5
# An absorbed confounder with more labels than this is hidden from the learners. They would spend
# most of their time on it, and find only its interactions.
_MOST_LABELS_SHOWN = 12
# This many labels are enough to show how far their effects spread, and too many to interact.
_MOST_LABELS_LEARNT = 50


@dataclass(frozen=True)
class Fitter:
    """Its covariates are the features with the confounders."""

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
    levels: Levels | None  # of the fixed effects
    # See `once`.
    kept: dict[Any, Any] = field(default_factory=dict)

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

        def binned(values: Floats, labels: Ints) -> tuple[Binning, Inputs]:
            some = values[taught[0]] if taught else values
            binning = Binning.fit(some, labels, run)
            return binning, binning(values, run)

        # With many rows, a fit on part of them is nearly as good and a fold costs more.
        count = folds or (5 if sample.rows < 25_000 else 3 if sample.rows < 250_000 else 2)
        fold, (binning, features), levels = run.each(
            lambda: sample.units.folds(count, run.random("folds")),
            lambda: binned(sample.features, sample.labels[: sample.feature_count]),
            lambda: _levels(sample),
        )
        linear = all(isinstance(learner, Linear | Lasso) for _, learner in learners)
        values, labels = _learners_view(sample, None if linear else levels)
        if values.shape[1] == sample.feature_count:
            covariates = features
        elif linear:
            # No tree will read bins, and with hundreds of confounders they cost as much as a fit.
            no_bins = np.empty((sample.rows, 0), np.uint8)
            covariates = Inputs(values, no_bins, labels, np.empty(0, np.int64))
        else:
            covariates = binned(values, labels)[1]
        return cls(
            sample, run, learners, fold, binning, features, covariates, columns, taught, levels
        )

    def once(self, name: str, learn: Callable[[], Result]) -> Result:
        """What several outcomes share is learnt by the first that needs it."""
        with self.kept.setdefault((name, "lock"), threading.Lock()):
            if name not in self.kept:
                self.kept[name] = learn()
        return self.kept[name]

    def task(self, target: Floats, rows: Floats | float = 1.0) -> Task:
        """Predicting `target` from the covariates, with a factor on the sampling weights."""
        weight = self.sample.weight * rows
        clusters = self.sample.sampling.units if self.sample.clusters.size else None
        return Task(self.covariates, target, weight, self.folds, is_binary(target), 0, clusters)

    @cached_property
    def long_lists(self) -> Ints:
        """The features with so many labels that `engine.estimators.steps.labels` takes them."""
        return np.flatnonzero(self.features.labels > _MOST_LABELS_LEARNT)

    @cached_property
    def _short_features(self) -> Inputs:
        own, long = self.features, self.long_lists
        if not len(long):
            return own
        values, bins, labels = own.values.copy(), own.bins.copy(), own.labels.copy()
        values[:, long], bins[:, np.isin(own.source, long)], labels[long] = 0, 1, 0
        return Inputs(values, bins, labels, own.source)

    def effect_tasks(self, target: Floats, weight: Floats) -> list[Task]:
        """Predicting each column of `target` from the features, but for long lists of labels."""
        tasks, inputs = map(self.task, np.ascontiguousarray(target.T)), self._short_features
        return [
            replace(task, inputs=inputs, weight=np.array(own), binary=False, sparse=True)
            for task, own in zip(tasks, weight.T, strict=True)
        ]

    def learn(self, learner: LearnerOptions, task: Task) -> Tuned:
        if self.taught:
            rows, factor = self.taught
            task = replace(task.take(rows), weight=task.weight[rows] * factor)
        return learn(learner, task, self.run)

    def out_of_fold(self, model: Tuned, inputs: Inputs | None = None) -> Floats:
        return model.out_of_fold(inputs or self.covariates, self.folds, self.run)

    def regress(self, learner: LearnerOptions, target: Floats) -> Floats:
        """The target's expectation given the covariates, out of fold, and the fixed effects."""
        model, offset = self.learn_within(learner, self.task(target), self.levels)
        return self.out_of_fold(model)[:, 0] + offset

    def learn_within(
        self, learner: LearnerOptions, task: Task, levels: Levels | None
    ) -> tuple[Tuned, Floats | float]:
        """A model of the target less the fixed effects' part, and that part.

        The levels are fitted on all rows: one that lies inside a cluster has no other fold to be
        learnt from. They and the learner take turns. From nothing that converges slowly where a
        covariate goes with the levels, so it starts from their joint regression on a basis.
        """
        if levels is None:
            return self.learn(learner, task), 0.0
        rows, task = len(task.used), replace(task, binary=False)
        offset = levels.fit_beside(task, self.basis_beside(learner, task), self.run)[0]
        for _ in range(_MOST_TURNS):
            model = self.learn(learner, replace(task, target=task.target - offset))
            left = task.target - offset - self.out_of_fold(model, task.inputs)[:, 0]
            offset = offset + (moved := levels.fit(left))
            # What is still to move biases an effect by about its share of the variance.
            if task.weight @ moved**2 <= task.weight @ left**2 / np.sqrt(rows):
                break
        return model, offset

    def basis_beside(self, learner: LearnerOptions, task: Task) -> Terms:
        """The terms of a regression that starts this learner off, beside any levels."""
        knots = getattr(learner, "knots", 0 if isinstance(learner, Linear) else _KNOTS)
        places = [each.covariate for each in self.sample.fixed_effects]
        absorbed = [place for place in places if place is not None and task.inputs.labels[place]]
        few = not self.levels or self.levels.count < _MOST_LEVELS_WITH_KNOTS
        return additive_terms(task.inputs, knots * few, task.indicators, absorbed, knots > 0)

    def weighted(self, factor: Floats) -> Self:
        """Its regressions give each row this much more weight."""
        weight = self.sample.weight * factor
        sample = replace(self.sample, weight=weight / weight.mean())
        levels = self.levels and Levels(self.levels.codes, sample.weight)
        return replace(self, sample=sample, levels=levels, kept={})

    def on_halves(self, fits: Sequence[Callable[[Bools], Result]], run: Run) -> list[Result]:
        """The replicates behind an interval: each fit on a half-sample of its own."""

        def one(index: int) -> Result:
            return fits[index](self.sample.units.half(self.run.random("half", index)))

        return run.each(*(partial(one, index) for index in range(len(fits))))


def _levels(sample: Sample) -> Levels | None:
    """Refuses a treatment or an instrument that they would absorb whole."""
    if not (effects := finest(sample.fixed_effects)):
        return None
    levels = Levels([each.codes for each in effects], sample.weight)
    kind = "The treatment" if sample.arm is None or sample.effects == 1 else "The arm"
    names = sample.effect_names if sample.arm is None or sample.effects > 1 else [""]
    columns = {
        f"{kind} {name}".strip(): own for name, own in zip(names, sample.treatment.T, strict=True)
    }
    if sample.instrument is not None:
        columns["The instrument"] = sample.instrument
    for name, values in columns.items():
        if levels.within(values).var() < 1e-12 * values.var():
            alone = [each for each in effects if each.still(values).all()]
            where = alone[0].name if alone else " and ".join(each.name for each in effects)
            raise InputError(
                "no_variation",
                f"{name} never varies within a level of {where}, so its effect cannot be told from "
                "theirs. If it was assigned to whole levels at random, name that column only as "
                "the `cluster`, and not as a feature, confounder or fixed effect.",
                columns=[column for each in alone[:1] or effects for column in each.columns],
            )
    return levels


def _learners_view(sample: Sample, levels: Levels | None) -> tuple[Floats, Ints]:
    """The covariates and their label counts, as the learners see them.

    The outcome holds effect × the levels' usual dose, which is often far larger than the dose's
    movement within them. Given that usual dose as a column, a learner can take the product out.
    """
    values, labels = sample.covariates, sample.labels
    hidden = np.zeros(len(labels), bool)
    hidden[[each.covariate for each in sample.fixed_effects if each.covariate is not None]] = True
    hidden[: sample.feature_count] = False
    if (hidden := hidden & (labels > _MOST_LABELS_SHOWN)).any():
        values, labels = np.where(hidden, 0.0, values), labels * ~hidden
    if levels and sample.arm is None and not hidden.all():
        values = np.column_stack([values, *map(levels.fit, sample.treatment.T)])
        labels = np.r_[labels, np.zeros(sample.effects, np.int64)]
    return values, labels


def _thinned(sample: Sample, most: int, run: Run) -> tuple[Ints, Floats]:
    """About `most` rows, with every row of a rare arm."""
    arm = np.zeros(sample.rows, np.int64) if sample.arm is None else sample.arm
    sizes = np.bincount(arm).clip(1)
    chance = np.minimum(most / len(sizes) / sizes, 1)[arm]
    rows = np.flatnonzero(run.random("taught").random(sample.rows) < chance)
    return rows, len(rows) / sample.rows / chance[rows]
