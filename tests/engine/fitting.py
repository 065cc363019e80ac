"""Quick fits of any estimator in the registry, for the tests that hold for all of them."""

import numpy as np
import polars as pl
import pytest

from engine.fit import fit
from engine.spec.registry import ESTIMATORS
from engine.spec.spec import ModelSpec


def each_estimator(*needs, but=()):
    """Parametrise `name` over the estimators that support all of `needs`."""
    able = [name for name, entry in ESTIMATORS.items() if {*needs} <= {*entry.supports}]
    return pytest.mark.parametrize("name", [name for name in able if name not in but])


def quick_spec(name, options=None, replicates=0, **spec):
    """With few trees and folds. Intervals are off unless `replicates` says otherwise."""
    fields = ESTIMATORS[name].options.model_fields
    few = {key: value for key, value in {"trees": 64, "folds": 3}.items() if key in fields}
    return ModelSpec.model_validate(
        {
            "outcome": "y",
            "treatment": "t",
            "estimator": {"type": name, **few, **(options or {})},
            "bootstrap": {"replicates": replicates},
            **spec,
        }
    )


def quick_fit(name, table, threads=1, **spec):
    return fit(pl.DataFrame(table), quick_spec(name, **spec), threads)


def predict(model, level=0.95, **columns):
    return model.predict(model.schema.encode_frame(pl.DataFrame(columns))[0], level)


def numbers(prediction):
    """Estimates, errors and bounds as one array."""
    return np.array([part for part in prediction[:4] if part is not None])


def average(model, estimand=None):
    """The headline's entries, or another estimand's."""
    estimand = estimand or model.spec.estimand
    return [entry for entry in model.average_effects if entry["estimand"] == estimand]


def near(entry, truth, errors=3.5):
    return abs(entry["estimate"] - truth) < errors * entry["std_error"]


def codes(reported):
    return {warning["code"] for warning in reported.warnings}
