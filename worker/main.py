"""A worker's start: prepare once everything that each forked job would otherwise pay for."""

import gc
import logging
import os
import signal
from contextlib import suppress

from store.errors import SetupError, Unavailable
from store.settings import Settings
from store.store import Store
from worker.child import without_allocator_threads
from worker.queues.launchers import launcher_for

log = logging.getLogger("cate.worker")


def work(settings: Settings, parent: int | None = None) -> None:
    """Run jobs until told to stop, or until the process `parent` is gone."""
    os.nice(settings.job_niceness)
    # polars reads this as it is imported, so nothing above may import it.
    os.environ.setdefault("POLARS_MAX_THREADS", str(settings.threads))
    without_allocator_threads()
    store = Store(settings)
    with suppress(Unavailable):
        launcher_for(store).check()
    try:
        from worker.jobs import kinds
    except OSError as error:
        raise SetupError(
            f"LightGBM cannot load the OpenMP library ({error}). Install it with "
            "`apt-get install libgomp1`, `dnf install libgomp` or `brew install libomp`."
        ) from error
    from worker.supervisor import Supervisor

    kinds.warm_up()
    # Otherwise each job's first collection would touch, and so copy, every inherited object.
    gc.freeze()
    supervisor = Supervisor(store, kinds.KINDS, parent)
    signal.signal(signal.SIGTERM, supervisor.stop)
    signal.signal(signal.SIGINT, supervisor.stop)
    log.info("The worker is ready")
    try:
        if settings.redis_url:
            from worker.queues import redis_worker

            redis_worker.work(supervisor)
        else:
            from worker.queues import local_worker

            local_worker.work(supervisor)
    finally:
        supervisor.leave()
