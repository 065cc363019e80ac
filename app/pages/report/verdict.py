"""The answers that open a report: what works, for whom, what to do, and how far to trust it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.pages.render import figure, percent
from app.pages.report.demand import Demand, is_demand
from app.pages.report.units import Unit, level, lift, unit_of
from app.pages.report.words import about, confirmed_segments, is_clear, listing, rule, varies
from engine.core.sampling import Json
from engine.model.model import Model
from store.versions import Version

_POPULATIONS = {
    "ate": "on average",
    "att": "among those who got it",
    "atc": "among those who got control",
    "overlap": "where both choices were common",
    "late": "among those whom the instrument moves",
}
# Warnings that put the effect itself in doubt.
_GRAVE = (
    *("poor_overlap", "imbalance", "weak_instrument", "instruments_disagree", "pre_trend"),
    *("staggered_rollout", "curved_response", "overfitted_effects", "short_follow_up"),
)
_MOST_TOLD = 6


@dataclass(frozen=True)
class Verdict:
    # The colour of its box. An effect alone is no good news: only a policy that pays is "good".
    tone: str
    headline: str
    # Paragraphs, by question.
    answers: dict[str, list[str]]


def verdict(
    whole: Model, model: Model, policies: Sequence[Version], demand: Demand | None
) -> Verdict:
    """`model` is the member of `whole` that the page is about."""
    averages, doubts = _headlines(model), _doubts(model)
    unknown = not all(entry["reliable"] for entry in averages)
    varying = any(varies(model, effect) for effect in model.effects)
    clear = [entry["estimate"] > 0 for entry in averages if is_clear(entry)]
    pays = [_pays(policy.record) for policy in policies]
    found = "The data show no clear effect on average"
    if clear:
        verb = "changes" if len(set(clear)) > 1 else "raises" if clear[0] else "lowers"
        cause = listing(f"“{part.column}”" for part in model.spec.treatments)
        found = f"{'' if model.arms else 'Raising '}{cause} {verb} “{model.spec.measured.column}”"
    if unknown:
        tone, headline = "bad", "These data cannot show the overall effect."
    elif doubts:
        tone, headline = "doubtful", f"{found} in these data, but there is reason to doubt it."
    elif pays and not any(pays):
        tone, headline = "doubtful", f"{found}, but no policy is shown to pay."
    elif pays:
        tone, headline = "good", f"{found}, {'and' if clear else 'but'} a policy pays."
    else:
        may_pay = ", so targeting may pay" * bool(model.arms)
        tone, headline = (
            "plain",
            f"{found}." + f" The effect differs between rows{may_pay}." * varying,
        )
    members = [model, *(each for each in whole.members if each is not model)]
    answers = {
        "What works": [told for each in members[:_MOST_TOLD] for told in _works(each)],
        "For whom": _whom(model, unknown),
        "What to do": _advice(
            model, policies, demand, unknown or bool(doubts), varying, bool(clear)
        ),
        "How far to trust it": [*doubts, _assumption(model, bool(clear))],
    }
    return Verdict(tone, headline, answers)


def _headlines(model: Model) -> list[Json]:
    estimand = model.average_effects[0]["estimand"]
    return [entry for entry in model.average_effects if entry["estimand"] == estimand]


def _works(model: Model) -> list[str]:
    told, averages = [], _headlines(model)
    for entry in averages[:_MOST_TOLD]:
        alike = (e for e in model.average_effects if e["treatment"] == entry["treatment"])
        others = [] if entry["reliable"] else [e for e in alike if e["reliable"]][:1]
        told.append(" ".join(_average(model, each) for each in (entry, *others)))
    for entry in model.diagnostics["distribution"][:_MOST_TOLD]:
        if "quantile" in entry:
            unit = unit_of(model, entry["treatment"])
            told.append(
                f"At quantile {entry['quantile']:g} of the outcome, “{entry['treatment']}” has an "
                f"effect of {unit.text(entry['percentiles']['50'])}{unit.suffix} in a typical row."
            )
    if not model.diagnostics.get("shape", {"linear": True})["linear"]:
        told.append("The response is not a line, so that is only its mean slope.")
    return told + _best_arm(model, averages)


def _average(model: Model, entry: Json) -> str:
    unit, where = unit_of(model, entry["treatment"]), _POPULATIONS[entry["estimand"]]
    if not entry["reliable"]:
        return f"{unit.cause}: the data cannot show its effect on {unit.subject} {where}."
    if not is_clear(entry):
        span = unit.span(entry) + unit.suffix
        return f"{unit.cause} has no clear effect on {unit.subject} {where}: it could be {span}."
    low, high = sorted(abs(unit([entry["lower"], entry["upper"]])))
    told = (
        f"{unit.cause} {'raises' if entry['estimate'] > 0 else 'lowers'} {unit.subject} by "
        f"{figure(abs(unit(entry['estimate'])))}{unit.suffix} {where} (95% interval: {figure(low)} "
        f"to {figure(high)})."
    )
    if unit.name == "elasticity":
        return f"{told} That is an elasticity of {unit.text(entry['estimate'])}."
    if entry.get("relative") and not unit.ratio:
        return f"{told} That is {lift(entry)} on a baseline of {level(model, entry['baseline'])}."
    return told


def _best_arm(model: Model, averages: list[Json]) -> list[str]:
    if (
        len(model.arms) < 3
        or averages[0]["estimand"] != "ate"
        or not all(e["reliable"] for e in averages)
    ):
        return []
    # Where every clear effect is a fall, that is what the arms are for.
    rising = any(is_clear(entry) and entry["estimate"] > 0 for entry in averages)
    first, second, *_ = sorted(averages, key=lambda entry: entry["estimate"], reverse=rising)
    if not is_clear(first):
        return []
    goal = f"{'more' if rising else 'less'} “{model.spec.measured.column}”"
    # The arms share control's error, so this overstates that of their difference.
    margin = np.hypot(*(entry["upper"] - entry["estimate"] for entry in (first, second)))
    if abs(first["estimate"] - second["estimate"]) < margin:
        return [
            f"For {goal}, “{first['treatment']}” is not clearly ahead of “{second['treatment']}”."
        ]
    return [f"For {goal}, “{first['treatment']}” is best overall, before any costs."]


def _whom(model: Model, unknown: bool) -> list[str]:
    if not model.schema.names:
        return ["The model has no features, so it gives every row the same effect."]
    if not model.diagnostics.get("heterogeneity"):
        return ["The data give no test of that here. The plots show what the model predicts."]
    told, among = [], " Only rows that could have gone either way are counted." * unknown
    for effect in model.effects[:_MOST_TOLD]:
        unit, name = unit_of(model, effect["treatment"]), f"The effect of “{effect['treatment']}”"
        name = name if model.effects[1:] else "The effect"
        groups = [each for each in confirmed_segments(model, effect) if each["reliable"]]
        if len(groups) > 1:
            weak, *_, strong = sorted(groups, key=lambda each: abs(each["estimate"]))
            slight = not is_clear(weak) or abs(weak["estimate"]) < abs(strong["estimate"]) / 4
            told.append(
                f"{name} is largest where {_segment(model, unit, strong)}. It is "
                f"{'slight' if slight else 'smallest'} where {_segment(model, unit, weak)}."
            )
        elif varies(model, effect):
            # The importances are those of all effects together.
            shares = [] if model.effects[1:] else model.diagnostics["importance"][:3]
            drivers = listing(f"“{each['feature']}”" for each in shares if each["share"] > 0.1)
            where = "but this model does not reliably find where"
            if all(
                (each["slope"]["lower"] or 0) > 0 for each in about(model, "calibration", effect)
            ):
                where = f"mostly with {drivers}, " * bool(drivers) + "but by no simple rule"
            told.append(f"{name} differs between rows, {where}.{among}")
        else:
            told.append(f"{name} is not shown to differ between rows.{among}")
    return told


def _segment(model: Model, unit: Unit, group: Json) -> str:
    size = f"{unit.text(group['estimate'])}{unit.suffix}"
    return f"{rule(model, group['conditions'])}: {size} ({unit.span(group)})"


def _pays(policy: Json) -> bool:
    return any(v["kind"] == "nobody" and v["verdict"] == "better" for v in policy["versus"])


def _advice(
    model: Model,
    policies: Sequence[Version],
    demand: Demand | None,
    doubtful: bool,
    varying: bool,
    clear: bool,
) -> list[str]:
    told = ["Settle the doubts below before money moves on this, best by a test."] * doubtful
    for policy in policies:
        record, kept = policy.record, (policy.record["shares"] or {}).get(model.arms[0], 1)
        share = f" It treats {percent(1 - kept)} of the rows." if 0 < kept < 1 else ""
        back = record.get("return_on_spend")
        returned = f" Each 1 spent brings back {figure(back['estimate'])}." if back else ""
        told.append(f"Policy {policy.ref}: {record['conclusion']}{share}{returned}")
    if demand and demand.best and not _rises(model):
        told.append(_price(demand))
    if told:
        return told
    if not (clear or varying):
        return ["Nothing here shows a gain from acting. More rows would narrow the interval."]
    if not model.arms:
        return ["The routes `doses` and `prices` weigh this against a cost, for each row."]
    if model.spec.instruments or model.spec.rollout or model.spec.measured.exposure:
        return [
            "Weigh this effect against what the treatment costs. It holds for the rows named above."
        ]
    choice = "says whom to treat, and whether that pays" if varying else "says whether it pays"
    return [
        f"That depends on costs, which a model does not know. A policy takes them, and {choice}."
    ]


def _price(demand: Demand) -> str:
    best, *ends = map(figure, demand.best)
    goal = (
        "revenue, as no cost was given"
        if demand.unit_cost is None
        else f"profit at a unit cost of {demand.unit_cost:g}"
    )
    span = f" ({ends[0]} to {ends[1]})" if len(set(ends)) > 1 else ""
    edge = " That is the end of the prices that such rows had, so the true best may lie beyond."
    return f"For a typical row, the best price is {best}{span} for {goal}.{edge * demand.at_bound}"


def _rises(model: Model) -> bool:
    """Whether demand clearly rises with every price."""
    if not is_demand(model):
        return False
    dearer = (not model.arms or float(e["treatment"]) > float(model.arms[0]) for e in model.effects)
    return all(
        is_clear(e) and (e["estimate"] > 0) == up
        for e, up in zip(_headlines(model), dearer, strict=False)
    )


def _doubts(model: Model) -> list[str]:
    rising = (
        "Demand seems to rise with the price. That usually means that prices were raised when "
        "demand was high: add whatever set them as a confounder, or use an instrument."
    )
    return [rising] * _rises(model) + [w["message"] for w in model.warnings if w["code"] in _GRAVE]


def _assumption(model: Model, clear: bool) -> str:
    spec, found = model.spec, model.diagnostics
    if spec.instruments:
        strength = found["instrument"]
        return (
            f"This rests on {listing(f'“{name}”' for name in spec.instruments)} reaching the "
            "outcome only through the treatment, which no data can check. The instrument is "
            f"{'weak' if strength['weak'] else 'strong'} (F = {figure(strength['f_statistic'])}, "
            "where under 10 is weak)."
        )
    if spec.rollout:
        p_value = found["pre_trend"]["p_value"]
        seen = "There are too few periods before the starts to check that."
        if p_value is not None:
            seen = f"Before the starts, they {'did not' if p_value < 0.05 else 'seem to have'}."
        return f"This holds if treated units would otherwise have moved as the others did. {seen}"
    if spec.propensity is not None:
        how = "at random" if spec.propensity == "randomized" else "by the chances that it gives"
        return (
            f"The spec says that the arms were assigned {how}, and this rests on its word: the "
            "data cannot prove it. If it is true, the arms differ only by treatment and chance."
        )
    caveat = (
        "Unless the treatment was assigned at random, this holds only if everything that steered "
        "it is in the model."
    )
    if not clear or not found["sensitivity"]:
        return caveat
    least = min(entry["robustness_value"] for entry in found["sensitivity"])
    which = "the whole effect" if len(found["sensitivity"]) == 1 else "the weakest of the effects"
    return (
        f"{caveat} Something unrecorded that explained {percent(least)} of what is left of both "
        f"treatment and outcome could account for {which}."
    )
