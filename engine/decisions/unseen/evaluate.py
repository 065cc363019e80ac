"""Judge models and a policy on rows that they have not seen."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from engine.core.arrays import Floats
from engine.core.errors import Notice, notice
from engine.core.run import Run
from engine.core.sampling import Json, verdict
from engine.decisions.economics import Budget, check_budget
from engine.decisions.policy import Policy
from engine.decisions.unseen.request import EvaluationOptions
from engine.decisions.unseen.rows import Candidate, Unseen
from engine.decisions.unseen.scores import Judged, fresh_design, fresh_scores
from engine.decisions.value import Payoffs, comparison, conclusion
from engine.evidence.averages import average_effects
from engine.evidence.calibration import calibration
from engine.evidence.judgeable import has_choices
from engine.evidence.ranking import Ranking


@dataclass(frozen=True)
class _Entrant:
    name: str
    features: Floats
    # (effects, rows), with NaN where the model gives none, and with its mean effect there.
    effects: Floats
    filled: Floats

    def targeting(self, rule: Policy, share: Floats) -> Floats:
        """The arms' chances when its effects drive a policy whose threshold suits these rows."""
        rule = rule.within_budget(self.features, self.effects, share)
        return rule.probabilities(self.features, self.effects)


def evaluate(
    unseen: Unseen,
    candidates: list[Candidate],
    options: EvaluationOptions,
    run: Run,
    policy: Policy | None = None,
) -> Json:
    """The first candidate is judged against the rest. With a policy, the last is its own model."""
    predicted, design = run.stage("predicting and scoring", 0, 0.8).each(
        lambda: _predicted(unseen, candidates, run.threads),
        lambda: fresh_design(unseen.sample, run.silent(), unseen.columns),
    )
    filled = {name: _filled(effects) for name, effects in predicted.items()}
    pilot = np.mean(list(filled.values()), axis=0).T
    for candidate, features in zip(candidates, unseen.features, strict=True):
        # Scores see a mean slope only once the bends are out of the outcome.
        if (model := candidate.model).bends and model.curve and model.usual:
            usual, doses = model.usual(model.binning(features))[:, 0], unseen.sample.treatment
            bend = model.curve.between(usual, doses, usual, filled[candidate.name][0])[0, :, 0]
            design = design.bent(bend, pilot)
            break
    scores = fresh_scores(design, pilot, options.level)
    run.stage("judging", 0.8, 1)
    rows = slice(None) if len(scores.rows) == unseen.sample.rows else scores.rows
    entrants = [
        _Entrant(c.name, features[rows], predicted[c.name][:, rows], filled[c.name][:, rows])
        for c, features in zip(candidates, unseen.features, strict=True)
    ]
    own, model = entrants.pop() if policy else None, candidates[0].model
    result, rankings = _accuracy(entrants[0], model.effects, scores, run.silent())
    rivals = [_duel(entrants[0], rankings, rival, model.effects, scores) for rival in entrants[1:]]
    notices = unseen.warnings + scores.warnings + _unidentified(entrants)
    if model.spec.rollout:
        # The treated rows' scores leave out the error of what was imputed for them.
        sampling = replace(unseen.sample.sampling, level=options.level)
        (whole,) = average_effects(design.estimands(), sampling, model.arms[1:], "att")
        result["average_effects"][0] |= whole
        notices = unseen.warnings + _unidentified(entrants)
    if scores.control is None or not has_choices(model):
        result["versus"] = [_headline(rival, "accuracy") for rival in rivals]
        return {"rows": len(scores.rows), **result, "warnings": notices}

    rule = Policy(
        arms=model.arms,
        costs=policy.costs if policy else options.arm_costs(model.arms).tolist(),
        value_per_outcome=(policy or options).value_per_outcome,
        budget=policy.budget if policy else None,
    )
    sampling, worth = scores.sampling, rule.value_per_outcome
    payoffs = Payoffs.of(
        model.arms, scores.control, scores.effects, rule.arm_costs, worth, sampling
    )
    if policy and own:
        chances = policy.probabilities(own.features, own.effects)
    else:
        chances = entrants[0].targeting(rule, sampling.share)
        notices += options.review(model.spec, model.arms)
    judged = payoffs.judge(chances)
    result["conclusion"] = conclusion(judged, limited=bool(policy and policy.cutoff.threshold))
    for rival, entrant in zip(rivals, entrants[1:], strict=True):
        lead = payoffs.lead(chances - entrant.targeting(rule, sampling.share))
        rival["value"] = _with_verdict(lead)
        measure = "value" if policy or options.priced else "accuracy"
        judged["versus"].append(_headline(rival, measure))
    budgets = [budget.covering(unseen.sample.rows) for budget in options.budgets]
    result["budgets"] = [_under(budget, rule, entrants, payoffs) for budget in budgets]
    return {"rows": len(scores.rows), **result, **judged, "warnings": notices}


def _predicted(unseen: Unseen, candidates: list[Candidate], threads: int) -> dict[str, Floats]:
    distinct = {c.name: (c.model, own) for c, own in zip(candidates, unseen.features, strict=True)}
    return {
        name: model.predict(features, intervals=False, threads=threads).supported
        for name, (model, features) in distinct.items()
    }


def _filled(effects: Floats) -> Floats:
    known = ~np.isnan(effects)
    if known.all():
        return effects
    means = np.nansum(effects, axis=1) / known.sum(axis=1).clip(1)
    return np.where(known, effects, means[:, None])


def _unidentified(entrants: list[_Entrant]) -> list[Notice]:
    notices = []
    for entrant in entrants:
        if count := int(np.isnan(entrant.effects).any(axis=0).sum()):
            message = (
                f"The model {entrant.name} has no supported effect for {count:,} rows. They are "
                "ranked at its mean effect, and get control."
            )
            notices.append(notice("unidentified", message, count=count))
    return notices


def _accuracy(
    entrant: _Entrant, effects: list[Json], scores: Judged, run: Run
) -> tuple[Json, list[Ranking]]:
    found: Json = {key: [] for key in ("average_effects", "ranking", "curves", "calibration")}
    rankings = []
    for index, (effect, own) in enumerate(zip(effects, entrant.filled, strict=True)):
        observed, sampling = scores.effects[:, index].copy(), scores.sampling.about(index)
        ranking, calibrated = run.each(
            partial(Ranking, own, observed, sampling),
            partial(calibration, own, observed, sampling, False),
        )
        areas, curves = run.each(ranking.areas, ranking.curves)
        rankings.append(ranking)
        average = sampling.mean(observed, 1.0) | {"predicted": float(sampling.share @ own)}
        found["average_effects"].append(effect | average)
        found["ranking"].append(effect | areas)
        found["curves"].append(effect | curves)
        found["calibration"].append(effect | calibrated)
    return found, rankings


def _duel(
    entrant: _Entrant, rankings: list[Ranking], rival: _Entrant, effects: list[Json], scores: Judged
) -> Json:
    """Paired differences, each positive where the entrant does better.

    `accuracy` is the rival's mean squared error in the effects less the entrant's. The scores'
    own noise is the same in both, and cancels.
    """
    sampling, observed = scores.sampling, scores.effects.T
    ours, theirs = entrant.filled, rival.filled
    saved = ((ours - theirs) * (2 * observed - ours - theirs)).sum(axis=0)
    found = []
    for effect, ranking, priority, seen in zip(effects, rankings, theirs, observed, strict=True):
        other, entry = Ranking(priority, seen.copy(), sampling), dict(effect)
        for name, area in (("autoc", Ranking.autoc), ("qini", Ranking.qini)):
            gaps: Any = map(operator.sub, area(ranking), area(other))
            entry[name] = _with_verdict(ranking.sampling.interval(*gaps).json())
        found.append(entry)
    return {
        "against": rival.name,
        "accuracy": _with_verdict(sampling.mean(saved, 2 * (ours - theirs).T)),
        "ranking": found,
    }


def _with_verdict(difference: Json) -> Json:
    return difference | {"verdict": verdict(difference)}


def _headline(duel: Json, measure: str) -> Json:
    return comparison("model", duel["against"], duel[measure]) | {"measure": measure} | duel


def _under(budget: Budget, rule: Policy, entrants: list[_Entrant], payoffs: Payoffs) -> Json:
    check_budget(budget, rule.arm_costs)
    rule, share = rule.changed(budget=budget), payoffs.sampling.share
    chances = entrants[0].targeting(rule, share)
    judged = payoffs.judge(chances)
    for rival in entrants[1:]:
        lead = payoffs.lead(chances - rival.targeting(rule, share))
        judged["versus"].append(comparison("model", rival.name, lead))
    return {"budget": budget.model_dump(exclude_none=True), **judged}
