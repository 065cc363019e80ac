"""Fill a page's template. Everything is escaped unless it is marked as markup."""

import math
from datetime import UTC, datetime
from functools import cache
from typing import Any

from fastapi.responses import HTMLResponse

# No script runs and nothing is fetched, whatever a page holds.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"


def figure(value: float | None) -> str:
    """Three significant digits, and all the digits of a whole part."""
    if value is None:
        return "unknown"
    if value and not 1e-5 <= abs(value) < 1e12:
        return f"{value:.2e}".replace("-", "−")
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}".replace("-", "−")


def percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.{1 if 0 < abs(share) < 0.1 else 0}%}"


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


@cache
def _templates() -> Any:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("app.pages", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": figure, "percent": percent, "moment": moment}
    return templates


def page(template: str, **values: Any) -> HTMLResponse:
    text = _templates().get_template(template).render(values)
    return HTMLResponse(text, headers={"Content-Security-Policy": POLICY})
