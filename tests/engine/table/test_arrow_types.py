"""Every Arrow type gives the values that it means, or fails only where it is used."""

import io
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from engine.core.errors import InputError
from engine.table.columns import tidy
from engine.table.files.columnar import to_frame

IDS = [10**18 + 1, 10**18 + 2, None]
LONG_IDS = [10**25 + 1, -(10**25) - 2, None]
LONG_TEXTS = [*map(str, LONG_IDS[:2]), None]
MONEY = [Decimal("0.1"), Decimal("-1234.000000001"), Decimal(0)]
NOON = [datetime(2024, 1, 1, 12), datetime(9999, 12, 31), None]
WIDE = pa.decimal256(76, 38)


def runs(values):
    return pa.RunEndEncodedArray.from_arrays([1, 3, 4], values).slice(1)


USABLE = {
    "snowflake ids": (pa.array(IDS, pa.decimal128(38, 0)), IDS),
    "bigquery ids": (pa.array(IDS, pa.decimal128(38, 9)), IDS),
    "decimal256 ids": (pa.array(IDS, WIDE), IDS),
    "uint64 ids": (pa.array(IDS, pa.uint64()), IDS),
    "long ids": (pa.array(LONG_IDS, pa.decimal128(38, 9)), LONG_TEXTS),
    "long decimal256 ids": (pa.array(LONG_IDS, WIDE), LONG_TEXTS),
    "money": (pa.array(MONEY, pa.decimal128(38, 9)), [*map(float, MONEY)]),
    "decimal64 money": (pa.array(MONEY, pa.decimal64(18, 9)), [*map(float, MONEY)]),
    "decimal256 money": (pa.array(MONEY, WIDE), [*map(float, MONEY)]),
    "float32": (pa.array([0.1, 3.4e38, np.nan], pa.float32()), [0.1, 3.4e38, None]),
    "float16": (pa.array([0.1, -2.5, None], pa.float16()), [0.1, -2.5, None]),
    "offset zone": (pa.array(NOON, pa.timestamp("us", "+05:30")), NOON),
    "never": (
        pa.array([0, 2**63 - 1, None], pa.timestamp("ms")),
        [datetime(1970, 1, 1), None, None],
    ),
    "null": (pa.nulls(3), [None] * 3),
    "binary": (pa.array(["Köln".encode(), b"b", None]), ["Köln", "b", None]),
    "fixed binary": (pa.array([b"de", b"fr", None], pa.binary(2)), ["de", "fr", None]),
    "coded binary": (pa.array([b"a", None, b"a"]).dictionary_encode(), ["a", None, "a"]),
}
ONLY_IN_ARROW = {
    "runs": (runs(pa.array(["a", "b", None])), ["b", "b", None]),
    "runs of ids": (runs(pa.array(IDS, WIDE)), [IDS[1], IDS[1], None]),
    "negative scale": (pa.array([100, 200, None], pa.decimal128(5, -2)), [100, 200, None]),
    "never in seconds": (
        pa.array([0, 2**63 - 1, 2**62], pa.timestamp("s")),
        [datetime(1970, 1, 1), None, None],
    ),
}
LISTS = [[1], [2], None]
UNUSABLE = {
    "list view": pa.array(LISTS, pa.list_view(pa.int8())),
    "list of decimal256": pa.array(LISTS, pa.list_(WIDE)),
    "object": pa.array([{"a": 1, "b": 2}] * 3),
    "bytes": pa.array([b"\xff", b"a", None]),
    "interval": pa.array([(1, 2, 3)] * 3, pa.month_day_nano_interval()),
    "union": pa.UnionArray.from_sparse(pa.array([0] * 3, pa.int8()), [pa.array([1, 2, 3])]),
    "runs of lists": runs(pa.array(LISTS)),
}


def parquet(table, **options):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(table, buffer, **options)
    return buffer.getvalue()


def arrow(table, new=pa.ipc.new_file, rows=None):
    buffer = io.BytesIO()
    with new(buffer, table.schema) as writer:
        writer.write_table(table, rows)
    return buffer.getvalue()


def same(values, expected):
    return values == expected and [*map(type, values)] == [*map(type, expected)]


@pytest.mark.parametrize("name", USABLE | ONLY_IN_ARROW)
def test_a_type_gives_its_values(read, name):
    column, expected = (USABLE | ONLY_IN_ARROW)[name]
    table = pa.table({"x": column, "n": [1, 2, 3]})
    assert same(tidy(to_frame(pa.concat_tables([table] * 2))["x"]).to_list(), expected * 2)
    assert to_frame(table.schema.empty_table()).shape == (0, 2)
    for write in (arrow, parquet) if name in USABLE else (arrow,):
        assert same(read(write(table))[0]["x"].to_list(), expected)


@pytest.mark.parametrize("name", UNUSABLE)
def test_an_unusable_column_fails_only_when_used(read, name):
    table = pa.table({"x": UNUSABLE[name], "x.a": [1, 2, 3]})
    frame = to_frame(table)
    assert tidy(frame["x.a"]).to_list() == [1, 2, 3]
    with pytest.raises(InputError, match="'x' holds"):
        tidy(frame["x"])
    files = [arrow(table), arrow(table, pa.ipc.new_stream)]
    if name not in ("interval", "union", "runs of lists"):
        files.append(parquet(table))
    for content in files:
        with pytest.raises(InputError, match=r"'x' holds.*skip_columns"):
            read(content)
        assert read(content, skip_columns=["x"])[0].to_dict(as_series=False) == {"x.a": [1, 2, 3]}


@pytest.mark.parametrize("beside", [pa.int64(), WIDE])
def test_an_extension_is_not_read_as_what_it_stores(beside):
    period = pa.field("x", pa.int64(), metadata={"ARROW:extension:name": "periods"})
    frame = to_frame(pa.table([[648], [1]], schema=pa.schema([period, ("n", beside)])))
    with pytest.raises(InputError, match="'x' holds"):
        tidy(frame["x"])


def test_a_repeated_name_is_never_taken_for_the_other(read):
    table = pa.table([[1], [2], [3], [4]], ["x", "y", "x", "z"])
    with pytest.raises(InputError, match="'x'"):
        tidy(to_frame(table)["x"])
    for content in (arrow(table), parquet(table)):
        frame, _ = read(content, duplicates="rename", skip_columns=["x", "z"])
        assert frame.to_dicts() == [{"y": 2, "x_2": 3}]


def test_a_skipped_column_is_not_read(read):
    content = bytearray(parquet(pa.table({"bad": range(100), "good": range(100)})))
    content[4:40] = b"\x15" * 36
    with pytest.raises(InputError, match="damaged"):
        read(content)
    assert read(content, skip_columns=["bad"])[0]["good"].to_list() == [*range(100)]


@pytest.mark.parametrize(
    ("kind", "last", "meaning"),
    [
        (pa.decimal128(38, 0), 1, int),
        (pa.decimal128(38, 0), -(10**30), str),
        (pa.decimal128(38, 9), 10**25, str),
        (pa.decimal128(38, 9), Decimal("0.5"), float),
        (WIDE, 10**30, str),
        (WIDE, Decimal("0.5"), float),
        (pa.uint64(), 2**64 - 1, str),
    ],
)
def test_whole_numbers_have_one_type_over_all_batches(read, small_batches, kind, last, meaning):
    values = [*range(10**18, 10**18 + 300), last]
    for ordered in (values, values[::-1]):
        frame, _ = read(arrow(pa.table({"id": pa.array(ordered, kind)}), rows=50))
        assert same(frame["id"].to_list(), [*map(meaning, ordered)])


def test_int96_times_cover_the_calendar(read):
    times = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 1, 1, 1, 2, 3, 4)]
    table = pa.table({"at": times, "day": [date(9999, 12, 31)] * 3})
    content = parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(content)[0].to_dict(as_series=False) == table.to_pydict()


@pytest.mark.parametrize(("kind", "bits"), [(np.float32, np.uint32), (np.float16, np.uint16)])
def test_a_narrow_float_is_the_number_that_it_prints_as(kind, bits):
    values = np.random.default_rng(0).integers(np.iinfo(bits).max, size=20_000, dtype=bits)
    values = values.view(kind)[np.isfinite(values.view(kind))]
    assert tidy(pl.Series(values)).to_list() == [float(str(value)) for value in values]
