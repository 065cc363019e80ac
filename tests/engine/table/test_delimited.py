"""Delimited text: quotes, ragged rows, headers and encodings."""

import gzip
from datetime import date

import pytest

from engine.core.errors import InputError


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


@pytest.mark.parametrize("text", ["£", "ÄÖÜ", "€5", "“x”", "×÷", "é"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["BMI", "ID3", "MZ", "ORC", "RIFF", "charset=windows-1252"])
def test_a_few_letters_tell_the_encoding_whatever_comes_first(read, text, encoding, name):
    frame, summary = read(f"{name},b\n1,w{text}".encode(encoding))
    assert frame.rows() == [(1, f"w{text}")]
    assert [w["code"] for w in summary.warnings] == ["encoding"] * (encoding == "cp1252")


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
