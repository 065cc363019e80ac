"""Open what an evaluation needs. The route does it for a first look, and the job in full."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from engine.decisions.policy import Policy
from engine.errors import InputError
from engine.evaluation import evidence
from engine.evaluation.evidence import Evidence
from engine.evaluation.request import EvaluationOptions, check_evaluation
from engine.evaluation.unseen import Candidate, Unseen, check_variation, needed_columns, read_unseen
from engine.model.file import load
from store.errors import Conflict
from store.versions import MODEL, MODEL_FILE, Version

POLICY = "policy"
HOLDOUT = "holdout"

# From a stored folder and a name to a local path, and from a kind and a ref to a version.
Fetch = Callable[[str, str], Path]
Find = Callable[[str, str], Version]


def policy_of(version: Version) -> Policy:
    return Policy.model_validate(version.record["definition"])


def evidence_of(version: Version, fetch: Fetch) -> Evidence | None:
    return None if version.dataset is None else Evidence(fetch(version.folder, evidence.FILE))


def no_training_rows(version: Version, what: str) -> Conflict:
    cause = "it was imported" if version.dataset is None else "its dataset has been deleted"
    return Conflict(
        "no_training_rows",
        f"{what} needs the rows that {version.ref} was fitted on, but {cause}. Upload the data "
        "and fit it again.",
    )


@dataclass(frozen=True)
class Judging:
    # The model, those it is compared with, and last the policy's own model.
    candidates: list[Candidate]
    policy: Policy | None
    options: EvaluationOptions
    holdout: bool

    @classmethod
    def open(cls, request: dict[str, Any], find: Find, fetch: Fetch) -> "Judging":
        refs, policy = [request["model"], *request["compare"]], None
        if request["policy"]:
            version = find(POLICY, request["policy"])
            policy, refs = policy_of(version), [*refs, version.pins]
        opened = {}
        for ref in dict.fromkeys(refs):
            version = find(MODEL, ref)
            model, same = (
                load(fetch(version.folder, MODEL_FILE)),
                version.dataset == request["dataset"],
            )
            opened[ref] = Candidate(ref, model, evidence_of(version, fetch), same)
        candidates = [opened[ref] for ref in refs]
        options = EvaluationOptions.model_validate(request["options"])
        check_evaluation(options, candidates, policy)
        if request[HOLDOUT] and candidates[0].model.spec.holdout is None:
            raise InputError(
                "no_holdout",
                f'The model {refs[0]} was fitted without `holdout`. Fit it with {{"holdout": '
                '{"fraction": 0.3}}, or give a dataset of rows that it has not seen.',
            )
        return cls(candidates, policy, options, request[HOLDOUT])

    def columns(self, present: list[str]) -> list[str]:
        spec = self.options.reading(self.candidates[0].model.spec, self.holdout)
        return needed_columns(spec, self.candidates, present)

    def read(self, path: Path, most: int | None = None) -> Unseen:
        """The rows to judge by, among the dataset's first `most`."""
        first = self.candidates[0]
        table = pl.scan_parquet(path, glob=False).slice(0, most)
        names = self.columns(table.collect_schema().names())
        frame = table.select(pl.selectors.by_name(names)).collect()
        source = np.arange(frame.height)
        if self.holdout and first.evidence:
            source = first.evidence.holdout[first.evidence.holdout < frame.height]
            frame = frame[source]
        spec = self.options.reading(first.model.spec, self.holdout)
        unseen = read_unseen(frame, source, spec, self.candidates, self.options.seen)
        check_variation(unseen.sample, spec, first.model.arms)
        return unseen
