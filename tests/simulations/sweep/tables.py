"""Covariates for the sweep: real tables, and simulated ones with the flaws of real ones."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

_PEOPLE = ["age", "education", "black", "hispanic", "married", "nodegree", "re74", "re75"]
# Each file's columns, or a slice of them.
_REAL = {
    "hillstrom.csv.gz": slice(8),
    "sipp1991.csv.gz": ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "nifa"],
    "card.csv.gz": slice(3, 31),
    "cps_controls.csv.gz": _PEOPLE,
    "schoolrct.csv.gz": slice(3, None),
    "starbucks.csv.gz": slice(3, None),
    "oj_large.csv.gz": ["brand", "week", "feat", "price", "AGE60", "EDUC", "ETHNIC", "SSTRDIST"],
    "actg175.txt.gz": slice(1, 16),
    "realcause_psid.csv.gz": _PEOPLE,
}
REAL = list(_REAL)
# Only the reserved problems use these.
RESERVED = REAL[-3:]
SIMULATED = ["normal", "skew", "counts", "rare flags", "gaps", "many labels", "wild values"]


@cache
def _read(name):
    path, columns = Path(os.environ["CATE_TEST_DATA"]) / name, _REAL[name]
    separator = " " if ".txt" in name else ","
    table = pl.read_csv(path, separator=separator, null_values="NA", infer_schema_length=None)
    return table[:, columns]


def covariates(kind, rows, rng):
    """A population as the user sees it, and as it really is."""
    if kind in _REAL:
        table = _read(kind)
        table = table[rng.integers(table.height, size=rows), rng.permutation(table.width).tolist()]
        return table, table
    width = int(rng.choice([4, 8, 16, 30], p=[0.25, 0.4, 0.25, 0.1]))
    x, tie = rng.normal(size=(width, rows)), rng.uniform(0, 0.6)
    for k in range(1, width):
        x[k] = tie * x[k - 1] + np.sqrt(1 - tie**2) * x[k]
    columns = {f"x{k}": values for k, values in enumerate(x)}
    flawed = list(columns)[::2]
    for name in flawed:
        if kind == "skew":
            columns[name] = np.exp(rng.uniform(0.7, 2) * columns[name])
        elif kind == "counts":
            columns[name] = rng.poisson(np.exp(rng.uniform(-1, 1) + 1.3 * columns[name]))
        elif kind == "gaps":
            lost = columns[name] * rng.random() + rng.normal(size=rows) > rng.uniform(0.5, 2)
            columns[name] = np.where(lost, np.nan, columns[name])
    if kind == "rare flags":
        for k in range(10):
            columns[f"flag{k}"] = 1 * (rng.random(rows) < 10 ** rng.uniform(-3.7, -1.7))
    if kind == "many labels":
        sizes = np.arange(1, int(10 ** rng.uniform(1.3, 3.5))) ** -0.8
        labels = rng.choice(len(sizes), rows, p=sizes / sizes.sum())
        columns = {"label": np.char.add("v", labels.astype(str))} | columns
    truth = pl.DataFrame(columns).fill_nan(None)
    for name in flawed if kind == "wild values" else ():
        wild = rng.choice([-999, 999, 999_999])
        columns[name] = np.where(rng.random(rows) < 0.001, wild, columns[name])
    return pl.DataFrame(columns).fill_nan(None), truth


def drivers(table, rng):
    """(rows, columns): each column as a number of about unit spread, for the truth to be built on.

    A number acts through its value or through its rank, and a label through a random shift.
    """
    found = []
    for column in table:
        if column.dtype == pl.String:
            codes = column.rank("dense").to_numpy()
            found.append(rng.normal(size=codes.max() + 1)[codes])
            continue
        values = (column.rank() if rng.random() < 0.5 else column).cast(float)
        values = (values - values.mean()) / (values.std() or 1)
        found.append(values.fill_null(rng.normal(0, 0.5)).to_numpy().clip(-4, 4))
    return np.column_stack(found)
