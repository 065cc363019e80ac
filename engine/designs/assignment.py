"""How arms were assigned: their probabilities, and a test of what the user states about them."""

from dataclasses import dataclass

import numpy as np

from engine.core.arrays import Bools, Floats
from engine.core.errors import InputError, Notice, notice
from engine.core.sampling import Json, effective_size
from engine.designs.fitter import Fitter
from engine.designs.sample.sample import Sample
from engine.designs.support import share_lacking, thin_arms
from engine.learners.task import Tuned

# Standard errors past which a statement is taken to be wrong.
_CLEARLY = 5.0
# Of an arm's share of the rows: 0.01 for two equal arms.
_CLIP = 0.02


@dataclass(frozen=True)
class Assignment:
    sample: Sample
    raw: Floats  # (rows, arms), control first
    used: Floats  # safe to divide by; known probabilities are never clipped
    models: list[Tuned] | None = None  # see `pair_models`

    @property
    def known(self) -> bool:
        return self.sample.propensity is not None

    @property
    def lacking(self) -> Bools:
        return thin_arms(self.raw, arm_shares(self.sample)) & (not self.known)

    def findings(self, arms: tuple[str, ...]) -> tuple[Json, list[Notice]]:
        edges, weight, clipped = np.linspace(0, 1, 21), self.sample.weight, self.used > self.raw
        count = int(clipped.any(axis=1).sum())
        share = share_lacking(thin_arms(self.raw, arm_shares(self.sample)), weight)
        columns = self.sample.indicators.T > 0, self.raw.T, self.used.T
        entries = [
            {
                "arm": name,
                "rows": int(own.sum()),
                "min_propensity": float(raw.min()),
                "max_propensity": float(raw.max()),
                "clipped_rows": int((used > raw).sum()),
                "effective_size": effective_size(weight * own / used),
                # This arm's propensity among its own rows, and among the others.
                "histogram": np.histogram(raw[own], edges)[0].tolist(),
                "histogram_others": np.histogram(raw[~own], edges)[0].tolist(),
            }
            for name, own, raw, used in zip(arms, *columns, strict=True)
        ]
        notices = []
        if share > 0.02 and not self.known:
            message = (
                f"{share:.0%} of the rows almost never get one of the arms, so their effects are "
                "carried over from other rows. The overlap estimand leaves them out."
            )
            notices.append(notice("poor_overlap", message))
        if count and not self.known:
            message = f"The estimated propensity of {count} rows was clipped."
            notices.append(notice("propensity_clipped", message, count=count))
        report = {"clipped_rows": count, "unsupported_share": share}
        return {"overlap": report | {"histogram_edges": edges.tolist(), "arms": entries}}, notices


def arm_shares(sample: Sample) -> Floats:
    return np.average(sample.indicators, axis=0, weights=sample.weight)


def floors(sample: Sample) -> Floats:
    """Per arm, the least estimated propensity that is divided by."""
    return _CLIP * arm_shares(sample)


def pair_models(fitter: Fitter) -> list[Tuned]:
    """Per non-control arm, its probability given that a row is in it or in control."""
    control, *others = fitter.sample.indicators.T.copy()
    return fitter.run.map(
        lambda own: fitter.learn(fitter.learners.treatment, fitter.task(own, own + control)), others
    )


def assign(fitter: Fitter) -> Assignment:
    sample, stated = fitter.sample, fitter.sample.propensity
    if stated is not None and not sample.randomized:
        _check_shares(sample, stated)
        return Assignment(sample, stated, stated)
    models = pair_models(fitter)
    pairs = np.hstack([fitter.out_of_fold(model) for model in models]).clip(1e-6, 1 - 1e-6)
    odds = np.column_stack([np.ones(len(pairs)), pairs / (1 - pairs)])
    estimated = odds / odds.sum(axis=1, keepdims=True)
    if stated is None:
        return Assignment(sample, estimated, np.maximum(estimated, floors(sample)), models)
    _check_randomized(sample, stated, estimated)
    return Assignment(sample, stated, stated, models)


def _check_randomized(sample: Sample, shares: Floats, estimated: Floats) -> None:
    """Refuse if propensities estimated out of fold foresee the arm. Both are (rows, arms)."""
    foresight = (sample.indicators - shares) * (estimated - shares)
    for name, own in zip(("control", *sample.effect_names), foresight.T, strict=True):
        gap, error, *_ = sample.sampling.ratio(own)
        if gap > _CLEARLY * error > 0:
            raise InputError(
                "not_randomized",
                f'propensity is "randomized", but the features and confounders clearly predict '
                f"the arm {name} ({gap / error:.0f} standard errors). Give the logged "
                "probabilities, or leave propensity out to have them estimated.",
            )


def _check_shares(sample: Sample, stated: Floats) -> None:
    """Refuse (rows, arms) probabilities that are far from the arms' shares of the rows."""
    names = "control", *sample.effect_names
    for name, given, expected in zip(names, sample.indicators.T, stated.T, strict=True):
        gap, error, *_ = sample.sampling.ratio(given - expected)
        chance = np.sqrt(np.sum(sample.weight**2 * expected * (1 - expected))) / sample.rows
        if abs(gap) > _CLEARLY * max(error, chance) + 0.05 * expected.mean():
            share = sample.sampling.share @ expected
            raise InputError(
                "wrong_propensity",
                f"propensity gives the arm {name} {share:.1%} of the rows, but it has "
                f"{share + gap:.1%}. Correct it, or leave it out to have it estimated.",
            )
