"""Files that are no table, are damaged or are past a limit."""

import gzip
import json
import lzma
import random
import tarfile

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet
import pytest

from engine.core.errors import InputError, LimitError
from tests.engine.limits import SmallLimits
from tests.engine.table.samples import (
    CSV,
    HEADER,
    PARQUET,
    RECORDS,
    SAME,
    SHEET,
    TABLE,
    workbook,
    written,
    zipped,
)


@pytest.mark.parametrize("name", ["parquet", "arrow file", "arrow stream", "zip", "xlsx"])
def test_joined_binary_files_are_refused(read, name):
    with pytest.raises(InputError, match="joined end to end"):
        read(SAME[name] * 3)


NOISE = random.Random(0).randbytes(2000)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (gzip.compress(b"RDX3\nX\n\0\0\0\3" + NOISE), "an R data file"),
        (lzma.compress(b"X\n\0\0\0\3" + NOISE), "an R data file"),
        (bytes(12) + bytes.fromhex("c2ea8160b31411cf") + NOISE, "SAS"),
        (b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!" + NOISE, "SAS"),
        (b"$FL2@(#) IBM SPSS STATISTICS" + NOISE, "SPSS"),
        (written(TABLE.select("visits").to_pandas().to_stata), "Stata"),
        (b"<stata_dta><header>" + NOISE, "Stata"),
        (written(TABLE.write_avro), "Avro"),
        (written(lambda file: pyarrow.orc.write_table(pa.table({"a": [1]}), file)), "ORC"),
        (b"\x89HDF\r\n\x1a\n" + NOISE, "HDF5"),
        (written(lambda file: np.save(file, np.arange(9))), "NumPy"),
        (gzip.compress(tarfile.TarInfo("a.csv").tobuf() + CSV.encode()), "cut short"),
        (NOISE, "not a table that we read"),
        (np.arange(100.0).tobytes(), "not a table that we read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_binary_file_is_called_what_it_is(read, content, said):
    with pytest.raises(InputError, match=said) as refusal:
        read(content)
    assert refusal.value.code == "unreadable_file"


def test_invalid_json_is_shown_where_it_breaks(read):
    for padding in ("", " "):
        with pytest.raises(InputError, match=r'éé" ?oops'):
            read('[{"a": "' + "é" * 99 + f'"{padding}oops}}]')


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("", "empty_file"),
        (HEADER, "empty_file"),
        ("[]", "empty_file"),
        ("{}", "empty_file"),
        (written(TABLE.clear().write_parquet), "empty_file"),
        (PARQUET[:-20], "unreadable_file"),
        (SAME["gzip"][:-10], "unreadable_file"),
        (SAME["xlsx"][:-100], "unreadable_file"),
        (SAME["arrow stream"][:-100], "unreadable_file"),
        (zipped(CSV, "other,names\n1,2\n"), "parts_disagree"),
        ("<!DOCTYPE html><p>Sign in, please</p>", "unreadable_file"),
        (json.dumps(RECORDS)[:-1], "invalid_json"),
        ("// exported\n" + TABLE.write_ndjson(), "invalid_json"),
        (f'[{{"a": {"1" * 5000}}}]', "invalid_json"),
        ('[{"a": 1e999999999999999999999}]', "invalid_json"),
        ("n;size\n" + '1;"55" TV"\n' * 9, "unclosed_quote"),
        (json.dumps(RECORDS) + "[]", "invalid_json"),
        ('[{"a": 1, "a": 2}]', "duplicate_column"),
        ('{"a": [1, 2], "b": [1]}', "not_a_table"),
        ("[[1, 2], [3, 4]]", "not_a_table"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_what_is_no_table_is_refused(read, content, code):
    with pytest.raises(InputError) as refusal:
        read(content)
    assert refusal.value.code == code


LONG = pl.DataFrame({"a": range(1001), "b": 1})
WIDE = pl.DataFrame({f"c{n}": [1, 2] for n in range(51)})
PAST_LIMITS = {
    "too_many_rows": [LONG.write_csv(), LONG.write_ndjson(), written(LONG.write_parquet)],
    "too_many_columns": [WIDE.write_csv(), WIDE.write_json(), written(WIDE.write_ipc)],
    "too_large_unpacked": [gzip.compress(bytes(3_000_000)), zipped(bytes(3_000_000))],
    "json_too_deep": ["[" * 100_000, '[{"a": ' + "[" * 9 + "]" * 9 + "}]", '{"a":' * 100_000],
    "sheet_too_large": [workbook(SHEET, cells=[(1_000_000, 40, 1)])],
}


@pytest.mark.parametrize("code", PAST_LIMITS)
def test_limits(read, code):
    for content in PAST_LIMITS[code]:
        with pytest.raises(LimitError) as refusal:
            read(content, SmallLimits())
        assert refusal.value.code == code
    assert read(LONG.head(1000).write_csv(), SmallLimits())[0].height == 1000


def test_a_file_of_one_endless_line_is_refused(read):
    with pytest.raises(LimitError, match="line is longer"):
        read(b"a" * 5_000_000)
