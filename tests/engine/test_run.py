import threading
import time

import pytest

from engine.core.run import Run


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_nested_maps_keep_their_order_and_never_exceed_the_threads(threads):
    run, seen = Run(threads=threads), set()

    def leaf(number):
        seen.add(threading.get_ident())
        time.sleep(0.001 * (number % 3))
        return number

    def tree(start, size):
        if size == 1:
            return [leaf(start)]
        parts = run.map(lambda k: tree(start + k * size // 3, size // 3), range(3))
        return [number for part in parts for number in part]

    before = threading.active_count()
    assert tree(0, 81) == list(range(81))
    assert len(seen) <= threads and threading.active_count() <= before


def test_a_waiting_thread_takes_calls_from_below():
    """The two innermost calls can only end together."""
    run, begun, both = Run(threads=2), threading.Event(), threading.Barrier(2, timeout=30)

    def deep():
        begun.set()
        return run.each(both.wait, both.wait)

    assert sorted(run.each(lambda: begun.wait(30), deep)[1]) == [0, 1]


@pytest.mark.parametrize("threads", [1, 3])
def test_the_first_error_is_raised_and_later_work_is_dropped(threads):
    run, done = Run(threads=threads), []

    def work(number):
        if number in (1, 2):
            run.map(lambda _: {}[number], range(2))
        time.sleep(0.01)
        done.append(number)

    with pytest.raises(KeyError, match="1"):
        run.map(work, range(500))
    assert len(done) < 400


def test_progress_rises_to_one_in_the_calling_thread():
    reports = []
    run = Run(threads=3, progress=lambda share, _: reports.append((share, threading.get_ident())))
    run.map(lambda _: run.silent().map(time.sleep, [0.001] * 3), range(9))
    shares, threads = zip(*reports, strict=True)
    assert list(shares) == sorted(shares) and shares[-1] == 1
    assert set(threads) == {threading.get_ident()}
