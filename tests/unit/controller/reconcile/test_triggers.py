"""A job that rests gets its next pass later, and never loses it."""

import time

import pytest
from freezegun import freeze_time

from controller.api.job import JobObject
from controller.api.objects import OpenMetadata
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


def test_a_new_job_is_a_newcomer_to_the_others_for_a_moment():
    triggers, other = Triggers(RateLimitingQueue(clock=VirtualClock())), KEY._replace(name="other")
    with freeze_time() as clock:
        triggers.job_found(KEY, JobObject(OpenMetadata(KEY.name)), is_replay=False)
        assert triggers.has_newcomer(besides=other)
        assert not triggers.has_newcomer(besides=KEY)

        clock.tick(2)
        assert not triggers.has_newcomer(besides=other)
