"""A report's plots, as inline SVG. Importing this takes a second, so it waits for a report."""

import io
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

from engine.core.arrays import Floats
from engine.core.sampling import Json
from engine.table.conditions import written
from engine.table.feature import Feature

BLUE, ORANGE, GREY = "#1f5fa8", "#d9730d", "#7b8494"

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
        "legend.frameon": False,
    }
)
# The browser draws the text, with fonts of its own.
warnings.filterwarnings("ignore", "Glyph .* missing from font")
# matplotlib is not safe across threads.
_DRAWING = threading.Lock()


def svg(draw: Callable[..., None], *data: Any) -> Markup:
    with _DRAWING:
        figure = Figure(figsize=(4.2, 2.9))
        # Fixed margins: measuring the labels would double the time.
        axes = figure.add_axes((0.18, 0.19, 0.78, 0.77))
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        draw(axes, *data)
        text = io.StringIO()
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=blank, transparent=True)
    document = text.getvalue()
    return Markup(document[document.index("<svg") :])


def _short(text: str, most: int = 40) -> str:
    if len(text) > most:
        # Long labels often differ only at one end.
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _columns(entries: Sequence[Json], *keys: str) -> list[Floats]:
    return [np.array([entry[key] for entry in entries], np.float64) for key in keys]


def _observed(axes: Axes, places: Floats, entries: Sequence[Json]) -> None:
    estimate, lower, upper = _columns(entries, "estimate", "lower", "upper")
    axes.vlines(places, lower, upper, BLUE, alpha=0.5, linewidth=2)
    axes.plot(places, estimate, "o", color=BLUE, markersize=4, label="measured")


def profile(axes: Axes, bins: list[Json], feature: Feature) -> None:
    numbers = [entry for entry in bins if "label" not in entry]
    if len(numbers) < 3:
        places = np.arange(len(bins), dtype=float)
        _observed(axes, places, bins)
        axes.plot(places, *_columns(bins, "predicted"), "_", color=ORANGE, ms=14, label="model")
        names = [
            entry["label"] if "label" in entry else written(feature, float(f"{entry['value']:.6g}"))
            for entry in bins
        ]
        crowded = sum(map(len, names)) > 40
        slant: Json = {"rotation": 35, "ha": "right", "fontsize": 7} if crowded else {}
        axes.set_xticks(
            places, [_short(name, 16 if len(bins) < 4 else 12) for name in names], **slant
        )
        axes.set_xlim(-0.5, len(bins) - 0.5)
        if crowded:
            axes.set_position((0.18, 0.25, 0.78, 0.71))
    else:
        keys = "value", "predicted", "estimate", "lower", "upper"
        places, predicted, estimate, lower, upper = _columns(numbers, *keys)
        axes.fill_between(places, lower, upper, color=BLUE, alpha=0.15, linewidth=0)
        axes.plot(places, estimate, "o", color=BLUE, markersize=4, label="measured")
        axes.plot(places, predicted, color=ORANGE, label="model")
        if feature.type == "date":
            axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda day, _: written(feature, day)))
        if gaps := [entry for entry in bins if "label" in entry]:
            aside = places[-1:] + 0.15 * np.ptp(places)
            _observed(axes, aside, gaps)
            axes.plot(aside, *_columns(gaps, "predicted"), "_", color=ORANGE, ms=14)
            axes.text(aside[0], 0.02, "missing", ha="center", transform=axes.get_xaxis_transform())
        axes.set_xlabel(_short(feature.name))
    axes.set_ylabel("effect")


def response(axes: Axes, doses: Floats, found: Floats, dose: str, outcome: str) -> None:
    axes.fill_between(doses, found[1], found[2], color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(doses, found[0], color=BLUE)
    axes.axhline(0, color=GREY, linewidth=1)
    axes.set(xlabel=_short(dose), ylabel=_short(outcome))


def event_study(axes: Axes, entries: list[Json]) -> None:
    _observed(axes, _columns(entries, "periods_since")[0], entries)
    axes.axhline(0, color=GREY, linewidth=1)
    axes.axvline(-0.5, color=GREY, linewidth=1, linestyle="--")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(xlabel="periods since the start", ylabel="effect")


def distribution(axes: Axes, found: Json) -> None:
    axes.stairs(found["shares"], found["edges"], fill=True, color=ORANGE, alpha=0.7)
    if found["edges"][0] < 0 < found["edges"][-1]:
        axes.axvline(0, color=GREY, linewidth=1)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel="predicted effect", ylabel="share of rows")


def qini(axes: Axes, curves: Json) -> None:
    share = np.array([0, *curves["share"]])
    at_random = share * curves["average_effect"]
    gain, lower, upper = (
        np.array([0, *curves["qini"][key]], np.float64) + at_random
        for key in ("estimate", "lower", "upper")
    )
    axes.fill_between(share, lower, upper, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(share, gain, color=BLUE, label="highest effects first")
    axes.plot(share, at_random, "--", color=GREY, label="at random")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel="share of rows treated", ylabel="gain per row")
    axes.legend(loc="lower right" if curves["average_effect"] > 0 else "lower left")


def calibration(axes: Axes, quantiles: list[Json]) -> None:
    [predicted] = _columns(quantiles, "predicted")
    _observed(axes, predicted, quantiles)
    axes.plot(predicted, predicted, "--" if len(predicted) > 1 else "_", color=ORANGE)
    axes.set(xlabel="predicted effect", ylabel="measured effect")


def overlap(axes: Axes, arm: Json, edges: list[float]) -> None:
    sides = ("histogram", BLUE, "rows that got it"), ("histogram_others", GREY, "other rows")
    for key, colour, label in sides:
        shares = np.array(arm[key]) / max(sum(arm[key]), 1)
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.5, label=label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel=f"chance of getting {_short(arm['arm'], 25)}", ylabel="share of rows")
    axes.legend()
