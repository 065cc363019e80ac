"""A report's plots, as inline SVG. Importing this takes a second, so it waits for a report."""

import io
import textwrap
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from app.pages.report.units import Unit
from engine.core.arrays import Floats
from engine.core.sampling import Json
from engine.table.conditions import written
from engine.table.feature import Feature

BLUE, ORANGE, GREY = "#1f5fa8", "#d9730d", "#7b8494"
# For the arms, control first.
COLOURS = {"grey": GREY, "blue": BLUE, "orange": ORANGE, "green": "#2b8a57", "purple": "#7d3c98"}
_LABEL_WIDTH, _LABEL_LINES = 26, 3

matplotlib.rcParams.update(
    {
        # Text stays text, and a `$` in a label does not start a formula.
        "svg.fonttype": "none",
        "text.parse_math": False,
        "svg.hashsalt": "cate",
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": GREY,
        "axes.formatter.useoffset": False,
        "axes.formatter.limits": (-6, 9),
    }
)
# The browser draws the text, with fonts of its own.
warnings.filterwarnings("ignore", "Glyph .* missing from font")
# matplotlib is not safe across threads.
_DRAWING = threading.Lock()


def svg(draw: Callable[..., None], *data: Any) -> Markup:
    with _DRAWING:
        figure = Figure(figsize=(4.2, 2.9), layout="constrained")
        axes = figure.add_subplot()
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        draw(axes, *data)
        text = io.StringIO()
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=blank, transparent=True)
    document = text.getvalue()
    return Markup(document[document.index("<svg") :])


def _wrapped(text: str, width: int, lines: int = 2) -> str:
    """What is too long even so loses its middle, since long labels differ at one end."""
    text, most = "".join(c if c.isprintable() else " " for c in text), lines * (width - 4)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return textwrap.fill(text, width, break_on_hyphens=False)


def _titles(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=_wrapped(across, 44), ylabel=_wrapped(up, 30, 3))


def _columns(unit: Callable[[Any], Floats], entries: Sequence[Json], *keys: str) -> list[Floats]:
    return [unit([entry[key] for entry in entries]) for key in keys]


def _band(axes: Axes, places: Floats, found: Sequence[Floats], style: str = "-") -> None:
    axes.fill_between(places, found[1], found[2], color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(places, found[0], style, color=BLUE, markersize=4)


def _observed(axes: Axes, places: Floats, entries: Sequence[Json], unit: Unit) -> None:
    estimate, lower, upper = _columns(unit, entries, "estimate", "lower", "upper")
    axes.vlines(places, lower, upper, BLUE, alpha=0.5, linewidth=2)
    axes.plot(places, estimate, "o", color=BLUE, markersize=4)
    axes.axhline(0, color=GREY, linewidth=1)


def profile(axes: Axes, bins: list[Json], feature: Feature, unit: Unit) -> None:
    numbers = [entry for entry in bins if "label" not in entry]
    if len(numbers) < 3:
        return _by_label(axes, bins, feature, unit)
    places = np.array([entry["value"] for entry in numbers])
    _band(axes, places, _columns(unit, numbers, "estimate", "lower", "upper"), "o")
    axes.plot(places, *_columns(unit, numbers, "predicted"), color=ORANGE)
    axes.axhline(0, color=GREY, linewidth=1)
    if feature.type == "date":
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda day, _: written(feature, day)))
    if gaps := [entry for entry in bins if "label" in entry]:
        aside = places[-1:] + 0.15 * np.ptp(places)
        _observed(axes, aside, gaps, unit)
        axes.plot(aside, *_columns(unit, gaps, "predicted"), "_", color=ORANGE, ms=14)
        axes.text(aside[0], 1.01, "missing", ha="center", transform=axes.get_xaxis_transform())
    return _titles(axes, feature.name, unit.name)


def _by_label(axes: Axes, bins: list[Json], feature: Feature, unit: Unit) -> None:
    """On its side, so that each label has a line to itself."""
    names = [
        entry["label"] if "label" in entry else written(feature, float(f"{entry['value']:.6g}"))
        for entry in bins
    ]
    names, places = [_wrapped(n, _LABEL_WIDTH, _LABEL_LINES) for n in names], np.arange(len(bins))
    lines = 1 + max((name.count("\n") for name in names), default=0)
    axes.figure.set_figheight(max(2.9, 0.7 + len(bins) * (0.08 + 0.14 * lines)))  # type: ignore[union-attr]
    estimate, lower, upper, predicted = _columns(
        unit, bins, "estimate", "lower", "upper", "predicted"
    )
    axes.hlines(places, lower, upper, BLUE, alpha=0.5, linewidth=2)
    axes.plot(estimate, places, "o", color=BLUE, markersize=4)
    axes.plot(predicted, places, "|", color=ORANGE, ms=12)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_yticks(places, names)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.set(ylim=(len(bins) - 0.5, -0.5), xlabel=_wrapped(unit.name, 28, 3))


def response(axes: Axes, doses: Floats, found: Floats, best: list[float], *titles: str) -> None:
    _band(axes, doses, list(found), "-" if len(doses) > 20 else "o-")
    if best:
        axes.axvline(best[0], color=ORANGE)
        axes.axvspan(min(best), max(best), color=ORANGE, alpha=0.15, linewidth=0)
    axes.axhline(0, color=GREY, linewidth=1)
    _titles(axes, *titles)


def event_study(axes: Axes, entries: list[Json], unit: Unit) -> None:
    _observed(axes, np.array([entry["periods_since"] for entry in entries]), entries, unit)
    axes.axvline(-0.5, color=GREY, linewidth=1, linestyle="--")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _titles(axes, "periods since the start", unit.name)


def survival(axes: Axes, times: list[float], curves: list[list[float]], *titles: str) -> None:
    for curve, colour in zip(curves, COLOURS.values(), strict=False):
        axes.step([0, *times], 100 * np.array([1, *curve]), where="post", color=colour)
    axes.set_ylim(0, 102)
    _titles(axes, *titles)


def distribution(axes: Axes, found: Json, unit: Unit) -> None:
    axes.stairs(found["shares"], unit(found["edges"]), fill=True, color=ORANGE, alpha=0.7)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _titles(axes, f"predicted: {unit.name}", "share of rows")


def ranking(axes: Axes, curves: Json, unit: Unit, gains: bool) -> None:
    """The mean effect in the top share of rows or, with `gains`, that times the share."""
    share, average = np.array(curves["share"]), curves["average_effect"]
    factor = share if gains else np.ones(len(share))
    found = (np.array(curves["toc"][key], np.float64) for key in ("estimate", "lower", "upper"))
    _band(axes, share, [factor * unit(each + average) for each in found])
    axes.plot(share, factor * unit(average), "--", color=GREY)
    axes.axhline(0, color=GREY, linewidth=1)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if gains:
        _titles(axes, "share of rows treated", f"over all rows: {unit.name}")
    else:
        _titles(axes, "top share of rows, by predicted effect", unit.name)


def calibration(axes: Axes, quantiles: list[Json], unit: Unit) -> None:
    [predicted] = _columns(unit, quantiles, "predicted")
    _observed(axes, predicted, quantiles, unit)
    axes.plot(predicted, predicted, "--" if len(predicted) > 1 else "_", color=ORANGE)
    _titles(axes, f"predicted: {unit.name}", f"measured: {unit.name}")


def overlap(axes: Axes, arm: Json, edges: list[float]) -> None:
    for key, colour in (("histogram", BLUE), ("histogram_others", GREY)):
        shares = np.array(arm[key]) / max(sum(arm[key]), 1)
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    _titles(axes, f"chance of getting {arm['arm']}", "share of rows")
