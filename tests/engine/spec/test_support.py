"""No option is silently ignored, and the summary alone rules out what it can."""

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from engine.core.errors import InputError
from engine.spec.registry import ESTIMATORS
from engine.spec.resolve import resolve
from engine.table.summary import summarize
from tests.engine.fitting import numbers, quick_fit, quick_spec

ROWS = 400
rng = np.random.default_rng(0)
TABLE = pl.DataFrame(rng.random((ROWS, 6)), schema=list("abcdef")).with_columns(
    store=np.arange(ROWS) % 8, week=np.arange(ROWS) // 40, noise=rng.normal(size=ROWS)
)
TABLE = TABLE.with_columns(t=(0.25 + pl.col("a") / 2 > rng.random(ROWS)).cast(int))
TABLE = TABLE.with_columns(y=pl.col("noise") + pl.col("b") + pl.col("t") * 9 * pl.col("a") ** 2)


@pytest.mark.parametrize(
    ("name", "options", "spec", "mention"),
    [
        ("stratified", {}, {}, "'a' has too many values"),
        ("stratified", {}, {"features": ["store"], "confounders": ["b"]}, "'b' has too many"),
        ("dml", {"basis": "polynomial", "degree": 3}, {"features": list("abcdef")}, "84 coeff"),
        ("dml", {"folds": 9}, {"cluster": "store"}, "only 8"),
        ("dml", {}, {"cluster": ["store", "week"], "replicates": 50}, "one cluster column"),
        ("causal_forest", {"trees": 100}, {"replicates": 60}, "120 trees"),
        ("t_learner", {"learners": {"final": "lasso"}}, {}, "no final stage"),
        ("dml", {"learners": {"treatment": "lasso"}}, {"propensity": {"1": 0.5}}, "not learnt"),
        ("orthogonal_forest", {"quantiles": [0.5]}, {"treatment": "b"}, "discrete treatment"),
    ],
)
def test_the_summary_refuses_what_cannot_be_honoured(name, options, spec, mention):
    with pytest.raises(InputError, match=mention):
        resolve(quick_spec(name, options, **{"features": ["a"]} | spec), summarize(TABLE))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dml", {"degree": 2}),
        ("dml", {"basis": "polynomial", "knots": 2}),
        ("dml", {"learners": {"final": "lasso"}}),
        ("stratified", {"folds": 3}),
        ("stratified", {"learners": {"outcome": "lasso"}}),
        ("causal_tree", {"trees": 10}),
        ("r_learner", {"learners": {"outcome": "sklearn.svm.SVR"}}),
        ("r_learner", {"learners": {"final": {"type": "lasso", "rounds": 3}}}),
    ],
)
def test_an_option_that_does_not_apply_is_invalid(name, options):
    with pytest.raises(ValidationError):
        quick_spec(name, options, features=[])


# Per option, another value than the one in use. A new option must be listed here.
OTHER = {
    "folds": 2,
    "blend": "larger_arm",
    "basis": "polynomial",
    "degree": 2,
    "knots": 1,
    "repeats": 2,
    "max_depth": 1,
    "min_leaf": 40,
    "significance": 1e-30,
    "trees": 8,
    "local": "query",
    "quantiles": [0.5],
    "subsample": 0.3,
    "penalty": 1.0,
}
MILD = {"type": "lasso", "penalty": 0.01}


def answer(name, options):
    spec = {"features": ["a", "b"], "confounders": ["c"], "options": options}
    fitted = quick_fit(name, TABLE, **spec)
    effects = numbers(fitted.model.predict(fitted.prepared.sample.features[:20].copy()))
    return np.append(effects, fitted.model.average_effects[0]["estimate"])


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "stratified"])
def test_every_option_changes_the_answer(name):
    fields = ESTIMATORS[name].options.model_fields
    roles = dict.fromkeys(type(fields["learners"].default).model_fields, MILD)
    base = {"learners": roles} | ({"basis": "spline"} if name == "dml" else {})
    changes = [{"learners": roles | {role: {"type": "lasso", "penalty": 0.2}}} for role in roles]
    changes += [{key: OTHER[key]} for key in fields if key not in ("type", "learners")]
    usual = answer(name, base)
    assert [c for c in changes if np.allclose(answer(name, base | c), usual, 1e-9, 0)] == []
