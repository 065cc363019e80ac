"""Prometheus metrics.

Labels come from small fixed sets, or from names that an admin gave, since they are never removed.
"""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import get_args

import psutil
from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client import generate_latest as render
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from store.errors import Unavailable
from store.jobs import Status
from store.store import Store

BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 15, 60)

REQUESTS = Histogram(
    "cate_request_seconds", "Time to answer.", ("method", "route", "status"), buckets=BUCKETS
)
ROWS = Counter("cate_predicted_rows", "Rows answered by predict, prices, decide and /v2.")
LOADS = Counter("cate_cache_loads", "Versions loaded into a cache.", ("kind",))
CACHED = Gauge("cate_cache_bytes", "Size of a cache.", ("kind",), multiprocess_mode="livemax")
DECISIONS = Counter("cate_decisions", "Rows that decide gave each arm.", ("policy", "arm"))
PLANNED = Gauge(
    "cate_planned_share",
    "The share of rows that the policy last asked was planned to give each arm, with exploration.",
    ("policy", "arm"),
    multiprocess_mode="livemostrecent",
)


@cache
def of_arm(policy: str, arm: str) -> tuple[Counter, Gauge]:
    return DECISIONS.labels(policy, arm), PLANNED.labels(policy, arm)


@cache
def timer(method: str, route: str, status: int) -> Histogram:
    return REQUESTS.labels(method, route, status)


class StoreCollector(Collector):
    """Read from SQL at each scrape, so every API process reports the same."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            counts, workers = self._store.jobs.counts(), self._store.leases.count_workers()
        except Unavailable:
            counts = None
        yield GaugeMetricFamily("cate_database_up", "1 if SQL answers.", float(counts is not None))
        if counts is not None:
            yield GaugeMetricFamily("cate_workers", "Workers with a live lease.", workers)
            jobs = GaugeMetricFamily("cate_jobs", "Jobs by status.", labels=["status"])
            for status in get_args(Status):
                jobs.add_metric([status], counts.get(status, 0))
            yield jobs


def scrape(store: Store) -> bytes:
    registry = CollectorRegistry()
    registry.register(StoreCollector(store))
    if folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        for file in Path(folder).glob("gauge_live*.db"):
            if not psutil.pid_exists(int(file.stem.rpartition("_")[2])):
                file.unlink(missing_ok=True)
        MultiProcessCollector(registry)
        return render(registry)
    return render(REGISTRY) + render(registry)
