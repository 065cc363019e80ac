"""A report's plots, each from its part of a model's diagnostics."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from markupsafe import Markup

from app.pages.chart import GREY, Axis, Chart
from engine.arrays import Floats
from engine.evaluation.bins import value_text
from engine.evaluation.sampling import Json
from engine.table.feature import Feature

BLUE, ORANGE = "#1f5fa8", "#d9730d"


def profile(bins: list[Json], feature: Feature) -> Markup:
    numbers = [entry for entry in bins if "label" not in entry]
    if len(numbers) < 3:
        names = [_short(_name(entry, feature), 16 if len(bins) < 4 else 12) for entry in bins]
        chart = Chart(Axis(names=names), Axis("effect"))
        _apart(chart, np.arange(len(bins), dtype=float), bins)
        return chart.svg()
    chart = Chart(Axis(_short(feature.name)), Axis("effect"))
    if feature.type == "date":
        chart.x = Axis(chart.x.title, partial(value_text, feature), most_ticks=4, least_step=1)
    keys = "value", "predicted", "estimate", "lower", "upper"
    places, predicted, estimate, lower, upper = _columns(numbers, *keys)
    chart.band(places, lower, upper, BLUE, 0.15)
    chart.dots(places, estimate, BLUE)
    chart.line(places, predicted, ORANGE)
    if gaps := [entry for entry in bins if "label" in entry]:
        aside = places[-1:] + 0.15 * np.ptp(places)
        _apart(chart, aside, gaps)
        chart.note(aside[0], "missing")
    return chart.svg()


def distribution(found: Json) -> Markup:
    chart = Chart(Axis("predicted effect"), _shares("share of rows"))
    chart.histogram(found["edges"], found["shares"], ORANGE)
    if found["edges"][0] < 0 < found["edges"][-1]:
        chart.line([0, 0], [0, max(found["shares"])], GREY)
    return chart.svg()


def qini(curves: Json) -> Markup:
    share = np.array([0, *curves["share"]])
    at_random = share * curves["average_effect"]
    gain, lower, upper = (
        np.array([0, *curves["qini"][key]], np.float64) + at_random
        for key in ("estimate", "lower", "upper")
    )
    chart = Chart(_shares("share of rows treated"), Axis("gain per row"))
    chart.band(share, lower, upper, BLUE, 0.15)
    chart.line(share, gain, BLUE)
    chart.line(share, at_random, GREY, dashed=True)
    return chart.svg()


def calibration(quantiles: list[Json]) -> Markup:
    [predicted] = _columns(quantiles, "predicted")
    chart = Chart(Axis("predicted effect"), Axis("measured effect"))
    if len(predicted) > 1:
        chart.line(predicted, predicted, ORANGE, dashed=True)
    else:
        chart.dots(predicted, predicted, ORANGE, size=9)
    _measured(chart, predicted, quantiles)
    return chart.svg()


def overlap(arm: Json, edges: list[float]) -> Markup:
    chart = Chart(_shares(f"chance of getting {_short(arm['arm'], 25)}"), _shares("share of rows"))
    sides = ("histogram", BLUE, "rows that got it"), ("histogram_others", GREY, "other rows")
    for key, colour, label in sides:
        chart.histogram(edges, np.array(arm[key]) / max(sum(arm[key]), 1), colour)
        chart.legend(label, colour)
    return chart.svg()


def _shares(title: str) -> Axis:
    return Axis(title, "{:.0%}".format, least_step=0.01)


def _columns(entries: Sequence[Json], *keys: str) -> list[Floats]:
    return [np.array([entry[key] for entry in entries], np.float64) for key in keys]


def _measured(chart: Chart, places: Floats, entries: Sequence[Json]) -> None:
    estimate, lower, upper = _columns(entries, "estimate", "lower", "upper")
    chart.bars(places, lower, upper, BLUE)
    chart.dots(places, estimate, BLUE)


def _apart(chart: Chart, places: Floats, entries: Sequence[Json]) -> None:
    """Bins that no line joins: the model's effect, with the measured one over it."""
    [predicted] = _columns(entries, "predicted")
    chart.dots(places, predicted, ORANGE, size=9)
    _measured(chart, places, entries)


def _name(entry: Json, feature: Feature) -> str:
    if "label" in entry:
        return entry["label"]
    return value_text(feature, float(f"{entry['value']:.6g}"))


def _short(text: str, most: int = 40) -> str:
    if len(text) > most:
        # Long labels often differ only at one end.
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return "".join(letter if letter.isprintable() else " " for letter in text)
