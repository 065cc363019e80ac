"""What does the treatment do for the rows whose treatment an instrument moves?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from engine.core.arrays import Bools, Floats
from engine.core.errors import Notice, notice
from engine.core.run import Run
from engine.core.sampling import Json
from engine.designs.arms import Arms
from engine.designs.assignment import assign
from engine.designs.design import Design, variance_weighted
from engine.designs.fitter import Fitter
from engine.designs.residuals import Residuals
from engine.designs.scores import Amounts, Scores, Signal
from engine.designs.slopes import treatment_residuals, unclipped, varying
from engine.designs.spread import clearly_leads
from engine.designs.support import WEAK_F
from engine.designs.two_stage import blended, joint_f, overidentification
from engine.model.links import mean_of

# Of the mean strength. Rows under it have a weight near 0 in any case.
_WEAKEST = 0.25
_DISAGREEING = 0.05


@dataclass(frozen=True)
class Instrument(Design):
    strength: Floats  # (rows, effects): E[Z̃ T̃ | covariates], kept away from zero
    # Where instrument and treatment are both 0/1: its designs for the outcome and the treatment.
    offers: tuple[Arms, Arms] | None
    # (rows, instruments): the residuals of several. Z̃ is then their best blend for each treatment.
    several: Floats | None

    @classmethod
    def fit(cls, fitter: Fitter, run: Run) -> Self:
        sample, taken = fitter.sample, fitter.sample.treatment[:, 0].copy()
        expected, treatment, (instruments, offers) = run.each(
            lambda: fitter.regress(fitter.learners.outcome, sample.outcome),
            lambda: treatment_residuals(fitter),
            lambda: _instruments(fitter, taken),
        )
        several = None if sample.instruments is None else instruments
        moved = instruments if several is None else blended(several, treatment, sample.weight)
        residuals = Residuals(sample.outcome - expected, treatment, sample.weight, moved)
        return cls.of(fitter, residuals, offers, several)

    @classmethod
    def of(
        cls,
        fitter: Fitter,
        residuals: Residuals,
        offers: tuple[Arms, Arms] | None,
        several: Floats | None,
    ) -> Self:
        lacking = np.zeros((fitter.sample.rows, 1 + fitter.sample.effects), bool)
        products = (residuals.variation * residuals.treatment).T
        strength = np.column_stack([_strength(fitter, own) for own in products])
        found = cls(fitter, residuals, lacking, strength, offers, several)
        return replace(found, lacking=lacking | found.findings()[0]["instrument"]["weak"])

    def with_residuals(self, residuals: Residuals) -> Self:
        return self.of(self.fitter, residuals, self.offers, self.several)

    def signal(self, pilot: Floats | None = None) -> Signal:
        return Signal(self.effect_scores(pilot), self.sample.weight[:, None] * self.strength**2)

    def caveats(self) -> list[Notice]:
        return [variance_weighted()] if self.sample.averages_out else []

    def unsupported(self) -> Bools:
        return super().unsupported() | (self.offers[0].unsupported() if self.offers else False)

    def pull(self) -> Floats:
        return self.residuals.variation / self.strength

    def effect_scores(self, pilot: Floats | None = None) -> Floats:
        return self.residuals.scores(pilot, self.strength)

    def estimands(self, pilot: Floats | None = None) -> Iterator[tuple[str, Scores]]:
        yield "late", self._late()

    def _late(self) -> Scores:
        """The instrument's effect on the outcome over its effect on the treatment."""
        own, lacking = self.residuals, self.lacking
        if self.offers:
            numerator, denominator = (each.effect_scores() for each in self.offers)
            moved = self.offers[0].pull()
            first_stage, lacking = np.ones((self.sample.rows, 1)), lacking | self.offers[0].lacking
        else:
            # Any other treatments' effects are taken out, or they would count as noise.
            moved, first_stage = own.variation, own.variation**2
            denominator = moved * own.treatment
            numerator = own.constant * denominator + moved * own.noise(own.constant)[:, None]
        about, events = unclipped(self.sample), self.events(moved)
        scores = Scores(numerator, lacking, denominator, first_stage, about=about, events=events)
        return (
            scores
            if self.sample.arm is None
            else replace(scores, amounts=self._amounts(moved, denominator))
        )

    def _amounts(self, moved: Floats, complying: Floats) -> Amounts:
        """The instrument takes the compliers, and so their outcomes, away from the untreated."""
        sample, own = self.sample, self.residuals
        seen, expected = (
            mean_of(each, "log" if sample.logged else None)
            for each in (sample.outcome, sample.outcome - own.outcome)
        )
        untreated = 1 - sample.treatment[:, 0]
        left = seen * untreated - expected * (untreated + own.treatment[:, 0])
        # The scores count the compliers in a way of their own, whose noise must cancel.
        taken, share = moved * own.treatment, sample.sampling.share
        mean = (share @ (baseline := -moved * left[:, None])) / (share @ taken)
        return Amounts(baseline + mean * (complying - taken), logs=sample.logged)

    def findings(self) -> tuple[Json, list[Notice]]:
        found, notices = self.offers[0].findings() if self.offers else ({}, [])
        late = self._late()
        assert late.denominator is not None and late.first_stage is not None
        sampling, tests = self.sample.sampling, {}
        slope, error, *_ = sampling.ratio(late.denominator[:, 0], late.first_stage[:, 0])
        statistic = (slope / error) ** 2 if error else np.inf
        if self.several is not None:
            statistic = joint_f(self.several, self.residuals, sampling)
            p_value = overidentification(self.several, self.residuals, sampling)
            tests = {"overidentification": {"p_value": p_value}}
            if p_value is not None and p_value < _DISAGREEING:
                message = (
                    f"The instruments give different effects (p = {p_value:.2g}). Either one "
                    "reaches the outcome in another way, or they move rows whose effects differ."
                )
                notices.append(notice("instruments_disagree", message, p_value=p_value))
        statistic = min(statistic, 1e12)
        if weak := statistic < WEAK_F:
            message = (
                f"The instrument hardly moves the treatment (F = {statistic:.1f}, under "
                f"{WEAK_F:.0f}), so it cannot show the treatment's effect."
            )
            notices.append(notice("weak_instrument", message))
        strength = {"first_stage": {"estimate": slope, "std_error": error}}
        return found | {
            "instrument": strength | {"f_statistic": statistic, "weak": weak} | tests
        }, notices


def _strength(fitter: Fitter, product: Floats) -> Floats:
    """Scores divide by it, so it is constant unless it clearly varies."""
    task = fitter.task(product / np.average(product, weights=fitter.sample.weight))
    relative = fitter.out_of_fold(fitter.learn(fitter.learners.treatment, task))[:, 0]
    relative = (
        relative.clip(_WEAKEST) if clearly_leads(fitter, task, relative) else np.ones(len(product))
    )
    # Rescaled so that scores react to the effect one for one.
    return relative * np.average(product / relative, weights=fitter.sample.weight)


def _instruments(fitter: Fitter, taken: Floats) -> tuple[Floats, tuple[Arms, Arms] | None]:
    """Their residuals, and the `offers`. A lone 0/1 instrument is assigned as an arm is."""
    sample, instrument = fitter.sample, fitter.sample.instrument
    assert instrument is not None
    if sample.instruments is not None:
        named = ((own.copy(), f"Instrument {k + 1}") for k, own in enumerate(sample.instruments.T))
        return np.column_stack(fitter.run.map(lambda each: varying(fitter, *each), named)), None
    if not sample.binary_instrument:
        return varying(fitter, instrument, "The instrument")[:, None], None
    arm, names = instrument.astype(np.int64), ("instrument 1",)
    offered = replace(sample, treatment=instrument[:, None], arm=arm, instrument=None)
    offered = replace(offered, effect_names=names, control="instrument 0")
    assignment, offers = assign(replace(fitter, sample=offered)), None
    if sample.arm is not None:
        samples = offered, replace(offered, outcome=taken)
        first, second = fitter.run.map(
            lambda each: Arms.fit(replace(fitter, sample=each), fitter.run, assignment), samples
        )
        offers = first, second
    left = instrument - assignment.raw[:, 1]
    return (fitter.levels.within(left) if fitter.levels else left)[:, None], offers
