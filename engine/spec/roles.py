"""Whether each column of a spec can play its role, judged from the dataset's summary."""

from collections.abc import Mapping, Sequence

from engine.core.errors import InputError
from engine.spec.arms import check_arm_sizes, invalid_propensity
from engine.spec.spec import Measure, ModelSpec, Outcome
from engine.table.labels import merge_spellings
from engine.table.summary import ColumnSummary
from engine.table.wording import counted, listed, quoted

MIN_ROWS = 20
MIN_CLUSTERS = 5


def check_roles(spec: ModelSpec) -> None:
    """Refuse a column in two roles that exclude each other."""
    central = [("the outcome", outcome.column) for outcome in spec.outcomes]
    central += [("a treatment", treatment.column) for treatment in spec.treatments]
    central += [("the instrument", name) for name in spec.instruments]
    others: dict[str, Sequence[str | None]] = {
        "a feature": spec.features,
        "a confounder": spec.confounders,
        "the weight": [spec.weight],
        "a cluster": spec.clusters,
        "a fixed effect": spec.absorbed_columns,
        "a propensity": spec.propensity_columns,
        "the id": [spec.id_column],
        "an exposure": [outcome.exposure for outcome in spec.outcomes],
    }
    # An event's column may also be an outcome of its own.
    events = dict.fromkeys(outcome.event for outcome in spec.outcomes)
    central += [("the event", e) for e in events if e is not None and e not in spec.outcome_names]
    taken = {name: role for role, names in others.items() for name in names}
    for role, name in central:
        if name in taken:
            raise _refuse(
                "conflicting_roles",
                name,
                "is listed twice."
                if role == taken[name]
                else f"is both {role} and {taken[name]}. Remove it from one.",
            )
        taken[name] = role
    if spec.panel and spec.panel.unit == spec.panel.time:
        raise _refuse(
            "conflicting_roles", spec.panel.unit, "is both the panel's unit and its time."
        )
    if len(set(spec.clusters)) < len(spec.clusters):
        raise _refuse("conflicting_roles", spec.clusters[0], "is listed twice as a cluster.")
    for name in sorted(set(spec.categorical).difference(spec.covariates)):
        problem = "is in `categorical`, but is neither a feature nor a confounder."
        raise _refuse("unused_column", name, problem)


def check_columns(spec: ModelSpec, columns: Mapping[str, ColumnSummary], rows: int) -> None:
    """Refuse a column whose type or values do not suit its role."""
    check_row_count(rows)
    for name in spec.required_columns():
        column = columns[name]
        gaps = column.missing + column.infinite
        if gaps == rows:
            raise _refuse("missing_values", name, "has no usable value in any row.")
        if gaps and spec.missing == "error":
            raise missing_values(name, gaps)
    for name in spec.covariates:
        if count := columns[name].infinite:
            problem = f"is infinite in {counted(count, 'row')}. Blank those values or correct them."
            raise _refuse("infinite_value", name, problem)
    for name in spec.categorical:
        if columns[name].type == "date":
            raise _refuse("invalid_type", name, "holds dates, and `categorical` takes numbers.")
    if spec.id_column is not None and (count := columns[spec.id_column].missing):
        raise missing_ids(spec.id_column, count)
    for outcome in spec.outcomes:
        _check_outcome(outcome, columns)
    measures: list[Measure] = [*spec.outcomes, *spec.treatments]
    for measure in measures:
        if measure.transform:
            _check_numbers(columns[measure.column], "logged")
            check_positive(measure, columns[measure.column].minimum)
    if spec.weight is not None:
        _check_numbers(columns[spec.weight], "the weight")
        check_weights(spec.weight, columns[spec.weight].minimum, columns[spec.weight].maximum)
    for name in spec.instruments:
        _check_instrument(columns[name])
    for name in spec.clusters:
        if (values := columns[name].values) is not None:
            check_cluster_count(name, len(values))
    # Rows that are dropped may hold any probability; the rest are checked when they are read.
    for column in (columns[name] for name in spec.propensity_columns):
        _check_numbers(column, "a propensity")
        low, high = column.minimum or 0, column.maximum or 0
        if (low <= 0 or high >= 1) and spec.missing == "error" and spec.weight is None:
            raise invalid_propensity(
                f"in column {quoted(column.name)} runs from {low:g} to {high:g}. It must lie "
                "strictly between 0 and 1: remove rows that could not have had every arm.",
                column=column.name,
            )


def check_row_count(rows: int) -> None:
    if rows < MIN_ROWS:
        message = f"Only {counted(rows, 'row')} can be trained on, and a model needs {MIN_ROWS}."
        raise InputError("too_few_rows", message)


def check_cluster_count(name: str, count: int) -> None:
    if count < MIN_CLUSTERS:
        problem = (
            f"has {counted(count, 'cluster')} to train on, and clustered errors need at least "
            f"{MIN_CLUSTERS}. With so few, list it as a confounder instead."
        )
        raise _refuse("too_few_clusters", name, problem)


def check_positive(measure: Measure, least: float | None) -> None:
    if least is not None and least <= 0:
        remedy = 'Remove `transform`, or use `"scale": "log"` if the column already is a log.'
        if least == 0 and isinstance(measure, Outcome):
            remedy = 'Use `"link": "log"` in place of `transform`: it takes zeros.'
        problem = f"goes down to {least:g}, and a log needs positive values. {remedy}"
        raise _refuse("invalid_log", measure.column, problem)


def check_linked(outcome: Outcome, least: float, binary: bool, exposure: float = 1) -> None:
    """From the least value of the outcome and of its exposure."""
    if outcome.link == "logit" and not binary:
        problem = 'must hold only 0 and 1 for the logit link. For counts, use `"link": "log"`.'
        raise _refuse("invalid_link", outcome.column, problem)
    if outcome.link and least < 0:
        problem = f"goes down to {least:g}, and the log link needs no value below 0."
        raise _refuse("invalid_link", outcome.column, problem)
    if outcome.exposure and exposure <= 0:
        problem = f"goes down to {exposure:g}. An exposure must be above 0: remove such rows."
        raise _refuse("invalid_exposure", outcome.exposure, problem)


def _check_outcome(outcome: Outcome, columns: Mapping[str, ColumnSummary]) -> None:
    column, exposure = columns[outcome.column], 1.0
    _check_numbers(column, "the outcome", ("number", "boolean"))
    _check_varies(column, "outcome")
    if outcome.exposure:
        _check_numbers(columns[outcome.exposure], "an exposure")
        exposure = columns[outcome.exposure].minimum or 0
    check_linked(outcome, column.minimum or 0, _is_flag(column), exposure)
    if outcome.event is not None:
        check_timed(outcome, column.minimum or 0, _is_flag(columns[outcome.event]))


def _is_flag(column: ColumnSummary) -> bool:
    return column.type == "boolean" or set(column.values or "-") <= {"0", "1"}


def check_timed(outcome: Outcome, least: float, flagged: bool) -> None:
    """From the least time, and whether the event's column holds only 0 and 1."""
    if not flagged or outcome.event == outcome.column:
        problem = "must be 1 where the event came, and 0 where follow-up ended without it."
        raise _refuse("invalid_event", str(outcome.event), problem)
    if least < 0:
        raise _refuse("invalid_time", outcome.column, f"is a time, and goes down to {least:g}.")


def check_weights(name: str, least: float | None, greatest: float | None) -> None:
    if (least or 0) < 0:
        raise _refuse(
            "invalid_weight", name, f"goes down to {least:g}. A weight cannot be negative."
        )
    if not greatest:
        raise _refuse("invalid_weight", name, "is 0 in every row. Some weight must be positive.")


def missing_values(name: str, count: int) -> InputError:
    problem = (
        f"is missing or infinite in {counted(count, 'row')}. Fill in the values, or set "
        '`"missing": "drop"` to leave such rows out.'
    )
    return _refuse("missing_values", name, problem, count=count)


def missing_ids(name: str, count: int) -> InputError:
    problem = f"is the id, and is missing in {counted(count, 'row')}. Every row needs one."
    return _refuse("missing_values", name, problem, count=count)


def constant_column(name: str, role: str) -> InputError:
    problem = f"is the {role}, and has one value in every row. No effect can be measured."
    return _refuse(f"constant_{role}", name, problem)


def _check_numbers(column: ColumnSummary, role: str, types: tuple[str, ...] = ("number",)) -> None:
    if column.type not in types:
        seen = f" ({listed(column.values)})" if column.values else ""
        problem = f"holds {column.type} values{seen}. To be {role} it must hold numbers."
        raise _refuse("invalid_type", column.name, problem)


def _check_varies(column: ColumnSummary, role: str) -> None:
    if column.values is not None and len(column.values) < 2:
        raise constant_column(column.name, role)


def _check_instrument(column: ColumnSummary) -> None:
    _check_varies(column, "instrument")
    sizes, _ = merge_spellings(column.name, column.values or {})
    if len(sizes) == 2:
        check_arm_sizes(column.name, sizes)
    else:
        _check_numbers(column, "an instrument with more than two values")


def _refuse(code: str, name: str, problem: str, **details: object) -> InputError:
    return InputError(code, f"Column {quoted(name)} {problem}", column=name, **details)
