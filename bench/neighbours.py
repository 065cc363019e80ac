"""What a large request costs the single-row callers beside it: `python -m bench.neighbours`."""

import argparse
import gc
import multiprocessing
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import httpx
import numpy as np
import orjson
import polars as pl
import psutil

from tests.running import CATE, Service

ARROW = {"Accept": "application/vnd.apache.arrow.stream"}
EIGHT = "A quarter of those, from eight callers at once"
NAMES = [f"x{k}" for k in range(10)]


def table(rows: int, arms: int = 2) -> pl.DataFrame:
    random = np.random.default_rng(0)
    x, arm = random.normal(size=(len(NAMES), rows)).round(3), random.integers(arms, size=rows)
    price = random.uniform(4, 7, rows).round(2)
    y = x[0] * arm + random.normal(size=rows)
    units = np.exp(5 - (2 + 0.2 * x[0]) * np.log(price) + random.normal(0, 0.1, rows))
    region = random.choice(["north", "south", "west"], rows)
    others = {"region": region, "t": arm, "y": y, "price": price, "units": units}
    return pl.DataFrame(dict(zip(NAMES, x, strict=True)) | others)


def rows_json(frame: pl.DataFrame, **options: Any) -> bytes:
    return b'{"rows":%b,%b' % (frame.write_json().encode(), orjson.dumps(options)[1:])


def requests(rows: int) -> Iterator[tuple[str, str, bytes, dict[str, str]]]:
    """Name, path, body and headers."""
    frame, predict = table(rows).select(*NAMES, "region"), "/v1/models/m/predict"
    yield "JSON rows", predict, rows_json(frame, level=0.9), {}
    yield EIGHT, predict, rows_json(frame.head(rows // 4), level=0.9), {}
    yield "JSON columns", predict, orjson.dumps({"columns": frame.to_dict(as_series=False)}), {}
    yield "Arrow", predict, frame.write_ipc_stream(None).getvalue(), ARROW
    packed = frame.write_ipc(None, compression="zstd").getvalue()
    yield "Compressed Arrow, JSON reply", predict, packed, {}
    kinds = dict.fromkeys(NAMES, "FP64") | {"region": "BYTES"}
    inputs = [
        {"name": name, "shape": [rows], "datatype": kind, "data": frame[name].to_list()}
        for name, kind in kinds.items()
    ]
    yield "`/v2`, JSON", "/v2/models/m/infer", orjson.dumps({"inputs": inputs}), {}
    options = {"eligible_arms": [[0, 1]] * rows, "explore": 0.1, "key_column": "id"}
    body = rows_json(frame.with_row_index("id"), **options)
    yield "`decide`, with arms and a key for each row", "/v1/policies/p/decide", body, {}
    pricing = {"unit_cost": 3, "current_price": 5, "bounds": {"max_change": 0.2}}
    yield "`prices`", "/v1/models/d/prices", rows_json(frame, **pricing), {}
    narrow = table(6 * rows).select("x0", "region")
    yield "Six times the rows", predict, rows_json(narrow, level=0.9), {}
    zeros = orjson.dumps({"columns": {"x0": [0] * rows}})
    yield "50 arms", "/v1/models/arms/predict", zeros, {}


def ask_single_rows(url: str, pipe: Any) -> None:
    """In a process of its own. Each message is answered with the longest wait since the last."""
    gc.freeze()  # Or this process's own collections would count.
    body, longest = orjson.dumps({"rows": table(1).to_dicts()}), 0.0
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
        while True:
            began = time.perf_counter()
            http.post("/v1/models/m/predict", content=body).raise_for_status()
            longest = max(longest, time.perf_counter() - began)
            if pipe.poll(0.005):
                pipe.send((pipe.recv(), longest)[1])
                longest = 0.0


def measure(service: Service, path: str, body: bytes, headers: dict[str, str]) -> tuple[Any, ...]:
    api, done = psutil.Process(service.process.pid), threading.Event()
    sizes = [api.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(api.memory_info().rss)

    threading.Thread(target=watch).start()
    began, parts = time.perf_counter(), (body[k : k + 2**20] for k in range(0, len(body), 2**20))
    headers = headers | {"Content-Length": str(len(body))}
    with service.http.stream("POST", path, content=parts, headers=headers) as reply:
        received = sum(map(len, reply.iter_raw()))
    done.set()
    return reply.status_code, received, time.perf_counter() - began, max(sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--cate", nargs="+", default=CATE, help="another release's command")
    arguments = parser.parse_args()
    with Service(command=tuple(arguments.cate)) as service:
        spec = {"dataset": service.upload(table(5000)), "features": [*NAMES, "region"]}
        service.fit(name="m", outcome="y", treatment="t", **spec)
        service.run("/v1/policies", {"name": "p", "model": "m"})
        logged = {"outcome": "units", "treatment": "price"}
        service.fit(
            name="d", **{k: {"column": v, "transform": "log"} for k, v in logged.items()}, **spec
        )
        many = {"dataset": service.upload(table(5000, 50)), "features": ["x0"], "estimator": "dml"}
        service.fit(name="arms", outcome="y", treatment={"column": "t", "kind": "discrete"}, **many)
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        caller = context.Process(target=ask_single_rows, args=(service.url, theirs), daemon=True)
        caller.start()
        print(
            "| Request | Body | Reply | Time | API's peak memory | Longest wait of a single row |"
        )
        print("|---|---|---|---|---|---|")
        for name, path, body, headers in requests(arguments.rows):
            ours.send(None)
            ours.recv()
            with ThreadPoolExecutor(8) as pool:
                callers = range(8 if name == EIGHT else 1)
                found = [pool.submit(measure, service, path, body, headers) for _ in callers]
            status, received, seconds, memory = map(
                max, zip(*map(Future.result, found), strict=True)
            )
            ours.send(None)
            answer = f"{received / 1e6:.0f} MB" if status == 200 else status
            sizes = f"{len(body) / 1e6:.0f} MB | {answer} | {seconds:.1f} s | {memory / 1e6:.0f} MB"
            print(f"| {name} | {sizes} | {1000 * ours.recv():.0f} ms |", flush=True)
        caller.kill()


if __name__ == "__main__":
    main()
