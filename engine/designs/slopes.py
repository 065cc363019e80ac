"""What would one more unit of each continuous treatment do?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from engine.core.arrays import Floats
from engine.core.errors import InputError, Notice, notice
from engine.core.run import Run
from engine.core.sampling import Json, effective_size
from engine.designs.design import Design
from engine.designs.fitter import Fitter
from engine.designs.residuals import Residuals
from engine.designs.sample.sample import Sample
from engine.designs.scores import Scores, Signal
from engine.designs.spread import relative_variance
from engine.designs.support import POOR_OVERLAP, THIN_DOSE
from engine.learners import smooth
from engine.learners.task import predict

# Below this unexplained share of its variance, a residual is mostly the learner's error.
_LEAST_VARIATION = 0.005


@dataclass(frozen=True)
class Slopes(Design):
    """A residual regression weighs rows by how much their treatment varies. Where that depends on
    more than the features, `balance` undoes it, so that an effect is a plain average."""

    # (rows, effects): E[variation² | covariates], and infinite where that is too little to use.
    strength: Floats
    balance: Floats | None  # (rows, effects)
    variance: Floats  # (rows, effects): as `strength`, but relative and always finite

    @classmethod
    def fit(cls, fitter: Fitter, run: Run) -> Self:
        sample = fitter.sample
        expected, treatment = run.each(
            lambda: fitter.regress(fitter.learners.outcome, sample.outcome),
            lambda: treatment_residuals(fitter),
        )
        return cls.of(fitter, Residuals(sample.outcome - expected, treatment, sample.weight))

    @classmethod
    def of(cls, fitter: Fitter, residuals: Residuals, lift: Floats | float = 1.0) -> Self:
        """`lift` is the factor on each row's say among the rows with its features."""
        sample, spread = fitter.sample, np.sqrt(np.diag(residuals.gram))
        if np.linalg.eigvalsh(residuals.gram / np.outer(spread, spread))[0] < 1e-4:
            raise InputError(
                "collinear_treatments",
                f"The treatments {', '.join(sample.effect_names)} move together, so their "
                "effects cannot be told apart. Remove one of them.",
            )
        squares = residuals.variation**2
        pairs = zip(squares.T, sample.treatment.T, strict=True)
        spread = np.column_stack(
            fitter.run.map(lambda pair: relative_variance(fitter, *pair), pairs)
        )
        thin = (spread < THIN_DOSE) | (_unexplained(fitter, residuals) <= _LEAST_VARIATION)
        spread[thin] = 1
        # Rescaled so that scores react to the effect one for one.
        heard = sample.weight[:, None] * (~thin | thin.all(axis=0))
        lift = np.reshape(lift, (-1, 1))
        scale = np.average(lift * squares / spread, 0, heard)
        strength = np.where(thin, np.inf, spread * scale / lift)
        balance = _balance(fitter, spread) if sample.averages_out and np.ptp(spread) else None
        return cls(
            fitter, residuals, np.c_[np.zeros(sample.rows, bool), thin], strength, balance, spread
        )

    def with_residuals(self, residuals: Residuals) -> Self:
        found = self.of(self.fitter, residuals)
        return replace(found, bend=self.bend, bend_variance=self.bend_variance)

    def signal(self, pilot: Floats | None = None) -> Signal:
        """Each of several treatments is fitted with the others' `pilot` effects taken out."""
        own = self.residuals
        centre = own.constant if pilot is None else pilot
        weight = own.weight[:, None] * (1.0 if self.balance is None else self.balance)
        return slope_signal(own.noise(centre)[:, None], own.variation, weight, centre)

    def equation(self) -> Residuals:
        own = self.residuals
        return (
            own if self.balance is None else replace(own, instrument=own.variation * self.balance)
        )

    def without_levels(self) -> Sample:
        sample = super().without_levels()
        if self.balance is None or sample.effects > 1:
            return sample
        return replace(sample, weight=sample.weight * self.balance[:, 0])

    @property
    def evenly_varied(self) -> bool:
        return (
            not np.ptp(self.strength, axis=0).any() if np.isfinite(self.strength).all() else False
        )

    def spread(self) -> Floats:
        return self.variance[:, 0]

    def pull(self) -> Floats:
        return self.residuals.variation / self.strength

    def effect_scores(self, pilot: Floats | None = None) -> Floats:
        return self.residuals.scores(pilot, self.strength)

    def estimands(self, pilot: Floats | None = None) -> Iterator[tuple[str, Scores]]:
        """The mean slope, and the one weighted by the treatment's unexplained variance."""
        own, sample = self.residuals, self.sample
        scores = partial(Scores, about=unclipped(sample), shared=self.bend_variance)
        yield "ate", scores(self.effect_scores(pilot), self.lacking, events=self.events())
        # The other treatments' effects are taken out, or they would count as noise.
        moved = own.variation * (own.weight / sample.weight)[:, None]
        centre, squares = own.constant if pilot is None else pilot, own.variation * moved
        products = centre * squares + moved * own.noise(centre)[:, None]
        nowhere = np.broadcast_to(self.lacking.all(axis=0), self.lacking.shape)
        yield "overlap", scores(products, nowhere, squares, events=self.events(own.variation))

    def findings(self) -> tuple[Json, list[Notice]]:
        sample, entries, notices = self.sample, [], []
        shares = self.residuals.treatment.var(axis=0) / sample.treatment.var(axis=0)
        thin = np.average(self.lacking[:, 1:], axis=0, weights=sample.weight)
        for name, left, lacking in zip(
            sample.effect_names, shares.tolist(), thin.tolist(), strict=True
        ):
            entries.append(
                {"treatment": name, "unexplained_variance": left, "unsupported_share": lacking}
            )
            message = (
                f"In {lacking:.0%} of the rows, {name} hardly varies beyond what the covariates "
                "explain, so they cannot show its effect."
            )
            notices += [notice("poor_overlap", message)] if lacking > POOR_OVERLAP else []
        return {"overlap": {"treatments": entries}}, notices


def _unexplained(fitter: Fitter, residuals: Residuals) -> Floats:
    return residuals.treatment.var(axis=0) / [
        _to_learn(fitter, own) for own in fitter.sample.treatment.T
    ]


def _to_learn(fitter: Fitter, column: Floats) -> float:
    """The variance that a learner has to explain. Absorbing levels leaves no error of its own."""
    return float((fitter.levels.within(column) if fitter.levels else column).var())


def _balance(fitter: Fitter, spread: Floats) -> Floats:
    """1 / spread, but for its trend in the features, along which weights do no harm."""
    logs = np.log(spread)
    if fitter.sample.feature_count:
        tasks = fitter.effect_tasks(
            logs, np.broadcast_to(fitter.sample.weight[:, None], logs.shape)
        )
        trends = fitter.run.map(lambda task: smooth.posterior(task, fitter.run).mean, tasks)
        logs -= np.hstack([predict(trend, fitter.features) for trend in trends])
    return np.exp(-logs) / np.exp(-logs).mean(axis=0)


def unclipped(sample: Sample) -> list[Json]:
    return [{"effective_size": effective_size(sample.weight), "clipped_rows": 0}] * sample.effects


def varying(fitter: Fitter, column: Floats, name: str) -> Floats:
    """The residual of a treatment or an instrument."""
    learner = fitter.learners.treatment
    residual = fitter.once(f"residual of {name}", lambda: column - fitter.regress(learner, column))
    if residual.var() < 1e-4 * _to_learn(fitter, column):
        raise InputError(
            "no_variation",
            f"{name} is determined by the features and confounders, so nothing is left to "
            "show its effect. Remove the columns that it is computed from.",
        )
    return residual


def treatment_residuals(fitter: Fitter) -> Floats:
    columns = zip(fitter.sample.treatment.T.copy(), fitter.sample.effect_names, strict=True)
    return np.column_stack(fitter.run.map(lambda each: varying(fitter, *each), columns))


def slope_signal(noise: Floats, moved: Floats, weight: Floats, centre: Floats | float) -> Signal:
    """The R-loss Σ (Ỹ − T̃ τ)², as the target Ỹ / T̃ with weight T̃²."""
    usable = np.abs(moved) > 1e-6 * moved.std(axis=0)
    return Signal(centre + noise / np.where(usable, moved, np.inf), weight * moved**2 * usable)
