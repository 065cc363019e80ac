"""Read a table's rows by a resolved spec: for training, or to judge a model on other rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import InputError, Notice, notice
from engine.designs.sample.fixed_effects import read_levels
from engine.designs.sample.periods import read_periods
from engine.designs.sample.sample import Censoring, Sample, is_binary
from engine.spec.arms import CHOSEN, SUM_TOLERANCE, invalid_propensity, match_propensity, order_arms
from engine.spec.roles import (
    check_linked,
    check_positive,
    check_timed,
    check_weights,
    missing_values,
)
from engine.spec.spec import Measure, ModelSpec, Outcome
from engine.table.columns import LARGEST, as_numbers, take, tidy
from engine.table.distinct import distinct_values
from engine.table.labels import count_labels, find_label, merge_spellings
from engine.table.schema import FeatureSchema
from engine.table.wording import counted, listed, quoted, unknown_column


def usable_rows(frame: pl.DataFrame, spec: ModelSpec) -> tuple[Ints, list[Notice]]:
    """The rows with every required value and a positive weight."""
    keep = np.ones(frame.height, bool)
    gaps = {}
    labels = [
        *spec.clusters,
        *spec.instruments,
        spec.treatments[0].column if spec.discrete else None,
    ]
    numbers = set(spec.required_columns()).difference(labels, spec.absorbed_columns)
    for name in spec.required_columns():
        if name not in frame.columns:
            raise unknown_column(name, frame.columns)
        lacking = _lacking(pl.Series(as_numbers(frame[name])) if name in numbers else frame[name])
        if count := int(lacking.sum()):
            if spec.missing == "error":
                raise missing_values(name, count)
            gaps[name] = count
            keep &= ~lacking
    notices = []
    if gaps:
        count = int((~keep).sum())
        causes = ", ".join(f"{quoted(name)} ({rows:,})" for name, rows in gaps.items())
        message = (
            f"Dropped {counted(count, 'row')} with a missing or infinite value in {causes}. "
            "Effects are biased if the treatment decides which values are missing."
        )
        notices.append(notice("rows_dropped", message, count=count, columns=gaps))
    if spec.weight is not None and keep.any():
        weight = as_numbers(frame[spec.weight])
        check_weights(spec.weight, weight[keep].min(), weight[keep].max())
        if count := int((weight[keep] == 0).sum()):
            message = f"Dropped {counted(count, 'row')} whose weight {quoted(spec.weight)} is 0."
            notices.append(notice("zero_weights", message, column=spec.weight, count=count))
            keep &= weight > 0
    return np.flatnonzero(keep), notices


def build_sample(
    frame: pl.DataFrame,
    rows: Ints,
    spec: ModelSpec,
    arms: tuple[str, ...],
    covariates: FeatureSchema,
) -> tuple[Sample, list[Notice]]:
    """The sample of some usable rows, given in rising order. `covariates` starts with the features.

    The spec's propensity, weight and clusters are read from this table, so replace those that do
    not describe it.
    """
    matrix, notices = covariates.encode_frame(frame, rows)
    fixed_effects = read_levels(frame, rows, spec, covariates.names)
    frame = take(frame[spec.required_columns()], rows)
    weight = np.ones(len(rows))
    if spec.weight is not None:
        weight = as_numbers(frame[spec.weight])
        weight = weight / weight.mean()
    if arms:
        arm = read_arms(frame[spec.treatments[0].column], arms)
        treatment = (arm[:, None] == np.arange(1, len(arms))).astype(np.float64)
    else:
        arm = None
        treatment = np.column_stack([read_measure(frame, part) for part in spec.treatments])
    assigned, choices = arm, arms
    instrument = several = None
    if len(spec.instruments) > 1:
        several = np.column_stack([_read_instrument(frame[name])[0] for name in spec.instruments])
    if spec.instruments:
        instrument, choices = _read_instrument(frame[spec.instruments[0]])
        assigned = instrument.astype(np.int64) if choices else None
    clusters = np.empty((len(rows), len(spec.clusters)), np.int64)
    for position, name in enumerate(spec.clusters):
        clusters[:, position] = distinct_values(frame[name])[1]
    sample = Sample(
        covariates=matrix,
        labels=covariates.label_counts,
        feature_count=len(spec.features),
        **read_outcome(frame, spec.measured),
        treatment=treatment,
        effect_names=arms[1:] or tuple(part.column for part in spec.treatments),
        arm=arm,
        weight=weight,
        clusters=clusters,
        instrument=instrument,
        **_read_propensity(frame, rows, spec, choices, assigned, weight),
        randomized=spec.propensity == "randomized",
        control=arms[0] if arms else "",
        fixed_effects=fixed_effects,
        instruments=several,
        period=read_periods(frame[spec.panel.time]) if spec.panel and spec.rollout else None,
    )
    return sample, notices


def of_each_outcome(
    sample: Sample, frame: pl.DataFrame, rows: Ints, spec: ModelSpec
) -> list[Sample]:
    """From the sample of these rows, which has the first."""
    others = (
        read_outcome(take(frame[spec.required_columns()], rows), own) for own in spec.outcomes[1:]
    )
    return [sample, *(replace(sample, **fields) for fields in others)]


def read_outcome(frame: pl.DataFrame, outcome: Outcome) -> dict[str, Any]:
    """The fields of a sample that depend on it."""
    values = read_measure(frame, outcome)
    exposure = as_numbers(frame[outcome.exposure]) if outcome.exposure else np.float64(1)
    check_linked(
        outcome, values.min(), outcome.link == "logit" and is_binary(values), exposure.min()
    )
    censoring = None
    if outcome.event is not None and outcome.horizon:
        ended = as_numbers(frame[outcome.event])
        check_timed(outcome, values.min(), bool(np.isin(ended, (0, 1)).all()))
        censoring = Censoring(ended > 0, outcome.horizon, outcome.measure == "survival")
    scale = {"link": outcome.link, "logged": outcome.is_log and not outcome.link}
    return {"outcome": values, "exposure": np.log(exposure), "censoring": censoring} | scale


def read_measure(frame: pl.DataFrame, measure: Measure) -> Floats:
    """An outcome or continuous treatment, after any transform."""
    values = as_numbers(frame[measure.column])
    if not measure.transform:
        # polars lends read-only memory, for which numba would compile every kernel again.
        return values.copy()
    check_positive(measure, values.min())
    return np.log(values)


def read_arms(column: pl.Series, arms: tuple[str, ...]) -> Ints:
    """Each row's position among the arms."""
    values, positions = distinct_values(column)
    found = []
    for value in values:
        found.append(find_label(value, arms))
        if found[-1] is None:
            raise InputError(
                "unknown_arm",
                f"Column {quoted(column.name)} holds {quoted(value)}, but the model's arms are "
                f"{listed(arms)}. Remove those rows or correct the label.",
                column=column.name,
            )
    return np.array(found, np.int64)[positions]


def _lacking(column: pl.Series) -> Bools:
    column = tidy(column)
    if column.dtype == pl.Float64:
        return (column.abs() > LARGEST).fill_null(True).to_numpy()
    if column.dtype == pl.String:
        return (column.str.strip_chars() == "").fill_null(True).to_numpy()
    return column.is_null().to_numpy()


def _read_instrument(column: pl.Series) -> tuple[Floats, tuple[str, ...]]:
    """The instrument, and its two labels if it has just two."""
    if not column.dtype.is_numeric() or column.n_unique() == 2:
        labels = order_arms(merge_spellings(column.name, count_labels(column))[0])
        if len(labels) <= 2:
            return read_arms(column, labels).astype(np.float64), labels
    return as_numbers(column).copy(), ()


def _read_propensity(
    frame: pl.DataFrame,
    rows: Ints,
    spec: ModelSpec,
    arms: tuple[str, ...],
    assigned: Ints | None,
    weight: Floats,
) -> dict[str, Any]:
    """The fields of a sample that depend on it."""
    if spec.propensity is None:
        return {}
    if assigned is None:
        raise invalid_propensity("applies only to arms or a two-valued instrument. Remove it.")
    if isinstance(spec.propensity, str):
        shares = np.bincount(assigned, weight, len(arms)) / weight.sum()
        if not shares.all():
            absent = quoted(arms[int(shares.argmin())])
            raise invalid_propensity(f"is the arms' shares, but no row has arm {absent}.")
        return {"propensity": np.tile(shares, (len(rows), 1))}
    given = match_propensity(spec.propensity, arms)
    if CHOSEN not in given or CHOSEN in arms:
        return {"propensity": _possible(_of_every_arm(frame, rows, given, arms), rows, arms)}
    own = as_numbers(frame[str(given[CHOSEN])])[:, None]
    each = _possible(np.where(assigned[:, None] == range(len(arms)), own, 1 - own), rows, arms)
    return {"propensity": each} if len(arms) == 2 else {"chosen": own[:, 0].copy()}


def _of_every_arm(
    frame: pl.DataFrame, rows: Ints, given: dict[str, float | str], arms: tuple[str, ...]
) -> Floats:
    propensity = np.zeros((len(rows), len(arms)))
    for arm, value in given.items():
        propensity[:, arms.index(arm)] = (
            as_numbers(frame[value]) if isinstance(value, str) else value
        )
    total = propensity.sum(axis=1)
    if len(given) < len(arms):
        left_out = next(position for position, arm in enumerate(arms) if arm not in given)
        propensity[:, left_out] = (1 - total).round(14)
    elif (wrong := np.flatnonzero(np.abs(total - 1) > SUM_TOLERANCE)).size:
        raise invalid_propensity(
            f"must sum to 1 over the arms, and does not in {counted(len(wrong), 'row')}: row "
            f"{rows[wrong[0]]} sums to {total[wrong[0]]:g}. Each column must hold one arm's "
            'probability, whichever arm the row got. For that arm\'s own, use {"chosen": column}.'
        )
    return propensity


def _possible(propensity: Floats, rows: Ints, arms: tuple[str, ...]) -> Floats:
    outside = ~((propensity > 0) & (propensity < 1))
    if outside.any():
        row, position = np.argwhere(outside)[0]
        raise invalid_propensity(
            f"must lie strictly between 0 and 1, and does not in "
            f"{counted(int(outside.any(axis=1).sum()), 'row')}: arm {quoted(arms[position])} has "
            f"{propensity[row, position]:g} in row {rows[row]}. Remove rows that could not have "
            "had every arm."
        )
    return propensity
