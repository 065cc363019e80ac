"""Effects, decisions or prices for a whole Parquet file, a batch at a time, into Parquet or CSV."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from pydantic import Field

from engine.core.arrays import Floats, Ints
from engine.core.errors import InputError, Notice, notice
from engine.core.run import Run
from engine.core.sampling import LEVEL, Json, Level
from engine.decisions.policy import Explore, Policy
from engine.decisions.prices import terms
from engine.decisions.prices.best import CHANGES, best_prices, check_pricing
from engine.decisions.prices.market import MAX_TRIALS
from engine.decisions.prices.request import Pricing
from engine.decisions.prices.response import Response
from engine.model.model import Model
from engine.spec.spec import Part
from engine.table.hashing import Hashes, hash_ids, scramble
from engine.table.wording import LISTED_ROWS, listed, unknown_column

_Found = tuple[dict[str, Any], list[Notice]]
STATISTICS = ("estimate", "std_error", "lower", "upper")
_BY_PRICE = ("price", "lower", "upper", "at_bound", "extrapolated")
_CELLS = 1_000_000
_ROWS = 65_536
# A spreadsheet runs a cell that starts with one of these, unless it is a plain number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


class ScoreOptions(Part):
    format: Literal["parquet", "csv"] = "parquet"
    id_column: str | None = Field(
        None, description="Copied into the file. Left out: the model's, if the dataset has it."
    )
    keep: list[str] = Field([], description="Further columns to copy.")
    level: Level = LEVEL
    intervals: bool = Field(True, description="False is faster. Decisions have none.")
    explore: Explore = 0.0
    seed: int = Field(0, ge=0, lt=2**63, description="Another seed gives other draws.")
    prices: Pricing | None = Field(
        None, description="For a price list: the options of `prices`, with the dataset's columns."
    )

    def settled(self, model: Model, policy: Policy | None, present: list[str]) -> "ScoreOptions":
        """Checked against the dataset's columns, and with the id column filled in."""
        if self.explore and policy is None:
            raise InputError("unused_option", "`explore` applies only to a `policy`.")
        if self.prices and policy:
            raise InputError("unused_option", "Give either `prices` or a `policy`.")
        id_column = self.id_column
        if id_column is None and model.spec.id_column in present:
            id_column = model.spec.id_column
        options = self.model_copy(update={"id_column": id_column})
        for name in options.needed(model):
            if name not in present:
                raise unknown_column(name, present)
        written = _decision_names(policy) if policy else _effect_names(model)
        if self.prices:
            check_pricing(model, self.prices)
            written = _price_names(model, self.prices)
        if taken := set(options.copied) & {*written, *(["row"] if id_column is None else [])}:
            message = f"The file needs the name {listed(taken)} for a column of its own."
            raise InputError("name_taken", f"{message} Rename it, or do not copy it.")
        return options

    def needed(self, model: Model) -> list[str]:
        priced = self.prices.column_names() if self.prices else []
        return list(dict.fromkeys(model.schema.names + self.copied + priced))

    @property
    def copied(self) -> list[str]:
        identity = [] if self.id_column is None else [self.id_column]
        return list(dict.fromkeys(identity + self.keep))


def _effect_names(model: Model) -> list[str]:
    return [
        ":".join(map(str, (statistic, *effect.values())))
        for effect in model.effects
        for statistic in STATISTICS
    ]


def _decision_names(policy: Policy) -> list[str]:
    return ["arm", "net_gain", *(f"probability:{arm}" for arm in policy.arms)]


def _price_names(model: Model, pricing: Pricing) -> list[str]:
    names = terms.treatments(model)
    each = ["current_price"] * (pricing.current_price is not None) + list(_BY_PRICE)
    return [f"{k}:{name}" if names[1:] else k for name in names for k in each] + list(CHANGES)


def score_file(
    source: Path, target: Path, model: Model, policy: Policy | None, options: ScoreOptions, run: Run
) -> Json:
    """Rows keep their order. Without an id column they are numbered from 0."""
    warnings, done = _Warnings(), 0
    with ExitStack() as stack:
        file = stack.enter_context(pq.ParquetFile(source, pre_buffer=False))
        write = _writer(target, options.format, stack, warnings)
        for frame in _batches(file, model, options):
            numbers = np.arange(done, done + frame.height)
            try:
                features, notices = model.schema.encode_frame(frame)
                if policy:
                    keys = _keys(frame, numbers, policy, options)
                    found, more = _decisions(
                        features, model, policy, options.explore, keys, run.threads
                    )
                elif options.prices:
                    rows = Response.of(model, features, options.level, run.threads)
                    found, more = _prices(frame, rows, options.prices)
                else:
                    found, more = _effects(features, model, options, run.threads)
            except InputError as error:
                offset = f" Rows are counted from row {done:,} of the dataset." if done else ""
                raise InputError(error.code, error.message + offset) from None
            columns: dict[str, Any] = {"row": numbers} if options.id_column is None else {}
            columns |= {name: frame[name] for name in options.copied}
            columns |= {name: cells for name, cells in found.items() if cells is not None}
            warnings.add(notices + more, done)
            write(pl.DataFrame(columns, nan_to_null=True))
            done += frame.height
            run.report(done / file.metadata.num_rows)
    return {"rows": done, "columns": list(columns), "warnings": warnings.merged()}


def _effects(features: Floats, model: Model, options: ScoreOptions, threads: int) -> _Found:
    prediction = model.predict(features, options.level, options.intervals, threads)
    arrays = [getattr(prediction, statistic) for statistic in STATISTICS]
    cells = [a if a is None else a[k] for k in range(len(model.effects)) for a in arrays]
    return dict(zip(_effect_names(model), cells, strict=True)), prediction.warnings


def _decisions(
    features: Floats,
    model: Model,
    policy: Policy,
    explore: float,
    keys: Hashes | None,
    threads: int,
) -> _Found:
    prediction = model.predict(features, intervals=False, threads=threads)
    made = policy.decide(features, prediction.supported, None, explore, keys)
    cells = [pl.Series(policy.arms).gather(made.arm), made.net_gain, *made.probabilities]
    return dict(
        zip(_decision_names(policy), cells, strict=True)
    ), made.warnings + prediction.warnings


def _prices(frame: pl.DataFrame, rows: Response, pricing: Pricing) -> _Found:
    given = {
        name: terms.number_reader(name).read_column(frame[name]) for name in pricing.column_names()
    }
    found, own = best_prices(rows, pricing, given), terms.Terms(rows, given)
    found["current_price"] = own.named(own.read(pricing.current_price, "current_price"))
    columns = {}
    for name in _price_names(rows.model, pricing):
        key, _, treatment = name.partition(":")
        columns[name] = found[key][treatment] if isinstance(found[key], dict) else found[key]
    return columns, rows.warnings + found["warnings"]


def _keys(
    frame: pl.DataFrame, numbers: Ints, policy: Policy, options: ScoreOptions
) -> Hashes | None:
    """A row's draw follows from its id, or else its number, unless its features settle it."""
    if not options.explore and (policy.distinct_rows or not policy.cutoff.lottery):
        return None
    keys = scramble(numbers.astype(np.uint64))
    if options.id_column is not None:
        ids = frame[options.id_column]
        keys = np.where(ids.is_null().to_numpy(), keys, hash_ids(ids))
    return keys ^ np.uint64(options.seed)


def _batches(file: pq.ParquetFile, model: Model, options: ScoreOptions) -> Iterator[pl.DataFrame]:
    # Some column must be read to learn how many rows a batch has.
    names = options.needed(model) or file.schema_arrow.names[:1]
    size = max(1, min(_ROWS, model.max_rows or _ROWS, _CELLS // (len(names) + len(model.effects))))
    if options.prices:
        size = min(size, MAX_TRIALS // check_pricing(model, options.prices))
    for group in range(file.num_row_groups):
        for batch in file.iter_batches(size, [group], names, use_threads=False):
            yield pl.DataFrame(batch)


def _writer(
    target: Path, kind: str, stack: ExitStack, warnings: "_Warnings"
) -> Callable[[pl.DataFrame], None]:
    out = stack.enter_context(open(target, "wb"))  # noqa: SIM115
    parquet: list[pq.ParquetWriter] = []

    def write_parquet(frame: pl.DataFrame) -> None:
        table = frame.to_arrow()
        if not parquet:
            texts = [name for name, dtype in frame.schema.items() if dtype == pl.String]
            writer = pq.ParquetWriter(out, table.schema, use_dictionary=texts, compression="snappy")
            parquet.append(stack.enter_context(writer))
        parquet[0].write_table(table)

    def write_csv(frame: pl.DataFrame) -> None:
        names = _as_text(pl.Series(frame.columns))
        columns = [_as_text(column) if column.dtype == pl.String else column for column in frame]
        if not all(safe.equals(column) for safe, column in zip(columns, frame, strict=True)):
            message = (
                "Some text starts with =, +, - or @, and has an apostrophe put before it so that "
                "a spreadsheet will not run it. Parquet keeps it unchanged."
            )
            warnings.add([notice("text_escaped", message)], 0)
        safe = pl.DataFrame(dict(zip(names, columns, strict=True)))
        safe.write_csv(out, include_header=not out.tell())

    return write_csv if kind == "csv" else write_parquet


def _as_text(cells: pl.Series) -> pl.Series:
    risky = (cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)).fill_null(False)
    return ("'" + cells).zip_with(risky, cells).rename(cells.name) if risky.any() else cells


class _Warnings:
    """One warning for each code and column, with rows counted over the whole file."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str | None], Notice] = {}

    def add(self, notices: list[Notice], offset: int) -> None:
        for new in notices:
            key = new["code"], new.get("column")
            if "rows" not in new:
                self._found.setdefault(key, new)
                continue
            known = self._found.setdefault(key, new | {"rows": [], "count": 0})
            known["rows"] = (known["rows"] + [row + offset for row in new["rows"]])[:LISTED_ROWS]
            known["count"] += new["count"]
            if offset:
                where = f" in column {listed([key[1]])}" if key[1] else ""
                what = new["code"].replace("_", " ").capitalize()
                known["message"] = f"{what}{where}: {known['count']:,} rows. `rows` has the first."

    def merged(self) -> list[Notice]:
        return list(self._found.values())
