"""Every format and layout of one table gives that table."""

import bz2
import gzip
import io
import json
import lzma
import random
import tarfile
import zipfile
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from engine.core.errors import InputError, LimitError
from tests.engine.limits import SmallLimits
from tests.real_data import real_data

TABLE = pl.DataFrame(
    {
        "code": ["007", "012", "100", "007"],
        "city": ["Köln", "New York", "Nîmes", "Köln"],
        "spend": [1234.5, -0.25, None, 0.12345678901234],
        "visits": [3, 0, 12, 7],
        "member": [True, False, False, True],
        "day": [date(2024, 1, 15), date(2024, 2, 3), date(2023, 12, 25), date(2024, 3, 4)],
    }
)
CSV = TABLE.write_csv()
HEADER, BODY = CSV.split("\n", 1)
RECORDS = json.loads(TABLE.write_json())
COLUMNS = {name: [record[name] for record in RECORDS] for name in TABLE.columns}


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def workbook(*sheets, cells=()):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        for cell in cells:
            sheet.write(*cell)
    return buffer.getvalue()


def zipped(*contents):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"{number}.csv", content)
    return buffer.getvalue()


def each_line(change):
    return "".join(change(number, line) + "\n" for number, line in enumerate(CSV.splitlines()))


def aligned(quote):
    rows = [line.split(",") for line in TABLE.write_csv(null_value="NA").splitlines()]
    cells = [[f"{quote}{cell}{quote}".rjust(20) for cell in row] for row in rows]
    return "\n".join(map("".join, cells))


SHEET = [TABLE.columns, *TABLE.rows()]
PARQUET = written(TABLE.write_parquet)
SAME = {
    "csv": CSV,
    "tabs": TABLE.write_csv(separator="\t"),
    "pipes": TABLE.write_csv(separator="|"),
    "decimal commas": TABLE.write_csv(separator=";", decimal_comma=True),
    "quoted decimal commas": TABLE.write_csv(decimal_comma=True),
    "single spaces": TABLE.write_csv(separator=" ", null_value="NA"),
    "runs of spaces": aligned('"'),
    "runs of spaces, no quotes": aligned(""),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "doubled line ends": ("Title\n\n" + CSV).replace("\n", "\r\r\n"),
    "bom": CSV.encode("utf-8-sig"),
    "bom and quotes": TABLE.write_csv(quote_style="always").encode("utf-8-sig"),
    "utf-16": TABLE.write_csv(separator="\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CSV).encode("utf-16-be"),
    "windows-1252": CSV.encode("cp1252"),
    "title": "Sales, by customer\n\n" + CSV,
    "title with separators": "Sales,,,,,\n,,,,,\nRows,4,,,,\n" + CSV,
    "comments": '# made by "export"\n# on 2024-01-01\n' + CSV,
    "excel separator line": "sep=;\n" + TABLE.write_csv(separator=";"),
    "empty rows": f"\n{HEADER}\n\n,,,,,\n   \n{BODY},,,,,\n,,\n\n\x1a",
    "empty columns": each_line(lambda n, line: f",{line},,"),
    "separator after rows only": each_line(lambda n, line: line + "," * (n > 0)),
    "separator after header only": each_line(lambda n, line: line + "," * (n == 0)),
    "pandas index": each_line(lambda n, line: f"{n - 1 if n else ''},{line}"),
    "r row numbers": each_line(lambda n, line: f'"{n}",{line}' if n else line),
    "spaces around values": CSV.replace(",", " , "),
    "spaces before quotes": TABLE.write_csv(quote_style="always").replace('","', '", "'),
    "totals": CSV + "Total,,1234.37,22,,\n",
    "joined, with the header again": f"{HEADER}\n" + BODY.replace("\n", f"\n{HEADER}\n"),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "zip": zipped(CSV),
    "parquet": PARQUET,
    "gzipped parquet": gzip.compress(PARQUET),
    "arrow file": written(TABLE.write_ipc),
    "arrow stream": written(TABLE.write_ipc_stream),
    "xlsx": workbook(SHEET),
    "xlsx with a title": workbook([], [[], [None, "Sales"], [], *([None, *r] for r in SHEET)]),
    "json records": json.dumps(RECORDS, indent=2),
    "json records in utf-16": json.dumps(RECORDS, ensure_ascii=False).encode("utf-16"),
    "json with NaN": json.dumps(RECORDS).replace("null", "NaN"),
    "json columns": json.dumps(COLUMNS),
    "json rows member": json.dumps({"count": 4, "rows": RECORDS, "links": {"next": None}}),
    "json columns member": json.dumps({"columns": COLUMNS}),
    "json indexed": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "json split": json.dumps({"columns": [*COLUMNS], "data": [[*r.values()] for r in RECORDS]}),
    "json lines": TABLE.write_ndjson(),
    "gzipped json lines": gzip.compress(TABLE.write_ndjson().encode()),
}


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


def test_short_rows_can_be_padded(read):
    assert read("a,b\n1,2\n3\n5,6\n", ragged="pad")[0].rows() == [(1, 2), (3, None), (5, 6)]


def test_unquoted_decimal_commas_do_not_shift_the_columns(read):
    with pytest.raises(InputError, match="Line 2 has 3 values"):
        read("arm,spend\nad,1,5\nnone,2,25\nad,3,5\n")


@pytest.mark.parametrize("closing", ["", '"'])
@pytest.mark.parametrize("ragged", ["error", "skip", "pad"])
def test_a_stray_quote_does_not_swallow_rows(read, closing, ragged):
    content = f'n,size\n1,a\n2,"b\n3,c\n4,{closing}d\n'
    with pytest.raises(InputError, match=r"line 3.*quotes=false"):
        read(content, ragged=ragged)
    assert read(content, quotes=False)[0]["n"].to_list() == [1, 2, 3, 4]


def test_quoted_line_breaks_and_inch_marks_are_text(read):
    frame, _ = read('n,note\n1,"a,\nb ""c"""\n2,5" pipe\n')
    assert frame["note"].to_list() == ['a,\nb "c"', '5" pipe']


SPARK = [
    (r'"55\" TV"', '55" TV'),
    (r'"55\""', '55"'),
    (r'"{\"a\":1,\"b\":\"c\\d\"}"', r'{"a":1,"b":"c\d"}'),
    ('"two\n\\"lines\\""', 'two\n"lines"'),
]
RFC_4180 = [(r'"C:\dir\"', "C:\\dir\\"), (r'"a\""b"', r"a\"b"), (r'"a\\b"', r"a\\b")]
UNQUOTED = [(r'{"a":"b\"c"}', r'{"a":"b\"c"}')]


@pytest.mark.parametrize(("cell", "meant"), SPARK + RFC_4180 + UNQUOTED)
@pytest.mark.parametrize("before", [0, 400])
def test_a_backslash_escapes_a_quote_only_where_the_file_shows_it(
    read, small_batches, cell, meant, before
):
    lines = ["n;item;path", *[r"1;plain;C:\a"] * before, *[rf"2;{cell};\N"] * 2]
    frame, _ = read("\n".join(lines), text_columns=["path"])
    assert frame.rows() == [(1, "plain", r"C:\a")] * before + [(2, meant, r"\N")] * 2


def test_a_backslash_that_reads_two_ways_is_asked_about(read):
    content = 'n,path\n1,"C:\\\\"\n2,b\n'
    with pytest.raises(InputError, match=r"escape=backslash.*escape=double"):
        read(content)
    assert read(content, escape="backslash")[0]["path"][0] == "C:\\"
    assert read(content, escape="double")[0]["path"][0] == "C:\\\\"


def test_text_after_a_closing_quote_is_refused_and_not_mangled(read):
    content = '"Sales" report\nn\tname\n1\tAl\n2\t"Big" Joe\n3\tMo\n'
    with pytest.raises(InputError, match=r"line 4.*quotes=false"):
        read(content)
    assert read(content, quotes=False)[0]["name"].to_list() == ["Al", '"Big" Joe', "Mo"]


def test_quoted_line_breaks_span_blocks_and_count_as_lines(read, small_batches):
    note = "a\n\n" * 100 + "b"
    content = "n,note\n" + f'1,"{note}"\n' * 30
    assert read('n;note\n1;"' + "a,b\n" * 999 + '"\n2;c\n')[0]["n"].to_list() == [1, 2]
    assert read(content)[0]["note"].to_list() == [note] * 30
    with pytest.raises(InputError, match=r"'x' \(line 6032\)"):
        read(content + "x,y\n")
    with pytest.raises(InputError, match="Line 6032 has 1 value"):
        read(content + "x\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_joined_text_files_lose_their_repeated_headers(read, small_batches, encoding):
    part = '"arm, as sent", city\n' + "ad,Paris\nnone,city\n" * 40
    frame, summary = read(gzip.compress(part.encode(encoding)) * 3)
    assert frame.rows() == [("ad", "Paris"), ("none", "city")] * 120
    assert [(w["code"], w["count"]) for w in summary.warnings] == [("repeated_headers", 2)]


def test_joined_text_files_with_swapped_columns_are_refused(read):
    with pytest.raises(InputError, match=r"another order \(line 3\)"):
        read("arm,city\nad,Paris\ncity,arm\nRome,none\n")


def test_values_may_equal_the_names(read):
    assert read("0,1\n0,1\n1,0\n5,7\n", header=True)[0].height == 3
    assert read("A,B\nA,B\nB,A\nA,A\nB,B\n")[0].height == 4
    assert read("A\nB\nA\n")[0]["A"].to_list() == ["B", "A"]


@pytest.mark.parametrize("name", ["parquet", "arrow file", "arrow stream", "zip", "xlsx"])
def test_joined_binary_files_are_refused(read, name):
    with pytest.raises(InputError, match="joined end to end"):
        read(SAME[name] * 3)


@pytest.mark.parametrize("text", ["£", "ÄÖÜ", "€5", "“x”", "×÷", "é"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["BMI", "ID3", "MZ", "ORC", "RIFF", "charset=windows-1252"])
def test_a_few_letters_tell_the_encoding_whatever_comes_first(read, text, encoding, name):
    frame, summary = read(f"{name},b\n1,w{text}".encode(encoding))
    assert frame.rows() == [(1, f"w{text}")]
    assert [w["code"] for w in summary.warnings] == ["encoding"] * (encoding == "cp1252")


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


def test_separators_inside_a_column_do_not_split_it(read):
    assert read("n,tags\n1,a;b;c\n2,d;e;f\n3,g;h;i\n")[0].columns == ["n", "tags"]
    assert read("city\nNew York\nSan José\nLa Paz\n")[0].shape == (3, 1)


def test_an_unnamed_column_that_is_no_row_count_is_kept(read):
    frame, summary = read(",x\n7,1.5\n3,2.5\n")
    assert frame.to_dict(as_series=False) == {"column_1": [7, 3], "x": [1.5, 2.5]}
    assert [warning["code"] for warning in summary.warnings] == ["unnamed_columns"]


def test_without_a_header_columns_keep_their_places(read):
    frame, _ = read("0,,5\n1,,6\n", header=False)
    assert frame.to_dict(as_series=False) == {"column_1": [0, 1], "column_3": [5, 6]}


def test_names_that_polars_reads_as_patterns_are_replaced(read):
    frame, _ = read("*,^a.*$,ab,text,row\n1.5,x,yes,$1,2024-01-01\nNA,y,no,$2,2024-01-02\n")
    assert frame.columns == ["column_1", "column_2", "ab", "text", "row"]
    assert frame.row(1) == (None, "y", False, 2.0, date(2024, 1, 2))


def test_windows_1252_is_found_far_into_a_file(read):
    frame, _ = read(("n,city\n" + "1,Paris\n" * 100_000 + "2,Nîmes\n").encode("cp1252"))
    assert frame["city"][-1] == "Nîmes"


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
