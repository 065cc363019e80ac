"""A queue of fits on one worker of one thread, then on two: `python -m bench.scaling`."""

import argparse
import time

from app import examples
from tests.running import Service, until
from tests.servers import Redis

TARGET = 1.8


def drain(service: Service, fits: int, trees: int) -> float:
    """Seconds from the first request until the last fit has finished."""
    spec = examples.SPEC | {"estimator": {"type": "causal_forest", "trees": trees}}
    began = time.perf_counter()
    jobs = [service.call("POST", "/v1/models", spec | {"seed": seed}) for seed in range(fits)]
    assert all(service.wait(job)["status"] == "succeeded" for job in jobs)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=12)
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--trees", type=int, default=500)
    arguments = parser.parse_args()
    seconds = []
    with Redis() as redis, Service(workers=0, redis_url=redis.url, threads=1) as service:
        service.upload(examples.table(arguments.rows), name=examples.SPEC["dataset"])
        for workers in (1, 2):
            service.add_worker()
            until(lambda count=workers: service.health()["workers"] == count, 600)
            seconds.append(drain(service, arguments.fits, arguments.trees))
    print("| Work | One worker | Two workers | Speed-up | Target |\n|---|---|---|---|---|")
    print(
        f"| {arguments.fits} forests of {arguments.trees} trees on {arguments.rows:,} rows "
        f"| {seconds[0]:.1f} s | {seconds[1]:.1f} s | {seconds[0] / seconds[1]:.2f}× "
        f"| ≥ {TARGET}× |"
    )


if __name__ == "__main__":
    main()
