"""Cells as people spell them give the values that they mean, or a question."""

import csv
import io
from datetime import date, datetime

import pytest

from engine.core.errors import InputError


def table(cells, delimiter=",", **others):
    text = io.StringIO()
    columns = {"n": range(len(cells)), "x": cells, **others}
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "NA", "NULL", "#N/A", "", " ", "NaN", "None", "2"], [1, *[None] * 7, 2]),
        (["1,234.5", "12", "1,234", "-1,000,000"], [1234.5, 12.0, 1234.0, -1e6]),
        (["1.234,5", "12", "1.234", "0,5"], [1234.5, 12.0, 1234.0, 0.5]),
        (["1 234,5", "1\u00a0000"], [1234.5, 1000.0]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567.0]),
        (["1,234", "1,234,567"], [1234.0, 1234567.0]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["$1,234.50", "-$5", "$-6", "($7.25)", "0"], [1234.5, -5.0, -6.0, -7.25, 0.0]),
        (["12,50 €", "3 €"], [12.5, 3.0]),
        (["−1.5", "2.5-", "+3", "1e3"], [-1.5, -2.5, 3.0, 1000.0]),
        (["12.3%", "5 %", "0", "-7%"], [0.123, 0.05, 0.0, -0.07]),
        (["TRUE", "False", "yes", "No", "NA"], [True, False, True, False, None]),
        (["Y", "N"], [True, False]),
        (["F", "F"], ["F", "F"]),
        (["T", "C"], ["T", "C"]),
        (["007", "12", "NA"], ["007", "12", None]),
        (["12345678901234567890123", "1"], ["12345678901234567890123", "1"]),
        (["-12345678901234567890123", "1"], ["-12345678901234567890123", "1"]),
        (["9007199254740993", "NA"], [9007199254740993, None]),
        (["US", "NA", "DE", ""], ["US", "NA", "DE", None]),
        (["NO", "NA"], ["NO", "NA"]),
        (["EMEA", "NA", "APAC"], ["EMEA", "NA", "APAC"]),
        (["red", "NA", "NULL", "none", "-"], ["red", None, None, "none", "-"]),
        (["none", "10", "20"] * 3, ["none", "10", "20"] * 3),
        (["1", "2", "3+"] * 3, ["1", "2", "3+"] * 3),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["01/02/2024", "13/02/2024"], [date(2024, 2, 1), date(2024, 2, 13)]),
        (["13/1/68", "13 Sept 69"], [date(2068, 1, 13), date(1969, 9, 13)]),
        (
            ["2024-03-05 13:05 PM", "2024-03-05 00:05 AM"],
            [datetime(2024, 3, 5, 13, 5), datetime(2024, 3, 5, 0, 5)],
        ),
        (["1/2/24", "1/13/99"], [date(2024, 1, 2), date(1999, 1, 13)]),
        (
            [
                "2024-03-05",
                "2024/3/5",
                "5 Mar 2024",
                "March 5th, 2024",
                "05-Mar-24",
                "Tue, 5 March 2024",
            ],
            [date(2024, 3, 5)] * 6,
        ),
        (
            [
                "2024-03-05T14:30:00Z",
                "2024-03-05 16:30:00.000+02:00",
                "3/5/2024 2:30 PM",
                "3/13/2024 12:00 am",
            ],
            [*[datetime(2024, 3, 5, 14, 30)] * 3, datetime(2024, 3, 13)],
        ),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_spellings(read, cells, expected):
    values = read(table(cells))[0]["x"].to_list()
    assert values == expected
    assert list(map(type, values)) == list(map(type, expected))


@pytest.mark.parametrize(
    ("cells", "said", "options", "expected"),
    [
        (["12", "1,234"], "'1,234' .line 3.*decimal=point", {"decimal": "point"}, [12, 1234]),
        (["12", "1,234"], "decimal=comma", {"decimal": "comma"}, [12, 1.234]),
        (["1.5", "2,5"], "opposite ways", {"decimal": "comma"}, [1.5, 2.5]),
        (
            ["01/02/2024"],
            "line 2.*date_order=day_first",
            {"date_order": "day_first"},
            [date(2024, 2, 1)],
        ),
        (
            ["01/02/2024"],
            "date_order=month_first",
            {"date_order": "month_first"},
            [date(2024, 1, 2)],
        ),
        (
            ["1", "2", "ten"],
            "'ten' .line 4.*missing_values=ten",
            {"missing_values": ["ten"]},
            [1, 2, None],
        ),
        (["1", "2", "ten"], "number_columns", {"number_columns": ["x"]}, [1, 2, None]),
        (["1", "2", "ten"], "text_columns=x", {"text_columns": ["x"]}, ["1", "2", "ten"]),
        (
            [*range(30), *["?!"] * 40],
            "40 such cells",
            {"missing_values": ["?!"]},
            [*range(30), *[None] * 40],
        ),
        (["5%", "7"], "different units", {"number_columns": ["x"]}, [0.05, 7]),
        (["$5", "€7"], "different units", {"number_columns": ["x"]}, [5, 7]),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_an_ambiguous_column_names_the_option_that_settles_it(read, cells, said, options, expected):
    with pytest.raises(InputError, match=f"Column 'x' .*{said}"):
        read(table(cells))
    assert read(table(cells), **options)[0]["x"].to_list() == expected


def test_other_columns_settle_a_spelling_with_a_warning(read):
    frame, summary = read(table(["1.234", "12"], ";", y=["0,5", "1,5"]))
    assert frame["x"].to_list() == [1234, 12]
    assert [(w["code"], w["column"]) for w in summary.warnings] == [("spelling_assumed", "x")]
    with pytest.raises(InputError, match="decimal=comma"):
        read(table(["1.234", "12"], ";"))


def test_a_missing_value_code_matches_by_number(read):
    frame, _ = read(table(["-999.0", "-999", "1.5"]), missing_values=["-999"])
    assert frame["x"].to_list() == [None, None, 1.5]


def test_a_first_decimal_after_many_whole_numbers(read):
    frame, summary = read(table([*range(50_000), 0.5]))
    assert frame["x"].to_list() == [*range(50_000), 0.5]
    assert (summary.columns[1].minimum, summary.columns[1].maximum) == (0, 49_999)


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("7", "0.5", [7, 0.5]),
        ("7", "007", ["7", "007"]),
        ("7", " 007", ["7", "007"]),
        ("7", "1e3", [7, 1000]),
        ("7", "1" * 20, ["7", "1" * 20]),
        ("", "red", [None, "red"]),
        ("NA", "US", ["NA", "US"]),
        ("yes", "maybe", ["yes", "maybe"]),
        ("1.234", "0,5", [1234, 0.5]),
        ("01/02/2024", "01/13/2024", [date(2024, 1, 2), date(2024, 1, 13)]),
        ("2024-01-02", "2024-01-02 10:00", [datetime(2024, 1, 2), datetime(2024, 1, 2, 10)]),
    ],
)
def test_the_last_batch_can_change_how_the_first_is_read(
    read, small_batches, early, late, expected
):
    frame, _ = read(table([early] * 300 + [late]))
    assert frame["x"].to_list() == [expected[0]] * 300 + [expected[1]]


def test_decimal_commas_are_read_alike_in_every_batch(read, small_batches):
    cells = {"0,5": 0.5, "1.234": 1234, "1,234": 1.234, "-1.234,5": -1234.5, "7": 7, "NA": None}
    assert read(table([*cells] * 50, ";"))[0]["x"].to_list() == [*cells.values()] * 50
    with pytest.raises(InputError, match="opposite ways"):
        read(table([*cells] * 50 + ["2.5"], ";"))


@pytest.mark.parametrize(("separator", "half"), [(",", "0.5"), (";", "0,5"), (";", "0.5")])
def test_a_settled_number_column_still_notices_what_comes_late(
    read, small_batches, separator, half
):
    def ending(cell, **options):
        return read(table([half] * 300 + [cell] + [half] * 50, separator), **options)[0]["x"][300]

    assert ending("NA") is ending("nan") is ending(" ") is None
    assert ending(" 2 ") == ending("$2") == 2
    assert ending("1.234") == (1234 if "," in half else 1.234)
    assert ending("1,234") == (1.234 if "," in half else 1234)
    assert ending("2.50", text_columns=["x"]) == "2.50"
    for stray in ("oops", "2x", "1 2", "-x"):
        with pytest.raises(InputError, match=r"\(line 302\)"):
            ending(stray)


@pytest.mark.parametrize("lines", [["1"], ["1,2,3"], ["1", "1,2,3"], ["1,2,3", "1"], ["1", "1,2,"]])
def test_a_late_ragged_line_is_named(read, small_batches, lines):
    for before in (200, 203):
        with pytest.raises(InputError, match=f"Line {before + 4} has"):
            read("\n".join(["Title", "", "n,x", *["1,0.5"] * before, *lines, "2,0.5"]))


def test_a_late_stray_word_is_named_by_its_line(read, small_batches):
    lines = [
        "Title",
        "",
        "n,x",
        *(f"{n},1.5" for n in range(200)),
        "",
        " ",
        ",",
        "200,oops",
        "201,2",
    ]
    with pytest.raises(InputError, match=rf"'oops' \(line {lines.index('200,oops') + 1}\)"):
        read("\n".join(lines))


def test_only_the_last_row_is_a_total_wherever_a_batch_ends(read, small_batches):
    for at in range(4):
        cells = ["shop"] * at + ["Total"] + ["shop"] * 200
        lines = [f"{cell},1" for cell in (*cells, "Total")]
        assert read("\n".join(["x,n", *lines]))[0]["x"].to_list() == cells


def test_the_summary_adds_up_over_batches(read, small_batches):
    _, summary = read(table(["a", "b", ""] * 100, y=["1.5", "-inf", "-2"] * 100))
    n, x, y = summary.columns
    assert (n.values, n.minimum, n.maximum) == (None, 0, 299)
    assert (x.type, x.values, x.missing) == ("text", {"a": 100, "b": 100}, 100)
    assert (y.infinite, y.minimum, y.maximum) == (100, -2, 1.5)
