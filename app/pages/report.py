"""A model's report. It needs only the model, so it outlives the dataset and survives export."""

from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from engine.core.arrays import Floats
from engine.core.sampling import LEVEL, Json
from engine.decisions.prices.response import Response, ends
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


def draw(model: Model) -> list[tuple[str, list[Plot]]]:
    """Per effect: its title and its plots."""
    from app.pages import plots

    found, sections = model.diagnostics, []
    features = {feature.name: feature for feature in model.schema.features}
    effects = model.effects[:MOST_EFFECTS]
    # A feature that hardly moves the effect has a flat plot, so past the second it is left out.
    shares = {entry["feature"]: entry["share"] for entry in found["importance"]}
    telling = [name for place, name in enumerate(shares) if place < 2 or shares[name] >= 0.02]
    for effect in effects:
        own = {
            key: [entry for entry in found.get(key, []) if effect.items() <= entry.items()]
            for key in ("profiles", "distribution", "ranking", "calibration")
        }
        drawn = _over_doses_and_time(model)
        profiles = [entry for entry in own["profiles"] if entry["feature"] in telling]
        for entry in profiles[: max(1, MOST_PLOTS // len(effects) - 4)]:
            name, bins = entry["feature"], entry["bins"]
            caption = "Blue: measured, with 95% bounds. Orange: the model's mean effect there."
            if not own["calibration"]:
                bins = _modelled(model, effect, name, bins)
                caption = "The model and its 95% band, with the other features at typical values."
            image = plots.svg(plots.profile, bins, features[name])
            drawn.append(Plot(f"Effect by {name}", caption, image))
        for entry in own["distribution"] if features else []:
            caption = "Some of this spread is noise: the calibration plot shows how much."
            image = plots.svg(plots.distribution, entry)
            drawn.append(Plot("Spread of the effects", caption * bool(own["calibration"]), image))
        for entry in own["ranking"] if features else []:
            caption = "Targeting works where the band lies above the dashed line."
            drawn.append(
                Plot("Gain from targeting (Qini)", caption, plots.svg(plots.qini, entry["curves"]))
            )
        for entry in own["calibration"]:
            caption = "Predictions are the right size where the dots follow the orange line."
            drawn.append(
                Plot("Calibration", caption, plots.svg(plots.calibration, entry["quantiles"]))
            )
        overlap = found.get("overlap", {})
        if "arms" in overlap and effect.get("quantile") == effects[0].get("quantile"):
            place = 1 if model.spec.instrument else model.arms.index(effect["treatment"])
            caption = "Effects can be measured only where the two colours overlap."
            image = plots.svg(plots.overlap, overlap["arms"][place], overlap["histogram_edges"])
            drawn.append(Plot("Overlap", caption, image))
        sections.append((effect_title(model, effect), drawn))
    return sections


def _over_doses_and_time(model: Model) -> list[Plot]:
    from app.pages import plots

    if study := model.diagnostics.get("event_study"):
        caption = "With 95% bounds. Before the start, the dots should lie around 0."
        return [Plot("Effect over time", caption, plots.svg(plots.event_study, study))]
    if not (model.curve and model.doses):
        return []
    row = Response.of(model, _typical(model, 1), LEVEL)
    low, high = row.original(row.seen[None, :, 0, 0])[0]
    doses = np.union1d(np.linspace(low, high, 60), model.curve.edges.clip(low, high))
    found = ends(row.moved(row.usual, doses[None, None]))[:, 0, 0]
    outcome = model.spec.measured
    scale = {"log": "log of ", "logit": "log odds of ", None: ""}[outcome.mean_link]
    names = model.spec.treatments[0].column, f"change in {scale}{outcome.column}"
    caption = "For a typical row, against its usual dose, with a 95% band."
    return [Plot("Response curve", caption, plots.svg(plots.response, doses, found, *names))]


def _typical(model: Model, rows: int) -> Floats:
    return np.tile([feature.median or 0.0 for feature in model.schema.features], (rows, 1))


def _modelled(model: Model, effect: Json, name: str, bins: list[Json]) -> list[Json]:
    """Where no scores can measure an effect, the model's own curve through the same bins."""
    place = model.schema.names.index(name)
    labels = model.schema.features[place].labels or []
    bins = [entry for entry in bins if entry["value"] is not None or entry["label"] in labels]
    rows = _typical(model, len(bins))
    rows[:, place] = [labels.index(entry["label"]) if labels else entry["value"] for entry in bins]
    found, k = model.predict(rows), model.effects.index(effect)
    lower, upper = (found.estimate if end is None else end for end in (found.lower, found.upper))
    return [
        entry | {"predicted": found.estimate[k, at], "lower": lower[k, at], "upper": upper[k, at]}
        for at, entry in enumerate(bins)
    ]
