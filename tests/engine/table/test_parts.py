"""Tables in several parts, in a zip or a tar."""

import gzip
import io
import tarfile
import zipfile

import polars as pl
import pytest

from engine.core.errors import InputError, LimitError
from tests.engine.limits import SmallLimits

TABLE = pl.DataFrame({"id": range(12), "x": [k / 2 for k in range(12)], "kind": list("abc") * 4})


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: tarred(files, "w:gz")])
@pytest.mark.parametrize(
    "write",
    [
        parquet,
        lambda part: part.write_csv().encode(),
        lambda part: gzip.compress(part.write_ndjson().encode()),
    ],
)
def test_parts_give_the_whole_table_in_the_order_of_their_numbers(read, pack, write):
    files = {
        f"./out/part-{k}": write(TABLE[k] if k % 2 else TABLE[k].select("id", "kind", "x"))
        for k in range(11, 0, -1)
    }
    files |= {
        "./out/part-0": write(TABLE[0]),
        "./out/part-12": write(TABLE[:0]),
        "./out/part-13": b"",
    }
    frame, summary = read(
        pack(files | {"./out/_SUCCESS": b"", "./out/.part-0.crc": b"\0\1", "__MACOSX/x": b"?"})
    )
    assert frame.equals(TABLE) and summary.parts == 14 and not summary.warnings


def test_folders_named_for_a_value_become_columns(read):
    names = "week=5/region=North%2FEast/a", "week=10/region=__HIVE_DEFAULT_PARTITION__/a"
    frame, _ = read(zipped({name: parquet(TABLE[:1]) for name in names}))
    assert frame["week", "region"].rows() == [(5, "North/East"), (10, None)]


def test_each_part_loses_its_own_clutter_and_types_go_by_all(read):
    files = {
        "a": "Report\n\nid,x\n1,2\n2,3\nTotal,5\n",
        "b": "x;id\n2,5;3\n;\n",
        "c": parquet(pl.DataFrame({"id": [4], "x": [None]})),
    }
    assert read(zipped(files))[0].rows() == [(1, 2), (2, 3), (3, 2.5), (4, None)]


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        (
            {"b": parquet(TABLE.rename({"x": "X"}))},
            "parts_disagree",
            "Unlike 'a', the part 'b' lacks 'x' and also has 'X'",
        ),
        (
            {"b": parquet(TABLE.with_columns(x="kind"))},
            "parts_disagree",
            "'x' holds number in 'a', and text in the part 'b'",
        ),
        ({"week=1/b": parquet(TABLE)}, "parts_disagree", "also has 'week'"),
        ({"b": parquet(TABLE)[:-20]}, "unreadable_file", "In the part 'b'"),
        ({"b": b"id,x,kind\n1,2,a\n1,oops,a\n"}, "stray_value", "line 3 of 'b'"),
        ({"b": "/nowhere"}, "unreadable_file", "'b' in its archive is a link"),
        ({"_delta_log/0.json": b"{}"}, "versioned_table", "deleted rows"),
    ],
)
def test_a_part_at_fault_is_named(read, files, code, words):
    with pytest.raises(InputError) as refusal:
        read(tarred({"a": parquet(TABLE)} | files))
    assert refusal.value.code == code and words in refusal.value.message


def test_a_column_that_only_some_parts_have_can_be_skipped(read):
    files = {"a": parquet(TABLE.drop("x")), "b": parquet(TABLE)}
    assert read(zipped(files), skip_columns=["x"])[0].shape == (24, 2)


def test_no_row_of_a_tar_goes_missing(read):
    whole = tarred(dict.fromkeys("ab", b"x\n" + b"1\n" * 255))
    assert read(whole + tarred({"c": b"x\n2\n"}))[0].height == 511
    for end in (1024, 1100, 1700):
        with pytest.raises(InputError, match="cut short"):
            read(whole[:end])


def test_limits_hold_for_all_parts_together(read):
    archive = zipped({name: gzip.compress(b"x\n" + b"1\n" * 500) for name in "abc"})
    for limit in ({"max_rows": 1200}, {"max_unpacked_bytes": 2500}):
        with pytest.raises(LimitError):
            read(archive, SmallLimits(**limit))
