"""A report's parts, put together."""

from collections.abc import Sequence

from fastapi.responses import HTMLResponse

from app.pages.render import page
from app.pages.report.demand import demand
from app.pages.report.figures import Plot, effect_title, response_plot
from app.pages.report.tables import checks, effect_tables
from app.pages.report.verdict import verdict
from engine.model.model import Model
from store.versions import Version


def report(
    whole: Model,
    outcome: int,
    plots: list[list[Plot]],
    policies: Sequence[Version],
    unit_cost: float | None,
    **about: object,
) -> HTMLResponse:
    """`plots` are from `draw`. `about` has the `version`, its `dataset` and the way `home`."""
    model = whole.members[outcome]
    curve, drawn = demand(model, unit_cost), plots[1:] + [[]] * len(model.effects)
    sections = [
        (effect_title(model, effect), effect_tables(model, effect), own)
        for effect, own in zip(model.effects, drawn, strict=False)
    ]
    values = {
        "model": model,
        "outcomes": whole.spec.outcome_names,
        "demand": curve,
        "verdict": verdict(whole, model, policies, curve),
        "overall": ([response_plot(model, curve)] if curve else []) + plots[0],
        "sections": sections,
        "checks": checks(model),
    }
    return page("report.html", False, **values, **about)
