"""The out-of-fold rows of a fit, kept in a file beside its model.

The file holds scores and row numbers, never features: those stay in the dataset.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from safetensors import safe_open
from safetensors.numpy import save_file

from engine.arrays import Array, Floats, Ints
from engine.evaluation.sampling import Sampling
from engine.evaluation.seen import Seen
from engine.inference.scores import arm_scores, has_arm_scores
from engine.table.schema import FeatureSchema

if TYPE_CHECKING:
    from engine.fit import Fit

FILE = "evidence.safetensors"


def save(fit: "Fit", frame: pl.DataFrame, path: Path) -> None:
    nuisances, prepared, id_column = fit.nuisances, fit.prepared, fit.model.spec.id_column
    sample = prepared.sample
    seen = Seen.of(sample, None if id_column is None else frame[id_column].gather(prepared.rows))
    arrays: dict[str, Array] = {
        "rows": prepared.rows.astype(np.uint32),
        "holdout": prepared.holdout.astype(np.uint32),
        "scores": fit.scores,
        "clusters": sample.clusters.astype(np.uint32),
        "seen_contents": seen.contents,
        "seen_ids": seen.ids,
        "chance_pairs": np.array([seen.chance_pairs]),
        "covariates": np.frombuffer(prepared.covariate_schema.model_dump_json().encode(), np.uint8),
    }
    if np.ptp(sample.weight):
        arrays["weight"] = sample.weight
    if sample.instrument is not None:
        arrays["scores"] = nuisances.lever * nuisances.outcome_residual[:, None]
        arrays["compliance"] = (nuisances.lever * nuisances.treatment_residual)[:, 0]
    if sample.arm is not None and has_arm_scores(nuisances):
        arrays["arm"] = sample.arm.astype(np.uint8)
        arrays["folds"] = nuisances.folds.astype(np.uint8)
        arrays["control_scores"] = arm_scores(nuisances)[:, 0]
        arrays["out_of_fold"] = fit.out_of_fold
        if not nuisances.known_propensity:
            arrays["propensity"] = nuisances.raw_propensity.astype(np.float32)
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)


@dataclass(frozen=True)
class Evidence:
    """Each array is read from the file when it is asked for, and follows `rows`."""

    path: Path

    def _optional(self, name: str) -> Array | None:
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
        weight = self._optional("weight")
        clusters = self.array("clusters").astype(np.int64)
        return Sampling(np.ones(len(self.rows)) if weight is None else weight, clusters)

    @cached_property
    def scores(self) -> Floats:
        """(rows, effects). With an instrument, their sum must be divided by `compliance`'s."""
        return self.array("scores")

    @cached_property
    def compliance(self) -> Floats | None:
        return self._optional("compliance")

    @cached_property
    def arm(self) -> Ints | None:
        """None for a continuous treatment, and with an instrument."""
        arm = self._optional("arm")
        return None if arm is None else arm.astype(np.int64)

    @cached_property
    def propensity(self) -> Floats | None:
        """(rows, arms), unclipped; None unless it was estimated."""
        return self._optional("propensity")

    @cached_property
    def covariates(self) -> FeatureSchema:
        return FeatureSchema.model_validate_json(self.array("covariates").tobytes())

    @cached_property
    def seen(self) -> Seen:
        pairs = float(self.array("chance_pairs")[0])
        return Seen(self.array("seen_contents"), self.array("seen_ids"), pairs)
