"""Average effects by group, and contrasts between groups, from doubly robust scores."""

from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import BeforeValidator, Field, StrictBool, StrictInt
from scipy.special import fdtrc

from engine.arrays import Bools, Floats, Ints
from engine.decisions.economics import MOST, arm_position
from engine.errors import InputError, LimitError, Notice, notice
from engine.evaluation.evidence import Evidence
from engine.evaluation.groups.cuts import By, Grouping, group_rows
from engine.evaluation.sampling import LEVEL, UNKNOWN, Json, Level, number, summary
from engine.evaluation.support import arm_shares, check_mean_effects
from engine.inference import overlap
from engine.inference.sandwich import covariance
from engine.model.model import Model
from engine.spec.spec import Part
from engine.table.labels import find_label
from engine.table.wording import listed, quoted

# A group's average needs this many rows of each arm, or else it only echoes the outcome model.
_LEAST_ROWS = 5
_MAX_CONTRASTS = 1000
_MAX_CELLS = 50_000_000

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
    for name in (spec.outcome.column, spec.instrument, *(t.column for t in spec.treatments)):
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
    notices = check_groups(model, options)
    grouping = group_rows(frame, options.by, model.spec, evidence.sampling.weight)
    groups, labels = _Groups(grouping, evidence), grouping.labels
    contrasts = _contrasts(options.contrasts, labels)
    base = 0 if options.versus is None else arm_position(options.versus, model.arms, "versus")
    found: Json = {"groups": [], "contrasts": [], "tests": []}
    scores = np.column_stack([np.zeros(len(grouping.of_row)), evidence.scores])
    names = model.arms or ("", *(effect["treatment"] for effect in model.effects))
    for arm, name in enumerate(names):
        if arm == base:
            continue
        averages = groups.averages(scores[:, arm] - scores[:, base], groups.reliable(arm, base))
        if evidence.arm is None and not model.average_effects[max(arm, base) - 1]["reliable"]:
            averages.reliable[:] = False
        effect = {"treatment": name} | ({"versus": names[base]} if model.arms else {})
        for index, weights in enumerate(np.eye(len(labels))):
            about = {"index": index, "group": labels[index], "values": grouping.values[index]}
            size = {"rows": int(groups.rows[index]), "share": float(groups.mass[index])}
            found["groups"].append(about | size | effect | averages.combine(weights, options.level))
        for label, weights in contrasts:
            entry = averages.combine(weights, options.level)
            found["contrasts"].append({"contrast": label} | effect | entry)
        found["tests"].append(effect | {"p_value": averages.equal_p_value()})
    if lacking := list(dict.fromkeys(g["group"] for g in found["groups"] if not g["reliable"])):
        message = (
            f"The data cannot support an effect in {listed(lacking)}: too few rows or clusters, "
            "or too little variation in the treatment there. Merge such groups with others."
        )
        notices.append(notice("unreliable_groups", message, groups=lacking))
    estimand = "ate" if model.spec.instrument is None else "late"
    return {"estimand": estimand, "level": options.level, **found, "warnings": notices}


@dataclass(frozen=True)
class _Averages:
    estimates: Floats
    covariance: Floats
    dof: Floats
    reliable: Bools

    def combine(self, weights: Floats, level: float) -> Json:
        used = np.flatnonzero(weights)
        if not self.reliable[used].all():
            return UNKNOWN | {"reliable": False}
        part = weights[used]
        error = max(float(part @ self.covariance[np.ix_(used, used)] @ part), 0) ** 0.5
        dof = self.dof[used].min(initial=np.inf)
        return summary(float(part @ self.estimates[used]), error, dof, level) | {"reliable": True}

    def equal_p_value(self) -> float | None:
        """Welch's test that all reliable groups have one effect, on their joint covariance."""
        used = np.flatnonzero(self.reliable)
        count = len(used)
        spread = self.covariance[np.ix_(used, used)]
        if count < 2 or not np.diag(spread).all():
            return None
        steps = np.diff(np.eye(count), axis=0)
        gaps, joint = steps @ self.estimates[used], steps @ spread @ steps.T
        if np.linalg.matrix_rank(joint, hermitian=True) < count - 1:
            return None
        precision = 1 / np.diag(spread)
        doubt = ((1 - precision / precision.sum()) ** 2 / self.dof[used]).sum() / (count**2 - 1)
        statistic = gaps @ np.linalg.solve(joint, gaps) / (count - 1)
        return number(fdtrc(count - 1, 1 / (3 * doubt), statistic / (1 + 2 * (count - 2) * doubt)))


class _Groups:
    def __init__(self, grouping: Grouping, evidence: Evidence) -> None:
        self.evidence, self.share = evidence, evidence.sampling.share
        self.of_row, self.count = grouping.of_row, len(grouping.values)
        self.rows, self.mass = np.bincount(self.of_row), self.sums(self.share)
        clusters = evidence.sampling.clusters
        # The independent draws within each group.
        self.units = np.min([self.rows, *map(self._distinct, clusters.T)], axis=0)
        self.cell: Ints | None = None
        if clusters.shape[1]:
            key = clusters[:, 0] * (clusters[:, -1].max() + 1) + clusters[:, -1]
            _, first, self.cell = np.unique(key, return_index=True, return_inverse=True)
            self.cell_clusters = clusters[first]
            if len(first) * self.count > _MAX_CELLS:
                message = "With so many clusters, ask for fewer groups at a time."
                raise LimitError("too_many_groups", message, limit=_MAX_CELLS // len(first))

    def sums(self, values: Floats) -> Floats:
        return np.bincount(self.of_row, values, self.count).astype(np.float64)

    def _distinct(self, codes: Ints) -> Ints:
        return np.bincount(np.unique(codes * self.count + self.of_row) % self.count)

    def _covariance(self, influence: Floats) -> Floats:
        """Of the groups' sums, with each group's own small-sample correction."""
        correction = np.sqrt(self.units / np.maximum(self.units - 1, 1))
        if self.cell is None:
            return np.diag(self.sums(influence**2) * correction**2)
        size = len(self.cell_clusters) * self.count
        sums = np.bincount(self.cell * self.count + self.of_row, influence, size)
        overall = 1 - 1 / (self.cell_clusters.max(axis=0).min() + 1)
        return overall * covariance(sums.reshape(-1, self.count) * correction, self.cell_clusters)

    def averages(self, scores: Floats, reliable: Bools) -> _Averages:
        """Each group's sum of scores over its sum of weights, or of compliance."""
        compliance = self.evidence.compliance
        scale = self.share if compliance is None else self.share * compliance
        totals = np.where(reliable, self.sums(scale), 1.0)
        estimates = self.sums(self.share * scores) / totals
        influence = (self.share * scores - estimates[self.of_row] * scale) / totals[self.of_row]
        return _Averages(estimates, self._covariance(influence), self.units - 1.0, reliable)

    def reliable(self, arm: int, base: int) -> Bools:
        evidence, pair = self.evidence, [arm, base]
        sound = (self.units >= 3) & (self.rows >= 2 * _LEAST_ROWS)
        if evidence.compliance is not None:
            strength = self.sums(self.share * evidence.compliance)
            noise = self.share * (evidence.compliance - (strength / self.mass)[self.of_row])
            sound &= strength**2 > overlap.WEAK_F * np.diag(self._covariance(noise))
        if evidence.arm is not None:
            for each in pair:
                sound &= self.sums((evidence.arm == each).astype(np.float64)) >= _LEAST_ROWS
            if evidence.propensity is not None:
                shares = arm_shares(evidence.arm, self.share, evidence.propensity.shape[1])[pair]
                members = np.split(np.argsort(self.of_row), self.rows.cumsum()[:-1])
                chances = evidence.propensity[:, pair]
                sound &= [overlap.supported(chances[m], shares, self.share[m]) for m in members]
        return sound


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
