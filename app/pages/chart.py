"""A small chart as inline SVG. Marks are given in the data's units, and NaN is left out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from engine.arrays import Floats

GREY = "#7b8494"
# The edges of the plotting area, in a picture of 300 by 210.
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 288, 8, 166


@dataclass
class Axis:
    title: str = ""
    # The text of a tick. Left out, it is the number.
    text: Callable[[float], str] | None = None
    most_ticks: int = 6
    least_step: float = 0.0
    # In place of numbers: one name at each of 0, 1, 2 and so on.
    names: Sequence[str] = ()

    def span(self, values: Floats) -> tuple[float, float]:
        if self.names:
            return -0.5, len(self.names) - 0.5
        low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
        varies = high - low > 1e-12 * abs(high)
        margin = 0.05 * (high - low if varies else abs(high) or 1.0)
        return low - margin, high + margin

    def ticks(self, low: float, high: float) -> list[tuple[float, str]]:
        """At the multiples of 1, 2 or 5 times a power of ten."""
        if self.names:
            return list(enumerate(self.names))
        least = max((high - low) / self.most_ticks, self.least_step)
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        places = [step * k for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return [(place, (self.text or _number)(place)) for place in places]


@dataclass
class Chart:
    x: Axis
    y: Axis
    # Each mark is a path: its pieces as (points, 2) arrays, and its attributes.
    _marks: list[tuple[list[Floats], Markup]] = field(default_factory=list)
    _notes: list[tuple[float, str]] = field(default_factory=list)
    _legend: list[tuple[str, str]] = field(default_factory=list)

    def line(self, x: ArrayLike, y: ArrayLike, colour: str, dashed: bool = False) -> None:
        dashes = "5 3" if dashed else "none"
        self._add([_points(x, y)], stroke=colour, stroke_width=1.5, stroke_dasharray=dashes)

    def dots(self, x: ArrayLike, y: ArrayLike, colour: str, size: int = 5) -> None:
        pieces = [np.array([point, point]) for point in _points(x, y)]
        self._add(pieces, stroke=colour, stroke_width=size, stroke_linecap="round")

    def bars(self, x: Floats, lower: Floats, upper: Floats, colour: str) -> None:
        pieces = [_points([at, at], ends) for at, *ends in zip(x, lower, upper, strict=True)]
        self._add(pieces, stroke=colour, stroke_width=2, opacity=0.5)

    def band(self, x: Floats, lower: Floats, upper: Floats, colour: str, opacity: float) -> None:
        outline = np.vstack([_points(x, upper), _points(x, lower)[::-1]])
        self._add([outline], fill=colour, opacity=opacity)

    def histogram(self, edges: ArrayLike, heights: ArrayLike, colour: str) -> None:
        tops = np.repeat(heights, 2)
        self.band(np.repeat(edges, 2)[1:-1], np.zeros(len(tops)), tops, colour, 0.6)

    def note(self, x: float, text: str) -> None:
        """A word just above the horizontal axis."""
        self._notes.append((x, text))

    def legend(self, text: str, colour: str) -> None:
        self._legend.append((text, colour))

    def svg(self) -> Markup:
        points = np.vstack([np.empty((0, 2)), *(p for pieces, _ in self._marks for p in pieces)])
        x_span, y_span = self.x.span(points[:, 0]), self.y.span(points[:, 1])

        def across(x: float) -> float:
            return round(float(np.interp(x, x_span, (_LEFT, _RIGHT))), 1)

        def up(y: float) -> float:
            return round(float(np.interp(y, y_span, (_BOTTOM, _TOP))), 1)

        parts, frame = [], f"M{_LEFT},{_TOP}V{_BOTTOM}H{_RIGHT}"
        for pieces, attributes in self._marks:
            path = "".join("M" + " ".join(f"{across(x)},{up(y)}" for x, y in p) for p in pieces)
            parts.append(Markup('<path d="{}"{}/>').format(path, attributes))
        crowded = sum(map(len, self.x.names)) > 40
        for place, text in self.x.ticks(*x_span):
            frame += f"M{across(place)},{_BOTTOM}v4"
            slant = ("end", -35, 7) if crowded else ()
            parts.append(_text(text, across(place), _BOTTOM + (10 if crowded else 14), *slant))
        for place, text in self.y.ticks(*y_span):
            frame += f"M{_LEFT},{up(place)}h-4"
            parts.append(_text(text, _LEFT - 6, up(place) + 3, "end", size=9 - 2 * (len(text) > 7)))
        parts.append(_text(self.x.title, (_LEFT + _RIGHT) / 2, _BOTTOM + 30))
        parts.append(_text(self.y.title, 9, (_TOP + _BOTTOM) / 2, turn=-90))
        parts += [_text(text, across(x), _BOTTOM - 3) for x, text in self._notes]
        for row, (text, colour) in enumerate(self._legend):
            parts.append(_text(f"■ {text}", _LEFT + 6, _TOP + 8 + 12 * row, "start", colour=colour))
        parts.append(Markup('<path d="{}" stroke="{}"/>').format(frame, GREY))
        picture = Markup('<svg viewBox="0 0 300 210" fill="none" overflow="visible">{}</svg>')
        return picture.format(Markup().join(parts))

    def _add(self, pieces: list[Floats], **attributes: object) -> None:
        pairs = [Markup(' {}="{}"').format(k.replace("_", "-"), v) for k, v in attributes.items()]
        self._marks.append(([piece for piece in pieces if len(piece)], Markup().join(pairs)))


def _points(x: ArrayLike, y: ArrayLike) -> Floats:
    points = np.array([x, y], np.float64).T
    return points[np.isfinite(points).all(axis=1)]


def _number(value: float) -> str:
    text = f"{value:,.14g}"
    if len(text) > 9:
        text = min(text, np.format_float_scientific(float(f"{value:.14g}"), trim="-"), key=len)
    return text.replace("-", "−")


def _text(
    text: str,
    x: float,
    y: float,
    anchor: str = "middle",
    turn: int = 0,
    size: int = 9,
    colour: str = "currentColor",
) -> Markup:
    return Markup(
        '<text transform="translate({},{}) rotate({})" text-anchor="{}" font-size="{}" fill="{}">'
        "{}</text>"
    ).format(x, y, turn, anchor, size, colour, text)
