"""Read a dataset under fitted models, and keep only rows that none of them has seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import InputError, Notice, notice
from engine.designs.sample.fixed_effects import accompanied
from engine.designs.sample.observations import build_sample, of_each_outcome, usable_rows
from engine.designs.sample.prepare import constant_columns
from engine.designs.sample.sample import Sample
from engine.evidence.file import Evidence
from engine.evidence.judgeable import check_judgeable
from engine.model.model import Model
from engine.spec.arms import MIN_ARM_ROWS
from engine.spec.roles import MIN_CLUSTERS
from engine.spec.spec import ModelSpec
from engine.table.columns import as_numbers
from engine.table.feature import Feature
from engine.table.learning import learn_feature
from engine.table.schema import FeatureSchema
from engine.table.wording import counted, quoted, unknown_column


@dataclass(frozen=True)
class Candidate:
    """A model to be judged."""

    name: str
    model: Model
    # None for an imported model, whose training rows are unknown.
    evidence: Evidence | None
    # Whether it was trained on the very dataset that it is to be judged on.
    same_dataset: bool

    def covariates(self, frame: pl.DataFrame) -> FeatureSchema:
        if self.evidence:
            return self.evidence.covariates
        spec = self.model.spec
        others = [learn_feature(frame[name], name in spec.categorical) for name in spec.confounders]
        return FeatureSchema(features=self.model.schema.features + [found[0] for found in others])

    def seen(self, frame: pl.DataFrame, rows: Ints, source: Ints, sample: Sample) -> Bools:
        """Which of the frame's `rows` it trained on. `source` numbers them in the dataset."""
        if self.evidence is None:
            return np.zeros(len(rows), bool)
        if self.same_dataset:
            return np.isin(source, self.evidence.rows)
        name = self.model.spec.id_column
        ids = frame[name].gather(rows) if name is not None and name in frame.columns else None
        return self.evidence.seen.among(sample, ids)


@dataclass(frozen=True)
class Unseen:
    samples: list[Sample]  # one for each outcome
    columns: list[Feature]  # their covariates
    # Per candidate, its own features for the sample's rows.
    features: list[Floats]
    # The values of the columns that the model is compared with.
    rankings: dict[str, Floats]
    warnings: list[Notice]


def needed_columns(
    spec: ModelSpec, candidates: list[Candidate], rankings: list[str], present: list[str]
) -> list[str]:
    """`spec` is that of the first candidate, with this dataset's propensity."""
    names = spec.required_columns() + rankings
    for candidate in candidates:
        own = candidate.model.spec
        names += own.covariates + ([own.id_column] if own.id_column in present else [])
    for name in names:
        if name not in present:
            raise unknown_column(name, present)
    return list(dict.fromkeys(names))


def read_unseen(
    frame: pl.DataFrame,
    source: Ints,
    spec: ModelSpec,
    candidates: list[Candidate],
    seen: Literal["error", "drop"],
    rankings: Sequence[str] = (),
) -> Unseen:
    """`source` gives each row's number in its dataset."""
    rows, notices = usable_rows(frame, spec)
    check_judgeable(len(rows))
    plain = spec.model_copy(update={"fixed_effects": []})
    samples, found = _samples(frame, rows, plain, candidates)
    known = np.zeros(len(rows), bool)
    for candidate, sample in zip(candidates, samples, strict=True):
        own = candidate.seen(frame, rows, source[rows], sample)
        if own.any() and seen == "error":
            raise seen_rows(candidate.name, f"some of these rows ({int(own.sum()):,} found)")
        known |= own
        notices += _doubts(candidate, frame)
    if known.any():
        message = f"Left out {counted(int(known.sum()), 'row')} that a model was trained on."
        notices.append(notice("seen_rows_dropped", message, count=int(known.sum())))
        if known.all():
            raise seen_rows(candidates[0].name, "every one of these rows")
        check_judgeable(int((~known).sum()))
    if known.any() or spec.absorbed:
        rows, alone = accompanied(frame, rows[~known], spec)
        samples, found = _samples(frame, rows, spec, candidates)
        notices += alone
    # Any new rows stray a little past the range of the old ones.
    found = [n for n in found if n["code"] != "out_of_range" or n["count"] > 0.02 * len(rows)]
    # And a new level of an absorbed confounder is absorbed like the old ones.
    found = [
        n for n in found if n["column"] in spec.features or (n["column"],) not in spec.absorbed
    ]
    return Unseen(
        of_each_outcome(samples[0], frame, rows, spec),
        candidates[0].covariates(frame).features,
        [sample.features for sample in samples],
        {name: as_numbers(frame[name])[rows] for name in rankings},
        notices + found,
    )


def check_variation(samples: list[Sample], spec: ModelSpec, arms: tuple[str, ...]) -> None:
    check_judgeable((sample := samples[0]).rows)
    for name, clusters in zip(spec.clusters, sample.clusters.T, strict=True):
        if clusters.max() + 1 < MIN_CLUSTERS:
            message = f"Judging needs {MIN_CLUSTERS} clusters of {quoted(name)} or more."
            raise InputError("too_few_clusters", message, column=name)
    if sample.arm is not None:
        sizes = np.bincount(sample.arm, minlength=len(arms))
        if sizes.min() < MIN_ARM_ROWS:
            raise InputError(
                "small_arm",
                f"Arm {quoted(arms[sizes.argmin()])} has {counted(int(sizes.min()), 'row')} here, "
                f"and judging needs at least {MIN_ARM_ROWS} of each arm.",
            )
    outcomes = zip(samples, spec.by_outcome(), strict=True)
    for name, _ in (found for pair in outcomes for found in constant_columns(*pair)):
        message = f"Column {quoted(name)} never varies in these rows, so they show no effect."
        raise InputError("constant_column", message, column=name)


def seen_rows(model: str, which: str) -> InputError:
    return InputError(
        "seen_rows",
        f"The model {model} was trained on {which}, and would look better on them than it is. "
        'Use rows it has not seen: newer data, the dataset "holdout" of a model fitted with '
        '`holdout`, or set `seen` to "drop" to leave the seen ones out.',
        model=model,
    )


def _samples(
    frame: pl.DataFrame, rows: Ints, spec: ModelSpec, candidates: list[Candidate]
) -> tuple[list[Sample], list[Notice]]:
    """One for each candidate, encoded as in its training, and the first's warnings."""
    found: list[tuple[FeatureSchema, list[str], Sample, list[Notice]]] = []
    for candidate in candidates:
        schema, features = candidate.covariates(frame), candidate.model.spec.features
        twin = next((entry for entry in found if entry[:2] == (schema, features)), None)
        if twin is None:
            own = spec.model_copy(update={"features": features})
            twin = (schema, features, *build_sample(frame, rows, own, candidate.model.arms, schema))
        found.append(twin)
    return [entry[2] for entry in found], found[0][3]


def _doubts(candidate: Candidate, frame: pl.DataFrame) -> list[Notice]:
    id_column = candidate.model.spec.id_column
    if candidate.evidence is None:
        message = (
            f"The model {candidate.name} was imported, so its training rows are unknown here. "
            "These results hold only if it has seen none of these rows."
        )
        return [notice("seen_rows_unknown", message)]
    if id_column is not None and id_column not in frame.columns:
        message = (
            f"The dataset lacks {quoted(id_column)}, so seen rows were sought by their values."
        )
        return [notice("no_id_column", message, column=id_column)]
    return []
