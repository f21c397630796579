import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import eventually
from workqueue import ExponentialLimiter, FairShare, RateLimitingQueue, ShutDownError, VirtualClock


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def queue(clock):
    return RateLimitingQueue[str](clock=clock, limiter=ExponentialLimiter(1, 4))


def take_all(queue):
    keys = []
    while len(queue):
        keys.append(queue.get())
        queue.done(keys[-1])
    return keys


def test_keys_come_out_once_in_order(queue):
    for key in "abacb":
        queue.add(key)
    assert take_all(queue) == ["a", "b", "c"]


def test_key_added_while_in_progress_is_held_back_until_done(queue):
    queue.add("a")
    queue.get()
    queue.add("a")
    queue.add("a")
    assert len(queue) == 0
    queue.done("a")
    assert take_all(queue) == ["a"]


def test_done_refuses_a_key_that_is_not_in_progress(queue):
    queue.add("a")
    with pytest.raises(ValueError, match="not in progress"):
        queue.done("a")
    assert take_all(queue) == ["a"]


def test_a_delayed_key_keeps_its_priority_and_each_priority_its_timer(queue, clock):
    queue.add_after("poll", 1, low_priority=True)
    queue.add_after("poll", 5)
    queue.add_after("deadline", 2)

    clock.advance(2)
    assert take_all(queue) == ["deadline", "poll"]
    clock.advance(3)
    assert take_all(queue) == ["poll"]


def test_low_priority_keys_go_last_unless_promoted(queue):
    queue.add("replayed", low_priority=True)
    queue.add("promoted", low_priority=True)
    queue.add("live")
    queue.add("promoted")
    queue.add("live", low_priority=True)
    assert take_all(queue) == ["live", "promoted", "replayed"]


def test_earliest_delay_wins_and_fires_once(queue, clock):
    for seconds in (10, 5, 20):
        queue.add_after("a", seconds)
    clock.advance(4)
    assert take_all(queue) == []
    clock.advance(1)
    assert take_all(queue) == ["a"]
    clock.advance(100)
    assert take_all(queue) == []


def test_superseded_delay_does_not_fire_a_later_timer_early(queue, clock):
    queue.add_after("other", 100)
    queue.add_after("a", 10)
    queue.add_after("a", 5)
    clock.advance(5)
    assert take_all(queue) == ["a"]
    queue.add_after("a", 20)
    clock.advance(19)
    assert take_all(queue) == []
    clock.advance(1)
    assert take_all(queue) == ["a"]


def test_plain_add_does_not_cancel_a_timer(queue, clock):
    queue.add_after("a", 5)
    queue.add("a")
    assert take_all(queue) == ["a"]
    clock.advance(5)
    assert take_all(queue) == ["a"]


@pytest.mark.parametrize("seconds", [0, -1, -math.inf, -(10**400)], ids=lambda s: str(s)[:8])
def test_delay_that_is_not_positive_adds_now(queue, seconds):
    queue.add_after("a", seconds)
    assert take_all(queue) == ["a"]


def test_delay_that_is_not_a_number_is_refused(queue):
    with pytest.raises(ValueError, match="not a number"):
        queue.add_after("a", math.nan)


def test_keys_due_together_need_not_be_comparable(clock):
    queue = RateLimitingQueue[object](clock=clock)
    keys = [object(), "a", 1, None]
    for key in keys:
        queue.add_after(key, 1)
    clock.advance(1)
    assert take_all(queue) == keys


def test_real_timer_survives_absurd_delays():
    queue = RateLimitingQueue[str]()
    for seconds in (math.inf, 10**400, 1e300, 2**63, 2**31):
        queue.add_after("never", seconds)
    for key in ("first", "second"):
        queue.add_after(key, 0.001)
        assert queue.get() == key
    assert queue.alive()
    assert len(queue) == 0
    queue.shut_down()
    assert not queue.alive()


def test_ever_earlier_delays_for_one_key_take_no_more_memory(queue):
    queue.add_after("sooner than all", 1)
    tracemalloc.start()
    try:
        for seconds in range(10_000, 1, -1):
            queue.add_after("a", seconds)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 100_000  # An entry for each call would take over a megabyte.


def test_retries_back_off_until_forgotten(queue, clock):
    for delay in (1, 2, 4, 4):
        queue.add_rate_limited("a")
        clock.advance(delay - 0.5)
        assert take_all(queue) == []
        clock.advance(0.5)
        assert take_all(queue) == ["a"]
    assert queue.retries("a") == 4
    queue.forget("a")
    assert queue.retries("a") == 0


def test_default_limiter_allows_a_burst_of_100_then_10_a_second(clock):
    queue = RateLimitingQueue[int](clock=clock)
    for key in range(200):
        queue.add_rate_limited(key)
    clock.advance(0.004)
    assert len(queue) == 0
    clock.advance(0.002)
    assert len(queue) == 100
    clock.advance(1)
    assert len(queue) == 110


def test_shutdown_hands_out_what_is_ready_and_drops_the_rest(queue, clock):
    queue.add("ready")
    queue.add_after("delayed", 1)
    queue.shut_down()
    queue.add("late")
    clock.advance(1)
    assert queue.get() == "ready"
    with pytest.raises(ShutDownError):
        queue.get()


def test_shutdown_wakes_every_getter(queue):
    with ThreadPoolExecutor(3) as pool:
        getters = [pool.submit(queue.get) for _ in range(3)]
        eventually(lambda: all(getter.running() for getter in getters), interval=0.001)
        queue.shut_down()
    assert all(isinstance(getter.exception(), ShutDownError) for getter in getters)


def test_drain_waits_for_keys_in_progress_but_not_for_the_backlog(queue):
    queue.add("in progress")
    queue.add("backlog")
    queue.get()
    with ThreadPoolExecutor(1) as pool:
        drain = pool.submit(queue.shut_down_with_drain)
        eventually(lambda: not queue.alive(), interval=0.001)
        assert not drain.done()
        queue.done("in progress")
        assert drain.result() is True
    assert len(queue) == 1


def test_drain_gives_up_on_timeout_or_plain_shutdown(queue):
    queue.add("wedged")
    queue.get()
    with ThreadPoolExecutor(1) as pool:
        drain = pool.submit(queue.shut_down_with_drain)
        eventually(lambda: not queue.alive(), interval=0.001)
        queue.shut_down()
        assert drain.result() is False
    assert queue.shut_down_with_drain(timeout=0) is False


def shared(limit):
    return RateLimitingQueue[str](clock=VirtualClock(), share=FairShare(lambda key: key[0], limit))


def test_groups_take_turns_within_a_priority():
    queue = shared(1)
    queue.add("c1", low_priority=True)
    for key in ("a1", "a2", "a3", "b1", "b2"):
        queue.add(key)
    assert take_all(queue) == ["a1", "b1", "a2", "b2", "a3", "c1"]


def test_a_group_at_its_limit_is_passed_over_until_a_key_is_done():
    queue = shared(2)
    for key in ("a1", "a2", "a3"):
        queue.add(key)
    queue.add("b1", low_priority=True)
    assert [queue.get() for _ in range(3)] == ["a1", "a2", "b1"]
    with ThreadPoolExecutor(1) as worker:
        taken = worker.submit(queue.get)
        queue.add("b2", low_priority=True)
        assert taken.result(60) == "b2"
        taken = worker.submit(queue.get)
        queue.done("a1")
        assert taken.result(60) == "a3"


def test_a_limit_may_span_groups():
    class TwoInAll(FairShare):
        def has_room(self, group, in_progress):
            return in_progress.total() < 2

    queue = RateLimitingQueue[str](clock=VirtualClock(), share=TwoInAll(lambda key: key[0], 1))
    for key in ("a1", "a2", "a3"):
        queue.add(key)
    assert [queue.get(), queue.get()] == ["a1", "a2"]
    with ThreadPoolExecutor(1) as worker:
        taken = worker.submit(queue.get)
        queue.add("b1")
        queue.done("a1")
        assert taken.result(60) == "a3"


def test_a_share_needs_room_for_a_key():
    with pytest.raises(ValueError, match="at least 1"):
        shared(0)
