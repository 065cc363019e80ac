"""Options that a spec or its dataset leaves an estimator unable to honour. All are refused."""

import math
from typing import TYPE_CHECKING

from engine.core.errors import InputError
from engine.spec import options
from engine.spec.arms import CHOSEN
from engine.spec.learners import Stack
from engine.table.summary import ColumnSummary, TableSummary
from engine.table.wording import quoted

if TYPE_CHECKING:
    from engine.spec.spec import ModelSpec

# Solving for dml's coefficients costs rows × their number squared.
MAX_COEFFICIENTS = 1000
_ROWS_PER_COEFFICIENT = 5
# A cell shows nothing with fewer rows than two of each arm.
_ROWS_PER_CELL = 4


def check_options(spec: "ModelSpec") -> None:
    chosen, replicates = spec.estimator, spec.bootstrap.replicates
    if getattr(chosen, "quantiles", None) and (spec.instrument or not spec.discrete):
        raise InputError(
            "unsupported", "quantiles need a discrete treatment and no instrument. Remove them."
        )
    links = {outcome.link for outcome in spec.outcomes} - {None}
    if (links and spec.instruments) or ("logit" in links and spec.rollout):
        other = "an instrument" if spec.instruments else "a rollout"
        message = f"The {min(map(str, links))} link cannot be fitted with {other}. Remove `link`."
        raise InputError("unsupported", message, estimators=[])
    if any(outcome.horizon for outcome in spec.outcomes):
        quantiles = getattr(chosen, "quantiles", None)
        if other := "`quantiles`" if quantiles else "a rollout" * spec.rollout:
            message = f"A time to event cannot be fitted with {other}."
            raise InputError("unsupported", message, estimators=[])
    has_sandwich = isinstance(chosen, options.DML | options.Stratified | options.CausalTree)
    if replicates and len(spec.clusters) > 1 and has_sandwich:
        raise InputError(
            "unsupported",
            "Replicates resample one cluster column, and the spec has two. Leave "
            "bootstrap.replicates out for two-way sandwich errors.",
        )
    trees = getattr(chosen, "trees", None)
    if trees and replicates and trees < 2 * replicates:
        raise InputError(
            "too_few_trees",
            f"{replicates} replicates are little bags of at least two trees, so they need "
            f"{2 * replicates} trees, not {trees}. Raise trees or lower bootstrap.replicates.",
        )
    no_final_stage = (
        isinstance(chosen, options.SLearner | options.TLearner) and not spec.confounders
    )
    if no_final_stage and getattr(chosen.learners, "final", None) != Stack():
        raise InputError(
            "unused_option",
            f"Without confounders {chosen.type} has no final stage. Remove learners.final, "
            "or choose learners.outcome.",
        )
    # The X-learner's blend must be a function of the features, so it is learnt in any case.
    known = isinstance(spec.propensity, dict) and CHOSEN not in spec.propensity
    known &= not isinstance(chosen, options.XLearner)
    usual = type(chosen)().learners.treatment
    if known and not spec.instrument and chosen.learners.treatment != usual:
        raise InputError(
            "unused_option",
            "With known probabilities the treatment is not learnt. Remove learners.treatment or "
            "propensity.",
        )


def check_table(spec: "ModelSpec", summary: TableSummary) -> None:
    chosen = spec.estimator
    columns = {column.name: column for column in summary.columns}
    clusters = columns[spec.clusters[0]].values if spec.clusters else None
    if clusters and chosen.folds and chosen.folds > len(clusters):
        raise InputError(
            "too_many_folds",
            f"Folds keep clusters whole, and {quoted(spec.clusters[0])} has only {len(clusters)}. "
            f"Lower folds from {chosen.folds}.",
        )
    if isinstance(chosen, options.Stratified):
        for name in spec.covariates:
            _check_discrete(columns[name], summary.rows)
    if isinstance(chosen, options.DML):
        numbers = [columns[name] for name in spec.features if name not in spec.categorical]
        arms = columns[spec.treatments[0].column].values or {}
        # Arms that differ only in spelling are merged later, so this counts at most what remains.
        merged = {arm.strip().casefold() for arm in arms}
        effects = len(merged) - 1 if spec.discrete else len(spec.treatments)
        check_coefficients(_fewest_terms(chosen, numbers) * effects, summary.rows)


def check_coefficients(count: int, rows: int) -> None:
    limit = min(MAX_COEFFICIENTS, rows // _ROWS_PER_COEFFICIENT)
    if count > limit:
        raise InputError(
            "too_many_terms",
            f"dml would need {count:,} coefficients or more (terms × effects), and takes {limit:,} "
            f"on {rows:,} rows. Choose a simpler basis, move features to confounders, or use "
            "r_learner with a lasso.",
            limit=limit,
        )


def _fewest_terms(chosen: options.DML, features: list[ColumnSummary]) -> int:
    """Labels and knots may add more, which only the rows can tell."""
    numbers = [column for column in features if column.type != "text"]
    counts = [math.inf if column.values is None else len(column.values) for column in numbers]
    curved, two_valued = sum(count > 2 for count in counts), counts.count(2)
    if chosen.basis == "polynomial":
        return sum(
            math.comb(two_valued, taken) * math.comb(curved + chosen.power - taken, curved)
            for taken in range(chosen.power + 1)
        )
    return 1 + curved * chosen.power + two_valued * min(chosen.power, 1)


def _check_discrete(column: ColumnSummary, rows: int) -> None:
    if column.values is None or len(column.values) * _ROWS_PER_CELL > rows:
        raise InputError(
            "not_discrete",
            f"stratified compares rows whose features and confounders are all equal, and "
            f"{quoted(column.name)} has too many values for that. Cut it into a few bands, or use "
            "causal_tree, which finds the cuts itself.",
            column=column.name,
        )
