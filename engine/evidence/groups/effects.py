"""Average effects by group, and contrasts between groups, from doubly robust scores."""

from dataclasses import replace
from itertools import combinations
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import BeforeValidator, Field, StrictBool, StrictInt

from engine.core.arrays import Floats
from engine.core.errors import InputError, LimitError, Notice, notice
from engine.core.sampling import LEVEL, Json, Level
from engine.evidence.averages import Groups
from engine.evidence.file import Evidence
from engine.evidence.groups.cuts import By, group_rows
from engine.evidence.judgeable import check_mean_effects
from engine.model.joint import Joint, by_outcome
from engine.model.model import Model
from engine.spec.arms import arm_position
from engine.spec.spec import MOST, Part
from engine.table.labels import find_label
from engine.table.wording import listed, quoted

_MAX_CONTRASTS = 1000

_Pair = Annotated[list[StrictInt | str], Field(min_length=2, max_length=2)]
_Weights = Annotated[dict[str, Annotated[float, Field(ge=-MOST, le=MOST)]], Field(min_length=1)]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


class GroupOptions(Part):
    by: Annotated[list[By], BeforeValidator(_listed)] = Field(
        [], max_length=8, description="Columns of the model's dataset. Empty gives one group."
    )
    contrasts: (
        Literal["first", "pairwise"]
        | Annotated[list[_Pair | _Weights], Field(max_length=_MAX_CONTRASTS)]
    ) = Field(
        "first",
        description="`first`: each group less the first. `pairwise`: every pair. Or a list, each "
        "`[a, b]` for a less b, by label or index, or `{label: weight}`.",
    )
    versus: StrictBool | int | float | str | None = Field(
        None, description="The arm to compare with, in place of control."
    )
    level: Level = LEVEL


def check_groups(model: Model, options: GroupOptions) -> list[Notice]:
    check_mean_effects(model, "`groups`")
    spec, names = model.spec, [cut.column for cut in options.by]
    if len(set(names)) < len(names):
        raise InputError("repeated_column", "`by` names a column twice.")
    for name in spec.central_columns:
        if name in names:
            raise InputError(
                "invalid_group",
                f"Groups cannot go by {quoted(name)}: it is the outcome, treatment or instrument. "
                "Use columns that were fixed before the treatment.",
                column=name,
            )
    if options.versus is not None and not model.arms:
        raise InputError("unused_option", "`versus` names an arm, and this model has none.")
    if others := [name for name in names if name not in spec.covariates]:
        message = (
            f"The model did not adjust for {listed(others)}. The groups' effects hold only if "
            "that was fixed before the treatment and did not steer it."
        )
        return [notice("not_a_covariate", message, columns=others)]
    return []


def group_effects(
    model: Model, evidence: Evidence, frame: pl.DataFrame, options: GroupOptions
) -> Json:
    """`frame` holds the columns of `by` for the evidence's rows."""
    if isinstance(model, Joint):
        each = enumerate(model.members)
        results = [
            group_effects(own, replace(evidence, outcome=k), frame, options) for k, own in each
        ]
        return by_outcome(model.spec.outcome_names, results)
    notices = check_groups(model, options)
    grouping = group_rows(frame, options.by, model.spec, evidence.sampling.weight)
    groups = Groups(grouping.of_row, replace(evidence.sampling, level=options.level))
    labels, shares, scores = grouping.labels, groups.sums(1.0), evidence.scores(model)
    contrasts = _contrasts(options.contrasts, labels)
    base = 0 if options.versus is None else arm_position(options.versus, model.arms, "versus")
    found: Json = {"groups": [], "contrasts": [], "tests": []}
    names = model.arms or ("", *(effect["treatment"] for effect in model.effects))
    for arm, name in enumerate(names):
        if arm == base:
            continue
        averages = groups.averages(scores, arm, base)
        lifts = groups.lifts(scores, averages, arm, base) if model.arms else [{}] * len(labels)
        effect = {"treatment": name} | ({"versus": names[base]} if model.arms else {})
        for index, weights in enumerate(np.eye(len(labels))):
            about = {"index": index, "group": labels[index], "values": grouping.values[index]}
            size = {"rows": int(groups.rows[index]), "share": float(shares[index])}
            found["groups"].append(about | size | effect | averages.combine(weights) | lifts[index])
        for label, weights in contrasts:
            entry = averages.combine(weights)
            found["contrasts"].append({"contrast": label} | effect | entry)
        found["tests"].append(effect | {"p_value": averages.equal_p_value()})
    if lacking := list(dict.fromkeys(g["group"] for g in found["groups"] if not g["reliable"])):
        message = (
            f"The data cannot support an effect in {listed(lacking)}: too few rows or clusters, "
            "or too little variation in the treatment there. Merge such groups with others."
        )
        notices.append(notice("unreliable_groups", message, groups=lacking))
    estimand = "late" if model.spec.instruments else "att" if model.spec.rollout else "ate"
    return {"estimand": estimand, "level": options.level, **found, "warnings": notices}


def _contrasts(asked: Any, labels: list[str]) -> list[tuple[str, Floats]]:
    if asked == "first":
        asked = [[index, 0] for index in range(1, len(labels))]
    elif asked == "pairwise":
        asked = [[later, earlier] for earlier, later in combinations(range(len(labels)), 2)]
        if len(asked) > _MAX_CONTRASTS:
            message = f"`pairwise` gives over {_MAX_CONTRASTS:,} contrasts. List those you need."
            raise LimitError("too_many_contrasts", message, limit=_MAX_CONTRASTS)
    found = []
    for contrast in asked:
        terms = (
            contrast.items() if isinstance(contrast, dict) else zip(contrast, (1, -1), strict=True)
        )
        weights, words = np.zeros(len(labels)), []
        for group, weight in terms:
            index = _index(group, labels)
            weights[index] += weight
            size = "" if abs(weight) == 1 else f"{abs(weight):g} "
            words.append(f"{'-' if weight < 0 else '+'} {size}[{labels[index]}]")
        found.append((" ".join(words).removeprefix("+ "), weights))
    return found


def _index(group: int | str, labels: list[str]) -> int:
    if isinstance(group, int) and -len(labels) <= group < len(labels):
        return group
    if isinstance(group, str) and (index := find_label(group, labels)) is not None:
        return index
    raise InputError(
        "unknown_group",
        f"`contrasts` names {quoted(group)}, but the {len(labels)} groups are {listed(labels)}. "
        "Give a label, or an index from 0.",
    )
