"""Which plots a report has, and what each says."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup

from app.pages.report.demand import Demand, typical
from app.pages.report.units import is_share, unit_of
from app.pages.report.words import about, listing
from engine.core.sampling import Json
from engine.model.model import Model

# Drawing is slow, and nobody reads more. The tables list every effect.
MOST_EFFECTS = 6
MOST_PLOTS = 24


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    svg: Markup


def effect_title(model: Model, effect: Json) -> str:
    name = effect["treatment"]
    if model.arms:
        name = f"{model.spec.treatments[0].column} “{name}” against “{model.arms[0]}”"
    return name + (f", at quantile {effect['quantile']:g}" if "quantile" in effect else "")


def response_plot(model: Model, demand: Demand) -> Plot:
    from app.pages.report import plots

    outcome = model.spec.measured
    name = ("% " * is_share(model) + "e to the " * bool(outcome.scale)) + outcome.column
    name += f" per {outcome.exposure}" if outcome.exposure else ""
    dose = model.spec.treatments[0]
    values = demand.outcome * (100 if is_share(model) else 1)
    image = plots.svg(
        plots.response,
        demand.doses,
        values,
        demand.best,
        "e to the " * bool(dose.scale) + dose.column,
        name,
    )
    caption = "For a typical row, with a 95% band." + " The orange line is the best price." * bool(
        demand.best
    )
    return Plot("Demand curve" if demand.best else "Response curve", caption, image)


def draw(model: Model) -> list[list[Plot]]:
    """Those of the whole model, and then each effect's."""
    effects = model.effects[:MOST_EFFECTS]
    most = max(1, MOST_PLOTS // len(effects) - 4)
    return [list(_over_time(model)), *(list(_of_effect(model, each, most)) for each in effects)]


def _over_time(model: Model) -> Iterator[Plot]:
    from app.pages.report import plots

    if study := model.diagnostics.get("event_study"):
        caption = "With 95% bounds. Before the start, the dots should lie around 0."
        unit = unit_of(model, model.effects[0]["treatment"])
        yield Plot(
            "Effect over time (event study)", caption, plots.svg(plots.event_study, study, unit)
        )
    if "survival" in (found := model.diagnostics.get("follow_up", {})):
        colours = listing(
            f"“{arm}” is {c}" for arm, c in zip(model.arms, plots.COLOURS, strict=False)
        )
        names = model.spec.measured.column, f"% with no {model.spec.measured.event} yet"
        image = plots.svg(
            plots.survival, found["times"], [found["survival"][a] for a in model.arms], *names
        )
        yield Plot("Survival", f"If all rows got each arm: {colours}.", image)


def _of_effect(model: Model, effect: Json, most: int) -> Iterator[Plot]:
    from app.pages.report import plots

    unit, features = unit_of(model, effect["treatment"]), {f.name: f for f in model.schema.features}
    measured = about(model, "calibration", effect)
    # A feature that hardly moves the effect has a flat plot, so past the second it is left out.
    shares = enumerate(model.diagnostics["importance"])
    telling = [each["feature"] for place, each in shares if place < 2 or each["share"] >= 0.02]
    for entry in [e for e in about(model, "profiles", effect) if e["feature"] in telling][:most]:
        name, bins = entry["feature"], entry["bins"]
        caption = "Blue: measured, with 95% bounds. Orange: the model's mean effect there."
        if not measured:
            bins = _modelled(model, effect, name, bins)
            caption = "The model and its 95% band, with the other features at typical values."
        yield Plot(
            f"Effect by {name}", caption, plots.svg(plots.profile, bins, features[name], unit)
        )
    for entry in about(model, "distribution", effect) if features else []:
        caption = "Some of this spread is noise: the calibration plot shows how much."
        yield Plot(
            "Spread of the effects",
            caption * bool(measured),
            plots.svg(plots.distribution, entry, unit),
        )
    for entry in about(model, "ranking", effect) if features else []:
        title, caption = (
            "Ranking",
            "The model finds the higher effects where the band lies above the dashed average.",
        )
        if gains := bool(model.arms) and not unit.ratio:
            title, caption = (
                "Gain from targeting (Qini)",
                "Blue treats the highest effects first, and the dashed line at random.",
            )
        yield Plot(title, caption, plots.svg(plots.ranking, entry["curves"], unit, gains))
    for entry in measured if features else []:
        caption = "Predictions are the right size where the dots follow the orange line."
        yield Plot("Calibration", caption, plots.svg(plots.calibration, entry["quantiles"], unit))
    overlap = model.diagnostics.get("overlap", {})
    if "arms" in overlap and effect.get("quantile") == model.effects[0].get("quantile"):
        place = 1 if model.spec.instruments else model.arms.index(effect["treatment"])
        caption = "Blue: rows that got it. Grey: the others. Effects show only where both are."
        yield Plot(
            "Overlap",
            caption,
            plots.svg(plots.overlap, overlap["arms"][place], overlap["histogram_edges"]),
        )


def _modelled(model: Model, effect: Json, name: str, bins: list[Json]) -> list[Json]:
    """Where no scores can measure an effect, the model's own curve through the same bins."""
    place = model.schema.names.index(name)
    labels = model.schema.features[place].labels or []
    bins = [entry for entry in bins if entry["value"] is not None or entry["label"] in labels]
    rows = typical(model, len(bins))
    rows[:, place] = [labels.index(entry["label"]) if labels else entry["value"] for entry in bins]
    found, k = model.predict(rows), model.effects.index(effect)
    lower, upper = (found.estimate if end is None else end for end in (found.lower, found.upper))
    return [
        entry | {"predicted": found.estimate[k, at], "lower": lower[k, at], "upper": upper[k, at]}
        for at, entry in enumerate(bins)
    ]
