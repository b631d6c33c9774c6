"""The one lasting pool behind `in_parallel`."""

import multiprocessing
import signal
import threading

import pytest

from fastreg.machine import in_parallel


def squares(count, threads=4):
    return in_parallel(lambda n: n * n, range(count), threads)


def test_as_many_threads_work_as_were_asked_for():
    meeting, busy = threading.Barrier(3), set()

    def meet(item):
        busy.add(threading.get_ident())
        meeting.wait(30)
        return item

    assert in_parallel(meet, range(12), 3) == list(range(12)) and len(busy) == 3


def test_nested_calls_finish_when_they_want_more_threads_than_the_pool_has():
    found = in_parallel(lambda n: in_parallel(squares, [n] * 9, 9), range(99), 99)
    assert found == [[squares(n, 1)] * 9 for n in range(99)]


def test_the_first_items_error_wins_over_an_earlier_one():
    second_failed = threading.Event()

    def fail(item):
        if item == 0:
            second_failed.wait(30)
        second_failed.set()
        raise IndexError(item)

    with pytest.raises(IndexError, match="0"):
        in_parallel(fail, range(9), 2)


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_child_gets_a_pool_of_its_own():
    expected = squares(50)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(squares, [50]).get(30) == expected


@pytest.fixture
def hears_interrupts():
    """A shell starts its background jobs with them ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="no way to signal a thread")
def test_an_interrupt_neither_waits_for_items_nor_starts_more(hears_interrupts):
    meeting, release, started, finished = threading.Barrier(2), threading.Event(), [], []

    def stuck(item):
        started.append(item)
        if meeting.wait(30) == 0:
            release.wait(0.1)  # Until the main thread is waiting.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        finished.append(release.wait(30))

    with pytest.raises(KeyboardInterrupt):
        in_parallel(stuck, range(9), 2)
    assert not finished
    release.set()
    assert squares(99) and sorted(started) == [0, 1]
