"""One small table, in every form that must read as the same."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import date

import polars as pl
import xlsxwriter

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
