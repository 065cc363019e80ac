"""A fitted model: all that serving needs, and nothing of the training rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import InputError, Notice, notice
from engine.core.kernel import kernel
from engine.core.run import Run
from engine.core.sampling import critical_value
from engine.model.curve import Curve, packed
from engine.model.effects import Allowance, Effects
from engine.model.inputs import Binning
from engine.model.predictors import Predictor
from engine.spec.spec import ModelSpec
from engine.table.schema import FeatureSchema
from engine.table.wording import LISTED_ROWS, row_list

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
        parts = self.predictor, self.shift, self.allowance, self.doubt
        return 0.1 + sum(part.cost for part in parts if part)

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
            return self.block(features[start : start + _BLOCK], level, intervals)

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
                warnings.append(_naming("unsupported", unsupported))
        if not np.isfinite(found).all():
            unknown = np.asarray(~np.isfinite(found).all(axis=0))
            found[:, unknown] = np.nan
            warnings.append(_naming("unidentified", unknown))
        if intervals:
            return Prediction(found[0], found[1], found[2], found[3], warnings, unsupported)
        return Prediction(found[0], None, None, None, warnings, unsupported)

    def block(self, features: Floats, level: float, intervals: bool) -> Floats:
        """(estimate, standard error, lower, upper) × effects × rows; the first alone if asked.

        Any `doubt` comes last.
        """
        inputs = self.binning(features)
        estimate, variance = self.predictor.estimate(inputs, intervals)
        if self.scale:
            estimate, variance = estimate * self.scale, variance * np.square(self.scale)
        if self.shift:
            estimate = estimate + self.shift(inputs)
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


def _naming(code: str, where: Bools) -> Notice:
    rows = np.flatnonzero(where.any(axis=0))
    first = rows[:LISTED_ROWS].tolist()
    message = _ABOUT_ROWS[code].format(row_list(first, len(rows)))
    return notice(code, message, rows=first, count=len(rows))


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
