"""Open what an evaluation needs. The route does it for a first look, and the job in full."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from engine.core.errors import InputError
from engine.decisions.policy import Policy
from engine.decisions.unseen.request import EvaluationOptions, check_evaluation
from engine.decisions.unseen.rows import (
    Candidate,
    Unseen,
    check_variation,
    needed_columns,
    read_unseen,
)
from engine.designs.sample.defaults import with_defaults
from store.contents import Fetch, Find, evidence_of, model_of, policy_of, read_columns
from store.versions import MODEL, POLICY

HOLDOUT = "holdout"


@dataclass(frozen=True)
class Judging:
    # The model, those it is compared with, and last the policy's own model.
    candidates: list[Candidate]
    # The columns that it is compared with.
    rankings: list[str]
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
            model = model_of(version, fetch)
            same = version.dataset == request["dataset"]
            opened[ref] = Candidate(ref, model, evidence_of(version, fetch), same)
        candidates = [opened[ref] for ref in refs]
        options = EvaluationOptions.model_validate(request["options"])
        rankings = request.get("rankings", [])
        check_evaluation(options, candidates, rankings, policy)
        if request[HOLDOUT] and candidates[0].model.spec.holdout is None:
            raise InputError(
                "no_holdout",
                f'The model {refs[0]} was fitted without `holdout`. Fit it with {{"holdout": '
                '{"fraction": 0.3}}, or give a dataset of rows that it has not seen.',
            )
        return cls(candidates, rankings, policy, options, request[HOLDOUT])

    def columns(self, present: list[str]) -> list[str]:
        spec = self.options.reading(self.candidates[0].model.spec, self.holdout)
        return needed_columns(spec, self.candidates, self.rankings, present)

    def read(self, path: Path, most: int | None = None) -> Unseen:
        """The rows to judge by, among the dataset's first `most`."""
        first = self.candidates[0]
        present = pl.scan_parquet(path, glob=False).collect_schema().names()
        frame = read_columns(path, self.columns(present), most)
        source = np.arange(frame.height)
        if self.holdout and first.evidence:
            source = first.evidence.holdout[first.evidence.holdout < frame.height]
            frame = frame[source]
        spec = with_defaults(frame, self.options.reading(first.model.spec, self.holdout))
        unseen = read_unseen(frame, source, spec, self.candidates, self.options.seen, self.rankings)
        check_variation(unseen.samples, spec, first.model.arms)
        return unseen
