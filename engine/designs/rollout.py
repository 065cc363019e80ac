"""What did a treatment do for the units that started it, at whatever time?

Unit and period levels, and the covariates, are fitted on untreated rows alone. A treated row's
outcome less that prediction shows its effect (Borusyak, Jaravel and Spiess 2024). No treated row is
ever a control, so effects may differ by unit and grow with time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from engine.core.arrays import Bools, Floats
from engine.core.errors import InputError, Notice, notice
from engine.core.run import Run
from engine.core.sampling import Json, effective_size
from engine.designs.by_features import by_features
from engine.designs.design import Design
from engine.designs.fitter import Fitter
from engine.designs.imputation import Imputation
from engine.designs.newton import settle, start, working
from engine.designs.residuals import Residuals
from engine.designs.sample.periods import turns
from engine.designs.sample.sample import Sample
from engine.designs.scores import Amounts, Scores, Signal
from engine.designs.support import thin_arms
from engine.learners.levels import Levels
from engine.model.links import mean_of, shortened
from engine.model.moments import Moments, mean_moments
from engine.spec.learners import Stack
from engine.table.wording import counted

# With fewer clusters, the mean of those that started together would take up their noise.
_CELL_CLUSTERS = 10
_MOST_BALANCED = 50
_NEWTON_STEPS = 3


@dataclass(frozen=True)
class Rollout(Design):
    """`residuals` hold treated rows' effects. The others have no weight, and are `lacking`."""

    since: Floats  # periods since the unit's start; −∞ if it never starts
    imputation: Imputation
    thin: Bools  # rows with features that treated rows (almost) never have
    untreated: Floats  # each row's index without the treatment
    gains_from_pilot = False

    @classmethod
    def fit(cls, fitter: Fitter, run: Run) -> Self:
        sample, since = fitter.sample, _since(fitter.sample)
        heard = since >= 0
        for each in sample.fixed_effects:
            heard &= each.sums(since < 0) > 0
        if not heard.any():
            raise InputError(
                "no_controls",
                "No treated row has untreated rows both in its unit and in its period, so nothing "
                "shows what would have happened without the treatment.",
            )
        index, thin = run.each(
            lambda: _untreated(fitter.weighted(np.where(since < 0, 1.0, 0))),
            lambda: _thin(fitter, heard),
        )
        effect, weight = _effects(fitter, index, heard)
        share = sample.weight * weight / (sample.weight @ weight)
        left, precision, _ = working(sample, index)
        levels = Levels(fitter.levels.codes, sample.weight * precision * (since < 0))  # type: ignore[union-attr]
        left = levels.within(left) * (since < 0)
        through = _through_covariates(sample, levels, share) * left
        explained = _explained(sample, since, effect, share)
        imputation = Imputation(np.array(levels.codes), levels.weight, left, through, explained)
        residuals = Residuals(
            heard * (effect + through.sum()), heard[:, None].astype(float), sample.weight * weight
        )
        lacking = np.c_[np.zeros(sample.rows, bool), ~heard]
        return cls(fitter, residuals, lacking, since, imputation, thin, index)

    def signal(self, pilot: Floats | None = None) -> Signal:
        return Signal(self.residuals.outcome[:, None], self.residuals.weight[:, None])

    def effect_scores(self, pilot: Floats | None = None) -> Floats:
        pilot = self.residuals.constant if pilot is None else pilot
        return pilot + self._lift * self.residuals.noise(pilot)[:, None]

    def pull(self) -> Floats:
        return self._lift

    def events(self, pull: Floats | None = None) -> None:
        """Residuals of whole units carry the noise, whether or not single rows hold an event."""

    def estimands(self, pilot: Floats | None = None) -> Iterator[tuple[str, Scores]]:
        own, nowhere = self.residuals, np.zeros(self.lacking.shape, bool)
        about = [{"effective_size": effective_size(own.weight), "clipped_rows": 0}]
        numerator = self._lift * own.outcome[:, None]
        scores = Scores(numerator, nowhere, self._lift, about=about, imputation=self.imputation)
        yield "att", replace(scores, amounts=self._amounts())

    def _amounts(self) -> Amounts:
        sample, treated = self.sample, self.residuals.treatment
        if not (sample.link or sample.logged):
            return Amounts(self._lift * (sample.outcome - self.residuals.outcome)[:, None])
        exposed = treated * np.reshape(np.exp(sample.exposure), (-1, 1))
        return Amounts(exposed * mean_of(self.unchanged(), "log")[:, None], exposed, logs=True)

    def unchanged(self, effects: Floats | None = None, usual: Floats | float = 0.0) -> Floats:
        """The untreated rows' noise stands in for the treated ones': a log's mean needs it."""
        if self.sample.link:
            return self.untreated
        noise = (
            np.log(np.mean(np.exp(self.imputation.left[self.since < 0])))
            if self.sample.logged
            else 0
        )
        return np.where(self.since < 0, self.sample.outcome, self.untreated + noise)

    def findings(self) -> tuple[Json, list[Notice]]:
        if not (count := int(np.count_nonzero((self.since >= 0) & self.lacking[:, 1]))):
            return {}, []
        message = (
            f"Left out {counted(count, 'treated row')} whose unit or period has no untreated row "
            "to compare with. The effect is that on the other treated rows."
        )
        return {}, [notice("rows_without_controls", message, count=count)]

    def moments(self) -> Moments:
        return mean_moments(self.residuals.outcome[:, None], self.residuals.weight)

    def sides(self) -> Bools:
        return ~self.lacking[:, 1:] == [False, True]

    def unsupported(self) -> Bools:
        return self.thin[:, None]

    def silent(self) -> Bools:
        return self.lacking[:, 1:]

    def unexplained(self) -> tuple[Floats, Floats]:
        assert self.fitter.levels
        precision = self.imputation.weight + self.residuals.weight
        left = (self.imputation.left + self.residuals.outcome) * precision / self.sample.weight
        return left, self.fitter.levels.within(self.sample.treatment[:, 0])[:, None]

    def shared_variance(self) -> float:
        influence = self.imputation.influence(self.residuals.weight / self.residuals.weight.sum())[
            0
        ]
        return float(
            self.sample.sampling.covariance_of_sums(influence[:, None], pooled=False)[0, 0]
        )

    @property
    def evenly_varied(self) -> bool:
        return True

    @cached_property
    def _lift(self) -> Floats:
        """Each row's say, with mean 1 among the treated."""
        own, weight = self.residuals, self.sample.weight
        return (own.weight / weight * (weight @ own.treatment) / own.weight.sum())[:, None]


def _since(sample: Sample) -> Floats:
    assert sample.period is not None
    unit = sample.fixed_effects[0]
    last, first = turns(unit.codes, sample.period, sample.treatment[:, 0] > 0)
    if count := int(np.count_nonzero(last >= first)):
        raise InputError(
            "treatment_stops",
            f"In {counted(count, 'level')} of {unit.name}, untreated rows come with or after "
            "treated ones. `panel` takes a treatment that a whole unit starts and keeps, and a "
            "time that sorts. For one that comes and goes, list both columns under "
            "`fixed_effects` instead.",
        )
    return sample.period - first[unit.codes]


def _untreated(fitter: Fitter) -> Floats:
    """Each row's index without the treatment, from the rows that have weight."""
    sample, learner = fitter.sample, fitter.learners.outcome
    if not sample.link:
        return fitter.regress(learner, sample.outcome)
    index = start(fitter, fitter.covariates)
    if sample.covariates.size:
        left, weight, _ = working(sample, index)
        index = index + shortened(fitter.weighted(weight).regress(learner, index + left) - index)
    return settle(fitter, index, np.empty((sample.rows, 0)))[0]


def _effects(fitter: Fitter, index: Floats, heard: Bools) -> tuple[Floats, Floats]:
    """Each treated row's, and its weight. Under the log link they are linear around a pilot."""
    sample, pilot = fitter.sample, np.zeros(fitter.sample.rows)
    if sample.link:
        expected = sample.weight * heard @ working(sample, index).mean
        pilot += np.log(np.maximum(sample.weight * heard @ sample.outcome / expected, 1e-3))
    for _ in range(_NEWTON_STEPS * bool(sample.link and sample.feature_count)):
        left, weight, _ = working(sample, index + pilot)
        found = by_features(fitter, pilot + left, sample.weight * weight * heard, labels=False)
        pilot += shortened(found.fitted - pilot)
    left, weight, _ = working(sample, index + pilot)
    return pilot + left, weight * heard


def _through_covariates(sample: Sample, levels: Levels, share: Floats) -> Floats | float:
    """Factors on the untreated residuals that undo any error in the covariates' linear terms."""
    numbers = np.nan_to_num(sample.covariates[:, sample.labels == 0][:, :_MOST_BALANCED])
    within = [(levels.within(own), own.std()) for own in numbers.T]
    if not (moving := [own / size for own, size in within if own.std() > 1e-6 * size > 0]):
        return 0.0
    terms = np.array(moving)
    gaps = np.linalg.lstsq(terms * levels.weight @ terms.T, terms @ share, rcond=1e-8)[0]
    return -levels.weight * (gaps @ terms)


def _explained(sample: Sample, since: Floats, effect: Floats, share: Floats) -> Floats:
    assert sample.period is not None
    pairs = np.where(share > 0, sample.period * sample.rows + since, -1)
    cell, units = np.unique(pairs, return_inverse=True)[1], sample.sampling.units
    clusters = np.bincount(np.unique(cell * sample.rows + units) // sample.rows)[cell]
    means = (np.bincount(cell, share * effect) / np.bincount(cell, share).clip(1e-300))[cell]
    # A cell's mean has taken one cluster's share of the noise, which is put back.
    rest = (effect - means) * np.sqrt(clusters / (clusters - 1).clip(1))
    return np.where(clusters < _CELL_CLUSTERS, share @ effect, effect - rest)


def _thin(fitter: Fitter, heard: Bools) -> Bools:
    unit = fitter.sample.fixed_effects[0]
    starts = (unit.sums(heard) > 0).astype(float)
    if starts.all() or not fitter.sample.feature_count:
        return np.zeros(len(heard), bool)
    (task,) = fitter.effect_tasks(starts[:, None], fitter.sample.weight[:, None])
    model = fitter.learn(Stack(), replace(task, binary=True, sparse=False))
    return thin_arms(fitter.out_of_fold(model, task.inputs)[:, 0], np.array(task.mean))
