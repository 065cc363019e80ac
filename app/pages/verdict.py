"""What a model says, and how far to trust it, in words that a manager can read."""

from dataclasses import dataclass

from app.pages.render import figure, percent
from engine.core.sampling import Json
from engine.model.model import Model

_POPULATIONS = {
    "ate": "on average",
    "att": "among those who got it",
    "atc": "among those who got control",
    "overlap": "where both choices were common",
    "late": "among those whom the instrument moves",
}


@dataclass(frozen=True)
class Verdict:
    # "good", "plain" or "bad": the colour of its box.
    tone: str
    headline: str
    findings: list[str]
    trust: str


def verdict(model: Model) -> Verdict:
    estimand = model.average_effects[0]["estimand"]
    averages = [entry for entry in model.average_effects if entry["estimand"] == estimand]
    tests = model.diagnostics.get("heterogeneity", [])
    # With several treatments, each gets its share of the 5% that may be wrong.
    varying = [t["treatment"] for t in tests if t["detected"] and t["p_value"] < 0.05 / len(tests)]
    findings = []
    for average in averages:
        sentences = [_average(model, average)]
        if not average["reliable"]:
            alike = [e for e in model.average_effects if e["treatment"] == average["treatment"]]
            sentences += [_average(model, entry) for entry in alike if entry["reliable"]][:1]
        elif model.schema.names and tests:
            sentences.append(
                _variation(model, average["treatment"], average["treatment"] in varying)
            )
        findings.append(" ".join(sentences))
    findings += [
        f"At quantile {entry['quantile']:g} of the outcome, the model puts the effect of "
        f"“{entry['treatment']}” at {figure(entry['percentiles']['50'])} for a typical row."
        for entry in model.diagnostics["distribution"]
        if "quantile" in entry
    ]
    if not model.diagnostics.get("shape", {"linear": True})["linear"]:
        findings.append("The response is not a line, so that effect is only its mean slope.")
    works = any(entry["reliable"] and entry["lower"] * entry["upper"] > 0 for entry in averages)
    tone = "good" if works or varying else "plain"
    if not all(entry["reliable"] for entry in averages):
        tone, headline = "bad", "These data cannot show the overall effect. Act with care."
    elif varying:
        headline = "The effect differs from row to row, so targeting may pay."
    elif works:
        ending = ", with no sign that it differs from row to row" if model.schema.names else ""
        headline = f"The treatment has an effect{ending if tests else ''}."
    else:
        headline = "The data show no clear effect on average."
    return Verdict(tone, headline, findings, _trust(model, works))


def _average(model: Model, entry: Json) -> str:
    spec, name = model.spec, entry["treatment"]
    cause, scale, unit = f"One more unit of “{name}”", 1.0, ""
    if model.arms:
        cause = f"Compared with “{model.arms[0]}”, {spec.treatments[0].column} “{name}”"
    elif any(part.column == name and part.is_log for part in spec.treatments):
        cause, scale = f"A 1% higher “{name}”", 0.01
    if spec.measured.mean_link:
        # A log point is a percent only for a small change.
        scale, unit = (1.0, "%") if scale < 1 else (scale, " log points")
    elif model.bounds:
        scale, unit = 100.0, " percentage points"
    where, outcome = _POPULATIONS[entry["estimand"]], f"“{spec.measured.column}”"
    if unit == "%" and spec.measured.scale:
        outcome = f"the quantity behind {outcome}"
    if spec.measured.link == "logit":
        outcome = f"the odds of {outcome}"
    if not entry["reliable"]:
        return f"{cause}: the data cannot support an estimate of its effect {where}."
    value, low, high = (entry[key] * scale for key in ("estimate", "lower", "upper"))
    if low * high <= 0:
        span = f"{figure(low)} to {figure(high)}{unit}"
        return f"{cause} has no clear effect on {outcome} {where}: it could be {span}."
    low, high = sorted((abs(low), abs(high)))
    return (
        f"{cause} {'raises' if value > 0 else 'lowers'} {outcome} by {figure(abs(value))}{unit} "
        f"{where} (95% interval: {figure(low)} to {figure(high)})."
    )


def _variation(model: Model, name: str, varies: bool) -> str:
    if not varies:
        return "The data do not show that this differs between rows."
    found = model.diagnostics
    calibration = next(entry for entry in found["calibration"] if entry["treatment"] == name)
    if (calibration["slope"]["p_value"] or 0) > 0.05 or len(calibration["quantiles"]) < 2:
        return "It differs between rows, but this model does not reliably find where."
    scale, unit = (100, " points") if model.bounds else (1, "")
    low, high = (figure(calibration["quantiles"][end]["estimate"] * scale) for end in (0, -1))
    return (
        f"The effect is {high}{unit} in the rows that the model ranks highest, and {low}{unit} in "
        "those it ranks lowest."
    )


def _trust(model: Model, works: bool) -> str:
    spec, found = model.spec, model.diagnostics
    if spec.instrument is not None:
        strength, names = found["instrument"], "”, “".join(spec.instruments)
        return (
            f"This rests on “{names}” reaching the outcome only through the treatment, "
            f"which no data can check. The instrument is {'weak' if strength['weak'] else 'strong'}"
            f" (F = {figure(strength['f_statistic'])}, where under 10 is weak)."
        )
    if spec.rollout:
        p_value = found["pre_trend"]["p_value"]
        seen = "There are too few periods before the starts to check that."
        if p_value is not None:
            seen = f"Before the starts, they {'did not' if p_value < 0.05 else 'seem to have'}."
        return f"This holds if treated units would otherwise have moved as the others did. {seen}"
    if spec.propensity is not None:
        return "The arms were assigned by known chances, so nothing unrecorded can bias this."
    caveat = (
        "Unless the treatment was assigned at random, this holds only if everything that steered "
        "it is in the model."
    )
    if not works or not found["sensitivity"]:
        return caveat
    least = min(entry["robustness_value"] for entry in found["sensitivity"])
    which = "the whole effect" if len(found["sensitivity"]) == 1 else "the weakest of the effects"
    return (
        f"{caveat} Something unrecorded that explained {percent(least)} of what is left of both "
        f"treatment and outcome could account for {which}."
    )
