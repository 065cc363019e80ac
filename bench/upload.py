"""Uploads over HTTP beside a bare polars read, refusals, and the encoding of rows to predict.

python -m bench.upload [--rows 1000000] [--only speed scale refusal encode]
"""

import argparse
import gzip
import tempfile
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil

from engine.table.learning import learn_feature
from engine.table.schema import FeatureSchema
from tests.running import Service

COLUMNS = 20
Row = tuple[str, str, str]


def numbers(rows: int) -> pl.DataFrame:
    return pl.DataFrame(np.random.default_rng(0).normal(size=(rows, COLUMNS)))


def customers(rows: int) -> pl.DataFrame:
    """An id, labels, dates, a boolean, counts, and amounts with gaps."""
    draw: Callable[..., Any] = partial(np.random.default_rng(0).integers, size=rows)
    regions = pl.Series(["north", "south", "East Coast", "west", "other"])
    columns: dict[str, Any] = {
        "id": "c" + pl.int_range(rows, eager=True).cast(pl.String),
        "home": regions.gather(draw(5)),
        "work": regions.gather(draw(5)),
        "joined": pl.Series(draw(19_000, 20_000)).cast(pl.Date),
        "member": draw(2) == 1,
    }
    columns |= {f"count{n}": draw(10 ** (n % 4 + 1)) for n in range(8)}
    columns |= {f"amount{n}": draw(10**6) / 100 for n in range(7)}
    return pl.DataFrame(columns).with_columns(amount0=pl.when(pl.col("count0") > 0).then("amount0"))


def best(work: Callable[[], object], repeats: int = 2, calls: int = 1) -> float:
    return min(timeit.repeat(work, number=calls, repeat=repeats)) / calls


def send(service: Service, path: Path) -> Any:
    with path.open("rb") as file:
        return service.http.post("/v1/datasets", content=iter(partial(file.read, 2**20), b""))


def upload_seconds(service: Service, path: Path) -> float:
    began = time.perf_counter()
    reply = send(service, path).raise_for_status()
    seconds = time.perf_counter() - began
    service.call("DELETE", reply.headers["Location"])
    return seconds


def with_peak_memory(service: Service, work: Callable[[], float]) -> tuple[float, int]:
    """The work's result, and the most that any one of the service's processes held meanwhile."""
    done, peaks = threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.2):
            with suppress(psutil.NoSuchProcess):
                peaks.append(max(one.memory_info().rss for one in service.process.family()))

    threading.Thread(target=watch, daemon=True).start()
    try:
        return work(), max(peaks)
    finally:
        done.set()


def speed(service: Service, path: Path, rows: int) -> Iterator[Row]:
    files: list[tuple[str, pl.DataFrame, int | None, dict[str, Any]]] = [
        ("numbers, all digits", numbers(rows), None, {}),
        ("numbers, 4 decimals", numbers(rows), 4, {}),
        ("ids, labels, dates, gaps", customers(rows), None, {}),
        ("decimal commas", numbers(rows), 4, {"separator": ";", "decimal_comma": True}),
    ]
    for name, frame, decimals, dialect in files:
        frame.write_csv(path, float_precision=decimals, **dialect)
        bare = best(partial(pl.read_csv, path, **dialect), 5)
        ours = min(upload_seconds(service, path) for _ in range(5))
        yield (
            f"{rows:,} × {COLUMNS} CSV, {name} ({path.stat().st_size / 1e6:.0f} MB)",
            f"{ours:.2f} s, {ours / bare:.1f}× polars' {bare:.2f} s",
            "≤ 4×",
        )


def scale(service: Service, path: Path, rows: int) -> Iterator[Row]:
    header, body = numbers(rows).write_csv().encode().split(b"\n", 1)
    figures = []
    for copies in (1, 10):
        with path.open("wb") as file:
            file.writelines([header, b"\n", *[body] * copies])
        figures.append(with_peak_memory(service, partial(upload_seconds, service, path)))
    (small, small_peak), (large, large_peak) = figures
    size = f"{10 * rows:,} rows ({path.stat().st_size / 1e9:.1f} GB) against a tenth"
    yield f"Time, {size}", f"{large:.1f} s, {large / small:.1f}×", "about 10×"
    yield f"Memory, {size}", f"{large_peak / 1e6:.0f} against {small_peak / 1e6:.0f} MB", "flat"


def refusal(service: Service, path: Path, rows: int) -> Iterator[Row]:
    path.write_bytes(gzip.compress(b"1,2\n" * 2**24) * 1600)
    began = time.perf_counter()
    reply = send(service, path)
    seconds = time.perf_counter() - began
    yield "A gzip that unpacks to 100 GB", f"{reply.status_code} in {seconds:.1f} s", "quick"


def encode(service: Service, path: Path, rows: int) -> Iterator[Row]:
    for name, frame, targets in (
        ("numbers", numbers(10_000), ("15 µs", "15 ms")),
        ("with labels and a date", customers(10_000).drop("id"), ("", "")),
    ):
        schema = FeatureSchema(features=[learn_feature(column)[0] for column in frame])
        records = frame.with_columns(pl.col(pl.Date).cast(pl.String)).to_dicts()
        one = best(partial(schema.encode_rows, records[:1]), 5, 2000)
        many = best(partial(schema.encode_rows, records), 5)
        yield f"Encode 1 row, {name}", f"{one * 1e6:.1f} µs", targets[0]
        yield f"Encode 10,000 rows, {name}", f"{many * 1e3:.1f} ms", targets[1]


def main() -> None:
    parts = {part.__name__: part for part in (speed, scale, refusal, encode)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    print("| Work | Measured | Target |\n|---|---|---|")
    with Service(workers=0, job_niceness=0) as service, tempfile.TemporaryDirectory() as folder:
        service.upload(b"x,y\n1,2\n")
        for name in arguments.only:
            for row in parts[name](service, Path(folder) / "table", arguments.rows):
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
