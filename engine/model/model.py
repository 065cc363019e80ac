"""A fitted model: all that serving needs, and nothing of the training rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import InputError, Notice
from engine.core.kernel import kernel
from engine.core.run import Run
from engine.core.sampling import critical_value
from engine.model.curve import Curve, packed
from engine.model.effects import Allowance, Effects
from engine.model.inputs import Binning, Inputs
from engine.model.links import mean_of
from engine.model.marginals import Marginals
from engine.model.predictors import Predictor
from engine.model.shapley.explainer import Explainer
from engine.spec.spec import Link, ModelSpec
from engine.table.schema import FeatureSchema
from engine.table.wording import naming

_BLOCK = 1024
# Warnings of the fit that change what every prediction means.
_REPEATED = ("variance_weighted", "weak_instrument", "poor_overlap", "staggered_rollout")
_ABOUT_ROWS = {
    "unsupported": "The data say nothing of an effect in {}: such rows almost never got the arm or "
    "control, or nothing moved their treatment. It is null, or its interval spans the outcome.",
    "unidentified": "The training data cannot identify an effect in {}, so it is null.",
}


class Prediction(NamedTuple):
    """Arrays are (effects, rows), with NaN where the data cannot identify an effect."""

    estimate: Floats
    std_error: Floats | None
    lower: Floats | None
    upper: Floats | None
    warnings: list[Notice]
    # Where the data say nothing of an effect. None if that is nowhere.
    unsupported: Bools | None = None

    @property
    def supported(self) -> Floats:
        """The estimates that may be acted on, and NaN for the others."""
        if self.unsupported is None:
            return self.estimate
        return np.where(self.unsupported, np.nan, self.estimate)


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    schema: FeatureSchema
    arms: tuple[str, ...]
    effects: list[dict[str, Any]]
    binning: Binning
    predictor: Effects
    # None when intervals were turned off.
    interval_method: str | None
    allowance: Allowance | None = None
    # Of the t distribution behind the intervals; None for the normal.
    degrees_of_freedom: float | None = None
    # The least and the greatest effect that the outcome allows.
    bounds: tuple[float, float] | None = None
    max_rows: int | None = None
    # A factor on the predictor's variance, for what its resampling cannot see.
    inflation: float = 1.0
    # The effects are `scale` × the predictor's + `shift`: see `engine.estimators.steps.settle`.
    scale: list[float] | None = None
    shift: Predictor | None = None
    # See `engine.evidence.support`.
    doubt: Predictor | None = None
    doses: Predictor | None = None
    # The variance of an error that all rows share: see `Design.shared_variance`.
    shared_variance: float = 0.0
    # See `engine.evidence.baseline`.
    usual: Predictor | None = None
    baseline: Allowance | None = None
    # The link of the baseline's index, where the effects have none.
    baseline_link: Link | None = None
    outcome_range: tuple[float, float | None] | None = None
    # That index alone, if effects must be clipped to keep the outcome's mean within its range.
    held: Predictor | None = None
    marginals: Marginals | None = None
    curve: Curve | None = None
    # See `engine.forest.weights`.
    replay: int | None = None
    average_effects: list[dict[str, Any]] = field(default_factory=list)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)

    @property
    def members(self) -> tuple["Model", ...]:
        """A model for each outcome."""
        return (self,)

    @cached_property
    def bends(self) -> bool:
        return any(each.curve and each.curve.table[:, 0].any() for each in self.members)

    @cached_property
    def curves(self) -> tuple[Floats, Floats, Ints, Floats]:
        return packed([each.curve for each in self.members] if self.bends else [])

    @cached_property
    def row_cost(self) -> float:
        """Rough microseconds per predicted row."""
        parts = self.predictor, self.shift, self.allowance, self.doubt, self.held
        return 0.1 + sum(part.cost for part in parts if part)

    @cached_property
    def background(self) -> Inputs:
        assert self.marginals
        return self.binning(self.marginals.values)

    @cached_property
    def explainer(self) -> Explainer:
        """Of one outcome's effects."""
        plain = np.eye(len(self.effects))
        parts = [(self.predictor, plain * (self.scale or 1)), (self.shift, plain)]
        return Explainer([p for p in parts if p[0]], self.estimate, self.row_cost, self.background)

    @cached_property
    def amount_explainer(self) -> Explainer:
        """Of `in_amounts`."""
        if not self.spec.measured.link:
            return self.explainer

        def amounts(inputs: Inputs) -> Floats:
            return self.in_amounts(inputs, self.estimate(inputs).T).T

        return Explainer([], amounts, self.row_cost, self.background)

    def estimate(self, inputs: Inputs) -> Floats:
        """(rows, effects), of one outcome."""
        return self.block(inputs, 0.5, False)[0].T

    def baseline_of(self, inputs: Inputs, threads: int = 1) -> Floats:
        """(2, rows): the index of one outcome's baseline, and its variance."""
        assert self.baseline
        blocks = (inputs.take(slice(at, at + _BLOCK)) for at in range(0, inputs.rows or 1, _BLOCK))
        return np.concatenate(Run(threads=threads).map(self.baseline, blocks), axis=1)[..., 0]

    def in_amounts(self, inputs: Inputs, effects: Floats) -> Floats:
        """(arms − 1, rows) effects on one outcome, from the scale of any link to its own."""
        if not (link := self.spec.measured.link):
            return effects
        index = self.baseline_of(inputs)[0]
        return mean_of(index + effects, link) - mean_of(index, link)

    @property
    def doubts(self) -> bool:
        """Whether `block` has a last layer that marks rows without support."""
        return self.doubt is not None

    @cached_property
    def _standing_warnings(self) -> list[Notice]:
        return [warning for warning in self.warnings if warning["code"] in _REPEATED]

    def describe(self) -> dict[str, Any]:
        return {
            "spec": self.spec.model_dump(mode="json"),
            "schema": {"features": [feature.described() for feature in self.schema.features]},
            "arms": list(self.arms),
            "effects": self.effects,
            "interval_method": self.interval_method,
            "average_effects": self.average_effects,
            "diagnostics": self.diagnostics,
            "details": self.details,
            "warnings": self.warnings,
        }

    def predict(
        self, features: Floats, level: float = 0.95, intervals: bool = True, threads: int = 1
    ) -> Prediction:
        """The effects for (rows, features) encoded by `schema`."""
        if not 0 < level < 1:
            raise InputError("bad_level", f"level must lie between 0 and 1, not {level}.")
        intervals = intervals and self.interval_method is not None

        def block(start: int) -> Floats:
            return self.block(self.binning(features[start : start + _BLOCK]), level, intervals)

        if len(features) <= _BLOCK:
            found = block(0)
        else:
            found = np.concatenate(
                Run(threads=threads).map(block, range(0, len(features), _BLOCK)), 2
            )
        warnings, unsupported = list(self._standing_warnings), None
        if self.doubts:
            found, doubted = found[:-1], found[-1] > 0
            if doubted.any():
                unsupported = doubted
                warnings += _naming("unsupported", unsupported)
        if not np.isfinite(found).all():
            unknown = np.asarray(~np.isfinite(found).all(axis=0))
            found[:, unknown] = np.nan
            warnings += _naming("unidentified", unknown)
        if intervals:
            return Prediction(found[0], found[1], found[2], found[3], warnings, unsupported)
        return Prediction(found[0], None, None, None, warnings, unsupported)

    def block(self, inputs: Inputs, level: float, intervals: bool) -> Floats:
        """(estimate, standard error, lower, upper) × effects × rows; the first alone if asked.

        Any `doubt` comes last.
        """
        estimate, variance = self.predictor.estimate(inputs, intervals)
        if self.scale:
            estimate, variance = estimate * self.scale, variance * np.square(self.scale)
        if self.shift:
            estimate = estimate + self.shift(inputs)
        if self.held and self.outcome_range:
            least, most = self.outcome_range[0], self.outcome_range[1] or np.inf
            mean = np.minimum(
                np.maximum(mean_of(self.held(inputs), self.baseline_link), least), most
            )
            estimate = np.minimum(np.maximum(estimate, least - mean), most - mean)
        low, high = self.bounds or (-np.inf, np.inf)
        if self.doubt:
            doubt = self.doubt(inputs)
            estimate = np.where(doubt < np.inf, estimate, np.nan)
        if intervals:
            shift, variance = (
                np.zeros(estimate.shape),
                self.inflation * variance + self.shared_variance,
            )
            if self.allowance:
                shift, unresolved = self.allowance(inputs)
                variance += unresolved
            if self.doubt:
                variance += doubt**2
            critical = critical_value(level, self.degrees_of_freedom or np.inf)
            found = bound(estimate, variance, shift, critical, float(low), float(high))
        else:
            found = np.ascontiguousarray(estimate.T[None]).clip(low, high)
        return np.concatenate([found, doubt.T[None]]) if self.doubt else found


def _naming(code: str, where: Bools) -> list[Notice]:
    return naming(code, _ABOUT_ROWS[code], np.asarray(where.any(axis=0)))


@kernel
def bound(
    estimate: Floats, variance: Floats, shift: Floats, critical: float, low: float, high: float
) -> Floats:
    """The interval reaches around both the estimate and the estimate moved by its likely bias."""
    found = np.empty((4, estimate.shape[1], len(estimate)))
    for row in range(len(estimate)):
        for effect in range(estimate.shape[1]):
            value, error = estimate[row, effect], np.sqrt(variance[row, effect])
            lower = value + min(shift[row, effect], 0.0) - critical * error
            upper = value + max(shift[row, effect], 0.0) + critical * error
            found[1, effect, row] = error if np.isfinite(value) else np.nan
            for place, each in ((0, value), (2, lower), (3, upper)):
                found[place, effect, row] = min(max(each, low), high)
    return found
