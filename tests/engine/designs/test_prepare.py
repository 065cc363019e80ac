"""From a table to the training sample, and other tables under the same model."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from engine.core.errors import InputError
from engine.designs.sample.observations import build_sample, usable_rows
from engine.designs.sample.prepare import prepare
from engine.spec.resolve import resolve
from engine.spec.spec import ModelSpec
from engine.table.summary import summarize

ROW = np.arange(600)
RANDOM = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "y": RANDOM.normal(size=600),
        "x": RANDOM.random(600),
        "price": RANDOM.random(600) + 1,
        "t": ROW % 2,
        "arm": np.array(["none", "coupon", "ad"])[ROW % 3],
        "store": ROW // 20,
        "p": RANDOM.uniform(0.1, 0.4, 600),
    }
)
ARM = {"column": "arm", "control": "none"}


def spec_for(frame, **changes):
    spec = {"outcome": "y", "treatment": "t", "features": ["x"]} | changes
    return resolve(ModelSpec.model_validate(spec), summarize(frame))


def prepared(columns=None, **changes):
    frame = FRAME.with_columns(pl.Series(name, cells) for name, cells in (columns or {}).items())
    return prepare(frame, spec_for(frame, **changes))


def codes(result):
    return [warning["code"] for warning in result.warnings]


def test_arms_are_keyed_by_label_with_the_control_first():
    arms = np.where(ROW == 1, " Coupon", FRAME["arm"])
    result = prepared({"arm": arms}, treatment=ARM, confounders=["store"], categorical=["store"])
    sample = result.sample
    assert result.arms == ("none", "ad", "coupon")
    assert sample.effect_names == ("ad", "coupon")
    assert sample.arm[:3].tolist() == [0, 2, 1]
    assert sample.treatment[:3].tolist() == [[0, 0], [0, 1], [1, 0]]
    assert (sample.labels.tolist(), sample.feature_count) == ([0, 30], 1)
    assert (result.schema.names, result.covariate_schema.names) == (["x"], ["x", "store"])
    assert codes(result) == ["labels_merged"]


def test_number_arms_are_ordered_by_value():
    treatment = {"column": "t", "kind": "discrete"}
    assert prepared({"t": ROW % 4 * 5.0}, treatment=treatment).arms == ("0", "5", "10", "15")


def test_continuous_treatments_and_logs():
    treatments = [{"column": "price", "transform": "log"}, {"column": "p", "scale": "log"}]
    result = prepared(treatment=treatments, features=[])
    assert_array_equal(result.sample.treatment.T, [np.log(FRAME["price"].to_numpy()), FRAME["p"]])
    assert (result.arms, result.sample.arm, result.sample.covariates.shape) == ((), None, (600, 0))


def test_every_array_is_writable_and_in_c_order():
    sample = prepared(instrument="price", weight="p", cluster="store").sample
    arrays = [value for value in vars(sample).values() if isinstance(value, np.ndarray)]
    assert len(arrays) == 8
    assert all(array.flags.writeable and array.flags.c_contiguous for array in arrays)


def test_drops_are_reported_and_gaps_in_features_are_kept():
    columns = {
        "y": np.select([ROW == 0, ROW == 1], [np.nan, np.inf], FRAME["y"].to_numpy()),
        "t": np.where(ROW == 2, np.nan, ROW % 2),
        "x": np.where(ROW % 7, FRAME["x"], np.nan),
        "w": np.where(ROW == 3, 0, ROW % 2 + 1) * 1e6,
    }
    result = prepared(columns, missing="drop", weight="w")
    assert_array_equal(result.rows, ROW[4:])
    assert_array_equal(result.sample.covariates[:, 0], columns["x"][4:])
    assert_allclose(result.sample.weight[:2], [2 / 3, 4 / 3])
    assert [(w["code"], w["count"]) for w in result.warnings] == [
        ("rows_dropped", 3),
        ("zero_weights", 1),
    ]


@pytest.mark.parametrize("role", ["cluster", "id_column"])
def test_the_holdout_takes_whole_units_by_the_seed(role):
    spec = {role: "store", "holdout": {"fraction": 0.3}}
    result = prepared(**spec)
    assert sorted([*result.rows, *result.holdout]) == ROW.tolist()
    assert len(result.holdout) == 180
    assert not set(result.rows // 20) & set(result.holdout // 20)
    assert_array_equal(result.sample.outcome, FRAME["y"][result.rows])
    assert_array_equal(result.holdout, prepared(**spec).holdout)
    assert set(result.holdout) != set(prepared(**spec, seed=1).holdout)


def test_clusters_are_dense_and_keep_long_ids_apart():
    frame = FRAME.with_columns(store=2**60 + ROW // 20, week=(ROW % 7).astype(str))
    result = prepare(frame, spec_for(frame).model_copy(update={"cluster": ["store", "week"]}))
    assert_array_equal(result.sample.clusters.T, [ROW // 20, ROW % 7])
    assert codes(result) == ["few_clusters"]


def test_known_propensities():
    p = FRAME["p"].to_numpy()
    sample = prepared(treatment=ARM, propensity={"coupon": "p", "ad": 0.25}).sample
    assert_allclose(sample.propensity.T, [0.75 - p, np.full(600, 0.25), p])
    assert not sample.randomized
    sample = prepared({"w": ROW % 2 * 2 + 1}, propensity="randomized", weight="w").sample
    assert_allclose(sample.propensity, np.tile([0.25, 0.75], (600, 1)))
    assert sample.randomized


@pytest.mark.parametrize("labels", [(3, 7), (False, True), ("away", "near")])
def test_a_two_valued_instrument_is_coded_and_takes_the_propensity(labels):
    columns = {"z": [labels[int(row % 3 == 0)] for row in ROW]}
    sample = prepared(columns, instrument="z", propensity={str(labels[1]): 0.3}).sample
    assert_array_equal(sample.instrument, ROW % 3 == 0)
    assert_allclose(sample.propensity[0], [0.7, 0.3])


@pytest.mark.parametrize(
    ("columns", "changes", "said"),
    [
        ({"t": ROW < 20}, {"cluster": "store"}, "Arm 'true' lies wholly inside one cluster"),
        ({"w": np.where(ROW > 3, 1 - ROW % 2, 1)}, {"weight": "w"}, "Arm '1' of 't' has 2 rows"),
        ({"y": np.where(ROW < 10, ROW, np.nan)}, {"missing": "drop"}, "Only 10 rows"),
        ({}, {"cluster": "store", "holdout": {"fraction": 0.9}}, "has 3 clusters"),
        ({"y": ROW < 5, "w": ROW // 5}, {"weight": "w"}, "one value in every row"),
        ({"twice": FRAME["price"] * 2}, {"treatment": ["price", "twice"]}, "linear function"),
        ({}, {"propensity": {"0": "p", "1": "p"}}, "must sum to 1.*600 rows: row 0"),
        (
            {"p": np.where(ROW == 9, 0.8, 0.1)},
            {"treatment": ARM, "propensity": {"ad": "p", "coupon": 0.2}},
            "arm 'none' has 0 in row 9",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(columns, changes, said):
    with pytest.raises(InputError, match=said):
        prepared(columns, **changes)


def test_another_table_is_read_under_the_models_arms_and_schema():
    spec = spec_for(FRAME, treatment=ARM, propensity="randomized")
    model = prepare(FRAME, spec)
    other = pl.DataFrame({"x": ["0.5", "7"], "arm": ["AD", "none"], "y": [1, 2], "q": [0.1, 0.2]})
    logged = spec.model_copy(update={"propensity": {"AD": "q", "coupon": 0.5}})

    def read(table):
        rows, _ = usable_rows(table, logged)
        return build_sample(table, rows, logged, model.arms, model.covariate_schema)

    sample, warnings = read(other)
    assert sample.arm.tolist() == [1, 0]
    assert_allclose(sample.propensity, [[0.4, 0.1, 0.5], [0.3, 0.2, 0.5]])
    assert [warning["code"] for warning in warnings] == ["out_of_range"]
    for table, said in (
        (other.with_columns(arm=pl.lit("mail")), "holds 'mail', but the model's arms are"),
        (other.drop("y"), "no column 'y'"),
        (other.with_columns(y=pl.Series(["1", "NA"])), "'y' is missing"),
    ):
        with pytest.raises(InputError, match=said):
            read(table)
