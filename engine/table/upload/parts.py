"""The files of one table, read as one run of batches. A lone file is a table of one part."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from urllib.parse import unquote

import polars as pl

from engine.core.errors import InputError, Notice
from engine.core.limits import Limits
from engine.table.columns import column_type, tidy
from engine.table.files.archives import Part, check_parts
from engine.table.files.formats import open_source
from engine.table.files.source import Source, check_size, no_rows
from engine.table.options import ReadOptions
from engine.table.upload import grid
from engine.table.wording import listed, quoted

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Parts:
    def __init__(self, parts: Sequence[Part], options: ReadOptions, limits: Limits | None) -> None:
        check_parts(len(parts))
        self.count, self._options, self._limits = len(parts), options, limits
        self._sources: list[tuple[str, Source]] = []
        for name, path in parts:
            with self._within(name):
                self._sources.append((name, open_source(path, options, limits)))
        if not self._sources:
            raise no_rows()
        # Every column so far, skipped ones too, and whether its name was made up.
        self.columns: dict[str, bool] = {}
        self.semicolons = any(source.semicolons for _, source in self._sources)
        self.options = {name for _, source in self._sources for name in source.options}
        self._starts: list[int] = []
        self._first: tuple[str, set[str]] | None = None
        self._types: dict[str, tuple[str, str]] = {}

    @property
    def notices(self) -> list[Notice]:
        """Each stands once, however many parts have it."""
        each = (notice for _, source in self._sources for notice in source.notices)
        return list({notice["message"]: notice for notice in each}.values())

    def locate(self, row: int) -> str:
        """Where the row at a position of the whole table stands, in words."""
        at = bisect_right(self._starts, row, hi=len(self._starts) - 1) - 1
        name, source = self._sources[at]
        return source.locate(row - self._starts[at]) + f" of {quoted(name)}" * (self.count > 1)

    def batches(self, notices: list[Notice]) -> Iterator[grid.Batch]:
        """Without clutter. It may be called again."""
        options, self._starts = self._options, [0]
        for name, source in self._sources:
            self._starts.append(self._starts[-1])
            batches = self._numbered(name, source)
            if source.header is not None:
                kept = zip(source.columns, source.header, strict=True)
                cells = [cell for column, cell in kept if column not in options.skip_columns]
                batches = grid.without_fillers(batches, cells, self.locate, notices)
                if not options.keep_totals:
                    batches = grid.without_totals(batches, notices)
            folders = {k: v for k, v in _folder_values(name).items() if k not in source.columns}
            self.columns |= dict.fromkeys(folders, False)
            given = [
                pl.lit(v, pl.String).alias(k)
                for k, v in folders.items()
                if k not in options.skip_columns
            ]
            for frame, rows in batches:
                yield frame.with_columns(given) if given else frame, rows
            if self._starts[-1] > self._starts[-2]:
                self._check_names(
                    name, {*source.columns, *folders}.difference(options.skip_columns)
                )

    def _numbered(self, name: str, source: Source) -> Iterator[grid.Batch]:
        """The last of the starts follows the rows read so far."""
        with self._within(name):
            for frame in source.batches():
                start, self._starts[-1] = self._starts[-1], self._starts[-1] + frame.height
                check_size(self._limits, self._starts[-1], frame.width)
                self.columns |= source.columns
                kept = [tidy(one) for one in frame if one.name not in self._options.skip_columns]
                if source.typed and self.count > 1:
                    self._check_types(name, kept)
                if kept and frame.height:
                    yield pl.DataFrame(kept), pl.int_range(start, self._starts[-1], eager=True)
        self.columns |= source.columns

    @contextmanager
    def _within(self, name: str) -> Iterator[None]:
        """Errors name the part. One without rows, as Spark writes them, is passed over."""
        try:
            yield
        except InputError as error:
            if self.count == 1 or error.code == "parts_disagree":
                raise
            if error.code != "empty_file":
                message = f"In the part {quoted(name)}: {error.message}"
                raise type(error)(error.code, message, **error.details | {"part": name}) from None

    def _check_names(self, part: str, names: set[str]) -> None:
        first, known = self._first = self._first or (part, names)
        if names != known:
            sides = ("lacks", known - names), ("also has", names - known)
            how = " and ".join(f"{verb} {listed(sorted(own))}" for verb, own in sides if own)
            raise _disagreement(
                f"Unlike {quoted(first)}, the part {quoted(part)} {how}.", part, names ^ known
            )

    def _check_types(self, part: str, columns: list[pl.Series]) -> None:
        settled = {*self._options.text_columns, *self._options.number_columns}
        for column in columns:
            if column.null_count() < len(column) and column.name not in settled:
                first, kind = self._types.setdefault(
                    column.name, (part, own := column_type(column))
                )
                if own != kind:
                    message = (
                        f"Column {quoted(column.name)} holds {kind} in {quoted(first)}, and "
                        f"{own} in the part {quoted(part)}."
                    )
                    raise _disagreement(message, part, {column.name})


def _disagreement(problem: str, part: str, columns: set[str]) -> InputError:
    remedy = "Give every part the same columns, or leave those out with `skip_columns`."
    return InputError("parts_disagree", f"{problem} {remedy}", part=part, columns=sorted(columns))


def _folder_values(name: str) -> dict[str, str | None]:
    """The columns that folders such as `week=5` stand for."""
    pairs = (
        map(unquote, step.split("=", 1))
        for step in PurePosixPath(name).parts[:-1]
        if "=" in step[1:]
    )
    return {key: None if value == _HIVE_NULL else value for key, value in pairs}
