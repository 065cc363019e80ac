"""Rows, columns and frames are encoded alike, and as in training."""

import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from engine.core.errors import InputError
from engine.table.learning import MAX_LABELS, learn_feature
from engine.table.schema import FeatureSchema
from engine.table.spelling import Spelling

TRAINING = pl.DataFrame(
    {
        "age": [20, 30, 90, 40, 50],
        "spend": [1.5, None, 2000.0, 0.0, 3.0],
        "member": [True, False, True, True, False],
        "joined": [date(1970, 1, day) for day in (1, 2, 3, 4, 31)],
        "city": ["Rome", "Oslo", "oslo ", "Oslo", "Bern"],
        "store": [1.0, 2.0, 2.0, 2.5, 1.0],
    }
)
ROW = {"age": 30, "spend": 2.5, "member": True, "joined": "1970-01-03", "city": "Rome", "store": 2}
ENCODED = [30, 2.5, 1, 2, 2, 1]


def learn(frame, **spellings):
    features = [learn_feature(c, c.name == "store", spellings.get(c.name))[0] for c in frame]
    return FeatureSchema.model_validate_json(FeatureSchema(features=features).model_dump_json())


@pytest.fixture(params=["rows", "columns", "frame"])
def encode(request):
    def encode(schema, rows):
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        if request.param == "frame":
            return schema.encode_frame(pl.DataFrame(columns, strict=False))
        return (
            schema.encode_rows(rows) if request.param == "rows" else schema.encode_columns(columns)
        )

    return encode


def test_training_rows_are_encoded_without_warnings():
    schema = learn(TRAINING)
    matrix, warnings = schema.encode_frame(TRAINING)
    assert learn(pl.concat([TRAINING] * 10)).features[4].labels == ["Oslo", "Bern", "Rome"]
    assert schema.features[4].hidden_labels == 3
    assert schema.label_counts.tolist() == [0, 0, 0, 0, 3, 3]
    assert_array_equal(matrix[1:3], [[30, np.nan, 0, 1, 0, 1], [90, 2000, 1, 2, 0, 1]])
    assert warnings == []


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"extra": "ignored"},
        {"age": "30", "spend": " $2.50 "},
        {"member": "yes"},
        {"member": 1},
        {"joined": "3 Jan 1970"},
        {"joined": "1970-01-03T01:00:00+01:00"},
        {"city": " ROME"},
        {"store": 2.0},
        {"store": "2"},
        {"store": "2.0"},
    ],
    ids=str,
)
def test_spellings_of_a_row_encode_alike(encode, changes):
    row = dict(reversed((ROW | changes).items()))
    matrix, warnings = encode(learn(TRAINING), [row])
    assert (matrix.tolist(), warnings) == ([ENCODED], [])


@pytest.mark.parametrize("names", [["age"], ["age", "spend", "member"], TRAINING.columns, []])
def test_a_batch_equals_its_rows_and_suits_the_kernels(encode, names):
    schema = learn(TRAINING.select(names))
    for rows in ([ROW, ROW | {"age": 41.5}], [ROW, ROW | {"age": None, "city": "Lima"}]):
        matrix, _ = encode(schema, rows)
        assert_array_equal(matrix, np.vstack([encode(schema, [row])[0] for row in rows]))
        assert matrix.shape == (2, len(names))
        assert matrix.dtype == np.float64
        assert matrix.flags.c_contiguous and matrix.flags.writeable and matrix.flags.aligned


@pytest.mark.parametrize(
    ("name", "value", "encoded", "code"),
    [
        ("age", None, 40, "new_missing"),
        ("age", 91, 91, "out_of_range"),
        ("joined", "1970-02-01", 31, "out_of_range"),
        ("spend", None, np.nan, None),
        ("spend", "NA", np.nan, None),
        ("city", "Lima", np.nan, "unseen_label"),
        ("city", None, np.nan, "new_missing"),
        ("store", 7, np.nan, "unseen_label"),
    ],
)
def test_what_training_never_saw_is_answered_with_a_warning(encode, name, value, encoded, code):
    matrix, warnings = encode(learn(TRAINING), [ROW, ROW | {name: value}])
    assert_array_equal(
        matrix, [ENCODED, [*(dict(zip(ROW, ENCODED, strict=True)) | {name: encoded}).values()]]
    )
    assert [(w["code"], w["column"], w["rows"]) for w in warnings] == [(code, name, [1])] * bool(
        code
    )


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("age", "old", "needs a number, but row 1 holds 'old'"),
        ("age", float("inf"), "infinite in row 1"),
        ("age", "1,234", "could be 1234.0 or 1.234"),
        ("joined", "01/02/1970", "Write it as 2024-01-31"),
        ("member", "maybe", "needs a boolean"),
    ],
)
def test_an_unreadable_value_names_column_and_row(encode, name, value, said):
    with pytest.raises(InputError, match=said) as refusal:
        encode(learn(TRAINING), [ROW, ROW | {name: value}])
    assert refusal.value.details["column"] == name


@pytest.mark.parametrize("name", ROW)
@pytest.mark.parametrize(
    "value", [[1], {"a": 1}, 10**400, 1e300, "\ud800", "", True, 5], ids=lambda v: ascii(v)[:9]
)
def test_no_json_value_crashes(name, value):
    try:
        matrix, _ = learn(TRAINING[[name]]).encode_rows([{name: value}])
    except InputError as refusal:
        assert name in refusal.message
        refusal.message.encode()
    else:
        assert isinstance(value, str | int | float) and not np.isinf(matrix).any()


@pytest.mark.parametrize("step", [1, 3])
def test_rows_of_a_long_table_in_pieces_encode_as_json_does(monkeypatch, step):
    monkeypatch.setattr("engine.table.schema._BLOCK_CELLS", 5000)
    schema = learn(TRAINING)
    odd = TRAINING.with_columns(age=pl.Series([2**40 + 1, None, 20, 20, 20]), city=pl.lit("Lima"))
    frame = pl.concat([pl.concat([TRAINING] * 700), odd], rechunk=False)
    rows = np.arange(1, frame.height, step)
    records = frame[rows].with_columns(pl.col("joined").cast(pl.String)).to_dicts()
    matrix, warnings = schema.encode_frame(frame, rows)
    expected, expected_warnings = schema.encode_rows(records)
    assert_array_equal(matrix, expected)
    assert warnings == expected_warnings != []


def test_text_among_number_labels_is_refused_by_its_row(encode):
    with pytest.raises(InputError, match="row 1200 holds 'old'"):
        encode(learn(TRAINING[["store"]]), [{"store": "2"}] * 1200 + [{"store": "old"}])


def test_a_number_label_sent_as_text_keeps_its_decimal_mark(encode):
    schema = learn(
        pl.DataFrame({"store": [1234.0, 1234.0, 1.234]}), store=Spelling(decimal="comma")
    )
    assert encode(schema, [{"store": "1.234"}])[0].tolist() == [[0]]


def test_a_number_is_no_date(encode):
    with pytest.raises(InputError, match="'joined' needs a date"):
        encode(learn(TRAINING), [ROW | {"joined": 19700103}])


def test_text_is_read_as_the_training_file_spelt_it(encode):
    schema = learn(
        TRAINING, spend=Spelling(decimal="comma"), joined=Spelling(date_order="day_first")
    )
    matrix, _ = encode(schema, [ROW | {"spend": "1.234", "joined": "02/01/1970"}])
    assert matrix[0, [1, 3]].tolist() == [1234, 1]
    assert encode(schema, [ROW | {"spend": 1.234}])[0][0, 1] == 1.234
    assert encode(learn(TRAINING), [ROW | {"spend": "1.234"}])[0][0, 1] == 1.234


def test_labels_answer_to_booleans_but_keep_their_zeros(encode):
    schema = learn(
        pl.DataFrame({"x": ["yes", "yes", "no", "maybe"], "id": ["007", "007", "7", "8"]})
    )
    matrix, _ = encode(schema, [{"x": True, "id": "007"}, {"x": False, "id": "7"}])
    assert matrix.tolist() == [[0, 0], [2, 1]]


def test_an_absent_feature_is_refused(encode):
    row = {name.title() if name == "age" else name: value for name, value in ROW.items()}
    with pytest.raises(InputError, match=r"lacks 'age'.*'Age'"):
        encode(learn(TRAINING), [row])


def test_columns_of_unequal_length_are_refused():
    with pytest.raises(InputError, match="'spend' has 1 values"):
        learn(TRAINING[["age", "spend"]]).encode_columns({"age": [20, 30], "spend": [1]})


@pytest.mark.parametrize(("most", "last"), [(100_000, 5001), (1000, MAX_LABELS - 1)])
def test_labels_keep_their_own_codes_up_to_a_limit(most, last):
    column = pl.Series("x", ["common"] * 2 + [f"rare{n:05}" for n in range(5000)])
    feature, notices = learn_feature(column, most=most)
    assert feature.codes == MAX_LABELS
    assert [each["code"] for each in notices] == ["labels_pooled"] * (most < 5000)
    asked = {"x": ["common", "rare00000", "RARE00252", "rare04999", "new"]}
    matrix, _ = FeatureSchema(features=[feature]).encode_columns(asked)
    assert_array_equal(matrix[:, 0], [0, 1, MAX_LABELS, last, MAX_LABELS - 1])


def test_reading_and_encoding_need_no_heavy_library(tmp_path):
    script = """
import sys, pathlib
import engine.designs.sample.prepare, engine.spec.resolve
from engine.table.options import ReadOptions
from engine.table.upload.convert import convert
path = pathlib.Path(sys.argv[1])
path.write_text("x,y\\n1,a\\n2,b\\n")
convert(path, path.with_suffix(".parquet"), ReadOptions())
print(sorted({"sklearn", "lightgbm", "pandas"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "x"]) == b"[]\n"
