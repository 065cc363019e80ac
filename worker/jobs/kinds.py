"""Every kind of job. A worker imports this before it forks; the API never does."""

from collections.abc import Callable

import engine.warm
from store.leases import Outcome
from worker import fit
from worker.attempt import Attempt
from worker.jobs import evaluate, policy, score

KINDS: dict[str, Callable[[Attempt], Outcome]] = {
    "fit": fit.run,
    "evaluate": evaluate.run,
    "policy": policy.run,
    "score": score.run,
}


def warm_up() -> None:
    """Load the kernels once, for every job to inherit.

    Nothing here may run a polars query or leave a thread pool behind: a forked child would hang.
    """
    engine.warm.warm_up()
