"""Draw the speed table of docs/benchmarks.md, so that the picture cannot drift from the figures.

python -m bench.plot
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
ROW = re.compile(r"^\| ([^|]+) \| ([\d,.]+)× \| ([\d,.]+)× \|", re.MULTILINE)

if __name__ == "__main__":
    summary = (DOCS / "benchmarks.md").read_text().split("## At a glance")[1].split("\n## ")[0]
    names, *columns = zip(*reversed(ROW.findall(summary)), strict=True)
    measured, targets = ([float(cell.replace(",", "")) for cell in each] for each in columns)
    figure = Figure(figsize=(9, 0.38 * len(names) + 1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([name.replace("`", "") for name in names], measured, color="#4878a8")
    axes.bar_label(bars, [f"{cell}×" for cell in columns[0]], padding=4)
    axes.plot(targets, range(len(names)), "|", color="#e08a1e", ms=16, mew=3, label="Target")
    axes.set(xscale="log", xlim=(1, 3 * max(measured)), xlabel="Times as fast as the peer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=110)
