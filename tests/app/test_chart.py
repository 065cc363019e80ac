"""A chart puts each mark where its axes say, at any scale."""

from xml.etree import ElementTree

import numpy as np
import pytest

from app.pages.chart import Axis, Chart


@pytest.mark.parametrize(
    "values", [[-3, 0.2, 11], [1e-9, 2e-9, 7e-9], [4e12, 5e12, 9e12], [1e7, 1e7 + 0.1, 1e7 + 0.5]]
)
def test_the_ticks_read_back_the_values(values):
    chart = Chart(Axis(names=["a", "b", "c", "gap"]), Axis())
    chart.line(range(4), [*values, np.nan], "red")
    picture = ElementTree.fromstring(chart.svg())
    line, frame = (path.get("d").split("M")[1:] for path in picture.iter("path"))
    heights = [float(point.split(",")[1]) for point in line[0].split()]
    marks = [float(tick[:-3].split(",")[1]) for tick in frame if tick.endswith("h-4")]
    texts = [text.text for text in picture.iter("text") if text.get("text-anchor") == "end"]
    ticks = [float(text.replace("−", "-").replace(",", "")) for text in texts]
    assert len(ticks) >= 2
    read = np.polyval(np.polyfit(marks, np.subtract(ticks, values[0]), 1), heights) + values[0]
    assert np.abs(read - values).max() < 0.01 * np.ptp(values)


@pytest.mark.parametrize("value", [0.0, 5.0, np.nan])
def test_a_constant_or_nothing_is_drawn_too(value):
    chart = Chart(Axis("<b>"), Axis())
    chart.dots([1, 1], [value, value], "red")
    texts = [text.text for text in ElementTree.fromstring(chart.svg()).iter("text")]
    assert "<b>" in texts and f"{np.nan_to_num(value):g}" in texts
