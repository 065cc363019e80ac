"""From a table and a resolved spec to the sample that a model is trained on."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from engine.core.arrays import Ints
from engine.core.errors import InputError, Notice, notice
from engine.core.run import Run
from engine.designs.sample.fixed_effects import accompanied
from engine.designs.sample.observations import build_sample, read_outcome, usable_rows
from engine.designs.sample.periods import unnamed_rollout
from engine.designs.sample.sample import Sample
from engine.spec.arms import check_arm_sizes, order_arms
from engine.spec.roles import check_cluster_count, check_row_count, constant_column, missing_ids
from engine.spec.spec import ModelSpec
from engine.table.columns import take
from engine.table.distinct import distinct_values
from engine.table.labels import count_labels, merge_spellings
from engine.table.learning import MAX_LABELS, MOST_LISTED, learn_feature
from engine.table.schema import FeatureSchema
from engine.table.wording import quoted, unknown_column

# With fewer clusters than this, clustered intervals tend to be too narrow.
FEW_CLUSTERS = 20


@dataclass(frozen=True)
class Prepared:
    sample: Sample
    schema: FeatureSchema
    # The features, then the confounders.
    covariate_schema: FeatureSchema
    # Control first. Empty for continuous treatments.
    arms: tuple[str, ...]
    # The table's rows that are trained on, and those kept for evaluation, both in rising order.
    rows: Ints
    holdout: Ints
    warnings: list[Notice]

    def of_outcome(self, frame: pl.DataFrame, spec: ModelSpec) -> "Prepared":
        """The same rows, for a spec with another of several outcomes."""
        own = take(frame[spec.required_columns()], self.rows)
        sample = replace(self.sample, **read_outcome(own, spec.measured))
        _check_variation(sample, spec, self.arms)
        return replace(self, sample=sample)


def prepare(frame: pl.DataFrame, spec: ModelSpec) -> Prepared:
    present = set(frame.columns)
    for name in spec.columns():
        if name not in present:
            raise unknown_column(name, frame.columns)
    frame = frame[spec.columns()]
    rows, warnings = usable_rows(frame, spec)
    check_row_count(len(rows))
    if spec.id_column is not None and (count := frame[spec.id_column].null_count()):
        raise missing_ids(spec.id_column, count)
    arms: tuple[str, ...] = ()
    if spec.discrete:
        # From all rows, so that the labels are those that the spec was resolved with.
        treatment = spec.treatments[0]
        sizes, merged = merge_spellings(
            treatment.column, count_labels(_finite(frame[treatment.column]))
        )
        arms = order_arms(sizes, treatment.control)
        warnings += merged
    rows, holdout = _split(frame, rows, spec)
    check_row_count(len(rows))
    rows, alone = accompanied(frame, rows, spec)
    warnings += alone
    features = []
    for name in spec.covariates:
        column = take(frame[name], rows)
        about = name in spec.categorical, spec.spellings.get(name)
        most = MOST_LISTED if name in spec.features else MAX_LABELS - 1
        feature, notices = learn_feature(column, *about, most)
        features.append(feature)
        if name not in spec.features and (name,) in spec.absorbed:
            # Its levels are absorbed one by one, however its codes are pooled.
            notices = [each for each in notices if each["code"] != "labels_pooled"]
        warnings += notices
        low, high = feature.bounds
        if low > high or (low == high and not feature.had_missing):
            message = (
                f"Column {quoted(name)} never varies in the training rows, so it adds nothing."
            )
            warnings.append(notice("constant_covariate", message, column=name))
    covariates = FeatureSchema(features=features)
    # The schema was learned from these rows, so encoding them has nothing new to report.
    sample, _ = build_sample(frame, rows, spec, arms, covariates)
    _check_variation(sample, spec, arms)
    warnings += _check_clusters(sample, spec, arms)
    if len(arms) == 2 and not (spec.panel or spec.instruments or spec.propensity):
        rollout = unnamed_rollout(frame, rows, spec, sample.treatment[:, 0] > 0)
        warnings += [rollout] if rollout else []
    schema = FeatureSchema(features=features[: len(spec.features)])
    return Prepared(sample, schema, covariates, arms, rows, holdout, warnings)


def _finite(column: pl.Series) -> pl.Series:
    return column.filter(column.is_finite()) if column.dtype.is_float() else column


def _split(frame: pl.DataFrame, rows: Ints, spec: ModelSpec) -> tuple[Ints, Ints]:
    """Training and held-out rows. A cluster, or else an id, falls wholly on one side."""
    if spec.holdout is None:
        return rows, rows[:0]
    name = spec.clusters[0] if spec.clusters else spec.id_column
    units = np.arange(len(rows)) if name is None else distinct_values(take(frame[name], rows))[1]
    sizes = np.bincount(units)
    order = Run(spec.seed).random("holdout").permutation(len(sizes))
    misses = np.abs(np.cumsum(sizes[order]) - spec.holdout.fraction * len(rows))
    held = np.zeros(len(sizes), bool)
    held[order[: misses.argmin() + 1]] = True
    return rows[~held[units]], rows[held[units]]


def constant_columns(sample: Sample, spec: ModelSpec) -> list[tuple[str, str]]:
    """The names and roles of those that must vary, and do not."""
    columns = [(spec.measured.column, "outcome", sample.outcome)]
    if sample.instrument is not None:
        each = [sample.instrument] if sample.instruments is None else sample.instruments.T
        columns += [
            (name, "instrument", own) for name, own in zip(spec.instruments, each, strict=True)
        ]
    doses = zip(sample.effect_names, sample.treatment.T, strict=True) if sample.arm is None else ()
    columns += [(name, "treatment", values) for name, values in doses]
    return [(name, role) for name, role, values in columns if not np.ptp(values)]


def _check_variation(sample: Sample, spec: ModelSpec, arms: tuple[str, ...]) -> None:
    """What the summary could not see: dropped and held-out rows may take the variation away."""
    for name, role in constant_columns(sample, spec):
        raise constant_column(name, role)
    if sample.arm is not None:
        sizes = np.bincount(sample.arm, minlength=len(arms)).tolist()
        check_arm_sizes(spec.treatments[0].column, dict(zip(arms, sizes, strict=True)))
    elif sample.effects > 1 and np.linalg.eigvalsh(np.corrcoef(sample.treatment.T))[0] < 1e-10:
        raise InputError(
            "collinear_treatments",
            "One treatment is a linear function of the others, so their effects cannot be told "
            "apart. Remove one of them.",
        )


def _check_clusters(sample: Sample, spec: ModelSpec, arms: tuple[str, ...]) -> list[Notice]:
    notices = []
    for name, clusters in zip(spec.clusters, sample.clusters.T, strict=True):
        count = int(clusters.max()) + 1
        check_cluster_count(name, count)
        for position, arm in enumerate(arms):
            if np.ptp(clusters[sample.arm == position]) == 0:
                raise InputError(
                    "arm_in_one_cluster",
                    f"Arm {quoted(arm)} lies wholly inside one cluster of {quoted(name)}, so its "
                    "effect cannot be told from that cluster's. Remove the arm or add clusters.",
                    column=name,
                    arm=arm,
                )
        if count < FEW_CLUSTERS:
            message = (
                f"Column {quoted(name)} has only {count} clusters: intervals may be too narrow."
            )
            notices.append(notice("few_clusters", message, column=name, count=count))
    return notices
