"""Every kind of job. A worker imports this before it forks; the API never does."""

from collections.abc import Callable

import narwhals.dependencies
import numpy as np

import engine.warm
from store.leases import Outcome
from worker.attempt import Attempt
from worker.jobs import evaluate, fit, policy, score

KINDS: dict[str, Callable[[Attempt], Outcome]] = {
    "fit": fit.run,
    "evaluate": evaluate.run,
    "policy": policy.run,
    "score": score.run,
}


def warm_up() -> None:
    """Do once, for every job to inherit, what each would otherwise do first.

    Nothing here may run a polars query or leave a thread pool behind: a forked child would hang.
    """
    engine.warm.warm_up()
    # LightGBM asks this of every array, and the first answer reads every package's metadata.
    narwhals.dependencies.is_into_dataframe(np.empty(0))
    # glibc gives freed memory back to the system, so each temporary array faults its pages in
    # again. Once it has freed a block of this size, it keeps up to twice as much.
    np.empty(31 * 2**20, np.uint8)
