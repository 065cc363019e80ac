"""What the recovery tests share: a job to interrupt, and a caller who must notice nothing."""

import threading
from contextlib import contextmanager, suppress

import httpx
import psutil

from tests.running import until
from tests.services import ROWS, spec

# Long enough to be caught in the middle.
MEDIUM = {"type": "causal_forest", "trees": 1000, "min_leaf": 5}


def submit(service, **changes):
    return service.call("POST", "/v1/models", spec(**{"estimator": MEDIUM, **changes}))


def read(service, job):
    return service.call("GET", f"/v1/jobs/{job['id']}")


def ended(service, job):
    """The job once it has ended, through any outage."""

    def finished():
        seen = service.http.get(f"/v1/jobs/{job['id']}", headers={"Prefer": "wait=1"})
        return seen.is_success and seen.json()["finished_at"] and seen.json()

    return until(finished, 120)


def job_process(worker):
    """The process of the job that a worker runs or is about to."""
    return until(psutil.Process(worker.pid).children)[0]


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def assert_one_sound_model(service, job, attempt):
    """The job made exactly one version, and that equals the model of an undisturbed fit."""
    job = ended(service, job)
    assert (job["status"], job["attempt"]) == ("succeeded", attempt), job["error"]
    name, _, version = job["model"].partition("@")
    assert version == "1"
    assert service.call("GET", "/v1/models", params={"name": name})["total"] == 1
    assert service.predict(name, rows=ROWS)["effects"] == reference(service)["effects"]


def reference(service):
    if not hasattr(service, "reference"):
        service.reference = service.predict(
            service.fit(**spec(estimator=MEDIUM))["model"], rows=ROWS
        )
    return service.reference


@contextmanager
def predicting(service, ref=None, expected=None):
    """Predict all through the block. Every reply must be one of `expected`."""
    expected = expected or [reference(service)]
    path = f"/v1/models/{ref or expected[0]['model']}/predict"
    replies, done = [], threading.Event()

    def ask():
        with httpx.Client(base_url=service.url, timeout=30, trust_env=False) as http:
            while not done.wait(0.02):
                try:
                    replies.append(http.post(path, json={"rows": ROWS}).json())
                except httpx.TransportError as error:
                    replies.append(error)

    caller = threading.Thread(target=ask)
    caller.start()
    try:
        until(lambda: replies)
        yield replies
    finally:
        done.set()
        caller.join()
    assert [reply for reply in replies if reply not in expected] == []


@contextmanager
def full_disk(*processes):
    """Every write to a file fails in these processes, and in those that they start."""
    limits = [psutil.Process(process.pid).rlimit for process in processes]
    for limit in limits:
        limit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))
    try:
        yield
    finally:
        for limit in limits:
            limit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
