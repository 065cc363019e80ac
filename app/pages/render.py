"""Fill a page's template. Everything is escaped unless it is marked as markup."""

import math
import secrets
from datetime import UTC, datetime
from functools import cache
from typing import Any

from fastapi.responses import HTMLResponse

# Whatever a page holds, it runs no script but its template's own, and fetches nothing elsewhere.
POLICY = (
    "default-src 'none'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'"
)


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


def _columns(parts: Any) -> str:
    return ", ".join(part["column"] for part in (parts if isinstance(parts, list) else [parts]))


@cache
def _templates() -> Any:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("app.pages", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "figure": figure,
        "percent": percent,
        "moment": moment,
        "columns": _columns,
    }
    return templates


def page(template: str, scripted: bool = False, **values: Any) -> HTMLResponse:
    nonce = secrets.token_hex(16)
    text = _templates().get_template(template).render(values, nonce=nonce)
    policy = POLICY + f"; script-src 'nonce-{nonce}'; connect-src 'self'" * scripted
    return HTMLResponse(text, headers={"Content-Security-Policy": policy})
