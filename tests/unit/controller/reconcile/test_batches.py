"""Slow start: requests go out in growing batches, and stop at a failure or when time is up."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from controller.reconcile.execute import MAX_BATCH, MIN_BATCH, Window, slow_start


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


def widths_against(latency_at, must_make_way=lambda: False):
    """The width at which each of 1,000 requests is sent."""
    window, widths = Window(must_make_way), []
    for number in range(1000):
        widths.append(window.width)
        window.record(window.width, latency_at(window.width, number))
    return widths


def test_a_server_that_is_only_far_away_gets_the_full_width():
    assert set(widths_against(lambda *_: 0.05)[31:]) == {MAX_BATCH}


def test_slow_pods_between_quick_services_are_not_taken_for_a_busy_server():
    assert set(widths_against(lambda _, number: 0.2 if number % 2 else 0.005)[31:]) == {MAX_BATCH}


@pytest.mark.parametrize("at_once", [4, 8])
def test_a_busy_server_gets_at_most_twice_what_it_works_on_at_once(at_once):
    widths = widths_against(lambda width, _: 0.004 * max(width, at_once))

    assert set(widths[31:]) == {MIN_BATCH, at_once, 2 * at_once}


def test_the_width_is_the_least_while_it_must_make_way():
    assert set(widths_against(lambda *_: 0.05, lambda: True)) == {MIN_BATCH}


def test_a_pause_of_a_busy_server_is_not_taken_for_its_usual_latency():
    widths = widths_against(lambda width, number: 0.5 if 100 < number < 130 else 0.004 * width)

    assert max(widths) == 2 * MIN_BATCH


def test_a_server_that_slows_down_for_other_reasons_gets_the_full_width_back():
    widths = widths_against(lambda _, number: 0.01 if number < 200 else 0.1)

    assert MIN_BATCH in widths[200:]
    assert set(widths[400:]) == {MAX_BATCH}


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
