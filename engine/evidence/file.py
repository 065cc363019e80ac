"""The out-of-fold rows of a fit, kept in a file beside its model.

The file holds scores and row numbers, never features: those stay in the dataset.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from safetensors import safe_open
from safetensors.numpy import save_file

from engine.core.arrays import Array, Floats, Ints
from engine.core.sampling import Events, Sampling
from engine.designs.imputation import Imputation
from engine.designs.sample.prepare import Prepared
from engine.designs.scores import Amounts, Scores
from engine.designs.support import thin_arms
from engine.evidence.seen import Seen
from engine.model.model import Model
from engine.table.schema import FeatureSchema

FILE = "evidence.safetensors"
# Starts the names of the scores in original units, where the effects have a link.
_GAIN = "gain_"


def arrays_of(
    prepared: Prepared, scores: Scores, folds: Ints, out_of_fold: Floats, ids: pl.Series | None
) -> dict[str, Array]:
    """Of one outcome. `ids` are those of the whole dataset."""
    sample = prepared.sample
    seen = Seen.of(sample, None if ids is None else ids.gather(prepared.rows))
    arrays: dict[str, Array] = {
        "rows": prepared.rows.astype(np.uint32),
        "holdout": prepared.holdout.astype(np.uint32),
        "clusters": sample.clusters.astype(np.uint32),
        "seen_contents": seen.contents,
        "seen_ids": seen.ids,
        "chance_pairs": np.array([seen.chance_pairs]),
        "covariates": np.frombuffer(prepared.covariate_schema.model_dump_json().encode(), np.uint8),
    }
    if sample.fixed_effects:
        arrays["inflation"] = np.array([sample.sampling.inflation])
    if np.ptp(sample.weight):
        arrays["weight"] = sample.weight
    if scores.choices.control is not None:
        arrays |= {"folds": folds.astype(np.uint8), "out_of_fold": out_of_fold}
    if amounts := scores.amounts:
        # Without a link or a log, the baseline of arms is their control's scores.
        if amounts.logs or scores.choices.control is None:
            arrays["baseline"] = amounts.baseline
        if amounts.gain:
            arrays |= {_GAIN + name: array for name, array in _score_arrays(amounts.gain).items()}
        elif amounts.denominator is not None:
            arrays["baseline_over"] = amounts.denominator
    return arrays | _score_arrays(scores)


def _score_arrays(scores: Scores) -> dict[str, Array]:
    arrays: dict[str, Array] = {"scores": scores.numerator, "lacking": scores.lacking}
    if events := scores.events:
        arrays |= {"pull": events.pull.astype(np.float32), "event_size": np.array([events.size])}
        arrays["shortfall"] = events.shortfall
    if scores.first_stage is not None:
        arrays["first_stage"] = scores.first_stage
    if scores.denominator is not None:
        arrays["compliance"] = scores.denominator
    if scores.imputation:
        arrays |= {
            f"imputation_{f.name}": getattr(scores.imputation, f.name) for f in fields(Imputation)
        }
    if scores.arm is not None and scores.control is not None:
        arrays |= {"arm": scores.arm.astype(np.uint8), "control_scores": scores.control}
    return arrays


def save(outcomes: list[dict[str, Array]], path: Path) -> None:
    """The names of each later outcome's arrays start with its position."""
    arrays = {
        _name(name, at): array for at, own in enumerate(outcomes) for name, array in own.items()
    }
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)


def _name(array: str, outcome: int) -> str:
    return f"{outcome}/{array}" if outcome else array


@dataclass(frozen=True)
class Evidence:
    """Each array is read from the file when it is asked for, and follows `rows`."""

    path: Path
    outcome: int = 0

    def _optional(self, name: str) -> Array | None:
        name = _name(name, self.outcome)
        with safe_open(self.path, "numpy") as file:
            return file.get_tensor(name) if name in file.keys() else None  # noqa: SIM118

    def array(self, name: str) -> Array:
        array = self._optional(name)
        assert array is not None, name
        return array

    @cached_property
    def rows(self) -> Ints:
        """The dataset's rows that were trained on."""
        return self.array("rows").astype(np.int64)

    @cached_property
    def holdout(self) -> Ints:
        return self.array("holdout").astype(np.int64)

    @cached_property
    def sampling(self) -> Sampling:
        weight, inflation = self._optional("weight"), self._optional("inflation")
        clusters = self.array("clusters").astype(np.int64)
        weight = np.ones(len(self.rows)) if weight is None else weight
        return Sampling(weight, clusters, inflation=1.0 if inflation is None else inflation[0])

    def scores(self, model: Model) -> Scores:
        scores, baseline = self._scores(model, ""), self._optional("baseline")
        gain = None if self._optional(_GAIN + "arm") is None else self._scores(model, _GAIN)
        logs = model.spec.measured.is_log and not gain
        if not logs and (control := (gain or scores).control) is not None:
            baseline = control[:, None]
        if baseline is None:
            return scores
        return replace(
            scores, amounts=Amounts(baseline, self._optional("baseline_over"), gain, logs)
        )

    def _scores(self, model: Model, prefix: str) -> Scores:
        names = "lacking", "compliance", "first_stage", "arm", "control_scores", "propensity"
        found = (self._optional(prefix + name) for name in names)
        lacking, compliance, first_stage, arm, control, propensity = found
        scores = self.array(prefix + "scores")
        # Files beside models of formats 1 and 2 have no `first_stage` and no `lacking`.
        if compliance is not None and compliance.ndim == 1:
            compliance, first_stage = compliance[:, None], np.ones((len(scores), 1))
        if lacking is None and arm is not None and propensity is not None:
            lacking = thin_arms(propensity, np.bincount(arm, self.sampling.share).astype(float))
        elif lacking is None:
            given = model.average_effects[: scores.shape[1]]
            unreliable = [arm is None and not entry["reliable"] for entry in given]
            lacking = np.tile([False, *unreliable], (len(scores), 1))
        events = imputation = None
        if model.spec.rollout:
            imputation = Imputation(
                *(self.array(f"imputation_{f.name}") for f in fields(Imputation))
            )
        if (pull := self._optional(prefix + "pull")) is not None:
            events = Events(
                pull, self.array(prefix + "shortfall"), self.array(prefix + "event_size")[0]
            )
        shared = 0.0 if imputation else model.shared_variance
        return Scores(
            scores, lacking, compliance, first_stage, arm, control, (), events, shared, imputation
        )

    @cached_property
    def covariates(self) -> FeatureSchema:
        return FeatureSchema.model_validate_json(self.array("covariates").tobytes())

    @cached_property
    def seen(self) -> Seen:
        pairs = float(self.array("chance_pairs")[0])
        return Seen(self.array("seen_contents"), self.array("seen_ids"), pairs)
