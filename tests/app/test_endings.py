import asyncio
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from app.endings import Endings


def test_an_announcement_wakes_those_who_wait_for_that_job_once():
    async def wait():
        endings, announced = Endings(), SimpleQueue()
        endings.listen(iter(announced.get, None))
        first, second, other = map(endings.next, "aab")
        for job_id in ("unknown", "a", None):
            announced.put(job_id)
        await asyncio.wait_for(first.wait(), 60)
        return [event.is_set() for event in (second, other, endings.next("a"))]

    # In a thread, since the browser tests leave an event loop running in the main one.
    with ThreadPoolExecutor() as pool:
        assert pool.submit(asyncio.run, wait()).result() == [True, False, False]
