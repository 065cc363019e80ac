"""JSON records, JSON Lines and JSON columns, from the events of ijson's parser."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import chain, islice, zip_longest
from typing import IO, Any

import ijson
import polars as pl

from engine.core.errors import InputError, LimitError
from engine.core.limits import Limits
from engine.table.columns import unsupported_column
from engine.table.files.encoding import Text
from engine.table.files.source import Source, check_size, name_columns
from engine.table.options import ReadOptions
from engine.table.wording import quoted

_BATCH_CELLS = 2**19
# The events of a block come all at once, and are quickest while they fit the cache.
_BLOCK = 2**14
_DEEPEST = 200
_MEMBERS = ("rows", "data", "columns")

# Keys, and the cells of each.
Table = tuple[list[str], list[Sequence[Any]]]


def open_json(text: Text, options: ReadOptions, limits: Limits | None) -> Source:
    def batches() -> Iterator[pl.DataFrame]:
        try:
            with text.open() as file:
                events = ijson.basic_parse(ijson.from_iter(_strict(file)), multiple_values=True)
                for keys, columns in _Reader(events, options, limits).tables():
                    source.columns = name_columns(keys, options)
                    named = zip(source.columns, columns, strict=True)
                    yield pl.DataFrame([_series(name, cells, options) for name, cells in named])
        except ijson.JSONError as error:
            # It quotes the text nearby, as bytes where that starts inside a character.
            said = error.args[0]
            said = said.decode(errors="ignore") if isinstance(said, bytes) else said
            raise _invalid(" ".join(said.partition("(right here)")[0].split())) from None
        except (SystemError, InvalidOperation):
            raise _invalid("a number has too many digits") from None

    source = Source(batches, {}, lambda row: f"record {row + 1}")
    return source


def _strict(file: IO[str]) -> Iterator[bytes]:
    """The text as strict JSON, which lacks the NaN and Infinity that Python writes."""
    rest, in_text = "", False
    while more := file.read(_BLOCK):
        # What may be the start of an escape or of those words waits for the next block.
        block = (rest + more).rstrip("\\NaInfity")
        rest = (rest + more)[len(block) :]
        # With these spelt otherwise, every quote opens or closes a text.
        if "\\" in block:
            block = block.replace("\\\\", r"\u005c").replace('\\"', r"\u0022")
        if "NaN" in block or "Infinity" in block:
            parts = block.split('"')
            outside = '"'.join(parts[in_text::2]).replace("NaN", "null")
            parts[in_text::2] = outside.replace("Infinity", "1e999").split('"')
            block = '"'.join(parts)
        in_text ^= block.count('"') % 2 == 1
        if block:
            yield block.encode()
    yield rest.encode()


class _Reader:
    def __init__(
        self, events: Iterator[tuple[str, Any]], options: ReadOptions, limits: Limits | None
    ) -> None:
        self.events, self.options, self.limits = events, options, limits
        self.deepest = limits.max_json_depth if limits else _DEEPEST

    def tables(self) -> Iterator[Table]:
        """Keys and their columns, a batch of rows at a time."""
        if next(self.events)[0] == "start_map":
            yield from self._object()
        else:
            yield from self._records(self._items(1))
        if next(self.events, None):
            raise _invalid("more follows the end of the table")

    def _object(self) -> Iterator[Table]:
        """The first of several lines, a set of columns, or a wrapper with records in it."""
        members: dict[str, Any] = {}
        listing = None
        for _, key in iter(self.events.__next__, ("end_map", None)):
            if key in members:
                raise _repeated(key)
            event, value = next(self.events)
            if event != "start_array":
                members[key] = self._value(event, value, 1)
                continue
            items = self._items(2)
            members[key] = first = [*islice(items, 1)]
            if _kinds(first) != {dict} or key in self.options.skip_columns:
                first += items
            elif listing is None:
                listing = key
                yield from self._records(chain(first, items))
            else:
                raise _not_a_table("it holds several lists of records")
        later = (self._value(event, value, 0) for event, value in self.events)
        second = [*islice(later, 1)]
        if listing is None and (second or not _kinds(members.values()) & {list, dict}):
            yield from self._records(chain([members], second, later))
        elif listing is None:
            yield self._columns(members)
        elif second or (listing != "data" and isinstance(members.get("data") or None, list)):
            # The records were no table, but one cell of a line or a note on the columns.
            raise unsupported_column(listing)

    def _items(self, depth: int) -> Iterator[Any]:
        """The values of the array that has just opened, inside `depth` arrays and objects."""
        for event, value in iter(self.events.__next__, ("end_array", None)):
            yield self._value(event, value, depth)

    def _value(self, event: str, value: Any, depth: int) -> Any:
        if value is not None or event == "null":
            return value
        if depth >= self.deepest:
            message = f"The JSON is nested past the limit of {self.deepest} levels. Flatten it."
            raise LimitError("json_too_deep", message, limit=self.deepest)
        if event == "start_array":
            return list(self._items(depth + 1))
        members, events = {}, self.events
        for _, key in events:
            if key is None:
                break
            if key in members:
                raise _repeated(key)
            event, value = next(events)
            members[key] = self._value(event, value, depth + 1) if value is None else value
        return members

    def _records(self, records: Iterator[Any]) -> Iterator[Table]:
        keys: dict[str, Any] = {}
        batch: list[tuple[Any, ...]] = []
        for position, record in enumerate(records, 1):
            if not isinstance(record, dict):
                raise _not_a_table(f"record {position} is not an object")
            keys |= record
            batch.append(tuple(map(record.get, keys)))
            if len(batch) * (len(keys) + 1) >= _BATCH_CELLS:
                check_size(self.limits, position, len(keys))
                yield [*keys], [*zip_longest(*batch)]
                batch = []
        if batch:
            yield [*keys], [*zip_longest(*batch)]

    def _columns(self, members: dict[str, Any]) -> Table:
        names, rows = members.get("columns"), members.get("data")
        # Names and rows apart, as pandas writes them with `orient="split"`.
        if isinstance(names, list) and isinstance(rows, list):
            for position, row in enumerate(rows, 1):
                if not isinstance(row, list) or len(row) != len(names):
                    raise _not_a_table(f"row {position} of `data` does not match `columns`")
            keys = ["" if name is None else str(name) for name in names]
            return keys, [[row[at] for row in rows] for at in range(len(names))]
        for inner in map(members.get, _MEMBERS):
            if isinstance(inner, dict) and _kinds(inner.values()) == {list}:
                members = inner
        check_size(self.limits, columns=len(members))
        # pandas writes each column as an object keyed by the row index.
        index = next((cells for cells in members.values() if isinstance(cells, dict)), {})
        columns: list[Sequence[Any]] = []
        for key, cells in members.items():
            if isinstance(cells, dict) and cells.keys() == index.keys():
                cells = [cells[row] for row in index]
            if not isinstance(cells, list) or (columns and len(cells) != len(columns[0])):
                raise _not_a_table(f"{quoted(key)} is not a column with a value for each row")
            columns.append(cells)
        return [*members], columns


def _series(name: str, cells: Sequence[Any], options: ReadOptions) -> pl.Series:
    kinds = _kinds(cells) - {type(None)}
    if name in options.skip_columns:
        return pl.Series(name).clear(len(cells))
    if kinds & {list, dict}:
        raise unsupported_column(name)
    # Whole numbers too long for a number column are ids, and so text.
    with suppress(OverflowError, TypeError):
        if kinds in ({int}, {bool}, {str}, set()):
            return pl.Series(name, cells, pl.Int64 if kinds == {int} else None)
    if kinds - {int} == {Decimal}:
        digits = [None if cell is None else str(cell) for cell in cells]
        return pl.Series(name, digits).cast(pl.Float64)
    texts = [c if c is None or isinstance(c, str) else json.dumps(c, default=float) for c in cells]
    return pl.Series(name, texts, pl.String)


def _kinds(values: Iterable[Any]) -> set[type]:
    return set(map(type, values))


def _invalid(cause: str) -> InputError:
    message = f"The file is not valid JSON ({cause}). Correct it, or export it again."
    return InputError("invalid_json", message)


def _repeated(key: str) -> InputError:
    message = f"A JSON object has the key {quoted(key)} twice. Rename or remove one."
    return InputError("duplicate_column", message, column=key)


def _not_a_table(cause: str) -> InputError:
    forms = 'records, [{"x": 1}, {"x": 2}], or columns, {"x": [1, 2]}'
    return InputError("not_a_table", f"The JSON is not a table: {cause}. Send {forms}.")
