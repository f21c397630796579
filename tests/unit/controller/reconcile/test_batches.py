"""Slow start: requests go out in growing batches, and stop at a failure or when time is up."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from controller.reconcile.batches import MAX_BATCH, slow_start


@pytest.fixture
def pool():
    with ThreadPoolExecutor(MAX_BATCH) as pool:
        yield pool


def run(pool, number, failing=(), until=1, **options):
    """The outcome, and how many items had been tried whenever the clock was read."""
    tried, readings = [], []

    def attempt(item):
        tried.append(item)
        return f"failed {item}" if item in failing else None

    def clock():
        readings.append(len(tried))
        return 0

    outcome = slow_start(pool, range(number), attempt, until=until, clock=clock, **options)
    assert sorted(tried) == list(range(len(tried)))
    return outcome, [*readings, len(tried)]


def test_batches_double_up_to_a_limit(pool):
    assert run(pool, 100) == (([], False), [1, 3, 7, 15, 31, 63, 95, 100])


def test_what_dooms_every_request_costs_one(pool):
    assert run(pool, 100, failing=range(100)) == ((["failed 0"], False), [1])


def test_the_batch_of_a_failure_is_the_last(pool):
    assert run(pool, 100, failing=(3, 5)) == ((["failed 3", "failed 5"], False), [1, 3, 7])


def test_independent_requests_go_on_past_a_failure(pool):
    outcome, progress = run(pool, 10, failing=(0, 9), stop_at_failure=False)

    assert (outcome.failures, progress[-1]) == (["failed 0", "failed 9"], 10)


def test_the_first_batch_runs_even_when_time_is_up(pool):
    outcome, progress = run(pool, 10, until=0)

    assert (outcome.unfinished, progress[-1]) == (True, 1)


def test_the_requests_of_a_batch_are_in_flight_together(pool):
    third_batch = threading.Barrier(4, timeout=60)

    def attempt(item):
        return third_batch.wait() if item >= 3 else None

    outcome = slow_start(pool, range(7), attempt, until=1, clock=lambda: 0)

    assert sorted(outcome.failures) == [0, 1, 2, 3]
