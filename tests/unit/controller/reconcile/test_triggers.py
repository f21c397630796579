"""A job that rests gets its next pass later, and never loses it."""

import time

import pytest

from controller.reconcile.keys import JobKey
from controller.reconcile.triggers import Rest, Triggers
from workqueue import RateLimitingQueue, VirtualClock

KEY = JobKey("PyTorchJob", "ns", "j")


@pytest.mark.parametrize(
    ("routine", "seconds"), [([True], 5000), ([False], 1000), ([True, False, True], 1000)]
)
def test_a_change_waits_for_the_end_of_its_rest(routine, seconds):
    queue = RateLimitingQueue(clock=(clock := VirtualClock()))
    triggers = Triggers(queue)
    triggers.enabled = True
    triggers.begin_rest(KEY, Rest(time.monotonic() + 1000, time.monotonic() + 5000))

    for is_routine in routine:
        triggers.changed(KEY, is_routine=is_routine)

    clock.advance(seconds - 100)
    assert len(queue) == 0
    clock.advance(100)
    assert queue.get() == KEY

    queue.done(KEY)
    triggers.end_rest(KEY)
    triggers.changed(KEY, is_routine=True)
    assert len(queue) == 1
