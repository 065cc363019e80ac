"""Judge models and a policy on rows that they have not seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.errors import Notice, notice
from engine.core.run import Run
from engine.core.sampling import Json, effective_size
from engine.decisions.learn import Trial
from engine.decisions.policy import Policy, in_amounts
from engine.decisions.unseen.accuracy import Judge, with_verdict
from engine.decisions.unseen.request import EvaluationOptions
from engine.decisions.unseen.rows import Candidate, Unseen
from engine.decisions.unseen.scores import fresh_designs, fresh_payoffs, judged_rows
from engine.decisions.value import Payoffs, broken_limits, comparison, conclusion
from engine.designs.design import Design
from engine.model.joint import by_outcome
from engine.model.marginals import drifted
from engine.model.model import Model

# From a rule and our own chances under it, a rival's (arms, rows) chances.
_Rival = Callable[[Policy, Floats], Floats]


@dataclass(frozen=True)
class _Entrant:
    name: str
    model: Model
    features: Floats
    # (effects, rows), with NaN where the model gives none.
    effects: Floats

    def take(self, rows: Ints) -> "_Entrant":
        return replace(self, features=self.features[rows], effects=self.effects[:, rows])

    def filled(self, outcome: int) -> Floats:
        """One outcome's effects, with their mean where there is none."""
        effects = np.split(self.effects, len(self.model.members))[outcome]
        means = np.nansum(effects, axis=1) / (~np.isnan(effects)).sum(axis=1).clip(1)
        return np.where(np.isnan(effects), means[:, None], effects)

    def trial(self, payoffs: Payoffs) -> Trial:
        return Trial(self.features, in_amounts(self.model, self.features, self.effects), payoffs)


def evaluate(
    unseen: Unseen,
    candidates: list[Candidate],
    options: EvaluationOptions,
    run: Run,
    policy: Policy | None = None,
) -> Json:
    """The first candidate is judged against the rest. With a policy, the last is its own model."""
    whole, designs = run.stage("predicting and scoring", 0, 0.8).each(
        lambda: _entrants(unseen, candidates, run.threads),
        lambda: fresh_designs(unseen.samples, run.silent(), unseen.columns),
    )
    pilots = [np.mean([each.filled(at) for each in whole], axis=0) for at in range(len(designs))]
    designs = [
        _straightened(*each, whole)
        for each in zip(designs, pilots, range(len(designs)), strict=True)
    ]
    (rows, notices), model = judged_rows(designs), candidates[0].model
    run.stage("judging", 0.8, 1)
    entrants = [each.take(rows) for each in whole]
    own, rule = entrants.pop() if policy else None, options.rule(model, policy)
    rankings = {name: np.fmax(values[rows], -np.inf) for name, values in unseen.rankings.items()}
    results, told = [], []
    for at, (member, design) in enumerate(zip(model.members, designs, strict=True)):
        judge = Judge.of(member, design, pilots[at], entrants[0].filled(at), rows, options.level)
        found, wanted = judge.accuracy(run.silent()), not rule or rule.worth[at] >= 0
        pairs = [("model", e.name, judge.against_model(e.filled(at))) for e in entrants[1:]]
        pairs += [("column", n, judge.against_column(v, wanted)) for n, v in rankings.items()]
        results.append(found | {"versus": [{"kind": k, "against": n} | d for k, n, d in pairs]})
        told += judge.contradictions(found, len(model.effects))
    result = by_outcome(model.spec.outcome_names, results) if results[1:] else results[0]
    told += ["The model may be stale: fit it again on newer rows."] * bool(told)
    notices = unseen.warnings + ([] if model.spec.rollout else notices) + _unidentified(entrants)
    result["drift"] = _drift(model, unseen.features[0], unseen.samples[0].weight)
    notices += drifted(result["drift"])
    duels, result["versus"] = result["versus"], []
    if rule:
        payoffs = fresh_payoffs(rule, designs, rows, options.level)
        first, *others = (each.trial(payoffs) for each in entrants)
        rivals: dict[tuple[str, str], _Rival] = {
            ("model", each.name): partial(_following, trial)
            for each, trial in zip(entrants[1:], others, strict=True)
        } | {
            ("column", name): partial(_ranked, values, payoffs) for name, values in rankings.items()
        }
        chances = (
            own.trial(payoffs).probabilities(policy) if policy and own else _following(first, rule)
        )
        result |= (judged := payoffs.judge(chances))
        told.append(
            conclusion(judged, limited=bool(rule.limits or (policy and policy.cutoff.threshold)))
        )
        notices += broken_limits(judged, rule) + (
            [] if policy else options.review(model.spec, model.arms)
        )
        leads = {key: payoffs.lead(chances - rival(rule, chances)) for key, rival in rivals.items()}
        duels = [
            duel | {"value": with_verdict(leads[duel["kind"], duel["against"]])} for duel in duels
        ]
        capped = (rule.changed(budget=b.covering(unseen.samples[0].rows)) for b in options.budgets)
        result["budgets"] = [_under(each, first, rivals) for each in capped]
    result["versus"] += [_headline(duel, bool(policy or options.priced)) for duel in duels]
    summary = " ".join(told) or "The measured average effects agree with the predicted ones."
    return {"rows": len(rows), "conclusion": summary, **result, "warnings": notices}


def _entrants(unseen: Unseen, candidates: list[Candidate], threads: int) -> list[_Entrant]:
    found: dict[str, _Entrant] = {}
    for candidate, features in zip(candidates, unseen.features, strict=True):
        if (name := candidate.name) not in found:
            effects = candidate.model.predict(features, intervals=False, threads=threads).supported
            found[name] = _Entrant(name, candidate.model, features, effects)
    return [found[candidate.name] for candidate in candidates]


def _straightened(design: Design, pilot: Floats, outcome: int, entrants: list[_Entrant]) -> Design:
    """Scores see a mean slope only once the bends are out of the outcome."""
    for entrant in entrants:
        if (model := entrant.model.members[outcome]).bends and model.curve and model.usual:
            usual, doses = (
                model.usual(model.binning(entrant.features))[:, 0],
                design.sample.treatment,
            )
            bend = model.curve.between(usual, doses, usual, entrant.filled(outcome)[0])[0, :, 0]
            return design.bent(bend, pilot.T)
    return design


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


def _drift(model: Model, features: Floats, weight: Floats) -> list[Json] | None:
    known = model.marginals
    assert known
    return known.drift(model.schema.names, known.counts(features, weight), effective_size(weight))


def _following(trial: Trial, rule: Policy, _: Floats | None = None) -> Floats:
    """The arms' chances when a model's effects drive a policy whose prices suit these rows."""
    return trial.probabilities(trial.fitted(rule))


def _ranked(priority: Floats, payoffs: Payoffs, _: Policy, ours: Floats) -> Floats:
    """As many rows as we treat, from the top of a ranking, with our mix of arms. Ties share."""
    share = payoffs.sampling.share
    mix, block = ours[1:] @ share, np.unique(-priority, return_inverse=True)[1]
    mass = np.bincount(block, share)
    treated = ((mix.sum() - (mass.cumsum() - mass)) / mass).round(9).clip(0, 1)[block]
    return np.vstack([1 - treated, np.outer(mix / (mix.sum() or 1), treated)])


def _headline(duel: Json, priced: bool) -> Json:
    """Of several effects, a column is held against the one that it ranks best."""
    measure = "value" if priced else "accuracy" if "accuracy" in duel else "autoc"
    found = duel.get(measure) or min(
        (each["autoc"] for each in duel["ranking"]), key=lambda a: a["estimate"]
    )
    return comparison(duel["kind"], duel["against"], found) | {"measure": measure} | duel


def _under(rule: Policy, trial: Trial, rivals: dict[tuple[str, str], _Rival]) -> Json:
    rule.check_budget()
    assert rule.budget
    judged = trial.payoffs.judge(chances := _following(trial, rule))
    for key, rival in rivals.items():
        judged["versus"].append(
            comparison(*key, trial.payoffs.lead(chances - rival(rule, chances)))
        )
    return {"budget": rule.budget.model_dump(exclude_none=True), **judged}
