"""Every format and layout of one table gives that table."""

import json
from datetime import datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet
import pytest
from polars.testing import assert_frame_equal

from engine.core.errors import InputError
from tests.engine.limits import SmallLimits
from tests.engine.table.samples import (
    BODY,
    CSV,
    HEADER,
    PARQUET,
    RECORDS,
    SAME,
    TABLE,
    workbook,
    written,
)
from tests.real_data import real_data


@pytest.mark.parametrize("name", SAME)
def test_gives_the_clean_table(read, name):
    frame, _ = read(SAME[name], SmallLimits())
    assert_frame_equal(frame, TABLE, check_exact=True)


@pytest.mark.parametrize(
    ("content", "said", "options"),
    [
        (BODY, "Line 1 .*header=false", {"header": False}),
        (
            CSV.replace("visits", "spend"),
            "3 and 4 .*'spend'.*duplicates=",
            {"duplicates": "rename"},
        ),
        (f"T\n\n{HEADER}\n\n1,2\n{BODY}", "Line 5 has 2 values.*ragged=skip", {"ragged": "skip"}),
        (CSV + "1,a,1,1,true,2024-01-01,9\n", "Line 6 has 7 values", {"ragged": "skip"}),
        (f"{HEADER}\n,,EUR,count,,\n{BODY}", "Lines 1 and 2.*header_rows=2", {"header_rows": 2}),
        (f"a,b,c,d,e,f\n{CSV}", "skip_rows=1", {"skip_rows": 1}),
        (CSV.encode("utf-16-le"), "encoding=utf-16-le", {"encoding": "utf-16-le"}),
        (
            json.dumps([r | {"tags": [1]} for r in RECORDS]),
            "'tags'.*skip_columns",
            {"skip_columns": ["tags"]},
        ),
        (
            written(TABLE.with_columns(tags=[1]).write_parquet),
            "'tags'.*skip_columns",
            {"skip_columns": ["tags"]},
        ),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_doubtful_layout_names_the_option_that_settles_it(read, content, said, options):
    with pytest.raises(InputError, match=said):
        read(content)
    assert read(content, **options)[0].rows() == TABLE.rows()


def test_json_nan_is_missing_only_outside_text(read, small_batches):
    notes = ["NaN, Infinity", 'a "NaN" b\\', '\\"NaN', "fanny" * 30]
    numbers = [float("nan"), float("inf"), -float("inf"), 0.1]
    ids = [2**53 + 1, float("nan"), 2**63 - 1, -1]
    rows = list(zip(notes, numbers, ids, [2**64 + 1, -(2**70), 1, 2], strict=True)) * 25
    frame, _ = read(json.dumps([dict(zip("abcd", row, strict=True)) for row in rows]))
    expected = [(a, b if b == b else None, c if c == c else None, str(d)) for a, b, c, d in rows]
    assert frame.rows() == expected


def test_records_beside_the_data_are_not_taken_for_the_table(read):
    with pytest.raises(InputError, match="'fields'"):
        read(json.dumps({"fields": [{"name": "a"}, {"name": "b"}], "data": [[1, 2], [3, 4]]}))


def test_a_sheet_keeps_every_digit_beside_text(read):
    rows = [
        ["x", "id"],
        [1.5e-12, "12345678901234567"],
        ["-", "12345678901234568"],
        [0.1234567890123, "3"],
    ]
    frame, _ = read(workbook(rows))
    assert frame["x"].to_list() == [1.5e-12, None, 0.1234567890123]
    assert frame["id"].to_list() == [12345678901234567, 12345678901234568, 3]


def test_a_sheet_tells_grouped_text_from_numbers(read):
    rows = [["text", "number", "other"], ["1.234", 1.234, "0,5"], ["7", 7, "1,5"]]
    frame, _ = read(workbook([[None, *row] for row in rows]))
    assert frame.rows() == [(1234, 1.234, 0.5), (7, 7, 1.5)]


def test_sheets_are_chosen_by_name(read):
    content = workbook([["Read me"], ["Exported today"]], [["b"], [2], [3]])
    frame, summary = read(content)
    assert frame.columns == ["b"]
    assert "Sheet1" in summary.warnings[0]["message"]
    assert read(content, sheet="Sheet1")[0].columns == ["Read me"]
    with pytest.raises(InputError, match="'Sheet1', 'Sheet2'"):
        read(content, sheet="Data")


def test_arrow_types_become_the_four_types(read):
    table = pa.table(
        {
            "small": pa.array([1, 2], pa.uint8()),
            "huge": pa.array([2**64 - 1, 1], pa.uint64()),
            "single": pa.array([0.5, float("nan")], pa.float32()),
            "money": [Decimal("1.25"), Decimal("2.50")],
            "label": pa.array(["a", " b "]).dictionary_encode(),
            "at": pa.array([0, 3600], pa.timestamp("s", "Asia/Tokyo")),
            "__index_level_0__": [0, 1],
        }
    )
    frame, _ = read(written(lambda file: pyarrow.parquet.write_table(table, file)))
    assert frame.rows() == [
        (1, "18446744073709551615", 0.5, 1.25, "a", datetime(1970, 1, 1, 0)),
        (2, "1", None, 2.5, "b", datetime(1970, 1, 1, 1)),
    ]


def test_json_keys_and_types_may_change_far_into_the_file(read, small_batches):
    records = [{"n": n, "m": None} for n in range(200)] + [{"n": "1.5", "m": True, "late": "x"}]
    frame, _ = read(json.dumps(records))
    assert frame.rows() == [(float(n), None, None) for n in range(200)] + [(1.5, True, "x")]


def test_an_option_that_does_not_apply_is_reported(read):
    assert "separator" in read(PARQUET, separator="tab")[1].warnings[0]["message"]
    with pytest.raises(InputError, match="Did you mean 'visits'"):
        read(CSV, text_columns=["vists"])


def test_real_data_sets_read_as_a_strict_reader_reads_them(read):
    paths = [*real_data().glob("*.csv*"), real_data("ihdp/ihdp_1.csv.gz")]
    for path in paths:
        header = path.parent.name != "ihdp"
        frame, summary = read(path.read_bytes(), header=None if header else False)
        expected = pl.read_csv(path, has_header=header, null_values="NA", infer_schema_length=None)
        assert summary.warnings == []
        for column in expected.select(pl.selectors.string()):
            if set(column) == {"Yes", "No"}:
                expected = expected.with_columns(column == "Yes")
        if not header:
            expected.columns = frame.columns
        assert_frame_equal(frame, expected, check_exact=True)
