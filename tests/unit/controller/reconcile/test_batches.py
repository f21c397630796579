"""Slow start: requests go out in growing batches, and stop at a failure or when time is up."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from controller.reconcile import execute
from controller.reconcile.execute import MAX_BATCH, MIN_BATCH, slow_start, width_for


@pytest.fixture
def pool():
    with ThreadPoolExecutor(MAX_BATCH) as pool:
        yield pool


def run(pool, number, failing=(), yields_at=math.inf, **options):
    """The outcome, and how many items had been tried whenever it asked whether to yield."""
    tried, readings = [], []

    def attempt(item):
        tried.append(item)
        return f"failed {item}" if item in failing else None

    def must_yield():
        readings.append(len(tried))
        return len(tried) >= yields_at

    outcome = slow_start(pool, range(number), attempt, must_yield=must_yield, **options)
    assert sorted(tried) == list(range(len(tried)))
    return outcome, [*readings, len(tried)]


@pytest.mark.parametrize(
    ("latencies", "width"),
    [
        pytest.param([0.001] * 7, MIN_BATCH, id="a quick server"),
        pytest.param([0.012] * 7, 12, id="a slower one"),
        pytest.param([0.05] * 7, MAX_BATCH, id="a distant one"),
        pytest.param([0.2, 0.005] * 3, MAX_BATCH, id="slow pods between quick Services"),
    ],
)
def test_slower_replies_call_for_more_requests_in_flight(latencies, width):
    assert width_for(latencies) == width


def test_it_keeps_to_the_least_width_while_it_must_make_way_and_then_widens(pool, monkeypatch):
    monkeypatch.setattr(execute, "width_for", lambda _: MAX_BATCH)
    narrow, wide = (
        threading.Barrier(MIN_BATCH, timeout=60),
        threading.Barrier(MAX_BATCH, timeout=60),
    )
    done, first_wide = [], 7 + 10 * MIN_BATCH

    def attempt(item):
        if item >= 7:
            (narrow if item < first_wide else wide).wait()
        sent_ahead = item - len(done)
        done.append(item)
        return "too wide" if item < first_wide and sent_ahead >= 2 * MIN_BATCH else None

    items = range(first_wide + MAX_BATCH)
    outcome = slow_start(
        pool,
        items,
        attempt,
        must_yield=lambda: False,
        must_make_way=lambda: len(done) < first_wide - 3,
    )

    assert outcome == ([], False)


def test_batches_double(pool):
    outcome, progress = run(pool, 100)

    assert (outcome, progress[:3], progress[-1]) == (([], False), [1, 3, 7], 100)


def test_after_the_batches_a_slow_reply_holds_up_no_other_request(pool):
    last_was_sent = threading.Event()

    def attempt(item):
        if item == 199:
            last_was_sent.set()
        return "too late" if item == 7 and not last_was_sent.wait(60) else None

    assert slow_start(pool, range(200), attempt, must_yield=lambda: False) == ([], False)


@pytest.mark.parametrize(
    ("options", "unfinished"), [({"failing": range(50, 999)}, False), ({"yields_at": 50}, True)]
)
def test_after_the_batches_only_the_requests_in_flight_follow_a_stop(pool, options, unfinished):
    outcome, progress = run(pool, 999, **options)

    assert outcome.unfinished == unfinished
    assert progress[-1] <= 50 + MAX_BATCH


def test_the_items_of_a_long_run_are_prepared_a_batch_at_a_time_and_at_most_once(pool):
    batches = []

    run(pool, 5 * MAX_BATCH, prepare=batches.append)

    later = range(2 * MAX_BATCH, 5 * MAX_BATCH)
    assert sorted(item for batch in batches for item in batch) == list(later)
    assert max(map(len, batches)) == MAX_BATCH


def test_what_dooms_every_request_costs_one(pool):
    assert run(pool, 100, failing=range(100)) == ((["failed 0"], False), [1])


def test_the_batch_of_a_failure_is_the_last(pool):
    assert run(pool, 100, failing=(3, 5)) == ((["failed 3", "failed 5"], False), [1, 3, 7])


def test_independent_requests_go_on_past_a_failure(pool):
    outcome, progress = run(pool, 10, failing=(0, 9), stop_at_failure=False)

    assert (outcome.failures, progress[-1]) == (["failed 0", "failed 9"], 10)


def test_the_first_batch_runs_even_when_time_is_up(pool):
    outcome, progress = run(pool, 10, yields_at=0)

    assert (outcome.unfinished, progress[-1]) == (True, 1)


def test_the_requests_of_a_batch_are_in_flight_together(pool):
    third_batch = threading.Barrier(4, timeout=60)

    def attempt(item):
        return third_batch.wait() if item >= 3 else None

    outcome = slow_start(pool, range(7), attempt, must_yield=lambda: False)

    assert sorted(outcome.failures) == [0, 1, 2, 3]


def test_a_pool_that_another_job_has_filled_stops_nothing():
    released = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(released.wait)
        try:
            assert run(pool, 7) == (([], False), [1, 3, 7])
        finally:
            released.set()
