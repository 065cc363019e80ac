"""Predictions, fits and alias moves while workers and Redis are killed: `python -m bench.soak`.

Beside them come large bodies, callers that stall and 2,000 releases, all under 1,024 descriptors.
It runs over Redis, PostgreSQL and S3, so it needs `redis-server`, PostgreSQL and `weed` on PATH.
Leases and sweeps have their default lengths.
"""

import argparse
import random
import socket
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

import httpx
import psutil

from app import examples
from tests.running import CATE, Process, Service, until
from tests.servers import S3, Postgres, Redis

SEEDS = 4
MIB = 2**20
# The releases come first and stay loaded, so any later growth of the process is a leak.
RELEASES, DESCRIPTORS, KEPT_FITS, LARGE_ROWS = 2000, 1024, 12, 200_000


def spec(name: str, seed: int) -> dict[str, Any]:
    forest = {"type": "causal_forest", "trees": 400, "min_leaf": 20}
    return examples.SPEC | {"name": name, "seed": seed, "estimator": forest}


class Soak:
    def __init__(self, service: Service, redis: Redis, workers: list[Process]) -> None:
        self.service, self.redis, self.workers = service, redis, workers
        self.random = random.Random(0)
        self.done = threading.Event()
        self.counts = Counter[str]()
        self.memory: list[int] = []
        self.restarts: list[float] = []
        # A fit's answer follows from its seed, so every later version's is known beforehand.
        self.answers = [self._answer(service.fit(**spec("known", s))) for s in range(SEEDS)]
        self.seeds = {service.fit(**spec("soak", 0))["model"]: 0}
        self._point_at("soak@1")
        self.kept = ["soak@1"]
        small = service.fit(**spec("small", 0) | {"estimator": "dml"})
        self.file = service.http.get("/v1/models/small/export").content, self._answer(small)
        self.large = b'{"rows":%b}' % examples.table(LARGE_ROWS).write_json().encode()
        self.large_answer = self._ask_large()

    def _answer(self, job: dict[str, Any]) -> Any:
        return self.service.predict(job["model"], rows=examples.ROWS)["effects"]

    def _point_at(self, ref: str) -> None:
        version = int(ref.partition("@")[2])
        self.service.call("PUT", "/v1/models/soak/aliases/live", {"version": version})

    def predict(self) -> None:
        try:
            reply = self.service.predict("soak@live", rows=examples.ROWS)
        except (RuntimeError, httpx.TransportError):
            self.counts["failed"] += 1
        else:
            right = reply["effects"] == self.answers[self.seeds[reply["model"]]]
            self.counts["right" if right else "wrong"] += 1

    def fit(self) -> None:
        seed = self.random.randrange(SEEDS)
        job = self.service.call("POST", "/v1/models", spec("soak", seed))
        self.counts["jobs"] += 1
        with suppress(TimeoutError):
            job = until(lambda: self._ended(job["id"]), 300)
        if job["status"] != "succeeded":
            self.counts["lost"] += 1
            return
        self.counts["retried"] += job["attempt"] > 1
        self.seeds[job["model"]] = seed
        self.kept.append(job["model"])

    def _ended(self, job_id: str) -> dict[str, Any] | None:
        job = self.service.call("GET", f"/v1/jobs/{job_id}", headers={"Prefer": "wait=10"})
        return job if job["finished_at"] else None

    def move(self) -> None:
        doomed = self.kept[:-KEPT_FITS]
        del self.kept[: len(doomed)]
        self._point_at(self.random.choice(self.kept))
        self.counts["moves"] += 1
        for ref in doomed:
            self.service.call("DELETE", f"/v1/models/{ref}")

    def release(self) -> None:
        if self.counts["releases"] >= RELEASES:
            self.done.wait()
            return
        file, answer = self.file
        made = self.service.call("POST", "/v1/models/import?name=many", content=file)
        self.service.call("PUT", "/v1/models/many/aliases/live", {"version": made["version"]})
        reply = self.service.predict("many@live", rows=examples.ROWS)
        right = (reply["model"], reply["effects"]) == (made["model"], answer)
        self.counts.update(["releases", "right" if right else "wrong"])

    def _ask_large(self) -> int:
        reply = self.service.http.post("/v1/models/known@1/predict", content=self.large)
        return hash(reply.raise_for_status().content)

    def ask_large(self) -> None:
        self.counts.update(
            ["large", "right" if self._ask_large() == self.large_answer else "wrong"]
        )

    def stall(self) -> None:
        """Uploads and batches that fall silent, and connections that never speak."""
        head = "POST {} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n"
        starts = [head.format("/v1/datasets")] * 12 + [head.format("/v1/models/soak/predict")] * 24
        address = "127.0.0.1", self.service.http.base_url.port
        with ExitStack() as stack:
            callers = [
                stack.enter_context(socket.create_connection(address, 60)) for _ in range(300)
            ]
            for caller, start in zip(callers, starts, strict=False):
                caller.sendall(start.encode())
            for caller in callers:
                self.counts["stalled"] += 1
                with suppress(TimeoutError):
                    caller.recv(4096)
                    self.counts["dropped"] += 1

    def kill(self) -> None:
        """Kill one thing. For a worker, time how long its job takes to run again."""
        if self.done.wait(self.random.uniform(2, 10)):
            return
        victim = self.random.choice([self.redis, *self.workers])
        self.counts["Redis" if victim is self.redis else "workers"] += 1
        victim.kill()
        killed, running = time.monotonic(), self._running()
        self.done.wait(self.random.uniform(0, 5))
        victim.start()
        for job_id, attempt in running.items():
            # Either another worker has it and ends it, or it is ours and starts again.
            if until(lambda i=job_id, a=attempt: self._after(i, a), 300)["attempt"] > attempt:
                self.restarts.append(time.monotonic() - killed)

    def _running(self) -> dict[str, int]:
        jobs = self.service.call("GET", "/v1/jobs?status=running")["items"]
        return {job["id"]: job["attempt"] for job in jobs}

    def _after(self, job_id: str, attempt: int) -> dict[str, Any] | None:
        time.sleep(0.2)
        job = self.service.call("GET", f"/v1/jobs/{job_id}")
        return job if job["finished_at"] or job["attempt"] > attempt else None

    def measure(self) -> None:
        api = psutil.Process(self.service.process.pid)
        self.memory.append(api.memory_info().rss)
        self.counts["loading"] += self.counts["releases"] < RELEASES
        self.counts["descriptors"] = max(self.counts["descriptors"], api.num_fds())

    def run(self, seconds: float) -> None:
        def repeat(action: Callable[[], None], pause: float) -> None:
            try:
                while not self.done.wait(pause):
                    action()
            finally:
                self.done.set()

        loops = [(self.predict, 0.01), (self.move, 1), (self.kill, 0), (self.measure, 1)]
        loops += [(self.fit, 0)] * 3 + [(self.release, 0), (self.ask_large, 5), (self.stall, 1)]
        with ThreadPoolExecutor(len(loops)) as pool:
            started = [pool.submit(repeat, *loop) for loop in loops]
            self.done.wait(seconds)
            self.done.set()
        for loop in started:
            loop.result()


def report(soak: Soak, seconds: float) -> bool:
    counts, quarter = soak.counts, len(soak.memory) // 4
    early = statistics.median(soak.memory[quarter : 2 * quarter]) / MIB
    late = statistics.median(soak.memory[-quarter:]) / MIB
    slowest = max(soak.restarts, default=0)
    predictions = counts["right"] + counts["wrong"] + counts["failed"]
    rows = [
        (f"Jobs lost, of {counts['jobs']} ({counts['retried']} ran again)", counts["lost"], 0),
        (f"Wrong predictions, of {predictions:,}", counts["wrong"], 0),
        ("Failed predictions", counts["failed"], 0),
        (f"Releases not made, of {RELEASES:,}", RELEASES - counts["releases"], 0),
        (
            f"Stalled callers kept, of {counts['stalled']:,}",
            counts["stalled"] - counts["dropped"],
            0,
        ),
        ("Most descriptors of the API", counts["descriptors"], DESCRIPTORS),
        ("Most seconds from a kill until its job ran again", round(slowest, 1), 30),
        (
            f"API memory growth in %, second quarter ({early:.0f} MiB) to last ({late:.0f} MiB)",
            round(100 * (late / early - 1), 1),
            5,
        ),
    ]
    print(
        f"{seconds:g} s, with {counts['moves']} alias moves, {counts['workers']} kills of a worker "
        f"and {counts['Redis']} of Redis, and {counts['large']} requests of {LARGE_ROWS:,} rows. "
        f"The releases took the first {counts['loading'] / len(soak.memory):.0%} of the time."
        "\n\n| Measure | Figure | Target |\n|---|---|---|"
    )
    for measure, figure, most in rows:
        print(f"| {measure} | {figure} | {'≤ ' if most else ''}{most} |")
    return all(figure <= most for _, figure, most in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    seconds = parser.parse_args().seconds
    with Redis() as redis, Postgres() as postgres, S3() as s3:
        service = Service(
            workers=0,
            environment=s3.environment,
            redis_url=redis.url,
            database_url=postgres.new_database(),
            storage_url=s3.new_storage(),
            threads=1,
            command=("prlimit", f"--nofile={DESCRIPTORS}:{DESCRIPTORS}", *CATE),
        )
        with service:
            workers = [service.add_worker(CATE_DATA_DIR=str(service.folder / x)) for x in "ab"]
            service.upload(examples.table(10_000), name=examples.SPEC["dataset"])
            soak = Soak(service, redis, workers)
            soak.run(seconds)
    raise SystemExit(0 if report(soak, seconds) else 1)


if __name__ == "__main__":
    main()
