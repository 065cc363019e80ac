"""A worker that needs no Redis: it takes the oldest waiting job from SQL."""

import os
import select
from contextlib import suppress

from store.errors import Unavailable
from worker.queues.launchers import doorbell
from worker.supervisor import Supervisor

WAIT_SECONDS = 0.5


def work(supervisor: Supervisor) -> None:
    # Open for writing too, or the pipe would read as closed between rings.
    bell = os.open(doorbell(), os.O_RDWR | os.O_NONBLOCK)
    while not supervisor.stopping:
        supervisor.report()
        with suppress(Unavailable):
            if queued := supervisor.store.jobs.queued():
                supervisor.run(queued[0])
                continue
        if select.select([bell], [], [], WAIT_SECONDS)[0]:
            with suppress(BlockingIOError):  # Another worker answered first.
                os.read(bell, 1)
