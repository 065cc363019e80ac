import itertools

import polars as pl
import pytest

from engine.table.options import ReadOptions
from engine.table.upload.convert import convert


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Converts text or bytes, under a name that says nothing, to its frame and summary."""
    folder = tmp_path_factory.mktemp("uploads [a]")
    numbers = itertools.count()

    def read(content, limits=None, **options):
        source, target = folder / "upload", folder / f"{next(numbers)}.parquet"
        source.write_bytes(content.encode() if isinstance(content, str) else content)
        try:
            summary = convert(source, target, ReadOptions(**options), limits)
            frame = pl.read_parquet(target, glob=False)
            target.unlink()
        finally:
            assert list(folder.iterdir()) == [source]
        assert summary.rows == frame.height
        assert [(c.name, c.missing) for c in summary.columns] == [
            (column.name, column.null_count()) for column in frame
        ]
        return frame, summary

    return read


@pytest.fixture
def small_batches(monkeypatch):
    """Makes a few hundred rows span many batches, as a large file does."""
    monkeypatch.setattr("engine.table.files.delimited.BLOCK", 100)
    monkeypatch.setattr("engine.table.files.pieces._BATCH_BYTES", (1000, 1000))
    monkeypatch.setattr("engine.table.files.columnar._BATCH_CELLS", 1)
    monkeypatch.setattr("engine.table.files.records._BATCH_CELLS", 64)
    monkeypatch.setattr("engine.table.files.records._BLOCK", 50)
