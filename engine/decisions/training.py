"""From a fitted model and its dataset to a policy: which rows choose it, and which value it."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from engine.core.arrays import Floats, Ints
from engine.core.errors import InputError, Notice
from engine.core.resample import some_rows
from engine.core.run import Run
from engine.core.sampling import Json
from engine.decisions.learn import Population, Trial, learn, split
from engine.decisions.policy import Policy, effects_at_stake, in_amounts
from engine.decisions.request import PolicyOptions
from engine.decisions.unseen.rows import check_variation
from engine.decisions.unseen.scores import fresh_designs, fresh_payoffs, judged_rows
from engine.decisions.value import Payoffs
from engine.designs.sample.fixed_effects import accompanied
from engine.designs.sample.observations import build_sample, of_each_outcome
from engine.evidence.file import Evidence
from engine.evidence.judgeable import check_judgeable, supported_rows
from engine.model.model import Model

# A threshold read from this many rows misses its budget by well under 1%.
_POPULATION = 200_000
# A slow model predicts fewer: this many microseconds' worth.
_PREDICTING = 30e6
# The features of the rows that choose and judge take at most this many numbers.
_CELLS = 40_000_000


def train(
    options: PolicyOptions, model: Model, evidence: Evidence, frame: pl.DataFrame, run: Run
) -> tuple[Policy, Json]:
    """`frame` is the model's dataset. The holdout values the policy when it is large enough."""
    random, width = run.random("policy rows"), len(model.schema.names)
    stakes = options.stakes(model.arms, model.spec.outcome_names)
    files = [replace(evidence, outcome=at) for at in range(len(model.members))]
    scores = [file.scores(own).choices for file, own in zip(files, model.members, strict=True)]
    sampling = evidence.sampling

    def features(rows: Ints) -> Floats:
        chosen = frame[model.schema.names or frame.columns[:1]][evidence.rows[rows]]
        return model.schema.encode_frame(chosen)[0]

    def held_out() -> tuple[Trial, list[Notice]]:
        spec, covariates = model.spec, evidence.covariates
        rows = accompanied(frame, evidence.holdout, spec)[0]
        sample, _ = build_sample(frame, rows, spec, model.arms, covariates)
        samples = of_each_outcome(sample, frame, rows, spec)
        check_variation(samples, spec, model.arms)
        designs = fresh_designs(samples, run.silent(), covariates.features)
        rows, notices = judged_rows(designs)
        values = sample.features[rows]
        effects = effects_at_stake(model, values, run.threads)[0]
        return Trial(values, effects, fresh_payoffs(stakes, designs, rows, sampling.level)), notices

    run.stage("reading the evidence", 0, 0.2)
    rows, notices = supported_rows(np.hstack([each.lacking for each in scores]), sampling.weight)
    check_judgeable(len(rows), sampling.rows)
    rows = some_rows(rows, _CELLS // max(width, 4 * len(model.effects) + 4), random)
    values, unseen = features(rows), np.vstack([f.array("out_of_fold")[rows].T for f in files])
    choosing = trained = Trial(
        values,
        in_amounts(model, values, unseen),
        Payoffs.of(stakes, scores, sampling).take(rows),
        evidence.array("folds")[rows],
    )
    run.stage("scoring the holdout", 0.2, 0.5)
    judging, source = None, "holdout"
    if len(evidence.holdout):
        with suppress(InputError):
            judging, narrowed = held_out()
            notices = notices or narrowed
    if judging is None:
        (choosing, judging), source = split(choosing, options), "out_of_fold"
    run.stage("choosing", 0.5, 1)
    most = min(_POPULATION, _CELLS // (width + 1), int(_PREDICTING / model.row_cost))
    rows = some_rows(np.arange(sampling.rows), most, random)
    values = features(rows)
    effects = effects_at_stake(model, values, run.threads)[0]
    population = Population(values, effects, sampling.take(rows).share)
    policy, told = learn(options, model.schema, choosing, judging, population, trained)
    return policy, told | {"judged_on": source, "warnings": notices + told["warnings"]}
