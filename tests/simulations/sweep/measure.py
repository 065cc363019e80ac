"""Fit one problem, and set each of its answers beside the truth."""

import tempfile
import time
from pathlib import Path

import numpy as np

from engine.core.errors import InputError
from engine.core.run import Run
from engine.decisions.policy import effects_at_stake
from engine.decisions.request import PolicyOptions
from engine.decisions.training import train
from engine.evidence.file import Evidence
from engine.evidence.groups.effects import GroupOptions, group_effects
from engine.evidence.judgeable import has_choices
from engine.fit import fit
from engine.model.included import predicted
from engine.spec.spec import ModelSpec
from tests.simulations.sweep.problems import draw

LEVELS = (0.5, 0.8, 0.95)
_NEW_ROWS = 5000


def measure(seed, estimator="auto", **given):
    """None if the estimator does not take such a problem."""
    problem = draw(seed, **given)
    found, began = {"seed": seed, **problem.factors}, time.perf_counter()
    try:
        fitted = fit(problem.frame, ModelSpec(**problem.spec, estimator=estimator, seed=seed))
    except InputError as error:
        return None if error.code == "unsupported" else found | {"refused": error.code}
    found["seconds"] = time.perf_counter() - began
    first = fitted.model.members[0]
    found |= _rows(problem, first) | _claims(problem, first) | _lifts(problem, first)
    with tempfile.TemporaryDirectory() as folder:
        fitted.save_evidence(problem.frame, path := Path(folder) / "evidence")
        found |= _groups(problem, first, Evidence(path))
        if has_choices(fitted.model) and problem.amounts:
            found |= _policy(problem, fitted.model, Evidence(path))
    return found


def _beside(entry, truth):
    """Its distance from the truth in errors, and whether its interval holds it."""
    if entry["estimate"] is None or entry["std_error"] is None:
        return None
    distance = (entry["estimate"] - truth) / (entry["std_error"] or 1e-12)
    return [float(distance), bool(entry["lower"] - 1e-12 <= truth <= entry["upper"] + 1e-12)]


def _rows(problem, model):
    truth = problem.effects[:_NEW_ROWS].T
    features = model.schema.encode_frame(problem.population[:_NEW_ROWS])[0]
    answers = [model.predict(features, level) for level in LEVELS]
    averages = model.average_effects[: len(truth)]
    found = {"averages": list(map(_beside, averages, problem.share @ problem.effects))}
    known = np.isfinite(answers[0].supported)
    found["null"] = bool(None in found["averages"] or known.mean() < 0.95)
    if not known.any():
        return found
    held = [(each.lower <= truth) & (truth <= each.upper) for each in answers]
    return found | {
        "squared_error": float(np.mean((answers[0].estimate - truth)[known] ** 2)),
        "spread": float(np.sqrt(truth.var(axis=1).mean())),
        "error": float(np.sqrt(np.mean([(each["std_error"] or np.inf) ** 2 for each in averages]))),
        "covered": [float(each[known].mean()) for each in held],
        "width": float(np.mean((answers[-1].upper - answers[-1].lower)[known])),
    }


def _lift(problem, entry, effect, share):
    """As `_beside`, but with no distance."""
    if not (problem.amounts and (found := entry.get("relative"))):
        return None
    truth = share @ problem.amounts[1][:, effect] / (share @ problem.amounts[0])
    return [0, bool(found["lower"] - 1e-12 <= truth <= found["upper"] + 1e-12)]


def _lifts(problem, model):
    if not problem.amounts:
        return {}
    averages = enumerate(model.average_effects[: len(model.effects)])
    found = {"lifts": [_lift(problem, entry, at, problem.share) for at, entry in averages]}
    features = model.schema.encode_frame(problem.population[:_NEW_ROWS])[0]
    rows, _ = predicted(model, features, 0.95, True, ["relative"], 1)
    truth = problem.amounts[1][:_NEW_ROWS].T / problem.amounts[0][:_NEW_ROWS]
    held = (rows["relative_lower"] <= truth) & (truth <= rows["relative_upper"])
    if (known := np.isfinite(rows["relative"])).any():
        found["row lifts"] = [[0, float(held[known].mean())]]
    return found


def _claims(problem, model):
    """That the effect varies, where it does not."""
    if np.ptp(problem.effects, axis=0).any() or "heterogeneity" not in model.diagnostics:
        return {}
    tests, ranking = model.diagnostics["heterogeneity"], model.diagnostics["ranking"]
    return {
        "detected": [each["detected"] for each in tests],
        "projection": [(each["projection_p_value"] or 1) < 0.05 for each in tests],
        "autoc": [(each["autoc"]["lower"] or 0) > 0 for each in ranking],
    }


def _groups(problem, model, evidence):
    frame, found, lifts = problem.frame[evidence.rows], [], []
    names = [effect["treatment"] for effect in model.effects]
    for entry in group_effects(model, evidence, frame, GroupOptions(by="segment"))["groups"]:
        share = problem.share * (problem.population["segment"] == int(entry["group"])).to_numpy()
        truth = np.average(problem.effects[:, names.index(entry["treatment"])], weights=share)
        found.append(_beside(entry, truth))
        lifts.append(_lift(problem, entry, names.index(entry["treatment"]), share))
    return {"groups": found, "group lifts": lifts}


def _policy(problem, model, evidence):
    limits = {"harm": 0.01} if model.members[1:] else {}
    options = PolicyOptions(budget={"share": 0.3}, limits=limits)
    try:
        policy, told = train(options, model, evidence, problem.frame, Run())
    except InputError:
        return {}
    features = model.schema.encode_frame(problem.population)[0]
    chances = policy.probabilities(features, effects_at_stake(model, features)[0])
    gain = np.sum(chances[1:].T * problem.amounts[1], axis=1).mean()
    versus = {entry["kind"]: entry for entry in told["versus"]}
    value = _beside(told["value"], problem.amounts[0].mean() + gain)
    found = {"policies": [value, _beside(versus["nobody"], gain)]}
    if not np.ptp(problem.amounts[1], axis=0).any():
        found["better"] = [versus["random"]["verdict"] == "better"]
    return found
