"""64-bit hashes of rows and ids that are the same in every process and release."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from engine.core.arrays import Array, Floats
from engine.core.errors import InputError
from engine.table.columns import tidy
from engine.table.wording import quoted

Hashes = NDArray[np.uint64]
_BASE = np.uint64(0x9E3779B97F4A7C15)
_CHUNK = 1 << 14
_END = 128


def scramble(values: Hashes) -> Hashes:
    """The SplitMix64 finaliser: every bit of the input moves every bit of the output."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def _multipliers(count: int) -> Hashes:
    return scramble(np.arange(1, count + 1, dtype=np.uint64) * _BASE) | np.uint64(1)


def hash_rows(*blocks: Floats) -> Hashes:
    """Of (rows, columns) blocks side by side, in single precision: a trip through a text file or
    a spreadsheet changes a number's last digits."""
    hashes = np.empty(len(blocks[0]), np.uint64)
    multipliers = _multipliers(sum(block.shape[1] for block in blocks))
    for start in range(0, len(hashes), _CHUNK):
        rows = slice(start, start + _CHUNK)
        with np.errstate(over="ignore"):
            # Adding 0 turns −0 into 0.
            values = np.hstack([block[rows] for block in blocks], dtype=np.float32) + np.float32(0)
        values[np.isnan(values)] = np.nan
        hashes[rows] = scramble(values.view(np.uint32).astype(np.uint64) @ multipliers)
    return hashes


def hash_texts(texts: Array) -> Hashes:
    """Of an array of strings, whatever its width: the padding is zeros, which add nothing."""
    points = texts.view(np.uint32).reshape(len(texts), texts.itemsize // 4)
    return scramble(points.astype(np.uint64) @ _multipliers(points.shape[1]))


def hash_ids(ids: pl.Series) -> Hashes:
    """Of ids as text, so that 7, 7.0 and "7" are one id. Long ids count by their two ends."""
    text = tidy(ids).cast(pl.String).fill_null("").str.strip_chars().str.strip_suffix(".0")
    if not (short := text.str.len_chars() <= 2 * _END).all():
        text = text.zip_with(short, text.str.head(_END) + text.str.tail(_END))
    return _chunked(len(text), lambda rows: text[rows].to_numpy().astype(str))


def hash_keys(keys: Sequence[Any] | pl.Series, name: str) -> Hashes:
    """`hash_ids` of a request's column, in which every row must have a key."""
    if isinstance(keys, pl.Series):
        if not keys.null_count():
            return hash_ids(keys)
    elif all(isinstance(key, str | int | float) for key in keys):
        texts = [str(key).strip().removesuffix(".0") for key in keys]
        texts = [text if len(text) <= 2 * _END else text[:_END] + text[-_END:] for text in texts]
        return _chunked(len(texts), lambda rows: np.array(texts[rows], str))
    message = f"Every row needs a text or a number in {quoted(name)}, its key."
    raise InputError("missing_key", message, column=name)


def _chunked(count: int, texts: Callable[[slice], Array]) -> Hashes:
    parts = [hash_texts(texts(slice(at, at + _CHUNK))) for at in range(0, count, _CHUNK)]
    return np.concatenate([np.empty(0, np.uint64), *parts])
