import collections
import math
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import eventually
from workqueue import ExponentialLimiter, PermanentError, RateLimitingQueue, VirtualClock, Workers


class Pool:
    """One worker on virtual time, whose handler returns or raises the given outcomes in turn."""

    def __init__(self, outcomes, **options):
        self.clock = VirtualClock()
        self.queue = RateLimitingQueue[str](clock=self.clock, limiter=ExponentialLimiter(1, 100))
        self.outcomes = list(outcomes)
        self.passes = []
        self._settled = threading.Semaphore(0)
        self.workers = Workers(self.queue, self._handle, count=1, name="test", **options)

    def __enter__(self):
        self.queue.add("key")
        self.workers.start()
        return self

    def __exit__(self, *_):
        assert self.workers.stop(timeout=30)

    def run_for(self, seconds):
        """Return the times of the passes so far."""
        for _ in range(seconds):
            # The one worker reaches this key only when it has finished all others.
            self.queue.add("settle", low_priority=True)
            assert self._settled.acquire(timeout=30)
            self.clock.advance(1)
        return self.passes

    def _handle(self, key):
        if key == "settle":
            return self._settled.release()
        self.passes.append(self.clock.now())
        outcome = self.outcomes.pop(0)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome


@pytest.mark.parametrize(
    ("outcomes", "times"),
    [
        pytest.param([None], [0], id="done"),
        pytest.param([5, 0, None], [0, 5, 5], id="asks again"),
        pytest.param([math.inf], [0], id="asks for never"),
        pytest.param([OSError(), OSError(), OSError(), None], [0, 1, 3, 7], id="backs off"),
        pytest.param([OSError(), OSError(), 1, OSError(), None], [0, 1, 3, 4, 5], id="resets"),
        pytest.param([OSError(), PermanentError()], [0, 1], id="permanent"),
        pytest.param([math.nan, "soon", None], [0, 1, 3], id="nonsense is a failure"),
    ],
)
def test_outcome_decides_the_next_pass(outcomes, times):
    with Pool(outcomes) as pool:
        assert pool.run_for(20) == times
        assert pool.queue.retries("key") == 0


def test_errors_of_both_kinds_are_reported_even_to_a_broken_reporter(caplog):
    errors, reported = [OSError(), PermanentError()], []

    def on_error(key, error):
        reported.append((key, error))
        raise RuntimeError

    with Pool(errors, on_error=on_error) as pool:
        pool.run_for(3)
        assert pool.workers.alive()
    assert reported == [("key", error) for error in errors]
    assert caplog.messages == ["Error handler failed"] * 2


def test_errors_are_logged_by_default(caplog):
    error = PermanentError()
    with Pool([error]) as pool:
        pool.run_for(1)
    assert [(record.key, record.exc_info[1]) for record in caplog.records] == [("key", error)]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_dead_worker_shows():
    pool = Pool([SystemExit()])
    assert pool.workers.alive()
    with pool:
        eventually(lambda: not pool.workers.alive(), interval=0.001)


def test_stop_finishes_the_key_in_progress_and_abandons_the_backlog():
    clock, entered, release, finished = VirtualClock(), threading.Event(), threading.Event(), []

    def handle(key):
        entered.set()
        release.wait()
        finished.append(key)

    queue = RateLimitingQueue[str](clock=clock)
    workers = Workers(queue, handle, count=1, name="test")
    for key in "abc":
        queue.add(key)
    workers.start()
    entered.wait()
    clock.advance(90)
    assert workers.longest_running() == 90

    assert workers.stop(timeout=0) is False
    release.set()
    assert workers.stop() is True
    assert finished == ["a"]
    assert workers.longest_running() == 0
    assert not workers.alive()


def test_start_after_stop_starts_nothing():
    queue = RateLimitingQueue[str]()
    handled = []
    workers = Workers(queue, handled.append, count=2, name="test")
    queue.add("a")
    workers.stop()
    workers.start()
    assert workers.stop()
    assert (handled, len(queue)) == ([], 1)


@pytest.fixture
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("frequent_thread_switches")
def test_under_contention_no_key_has_two_workers_and_no_wake_up_is_lost():
    queue = RateLimitingQueue[int]()
    lock = threading.Lock()
    wanted, seen, overlaps = collections.Counter(), {}, []
    busy = {key: threading.Lock() for key in range(20)}

    def handle(key):
        if not busy[key].acquire(blocking=False):
            return overlaps.append(key)
        version = wanted[key]
        time.sleep(0)  # Yields, so that adds land in the middle of a pass.
        seen[key] = version
        return busy[key].release()

    def produce(seed):
        rng = random.Random(seed)
        for _ in range(2000):
            key = rng.randrange(len(busy))
            with lock:
                wanted[key] += 1
            if rng.random() < 0.2:
                queue.add_after(key, rng.random() / 1000)
            else:
                queue.add(key, low_priority=rng.random() < 0.3)

    workers = Workers(queue, handle, count=6, name="test")
    workers.start()
    with ThreadPoolExecutor(3) as producers:
        list(producers.map(produce, range(3)))
    eventually(lambda: seen == dict(wanted), interval=0.001)
    assert workers.stop()
    assert overlaps == []
