"""What would one more unit of each continuous treatment do?"""

from collections.abc import Iterator
from dataclasses import dataclass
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

# Below this unexplained share of its variance, a residual is mostly the learner's error.
_LEAST_VARIATION = 0.005


@dataclass(frozen=True)
class Slopes(Design):
    strength: Floats  # see `learn_strength`

    @classmethod
    def fit(cls, fitter: Fitter, run: Run) -> Self:
        sample = fitter.sample
        columns = zip(sample.treatment.T.copy(), sample.effect_names, strict=True)
        expected, *treatments = run.each(
            lambda: fitter.regress(fitter.learners.outcome, sample.outcome),
            *(partial(varying, fitter, *each) for each in columns),
        )
        left = sample.outcome - expected
        return cls.of(fitter, Residuals(left, np.column_stack(treatments), sample.weight))

    @classmethod
    def of(cls, fitter: Fitter, residuals: Residuals) -> Self:
        sample, spread = fitter.sample, np.sqrt(np.diag(residuals.gram))
        if np.linalg.eigvalsh(residuals.gram / np.outer(spread, spread))[0] < 1e-4:
            raise InputError(
                "collinear_treatments",
                f"The treatments {', '.join(sample.effect_names)} move together, so their "
                "effects cannot be told apart. Remove one of them.",
            )
        lacking = np.zeros((sample.rows, 1 + sample.effects), bool)
        lacking[:, 1:] = _unexplained(sample, residuals) <= _LEAST_VARIATION
        return cls(fitter, residuals, lacking, learn_strength(fitter, residuals))

    def with_residuals(self, residuals: Residuals) -> Self:
        return self.of(self.fitter, residuals)

    def signal(self, pilot: Floats | None = None) -> Signal:
        """Each of several treatments is fitted with the others' `pilot` effects taken out."""
        own = self.residuals
        centre = own.constant if pilot is None else pilot
        return slope_signal(own.noise(centre)[:, None], own.variation, own.weight[:, None], centre)

    def effect_scores(self, pilot: Floats | None = None) -> Floats:
        return self.residuals.scores(pilot, self.strength)

    def estimands(self, pilot: Floats | None = None) -> Iterator[tuple[str, Scores]]:
        """The mean slope, and the one weighted by the treatment's unexplained variance."""
        own, about = self.residuals, unclipped(self.sample)
        yield "ate", Scores(self.effect_scores(pilot), self.lacking, about=about)
        products = own.variation * own.outcome[:, None]
        yield "overlap", Scores(products, self.lacking, own.variation**2, about=about)

    def findings(self) -> tuple[Json, list[Notice]]:
        entries, notices = [], []
        shares = _unexplained(self.sample, self.residuals)
        for name, left in zip(self.sample.effect_names, shares, strict=True):
            entries.append({"treatment": name, "unexplained_variance": float(left)})
            if left <= _LEAST_VARIATION:
                message = (
                    f"The covariates explain {1 - left:.2%} of the variance of {name}: too "
                    "little is left to show its effect."
                )
                notices.append(notice("poor_overlap", message))
        return {"overlap": {"treatments": entries}}, notices


def _unexplained(sample: Sample, residuals: Residuals) -> Floats:
    return residuals.treatment.var(axis=0) / sample.treatment.var(axis=0)


def unclipped(sample: Sample) -> list[Json]:
    return [{"effective_size": effective_size(sample.weight), "clipped_rows": 0}] * sample.effects


def varying(fitter: Fitter, column: Floats, name: str) -> Floats:
    """The residual of a treatment or an instrument."""
    residual = column - fitter.regress(fitter.learners.treatment, column)
    if residual.var() < 1e-4 * column.var():
        raise InputError(
            "no_variation",
            f"{name} is determined by the features and confounders, so nothing is left to "
            "show its effect. Remove the columns that it is computed from.",
        )
    return residual


def learn_strength(fitter: Fitter, residuals: Residuals) -> Floats:
    """(rows, effects): E[variation × T̃ | covariates], kept away from zero."""
    columns = []
    for product in (residuals.variation * residuals.treatment).T:
        mean = np.average(product, weights=residuals.weight)
        relative = fitter.regress(fitter.learners.treatment, product / mean).clip(0.1)
        # Rescaled so that scores react to the effect one for one.
        columns.append(relative * np.average(product / relative, weights=residuals.weight))
    return np.column_stack(columns)


def slope_signal(noise: Floats, moved: Floats, weight: Floats, centre: Floats | float) -> Signal:
    """The R-loss Σ (Ỹ − T̃ τ)², as the target Ỹ / T̃ with weight T̃²."""
    usable = np.abs(moved) > 1e-6 * moved.std(axis=0)
    return Signal(centre + noise / np.where(usable, moved, np.inf), weight * moved**2 * usable)
