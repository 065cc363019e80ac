"""All that a dataset's summary can rule out is refused before a fit is queued."""

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from engine.core.errors import InputError
from engine.spec.resolve import resolve
from engine.spec.spec import ModelSpec
from engine.table.summary import summarize
from tests.engine.limits import SmallLimits

ROW = np.arange(1000)
NOISE = np.random.default_rng(0).normal(size=(3, 1000))
SUMMARY = summarize(
    pl.DataFrame(
        {
            "y": NOISE[0],
            "income": NOISE[1],
            "price": np.exp(NOISE[2]),
            "t": ROW % 2 * 1.0,
            "flag": ROW % 2 == 0,
            "one_two": ROW % 2 + 1,
            "dose": ROW % 4 * 5,
            "arm": np.array(["none", "coupon", "ad", "Ad ", "ad"])[ROW % 5],
            "lopsided": ["a"] * 500 + ["b"] * 499 + ["c"],
            "many": (ROW % 200).astype(str),
            "id": ROW.astype(str),
            "same": 1,
            "zero": 0,
            "gappy": np.where(ROW == 0, np.nan, NOISE[0]),
            "wild": np.where(ROW < 2, np.inf, NOISE[0]),
            "p": np.where(ROW % 3, 0.3, 0.6),
        }
    )
)


def resolved(**changes):
    spec = {"outcome": "y", "treatment": "t", "features": ["income"]} | changes
    return resolve(ModelSpec.model_validate(spec), SUMMARY, SmallLimits())


@pytest.mark.parametrize(
    ("treatment", "kind", "control"),
    [
        ("t", "discrete", "0"),
        (["price"], "continuous", None),
        ("flag", "discrete", "false"),
        ({"column": "flag", "control": "yes"}, "discrete", "true"),
        ({"column": "t", "control": "1.0"}, "discrete", "1"),
        ({"column": "t", "kind": "continuous"}, "continuous", None),
        ({"column": "one_two", "control": 1.0}, "discrete", "1"),
        ({"column": "dose", "kind": "discrete"}, "discrete", "0"),
        ({"column": "arm", "control": " AD"}, "discrete", "ad"),
        ({"column": "price", "transform": "log"}, "continuous", None),
    ],
    ids=str,
)
def test_kind_and_control_are_filled_in_once(treatment, kind, control):
    spec = resolved(treatment=treatment)
    assert (spec.treatment.kind, spec.treatment.control, spec.estimand) == (kind, control, "ate")
    assert resolve(ModelSpec.model_validate_json(spec.model_dump_json()), SUMMARY) == spec


def test_other_defaults():
    assert resolved(instrument="flag").estimand == "late"
    assert [t.kind for t in resolved(treatment=["price", "dose"]).treatments] == ["continuous"] * 2
    assert resolved(confounders=["income", "price"]).confounders == ["price"]
    assert resolved(propensity={"1.0": "p"}).propensity == {"1": "p"}
    assert resolved(outcome="gappy", missing="drop", features=[]).columns() == ["gappy", "t"]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"features": ["Incme"]}, "no column 'Incme'. Did you mean 'income'"),
        ({"weight": "zzz"}, "Its columns are 'y', 'income'"),
        ({"features": ["y"]}, "both the outcome and a feature"),
        ({"confounders": ["t"]}, "both a treatment and a confounder"),
        ({"treatment": ["price", "price"]}, "is listed twice"),
        ({"instrument": "income"}, "both the instrument and a feature"),
        ({"categorical": ["dose"]}, "neither a feature nor a confounder"),
        ({"treatment": "same"}, "'same' is '1' in every row"),
        ({"outcome": "same"}, "one value in every row"),
        ({"outcome": "arm"}, "must hold numbers"),
        ({"treatment": "dose"}, "has 4 values .'0', '5', '10', '15'.. Set its `kind`"),
        ({"treatment": "arm"}, "needs a `control`. Its arms are 'ad', 'coupon', 'none'"),
        ({"treatment": "one_two"}, "needs a `control`"),
        ({"treatment": {"column": "arm", "control": "mail"}}, "no arm 'mail'"),
        ({"treatment": {"column": "arm", "kind": "continuous"}}, "cannot be continuous"),
        ({"treatment": {"column": "price", "control": 0}}, "has no `control`"),
        ({"treatment": {"column": "one_two", "transform": "log"}}, "has no log"),
        ({"treatment": ["price", {"column": "t", "kind": "discrete"}]}, "only continuous"),
        ({"treatment": {"column": "lopsided", "control": "a"}}, "Arm 'c' of 'lopsided' has 1 row "),
        ({"treatment": {"column": "many", "control": "0"}}, "200 arms, and the limit is 10"),
        ({"treatment": "id"}, "more than 256 arms"),
        ({"outcome": "gappy"}, "'gappy' is missing or infinite in 1 row\\."),
        ({"treatment": "wild"}, "'wild' is missing or infinite in 2 rows"),
        ({"features": ["wild"]}, "'wild' is infinite in 2 rows"),
        ({"id_column": "gappy"}, "Every row needs one"),
        ({"outcome": {"column": "y", "transform": "log"}}, "log needs positive values"),
        ({"weight": "income"}, "cannot be negative"),
        ({"weight": "zero"}, "0 in every row"),
        ({"cluster": "flag"}, "has 2 clusters"),
        ({"instrument": "arm"}, "must hold numbers"),
        ({"instrument": "flag", "treatment": ["price", "dose"]}, "identifies one effect"),
        ({"instrument": "price", "propensity": "randomized"}, "not two-valued"),
        ({"treatment": "price", "propensity": "randomized"}, "treatment is continuous"),
        ({"propensity": {"2": 0.5}}, "the arms are '0', '1'"),
        ({"propensity": {"1": 1}}, "strictly between 0 and 1"),
        ({"propensity": {"1": "price"}}, "strictly between 0 and 1"),
        ({"propensity": {"0": 0.5, "1": 0.6}}, "sums to 1.1"),
        ({"propensity": {}}, "Only one arm may be left out"),
        ({"estimand": "late"}, "does not apply without an instrument"),
        ({"estimand": "ate", "instrument": "flag"}, "Use 'late'"),
        ({"estimand": "att", "treatment": "price"}, "does not apply to a continuous"),
        ({"estimator": {"type": "causal_forest", "trees": 1000}}, "1,000 trees.*limit is 500"),
        (
            {
                "estimator": {
                    "type": "auto",
                    "learners": {"outcome": {"type": "random_forest", "trees": 501}},
                }
            },
            "501 trees",
        ),
        ({"bootstrap": {"replicates": 101}}, "101 replicates"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(changes, said):
    with pytest.raises(InputError, match=said):
        resolved(**changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"feature": []},
        {"outcome": {"column": "y", "kind": "discrete"}},
        {"outcome": {"column": "y", "transform": "log", "scale": "log"}},
        {"treatment": []},
        {"cluster": ["a", "b", "c"]},
        {"holdout": {"fraction": 1}},
        {"bootstrap": {"replicates": 1}},
        {"propensity": {"1": float("nan")}},
        {"seed": -1},
    ],
    ids=str,
)
def test_malformed_specs(changes):
    with pytest.raises(ValidationError):
        resolved(**changes)


def test_every_field_is_described():
    assert all(field.description for field in ModelSpec.model_fields.values())
