"""What a prediction can include besides its effects: baselines, relative lifts and contributions.

Each array is (effects, rows), under the name that starts its columns in a table.
"""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from engine.core.arrays import Floats
from engine.core.errors import InputError
from engine.core.sampling import critical_value
from engine.model.inputs import Inputs
from engine.model.links import mean_of, slope_of
from engine.model.model import Model, Prediction

STATISTICS = ("estimate", "std_error", "lower", "upper")
RELATIVE = {"estimate": "relative", "lower": "relative_lower", "upper": "relative_upper"}
BASE, CONTRIBUTION = "contribution_base", "contribution:"


def comma_separated(value: Any) -> Any:
    """A query or a tensor's parameter cannot hold a list."""
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


Include = Annotated[
    list[Literal["baseline", "relative", "contributions"]],
    BeforeValidator(comma_separated),
    Field(
        description="`baseline`: the outcome expected under control, or at the usual dose. "
        "`relative`: the effect as a share of that. `contributions`: each feature's part in the "
        "effect."
    ),
]


def array_names(model: Model, include: Include, intervals: bool) -> list[str]:
    """Refuses what the model cannot give."""
    intervals = intervals and model.interval_method is not None
    names = list(STATISTICS[: None if intervals else 1])
    if not include:
        return names
    if {"baseline", "relative"} & {*include} and not model.members[0].baseline:
        raise InputError("no_baseline", "This model was fitted without a baseline. Fit it again.")
    if "relative" in include and "quantile" in model.effects[0]:
        message = "The baseline is a mean, so an effect on a quantile is no share of it."
        raise InputError("quantile_model", f"{message} Leave `relative` out.")
    names += ["baseline"] * ("baseline" in include)
    names += list(RELATIVE.values())[: None if intervals else 1] * ("relative" in include)
    if "contributions" in include:
        names += [BASE, *(CONTRIBUTION + name for name in model.schema.names)]
    return names


def column_name(array: str, effect: dict[str, Any]) -> str:
    return ":".join(map(str, (array, *effect.values())))


def explaining_cost(model: Model, explainer: str = "explainer") -> float:
    """Rough microseconds per row. Making an explainer takes longer than any small request may."""
    made = (vars(member).get(explainer) for member in model.members)
    return sum(each.cost if each else np.inf for each in made)


def predicted(
    model: Model, features: Floats, level: float, intervals: bool, include: Include, threads: int
) -> tuple[dict[str, Floats], Prediction]:
    names = array_names(model, include, intervals)
    prediction = model.predict(features, level, intervals, threads)
    arrays = {name: getattr(prediction, name) for name in names if name in STATISTICS}
    if not include:
        return arrays, prediction
    ends = np.array([arrays[name] for name in RELATIVE if name in arrays])
    inputs, found = model.binning(features), []
    for member, own in zip(model.members, np.split(ends, len(model.members), axis=1), strict=True):
        more = {}
        if {"baseline", "relative"} & {*include}:
            more = _lift(member, inputs, own, level, threads)
        if "contributions" in include:
            shares = member.explainer(inputs, own[0].T, threads).transpose(1, 2, 0)
            more[BASE] = member.explainer.base[:, None] + np.zeros(own[0].shape)
            more |= {CONTRIBUTION + n: s for n, s in zip(model.schema.names, shares, strict=True)}
        found.append(more)
    added = (name for name in names if name not in arrays)
    return arrays | {
        n: np.ascontiguousarray(np.concatenate([f[n] for f in found])) for n in added
    }, prediction


def _lift(
    model: Model, inputs: Inputs, ends: Floats, level: float, threads: int
) -> dict[str, Floats]:
    """From the effects' estimates and any bounds, (1 or 3, effects, rows).

    An effect's error and its baseline's share the control rows, so each bound takes the worse end
    of the baseline's interval.
    """
    index, variance = model.baseline_of(inputs, threads)
    margin = critical_value(level, model.degrees_of_freedom or np.inf) * np.sqrt(variance)
    indices, link = index + np.array([[0], [-1], [1]]) * margin, model.spec.measured.mean_link
    means = mean_of(indices, link or model.baseline_link)
    if model.outcome_range:
        least, most = model.outcome_range[0], model.outcome_range[1] or np.inf
        if model.arms and "quantile" not in model.effects[0]:
            # Where the effects are not held to the baseline, that gives way to them.
            least, most = (
                least - np.fmin.reduce(ends[0], initial=0),
                most - np.fmax.reduce(ends[0], initial=0),
            )
        means = np.minimum(np.maximum(means, least), most)
    with np.errstate(divide="ignore", invalid="ignore"):
        effects, baselines = ends[:, None], means[:, None]
        if link and model.arms:
            shares = mean_of(indices[:, None] + effects, link) / baselines - 1
        else:
            shares = effects * slope_of(baselines, link) / baselines
    found = [shares[0, 0], shares.min(axis=(0, 1)), shares.max(axis=(0, 1))][: len(ends)]
    floor = -1 if model.arms and model.outcome_range else -np.inf
    known = np.sign(means[1]) * np.sign(means[2]) > 0
    relative = (
        np.where(known & np.isfinite(each), np.maximum(each, floor), np.nan) for each in found
    )
    baseline = np.broadcast_to(means[0], ends[0].shape)
    return {"baseline": baseline, **dict(zip(RELATIVE.values(), relative, strict=False))}
