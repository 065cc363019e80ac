"""A report for every design under every estimator that takes it. It is here for the quick fits."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from app.pages.report.figures import draw
from app.pages.report.page import report
from engine.core.errors import InputError
from engine.spec.registry import ESTIMATORS
from tests.engine.fitting import quick_fit

LOG = {"transform": "log"}
# Its spec, and what its report must say.
DESIGNS = {
    "arms": ({"treatment": {"column": "arm", "control": "a"}}, "Overlap"),
    "no features": ({"features": []}, "has no features"),
    "purchases": ({"outcome": "bought"}, "percentage points"),
    "demand": (
        {"outcome": {"column": "y", **LOG}, "treatment": {"column": "price", **LOG}},
        "best price",
    ),
    "tested prices": (
        {"treatment": {"column": "list_price", "kind": "discrete", "control": 1}},
        "Demand curve",
    ),
    "two doses": ({"treatment": ["price", "dose"]}, "per unit of dose"),
    "an offer": ({"instrument": "z"}, "instrument is"),
    "a moved dose": ({"treatment": "dose", "instrument": "z"}, "Response curve"),
    "a continuous instrument": ({"instrument": "push"}, "instrument is"),
    "instruments": ({"treatment": "dose", "instrument": ["z", "push"]}, "instruments agree"),
    "counts": (
        {"outcome": {"column": "count", "link": "log", "exposure": "price"}},
        "% change in count",
    ),
    "odds": ({"outcome": {"column": "bought", "link": "logit"}, "treatment": "dose"}, "odds of"),
    "a rollout": (
        {"treatment": "started", "panel": {"unit": "store", "time": "week"}},
        "event study",
    ),
    "churn": ({"outcome": {"column": "y", "event": "ended", "horizon": 5}}, "Survival"),
    "outcomes": ({"outcome": ["y", "bought"]}, "“bought”"),
    "quantiles": ({"options": {"quantiles": [0.25, 0.75]}}, "At quantile 0.75"),
}


def table(rows=480):
    rng = np.random.default_rng(0)
    (x, z), push, (store, week) = (
        rng.integers(2, size=(2, rows)),
        rng.normal(size=rows),
        np.divmod(np.arange(rows), 6),
    )
    t, price = 1 * (2 * z + push + rng.normal(size=rows) > 1), rng.uniform(1, 2, rows)
    y = (4 + t * (1 + x)) / price * rng.lognormal(0, 0.2, rows)
    columns = {
        "x": x,
        "z": z,
        "push": push,
        "store": store,
        "week": week,
        "t": t,
        "price": price,
        "y": y,
    }
    return columns | {
        "arm": rng.choice(list("abc"), rows),
        "list_price": price.round(),
        "dose": z + push + rng.normal(size=rows),
        "bought": y > 3.5,
        "count": rng.poisson(y),
        "started": week >= 2 + store % 3 * 2,
        "ended": rng.random(rows) < 0.8,
    }


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("design", DESIGNS)
def test_a_report_covers_the_design_under_every_estimator(design, monkeypatch):
    spec, words = DESIGNS[design]
    names, done = ["orthogonal_forest"] if design == "quantiles" else ESTIMATORS, 0
    for name in names:
        options = spec.get("options", {}) | (
            {}
            if name in ("auto", "orthogonal_forest", "stratified")
            else {"learners": {"outcome": "linear", "treatment": "linear"}}
        )
        try:
            whole = quick_fit(
                name, table(), **{"features": ["x"], "replicates": 2} | spec | {"options": options}
            ).model
        except InputError as error:
            assert error.code == "unsupported"
            continue
        about = {
            "version": SimpleNamespace(ref="m@1", created_at=0, dataset=None),
            "dataset": None,
            "home": "/",
        }
        text = report(whole, 0, draw(whole.members[0]), [], None, **about).body.decode()
        assert words in text and not re.search(r"\b(nan|inf|None(?!\.<| of))\b", text), name
        # Writing the plots out takes most of the time, and once for a design will do.
        monkeypatch.setattr(Figure, "savefig", lambda _, file, **__: file.write("<svg/>"))
        done += 1
    assert done >= min(len(names), 5)
