"""How arms were assigned: their probabilities, stated or estimated."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from engine.core.arrays import Bools, Floats
from engine.core.errors import Notice, notice
from engine.core.sampling import Json, effective_size
from engine.designs.fitter import Fitter
from engine.designs.sample.sample import Sample
from engine.designs.stated import check_chosen, check_stated, check_unforeseen
from engine.designs.support import POOR_OVERLAP, absent_arms, share_lacking, thin_arms
from engine.learners.levels import Levels
from engine.learners.task import Tuned
from engine.spec.learners import Stack

# Of an arm's share of the rows: 0.01 for two equal arms.
_CLIP = 0.02


@dataclass(frozen=True)
class Assignment:
    sample: Sample
    raw: Floats  # (rows, arms), control first
    used: Floats  # safe to divide by; known probabilities are never clipped
    models: list[Tuned] | None = None  # see `pair_models`
    # (rows, arms): where a small level lacks the arm by chance, which is no gap in the support.
    by_chance: Bools | np.bool_ = np.False_
    calibrated: Floats | None = None

    @property
    def divisors(self) -> Floats:
        """What scores divide by."""
        return self.used if self.calibrated is None else self.calibrated

    @property
    def known(self) -> bool:
        return self.sample.propensity is not None or self.sample.chosen is not None

    @property
    def thin(self) -> Bools:
        return thin_arms(self.raw, arm_shares(self.sample)) & ~self.by_chance

    @property
    def clipped(self) -> Bools:
        return (self.used > self.raw) & ~self.by_chance

    def findings(self, arms: tuple[str, ...]) -> tuple[Json, list[Notice]]:
        edges, weight, clipped = np.linspace(0, 1, 21), self.sample.weight, self.clipped
        count = int(clipped.any(axis=1).sum())
        share = share_lacking(self.thin, weight)
        columns = self.sample.indicators.T > 0, self.raw.T, self.used.T, clipped.T
        entries = [
            {
                "arm": name,
                "rows": int(own.sum()),
                "min_propensity": float(raw.min()),
                "max_propensity": float(raw.max()),
                "clipped_rows": int(raised.sum()),
                "effective_size": effective_size(weight * own / used),
                # This arm's propensity among its own rows, and among the others.
                "histogram": np.histogram(raw[own], edges)[0].tolist(),
                "histogram_others": np.histogram(raw[~own], edges)[0].tolist(),
            }
            for name, own, raw, used, raised in zip(arms, *columns, strict=True)
        ]
        notices = []
        if share > POOR_OVERLAP and not self.known:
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
    return fitter.once("assignment", lambda: _assign(fitter))


def _assign(fitter: Fitter) -> Assignment:
    sample, stated, models = fitter.sample, fitter.sample.propensity, None
    if stated is not None:
        check_stated(sample, stated, fitter.columns, fitter.run)
        if not sample.randomized:
            return Assignment(sample, stated, stated)
    absent, by_chance = absent_arms(sample)
    if stated is None and fitter.levels:
        arms = range(1, sample.effects + 1)
        pairs = fitter.run.map(lambda arm: _pair_within_levels(fitter, arm, absent), arms)
    else:
        pairs = list(map(fitter.out_of_fold, models := pair_models(fitter)))
    chances = np.column_stack(pairs).clip(1e-6, 1 - 1e-6)
    odds = np.column_stack([np.ones(sample.rows), chances / (1 - chances)])
    estimated = odds / odds.sum(axis=1, keepdims=True)
    if stated is None:
        used = np.maximum(estimated, floors(sample))
        calibrated = None
        if sample.chosen is not None:
            check_chosen(sample, sample.chosen)
            others = used * (1 - sample.indicators)
            others *= ((1 - sample.chosen) / others.sum(axis=1))[:, None]
            calibrated = others + sample.indicators * sample.chosen[:, None]
        elif models and isinstance(fitter.learners.treatment, Stack):
            calibrated = np.maximum(_calibrated(sample, estimated), floors(sample))
        return Assignment(sample, estimated, used, models, by_chance, calibrated)
    check_unforeseen(sample, stated, estimated)
    return Assignment(sample, stated, stated, models)


def _calibrated(sample: Sample, estimated: Floats) -> Floats:
    """Each arm's share of the rows, as a rising function of its estimated propensity.

    A shrunken model leaves part of the confounding in, and an overconfident one lets a few rows
    carry the average. Inverse weights by these shares add up to the rows that they stand for.
    """
    found = np.empty(estimated.shape)
    for arm, order in enumerate(np.argsort(estimated, axis=0, kind="stable").T):
        # Tied rows must not be told apart by their place in the file.
        tie = np.r_[0, np.diff(estimated[order, arm]) > 0].cumsum()
        mass = np.bincount(tie, sample.weight[order])
        shares = np.bincount(tie, (sample.weight * sample.indicators[:, arm])[order]) / mass
        found[order, arm] = isotonic_regression(shares, weights=mass).x[tie]
    return found


def _pair_within_levels(fitter: Fitter, arm: int, absent: Bools) -> Floats:
    """As `pair_models`, with a log odds for every level.

    What the covariates add within the levels is learnt on the scale of probabilities, and then
    enters the logistic regression as one index.
    """
    assert fitter.levels
    control, own = fitter.sample.indicators[:, [0, arm]].T.copy()
    task = fitter.task(own, (own + control) * (both := ~absent[:, 0] & ~absent[:, arm]))
    if not 0 < task.weight @ own < task.weight.sum():
        return np.where(both, 0.5, ~absent[:, arm])
    levels = Levels(fitter.levels.codes, task.weight)
    model = fitter.learn_within(fitter.learners.treatment, task, levels)[0]
    return np.where(both, levels.chances(own, fitter.out_of_fold(model)[:, 0]), ~absent[:, arm])
