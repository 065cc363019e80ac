"""The cross-fitted nuisances of one sample. Each is fitted when first asked for, and only once."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from engine.arrays import Floats, Ints
from engine.errors import InputError
from engine.inference.assignment import check_randomized, check_shares
from engine.inference.overlap import floors
from engine.inference.resample import Units
from engine.inference.scores import Signal, has_arm_scores
from engine.learners.choose import learn, learn_each
from engine.learners.options import Lasso, LearnerOptions, Learners, Linear
from engine.learners.task import Task, Tuned, combine
from engine.model.inputs import Binning, Inputs
from engine.model.join import join
from engine.model.predictors import Fixed
from engine.run import Run
from engine.sample.sample import Sample, is_binary
from engine.table.schema import FeatureSchema


class Nuisances:
    """Every array is out of fold, and "covariates" are the features with the confounders."""

    def __init__(
        self,
        sample: Sample,
        run: Run,
        learners: Learners | None = None,
        folds: int | None = None,
        schema: FeatureSchema | None = None,
    ) -> None:
        self.sample = sample
        self.schema = schema  # of the covariates, for estimators that name things
        self.run = run.silent()
        self.learners = learners or Learners()
        # With many rows, a fit on part of them is nearly as good and a fold costs more.
        self.fold_count = folds or (
            5 if sample.rows < 25_000 else 3 if sample.rows < 250_000 else 2
        )

    def learn_side_by_side(self, run: Run) -> None:
        """Fit the treatment's and the outcome's models, which every fit needs, at the same time."""
        self.run.each(lambda: self.folds, lambda: self.covariates)
        by_arm = has_arm_scores(self)
        run.each(
            lambda: self.treatment_residual,
            lambda: self.arm_outcomes if by_arm else self.direct_outcome_residual,
        )

    @cached_property
    def units(self) -> Units:
        return Units.of(self.sample)

    @cached_property
    def folds(self) -> Ints:
        return self.units.folds(self.fold_count, self.run.random("folds"))

    @cached_property
    def binning(self) -> Binning:
        """Of the features alone: the model's."""
        sample = self.sample
        return Binning.fit(sample.features, sample.labels[: sample.feature_count], self.run)

    @cached_property
    def features(self) -> Inputs:
        return self.binning(self.sample.features, self.run)

    @cached_property
    def covariates(self) -> Inputs:
        sample = self.sample
        if not sample.has_confounders:
            return self.features
        if all(isinstance(learner, Linear | Lasso) for _, learner in self.learners):
            # No tree will read bins, and with hundreds of confounders they cost as much as a fit.
            no_bins = np.empty((sample.rows, 0), np.uint8)
            return Inputs(sample.covariates, no_bins, sample.labels, np.empty(0, np.int64))
        return Binning.fit(sample.covariates, sample.labels, self.run)(sample.covariates, self.run)

    @cached_property
    def indicators(self) -> Floats:
        """(rows, arms): 1 for the row's arm, control first."""
        return np.column_stack([1 - self.sample.treatment.sum(axis=1), self.sample.treatment])

    def task(self, target: Floats, rows: Floats | float = 1.0) -> Task:
        """Predicting `target` from the covariates, with a factor on the sampling weights."""
        weight = self.sample.weight * rows
        clustered = self.sample.clusters.size > 0
        return Task(self.covariates, target, weight, self.folds, is_binary(target), 0, clustered)

    def effect_task(self, target: Floats, weight: Floats) -> Task:
        """Predicting `target` from the features alone."""
        task = self.task(np.array(target))
        return replace(task, inputs=self.features, weight=np.array(weight), binary=False)

    def effect_tasks(self, signal: Signal) -> list[Task]:
        return list(map(self.effect_task, signal.target.T, signal.weight.T))

    def regress(self, learner: LearnerOptions, task: Task) -> Floats:
        return learn(learner, task, self.run).out_of_fold(task.inputs, task.folds, self.run)[:, 0]

    def pair(self, arm: int) -> Floats:
        """1 for the rows of this arm and of control."""
        return self.indicators[:, 0] + self.indicators[:, arm]

    @cached_property
    def pair_models(self) -> list[Tuned]:
        """Per non-control arm, its probability given that a row is in it or in control."""
        columns = enumerate(self.sample.treatment.T.copy(), start=1)
        tasks = (self.task(column, self.pair(arm)) for arm, column in columns)
        return learn_each(self.learners.treatment, tasks, self.run)

    @cached_property
    def _estimated_propensity(self) -> Floats:
        each = [
            model.out_of_fold(self.covariates, self.folds, self.run) for model in self.pair_models
        ]
        pairs = np.hstack(each).clip(1e-6, 1 - 1e-6)
        odds = np.column_stack([np.ones(len(pairs)), pairs / (1 - pairs)])
        return odds / odds.sum(axis=1, keepdims=True)

    @property
    def known_propensity(self) -> bool:
        return self.sample.propensity is not None and self.sample.instrument is None

    @cached_property
    def raw_propensity(self) -> Floats:
        """(rows, arms), before clipping. Stated probabilities are tested against the data."""
        stated = self.sample.propensity
        if stated is None or not self.known_propensity:
            return self._estimated_propensity
        if self.sample.randomized:
            check_randomized(self.sample, stated, self._estimated_propensity)
        else:
            check_shares(self.sample, stated)
        return stated

    @cached_property
    def propensity(self) -> Floats:
        """(rows, arms), safe to divide by. Known probabilities are never clipped."""
        if self.known_propensity:
            return self.raw_propensity
        return np.maximum(self.raw_propensity, floors(self.indicators, self.sample.weight))

    @cached_property
    def outcome_model(self) -> Tuned:
        """One model of the outcome on covariates and arm. It takes inputs `extended` by the arm."""
        sample = self.sample
        task = replace(
            self.task(sample.outcome),
            inputs=self.covariates.extended(sample.treatment),
            indicators=sample.effects,
        )
        return learn(self.learners.outcome, task, self.run)

    @cached_property
    def arm_outcomes(self) -> Floats:
        """(rows, arms): the expected outcome under each arm."""
        arms = np.eye(self.sample.effects + 1)[:, 1:]
        each = combine(lambda model: join([Fixed(model, arm) for arm in arms]), self.outcome_model)
        return each.out_of_fold(self.covariates, self.folds, self.run)

    @cached_property
    def direct_outcome_residual(self) -> Floats:
        """The outcome less its regression on the covariates alone."""
        outcome = self.sample.outcome
        return outcome - self.regress(self.learners.outcome, self.task(outcome))

    @cached_property
    def outcome_residual(self) -> Floats:
        """With arms, the expectation is the arms' outcomes mixed by the propensity.

        The residual regression is then right if either the outcome model or the propensity is.
        """
        if not has_arm_scores(self):
            return self.direct_outcome_residual
        return self.sample.outcome - (self.arm_outcomes * self.raw_propensity).sum(axis=1)

    def refine_outcome(self, effects: Floats) -> None:
        """Learn `outcome_residual` again, with the part due to out-of-fold effects taken out.

        The outcome's expectation holds effect × E[treatment | covariates], a product that is hard
        to learn directly when the effect varies and many covariates move the treatment.
        """
        baseline = self.sample.outcome - (effects * self.sample.treatment).sum(axis=1)
        left = baseline - self.regress(self.learners.outcome, self.task(baseline))
        self.outcome_residual = left + (effects * self.treatment_residual).sum(axis=1)

    @cached_property
    def treatment_residual(self) -> Floats:
        sample = self.sample
        if sample.arm is not None:
            return sample.treatment - self.raw_propensity[:, 1:]
        columns = zip(sample.treatment.T.copy(), sample.effect_names, strict=True)
        return np.column_stack(self.run.map(lambda each: self._varying(*each), columns))

    @cached_property
    def instrument_residual(self) -> Floats:
        assert self.sample.instrument is not None
        if self.sample.binary_instrument:
            return self.assignment.treatment_residual[:, 0]
        return self._varying(self.sample.instrument, "The instrument")

    def _varying(self, column: Floats, name: str) -> Floats:
        residual = column - self.regress(self.learners.treatment, self.task(column))
        if residual.var() < 1e-4 * column.var():
            raise InputError(
                "no_variation",
                f"{name} is determined by the features and confounders, so nothing is left to "
                "show its effect. Remove the columns that it is computed from.",
            )
        return residual

    @cached_property
    def assignment(self) -> "Nuisances":
        """Those of a 0/1 instrument taken as the treatment."""
        instrument = self.sample.instrument
        assert instrument is not None
        return self.variant(
            treatment=instrument[:, None],
            arm=instrument.astype(np.int64),
            effect_names=("1 of the instrument",),
            instrument=None,
        )

    def variant(self, **changes: object) -> "Nuisances":
        """For the same rows and folds, with other columns in the sample's roles."""
        other = Nuisances(replace(self.sample, **changes), self.run, self.learners)  # type: ignore[arg-type]
        other.units, other.folds, other.covariates = self.units, self.folds, self.covariates
        return other

    @cached_property
    def lever(self) -> Floats:
        """(rows, effects): the unconfounded variation in each treatment.

        It is the instrument's residual, or the part of a treatment's residual that the other
        treatments' residuals do not explain.
        """
        if self.sample.instrument is not None:
            return self.instrument_residual[:, None]
        residual = self.treatment_residual
        gram = (residual.T * self.sample.weight) @ residual
        spread = np.sqrt(np.diag(gram))
        if np.linalg.eigvalsh(gram / np.outer(spread, spread))[0] < 1e-4:
            raise InputError(
                "collinear_treatments",
                f"The treatments {', '.join(self.sample.effect_names)} move together, so their "
                "effects cannot be told apart. Remove one of them.",
            )
        inverse = np.linalg.inv(gram)
        return residual @ (inverse / np.diag(inverse))

    @cached_property
    def leverage(self) -> Floats:
        """(rows, effects): E[lever × treatment residual | covariates], kept away from zero."""
        columns = []
        weight = self.sample.weight
        for product in (self.lever * self.treatment_residual).T:
            mean = np.average(product, weights=weight)
            relative = self.regress(self.learners.treatment, self.task(product / mean)).clip(0.1)
            # Rescaled so that scores react to the effect one for one.
            columns.append(relative * np.average(product / relative, weights=weight))
        return np.column_stack(columns)
