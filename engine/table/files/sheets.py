"""One sheet of an Excel or OpenDocument workbook."""

import re
import zipfile
from itertools import islice
from pathlib import Path

import fastexcel
import polars as pl

from engine.core.errors import InputError, LimitError, Notice, notice
from engine.core.limits import Limits
from engine.table.files.header import HEAD_ROWS, OPTIONS, Line, find_header
from engine.table.files.pieces import BLOCK
from engine.table.files.source import Source, check_size, name_columns, no_rows, unreadable_file
from engine.table.options import ReadOptions
from engine.table.spelling import GROUPED, LABEL_GAPS
from engine.table.wording import brief, listed, quoted

# How a number cell comes out as text. Text cells such as 007 and 12.500 differ from it.
_NUMBER_CELL = r"^-?(?:0|[1-9]\d*)(?:\.\d*[1-9])?$"
_SHEET = r"xl/worksheets/[^/]+\.xml"
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^<>/]*>')
# The parser allocates the whole rectangle that a sheet's cells span, filled or not.
_SPARE_CELLS = 5_000_000


def open_workbook(path: Path, options: ReadOptions, limits: Limits | None) -> Source:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_size(limits, size=sum(member.file_size for member in archive.infolist()))
            for member in archive.infolist():
                if re.fullmatch(_SHEET, member.filename) and not member.flag_bits & 1:
                    _check_area(archive, member)
    try:
        book = fastexcel.read_excel(path.read_bytes())
        name, text, notices = _choose_sheet(book, options.sheet)
        check_size(limits, columns=text.width)
        # As text a number keeps only nine decimals, so the numbers are read again.
        numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        cause = f"it is a damaged or locked workbook, or none ({brief(error)})"
        raise unreadable_file(cause) from error
    lines = (
        Line(number, [(cell or "").strip() for cell in cells])
        for number, cells in enumerate(text.iter_rows(), 1)
    )
    filled = (line for line in islice(lines, options.skip_rows, None) if any(line.cells))
    header = find_header(list(islice(filled, HEAD_ROWS)), options)
    columns = name_columns(header.names, options)
    text, numbers = text[header.lines :], numbers[header.lines :]
    grouped = _grouped_text(book, name, header.lines, text)
    frame = pl.DataFrame(
        {
            column: text[:, at] if at in grouped else _cells(text[:, at], numbers[:, at])
            for at, column in enumerate(columns)
        }
    )
    return Source(
        lambda: iter([frame]),
        columns,
        lambda row: f"row {header.lines + row + 1}",
        header.names,
        options=(*OPTIONS, "sheet"),
        notices=notices + header.notices,
    )


def _choose_sheet(
    book: fastexcel.ExcelReader, wanted: str | None
) -> tuple[str, pl.DataFrame, list[Notice]]:
    names = book.sheet_names
    if wanted is not None and wanted not in names:
        message = (
            f"The workbook has no sheet {quoted(wanted)}. Set `sheet` to one of {listed(names)}."
        )
        raise InputError("unknown_sheet", message, option="sheet")
    sheets = (
        book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        for name in (names if wanted is None else [wanted])
    )
    offered = (sheet for sheet in sheets if sheet.width and (wanted or sheet.visible == "visible"))
    sheet = max(offered, key=lambda sheet: sheet.width * sheet.height, default=None)
    if sheet is None:
        raise no_rows()
    message = f"Read {quoted(sheet.name)}, the largest of {listed(names)}. `sheet` chooses another."
    guessed = wanted is None and len(names) > 1
    return sheet.name, sheet.to_polars(), [notice("sheet", message, option="sheet")] * guessed


def _grouped_text(
    book: fastexcel.ExcelReader, name: str, skip: int, body: pl.DataFrame
) -> set[int]:
    """The columns of text cells such as 1.234, which only their stored type tells from numbers."""
    doubtful = set()
    for position, column in enumerate(body):
        dotted = column.filter(column.str.contains(".", literal=True))
        if len(dotted) and dotted.str.contains(GROUPED["point"]).all():
            doubtful.add(position)
    if not doubtful:
        return doubtful
    sheet = book.load_sheet(name, header_row=None, skip_rows=skip, schema_sample_rows=None)
    return doubtful & {info.index for info in sheet.available_columns() if info.dtype == "string"}


def _cells(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """A column as numbers if all its cells are, and else as text with every digit."""
    is_number = text.str.contains(_NUMBER_CELL).fill_null(False) & numbers.is_not_null()
    # A float cannot hold a long id, which is why a sheet keeps one as text.
    is_number &= (numbers.abs() < 2**53) | (text.str.len_bytes() > 40)
    if is_number.any() and (is_number | text.is_in(LABEL_GAPS)).all():
        numbers = numbers.fill_nan(None)
        whole = numbers.cast(pl.Int64, strict=False)
        return whole if whole.eq_missing(numbers).all() else numbers
    rounded = is_number & (text.cast(pl.Float64, strict=False) != numbers)
    return numbers.cast(pl.String).zip_with(rounded.fill_null(False), text)


def _check_area(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    letters, rows = {b"A"}, 1
    with archive.open(member) as sheet:
        while block := sheet.read(BLOCK):
            if cells := _FILLED_CELL.findall(block):
                letters.update(letter for letter, _ in cells)
                rows = max(rows, *map(int, {row for _, row in cells}))
    last = max(letters, key=lambda name: (len(name), name))
    columns = sum((letter - 64) * 26**n for n, letter in enumerate(reversed(last)))
    # A filled cell takes over ten bytes, so this allows a sheet that is 90% empty.
    if rows * columns > _SPARE_CELLS + member.file_size:
        raise LimitError(
            "sheet_too_large",
            f"A sheet reaches as far as {last.decode()}{rows} but is nearly empty. Delete the "
            "stray cells outside the table, or save it as CSV.",
        )
