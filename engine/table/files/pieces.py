"""A file of any size, a piece at a time."""

import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

BLOCK = 2**20
_BATCH_BYTES = (2**24, 2**28)


def in_batches(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Small parts joined, since each batch costs the same work per column."""
    least, most = _BATCH_BYTES
    # The first is read with no knowledge of its columns, which is slow, and so it is small.
    waiting, size, share = [], 0, 1 / 32
    for part in parts:
        waiting.append(part)
        size += max(part.get_total_buffer_size(), 8 * part.num_rows * part.num_columns)
        if size >= share * min(max(least, part.num_columns * 2**17), most):
            yield pa.concat_tables(waiting)
            waiting, size, share = [], 0, 1
    if waiting:
        yield pa.concat_tables(waiting)


def holds(path: Path, mark: bytes) -> bool:
    with path.open("rb") as file:
        while len(block := file.read(BLOCK)) == BLOCK and mark not in block:
            file.seek(-len(mark), os.SEEK_CUR)
    return mark in block
