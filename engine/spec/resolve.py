"""Check a spec against a dataset's summary, and fill in what the user left to the data."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar

from engine.core.errors import InputError, LimitError
from engine.core.limits import Limits
from engine.spec.arms import check_arm_sizes, invalid_propensity, match_propensity, order_arms
from engine.spec.registry import ESTIMATORS, check_support
from engine.spec.roles import check_columns, check_roles
from engine.spec.spec import Estimand, ModelSpec, Propensity, Treatment
from engine.table.labels import find_label, merge_spellings
from engine.table.summary import LISTED_VALUES, ColumnSummary, TableSummary
from engine.table.wording import listed, quoted, unknown_column

Spec = TypeVar("Spec", bound=ModelSpec)

# A number column with more values than this is a continuous treatment unless the spec objects.
FEW_VALUES = 10
MAX_FIXED_EFFECTS = 50


def resolve(spec: Spec, summary: TableSummary, limits: Limits | None = None) -> Spec:
    """The spec with nothing left to default. Resolving it again changes nothing."""
    if limits:
        _check_limits(spec, limits)
    if spec.panel and not spec.clusters:
        spec = spec.model_copy(update={"cluster": spec.panel.unit})
    if len(spec.instruments) == 1:
        spec = spec.model_copy(update={"instrument": spec.instruments[0]})
    columns = {column.name: column for column in summary.columns}
    for name in spec.columns() + spec.categorical:
        if name not in columns:
            raise unknown_column(name, list(columns))
    check_roles(spec)
    check_columns(spec, columns, summary.rows)
    several = len(spec.treatments) > 1
    treatments = [_treatment(t, columns[t.column], several, limits) for t in spec.treatments]
    treatments = [_shaped(spec, treatment) for treatment in treatments]
    first = treatments[0]
    arms = (
        order_arms(_sizes(columns[first.column]), first.control) if first.kind == "discrete" else ()
    )
    if spec.instruments and (len(treatments) > len(spec.instruments) or len(arms) > 2):
        raise InputError(
            "invalid_instrument",
            "One instrument identifies one effect: use two arms, or no more continuous treatments "
            "than there are instruments.",
        )
    if spec.panel and arms and not spec.instruments and (len(arms) > 2 or spec.propensity):
        raise InputError(
            "invalid_panel",
            "`panel` compares units before and after one treatment starts, so it takes two arms "
            "and no `propensity`. For arms that come and go, list the columns as `fixed_effects`.",
        )
    features = list(dict.fromkeys(spec.features))
    found = {name: columns[name].spelling or spec.spellings.get(name) for name in spec.covariates}
    # A cluster's number is a name, and its size means nothing.
    names = [n for n in spec.clusters if n in spec.covariates and columns[n].type == "number"]
    resolved = spec.model_copy(
        update={
            "treatment": treatments if several else first,
            "features": features,
            "confounders": spec.covariates[len(features) :],
            "categorical": list(dict.fromkeys(spec.categorical + names)),
            "propensity": _propensity(spec, arms, columns),
            "estimand": _estimand(spec, bool(arms)),
            "spellings": {name: way for name, way in found.items() if way},
        }
    )
    check_support(resolved, summary)
    return resolved


def _check_limits(spec: ModelSpec, limits: Limits) -> None:
    asked = [("trees", trees, limits.max_trees) for trees in _trees(spec.estimator.model_dump())]
    asked.append(("replicates", spec.bootstrap.replicates or 0, limits.max_replicates))
    asked.append(("treatments", len(spec.treatments), limits.max_arms))
    asked.append(("outcomes", len(spec.outcomes), limits.max_arms))
    asked.append(("fixed_effects", len(spec.absorbed), MAX_FIXED_EFFECTS))
    for what, count, limit in asked:
        if count > limit:
            message = (
                f"The spec asks for {count:,} {what.replace('_', ' ')}, and the limit is {limit:,}."
            )
            raise LimitError(f"too_many_{what}", message, limit=limit)


def _trees(options: Any) -> Iterator[int]:
    """Every `trees` in an estimator's options, those of its learners included."""
    if isinstance(options, dict):
        if isinstance(options.get("trees"), int):
            yield options["trees"]
        options = list(options.values())
    if isinstance(options, list | tuple):
        for option in options:
            yield from _trees(option)


def _sizes(column: ColumnSummary) -> dict[str, int]:
    return merge_spellings(column.name, Counter(column.values))[0]


def _treatment(
    treatment: Treatment, column: ColumnSummary, several: bool, limits: Limits | None
) -> Treatment:
    def refuse(code: str, problem: str) -> InputError:
        return InputError(code, f"Treatment {quoted(column.name)} {problem}", column=column.name)

    sizes = _sizes(column)
    if len(sizes) == 1:
        raise refuse(
            "constant_treatment",
            f"is {listed(sizes)} in every row, so it has no effect to measure.",
        )
    kind = treatment.kind or ("continuous" if several else _usual_kind(column))
    if kind is None:
        raise refuse(
            "kind_required",
            f"has {len(sizes)} values ({listed(order_arms(sizes))}). Set its `kind`: "
            '"discrete" to compare them as arms, or "continuous" for the effect of one unit.',
        )
    if kind == "continuous":
        if column.type not in ("number", "boolean"):
            raise refuse("invalid_treatment", f"holds {column.type}, so it cannot be continuous.")
        if treatment.control is not None:
            raise refuse(
                "invalid_treatment",
                'is continuous and has no `control`. Remove that, or set `kind` to "discrete".',
            )
        return treatment.model_copy(update={"kind": kind})
    if several:
        raise refuse(
            "invalid_treatment",
            "is discrete, but a list takes only continuous treatments. Combine discrete ones "
            "into one column of arms.",
        )
    if treatment.is_log:
        raise refuse(
            "invalid_treatment",
            "is discrete and has no log. Remove `transform` and `scale`, or set `kind` to "
            '"continuous".',
        )
    limit = min(limits.max_arms, LISTED_VALUES) if limits else LISTED_VALUES
    if column.values is None or len(sizes) > limit:
        count = len(sizes) or f"more than {LISTED_VALUES}"
        message = (
            f"Treatment {quoted(column.name)} has {count} arms, and the limit is {limit}. "
            "Merge arms, or use a continuous treatment."
        )
        raise LimitError("too_many_arms", message, column=column.name, limit=limit)
    check_arm_sizes(column.name, sizes)
    arms = order_arms(sizes)
    position = find_label(False if treatment.control is None else treatment.control, arms)
    if treatment.control is None and position is not None and arms[position] not in ("0", "false"):
        position = None
    if position is None:
        problem = (
            "needs a `control`"
            if treatment.control is None
            else f"has no arm {quoted(treatment.control)}"
        )
        error = refuse(
            "control_required",
            f"{problem}. Its arms are {listed(arms)}: name one as `treatment.control`.",
        )
        error.details["arms"] = list(arms)
        raise error
    return treatment.model_copy(update={"kind": kind, "control": arms[position]})


def _shaped(spec: ModelSpec, treatment: Treatment) -> Treatment:
    if treatment.kind == "discrete":
        if treatment.shape:
            message = (
                f"Treatment {quoted(treatment.column)} has arms, and so no `shape`. Remove it."
            )
            raise InputError("invalid_treatment", message, column=treatment.column)
        return treatment
    able = "curves" in ESTIMATORS[spec.estimator.type].supports
    able &= len(spec.treatments) == 1 and not spec.instruments
    return treatment.model_copy(update={"shape": treatment.shape or "auto" if able else "linear"})


def _usual_kind(column: ColumnSummary) -> str | None:
    if column.type != "number":
        return "discrete"
    if column.values is None or len(column.values) > FEW_VALUES:
        return "continuous"
    return "discrete" if len(column.values) == 2 else None


def _propensity(
    spec: ModelSpec, arms: tuple[str, ...], columns: dict[str, ColumnSummary]
) -> Propensity | None:
    if spec.propensity is None:
        return None
    if spec.instruments:
        arms = order_arms(_sizes(columns[spec.instruments[0]]))
        if len(arms) != 2 or len(spec.instruments) > 1:
            raise invalid_propensity(
                f"is that of the instrument, and {listed(spec.instruments)} is not two-valued. "
                "Remove `propensity`."
            )
    if not arms:
        raise invalid_propensity("applies to arms, and the treatment is continuous. Remove it.")
    return (
        spec.propensity
        if isinstance(spec.propensity, str)
        else match_propensity(spec.propensity, arms)
    )


def _estimand(spec: ModelSpec, discrete: bool) -> Estimand:
    allowed: tuple[Estimand, ...]
    if spec.instrument is not None:
        case, allowed = "with an instrument", ("late",)
    elif discrete and spec.panel:
        case, allowed = "to a panel", ("att",)
    elif any(outcome.link for outcome in spec.outcomes):
        case, allowed = "with a link", ("ate", "overlap")
    elif discrete:
        case, allowed = "without an instrument", ("ate", "att", "atc", "overlap")
    else:
        case, allowed = "to a continuous treatment without an instrument", ("ate", "overlap")
    if spec.estimand not in (None, *allowed):
        raise InputError(
            "invalid_estimand",
            f"Estimand {quoted(spec.estimand)} does not apply {case}. Use {listed(allowed)}.",
        )
    return spec.estimand or allowed[0]
