"""Seeded properties of the reader: what is written comes back, and nothing makes it crash."""

import contextlib
import csv
import io
import json
import os
from collections import Counter

import polars as pl
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from engine.core.errors import InputError
from engine.table.columns import as_numbers
from engine.table.distinct import distinct_values
from engine.table.labels import count_labels, label_text
from engine.table.spelling import Spelling
from tests.engine.limits import SmallLimits
from tests.engine.table.samples import SAME

seeded = settings(
    max_examples=int(os.environ.get("CATE_TEST_EXAMPLES", 25)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
words = st.text("abzé€ ,;|\"'\n\t", max_size=8).map(lambda text: f"w{text}q")
KINDS = [
    st.integers(-(2**62), 2**62),
    st.floats(-1e12, 1e12),
    st.booleans(),
    st.dates(),
    words,
]


@st.composite
def tables(draw):
    rows = draw(st.integers(2, 12))
    columns = {"id": list(range(10, 10 + rows))}
    for number, kind in enumerate(draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=5))):
        columns[f"c{number}"] = draw(st.lists(kind | st.none(), min_size=rows, max_size=rows))
    return columns


@seeded
@given(
    tables(),
    st.sampled_from([(",", "point"), (";", "comma"), ("\t", "point"), ("\t", "comma")]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "NA", "NULL"]),
    st.sampled_from(["", "Report\n\n"]),
)
def test_a_saved_table_comes_back(read, columns, dialect, line_end, encoding, gap, title):
    separator, decimal = dialect

    def spell(value):
        if isinstance(value, float) and decimal == "comma":
            return repr(value).replace(".", ",")
        return gap if value is None else value

    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end)
    writer.writerows([columns, *(map(spell, row) for row in zip(*columns.values(), strict=True))])
    frame, _ = read((title + text.getvalue()).encode(encoding), decimal=decimal)
    assert frame.to_dict(as_series=False) == columns


@seeded
@given(tables(), st.booleans())
def test_json_comes_back(read, columns, lines):
    rows = zip(*columns.values(), strict=True)
    records = [json.dumps(dict(zip(columns, row, strict=True)), default=str) for row in rows]
    frame, _ = read("\n".join(records) if lines else json.dumps(columns, default=str))
    assert frame.to_dict(as_series=False) == columns


@seeded
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "${}", "{} €", "USD {}"]),
)
def test_uploads_and_predictions_read_money_alike(read, cents, marks, form):
    spelt = [form.format(f"{n / 100:,.2f}".translate(str.maketrans(",.", marks))) for n in cents]
    frame, summary = read(json.dumps({"x": spelt}))
    assert frame["x"].to_list() == [n / 100 for n in cents]
    spelling = summary.columns[0].spelling or Spelling()
    assert as_numbers(pl.Series(spelt), "number", spelling).tolist() == frame["x"].to_list()


@seeded
@given(st.sampled_from([*KINDS, st.sampled_from([0.0, -0.0, 1.0])]), st.data())
def test_distinct_values_are_sorted_and_give_back_the_column(kind, data):
    cells = [data.draw(kind), *data.draw(st.lists(kind | st.none(), max_size=6))]
    column = pl.concat([pl.Series(cells), pl.Series(cells).reverse()], rechunk=False)
    values, places = distinct_values(column)
    assert values.to_list() == [None] * (None in cells) + sorted(set(cells) - {None})
    assert values.gather(places).to_list() == column.to_list()
    assert count_labels(column) == Counter(label_text(v) for v in column.drop_nulls())


PIECES = [*'a1,;\t "\n\r.-%$[]{}:\0é', "NA", "yes", "007", "1,234", "01/02/2024", "\n1,2", "Total"]


@seeded
@given(
    st.lists(st.sampled_from(PIECES), max_size=30).map("".join),
    st.fixed_dictionaries(
        {},
        optional={
            "header": st.booleans(),
            "ragged": st.sampled_from(["skip", "pad"]),
            "skip_rows": st.integers(0, 2),
            "quotes": st.booleans(),
            "duplicates": st.just("rename"),
            "separator": st.sampled_from(["comma", "spaces"]),
        },
    ),
)
def test_any_text_is_read_or_refused(read, text, options):
    with contextlib.suppress(InputError):
        assert read(text, SmallLimits(), **options)[0].height > 0


@seeded
@given(st.sampled_from(list(SAME)), st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused(read, name, share, length, junk):
    content = SAME[name].encode() if isinstance(SAME[name], str) else SAME[name]
    at = int(share * len(content))
    with contextlib.suppress(InputError):
        assert read(content[:at] + junk + content[at + length :], SmallLimits())[0].height > 0
