"""The one unit in which a report gives an effect: in its sentences, its tables and on its axes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from app.pages.render import figure
from engine.core.sampling import Json
from engine.model.model import Model


@dataclass(frozen=True)
class Unit:
    # As a sentence starts, and what that changes.
    cause: str
    subject: str
    # After a number in a sentence, and as the title of an axis or a column.
    suffix: str
    name: str
    factor: float = 1.0
    # The effect is a log ratio, which is shown as the change in percent.
    ratio: bool = False

    def __call__(self, effect: Any) -> Any:
        values = np.asarray(effect, np.float64)
        return self.factor * (np.expm1(values.clip(max=700)) if self.ratio else values)

    def text(self, effect: float | None) -> str:
        return "unknown" if effect is None else figure(float(self(effect)))

    def span(self, entry: Json) -> str:
        if entry["lower"] is None:
            return "unknown"
        return f"{self.text(entry['lower'])} to {self.text(entry['upper'])}"


def is_share(model: Model) -> bool:
    """Whether the outcome's mean is a chance."""
    outcome = model.spec.measured
    if outcome.horizon:
        return outcome.measure == "survival"
    return outcome.link == "logit" or model.outcome_range == (0, 1) or model.bounds == (-1, 1)


def subject(model: Model) -> str:
    outcome = model.spec.measured
    name = f"“{outcome.column}”"
    if outcome.measure == "survival":
        return f"the chance of no “{outcome.event}” by {name} {outcome.horizon:g}"
    if outcome.horizon:
        return f"the mean {name} before “{outcome.event}”, up to {outcome.horizon:g},"
    if outcome.exposure:
        return f"{name} per “{outcome.exposure}”"
    return f"the quantity behind {name}" if outcome.scale else name


def unit_of(model: Model, treatment: str) -> Unit:
    outcome, parts = model.spec.measured, model.spec.treatments
    part = next((each for each in parts if each.column == treatment), parts[0])
    what = f"the odds of {subject(model)}" if outcome.link == "logit" else subject(model)
    factor, suffix, name = 1.0, "", f"change in {outcome.column}"
    if outcome.mean_link:
        odds = "odds of " * (outcome.link == "logit")
        factor, suffix, name = 100.0, "%", f"% change in {odds}{outcome.column}"
    elif is_share(model):
        factor, suffix, name = 100.0, " percentage points", "percentage points"
    if model.arms:
        cause = f"Compared with “{model.arms[0]}”, {part.column} “{treatment}”"
        return Unit(cause, what, suffix, name, factor, ratio=bool(outcome.mean_link))
    if not part.is_log:
        return Unit(
            f"One more unit of “{treatment}”",
            what,
            suffix,
            f"{name} per unit of {treatment}",
            factor,
        )
    name = "elasticity" if outcome.is_log else f"{name} per 1% of {treatment}"
    return Unit(f"A 1% higher “{treatment}”", what, suffix, name, factor / 100)


def level(model: Model, value: float | None) -> str:
    """Of the outcome itself."""
    if value is None:
        return ""
    return f"{figure(100 * value)}%" if is_share(model) else figure(value)


def lift(entry: Json) -> str:
    found = entry.get("relative")
    return (
        f"{found['estimate']:+.{int(abs(found['estimate']) < 0.1)}%}".replace("-", "−")
        if found
        else ""
    )
