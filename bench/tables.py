"""Printing results as Markdown."""


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)


def verdict(value, side, target, unit=""):
    """The figure, marked if it misses its target. `side` is "≤" or "≥"."""
    met = value <= target if side == "≤" else value >= target
    figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return figure + unit + ("" if met else " **miss**")
