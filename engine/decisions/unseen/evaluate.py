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

# By kind and name: from a rule and our own chances under it, the rival's (arms, rows) chances.
_Rivals = dict[tuple[str, str], Callable[[Policy, Floats], Floats]]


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
    designs = [_straightened(own, pilots[at], at, whole) for at, own in enumerate(designs)]
    (rows, narrowed), model = judged_rows(designs), candidates[0].model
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
    told += ["The model may be stale: fit it again on newer rows."] * bool(told)
    result = by_outcome(model.spec.outcome_names, results) if results[1:] else results[0]
    duels = result["versus"]
    result |= {"versus": [], "drift": _drift(model, unseen.features[0], unseen.samples[0].weight)}
    notices = unseen.warnings + narrowed * (not model.spec.rollout) + _unidentified(entrants)
    if rule:
        payoffs = fresh_payoffs(rule, designs, rows, options.level)
        first, rivals = entrants[0].trial(payoffs), _rivals(entrants[1:], rankings, payoffs)
        ours = (
            own.trial(payoffs).probabilities(policy) if policy and own else _following(first, rule)
        )
        result |= payoffs.judge(ours)
        leads = {key: payoffs.lead(ours - rival(rule, ours)) for key, rival in rivals.items()}
        duels = [d | {"value": with_verdict(leads[d["kind"], d["against"]])} for d in duels]
        capped = (rule.changed(budget=b.covering(unseen.samples[0].rows)) for b in options.budgets)
        result["budgets"] = [_under(each, first, rivals) for each in capped]
        told.append(conclusion(result, bool(rule.limits or (policy and policy.cutoff.threshold))))
        notices += broken_limits(result, rule)
        notices += [] if policy else options.review(model.spec, model.arms)
    result["versus"] += [_headline(duel, bool(policy or options.priced)) for duel in duels]
    result["warnings"] = notices + drifted(result["drift"])
    summary = " ".join(told) or "No measured average effect contradicts the predicted one."
    return {"rows": len(rows), "conclusion": summary, **result}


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


def _rivals(models: list[_Entrant], rankings: dict[str, Floats], payoffs: Payoffs) -> _Rivals:
    found: _Rivals = {("model", e.name): partial(_following, e.trial(payoffs)) for e in models}
    return found | {("column", n): partial(_ranked, own, payoffs) for n, own in rankings.items()}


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


def _under(rule: Policy, trial: Trial, rivals: _Rivals) -> Json:
    rule.check_budget()
    assert rule.budget
    judged = trial.payoffs.judge(chances := _following(trial, rule))
    for key, rival in rivals.items():
        judged["versus"].append(
            comparison(*key, trial.payoffs.lead(chances - rival(rule, chances)))
        )
    return {"budget": rule.budget.model_dump(exclude_none=True), **judged}
