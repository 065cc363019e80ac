"""Starting a service for a test, and the small model that most tests fit."""

import uuid
from pathlib import Path

from app import examples
from tests.running import Service

ROOT = Path(__file__).parent.parent
ROWS = examples.ROWS
ADMIN_KEY, PREDICT_KEY = uuid.uuid4().hex, uuid.uuid4().hex
QUICK = {"type": "causal_forest", "trees": 20, "min_leaf": 20}
# Runs for many seconds, in little memory, unless it is stopped.
SLOW = {"type": "causal_forest", "trees": 20_000, "min_leaf": 2}
# Short enough that recovery is quick, long enough for a busy machine.
TIMING = {"lease_seconds": 3, "sweep_seconds": 0.2, "shutdown_seconds": 1, "job_niceness": 0}


def make_service(folder, **options):
    """Use it in a `with` block. Keyword arguments are those of `tests.running.Service`."""
    return Service(folder=folder, **{"threads": 1, **TIMING, **options})


def upload_coupons(service):
    service.upload(ROOT / "examples/coupons.csv", name="coupons")
    return service


def new_name():
    return f"m{uuid.uuid4().hex[:8]}"


def spec(**changes):
    """A spec for the dataset `coupons`, under a new name."""
    return examples.SPEC | {"name": new_name(), "estimator": QUICK} | changes


def refused(reply, status, *mentions):
    """Check that a reply is a problem whose detail names each of `mentions`, and return it."""
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    problem = reply.json()
    assert problem["status"] == status
    for mention in mentions:
        assert mention in problem["detail"]
    return problem


def copy_model(source, ref, target, name):
    exported = source.http.get(f"/v1/models/{ref}/export").content
    return target.call("POST", f"/v1/models/import?name={name}", content=exported)["model"]
