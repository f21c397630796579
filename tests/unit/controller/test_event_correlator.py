import re
from dataclasses import replace

import pytest
from msgspec import structs

from controller.runtime.events import (
    BURST,
    COMBINE_UNTIL_QUIET_SECONDS,
    COMBINED_PREFIX,
    MAX_MESSAGE_BYTES,
    REFILL_SECONDS,
    EventCorrelator,
    ObjectReference,
    Topic,
)

JOB = ObjectReference("kubeflow.org/v1", "PyTorchJob", "team", "job", "uid-1")
CREATED = Topic("controller", JOB, "Normal", "SuccessfulCreatePod")


class Clock:
    now = 0.0


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def observe(clock):
    return EventCorrelator(lambda: clock.now, lambda: int((1.8e9 + clock.now) * 1e9)).observe


def test_a_repeat_counts_on_the_same_event(observe, clock):
    first = observe(CREATED, "a")
    clock.now = 5
    other, repeat = observe(CREATED, "b"), observe(CREATED, "a")
    assert (first.is_new, other.is_new, repeat.is_new) == (True, True, False)
    assert (repeat.name, repeat.count, repeat.first_seen) == (first.name, 2, first.first_seen)
    assert repeat.last_seen > first.last_seen and other.name != first.name


def test_messages_are_combined_from_the_tenth_until_it_has_been_quiet(observe, clock):
    events = [observe(CREATED, f"pod {index}") for index in range(12)]
    assert len({event.name for event in events}) == 10
    assert events[8].message == "pod 8"
    assert (events[11].message, events[11].count) == (f"{COMBINED_PREFIX}pod 11", 3)
    clock.now = COMBINE_UNTIL_QUIET_SECONDS + 1
    assert observe(CREATED, "pod 12").message == "pod 12"


def test_a_flood_is_held_back_but_counted(observe, clock):
    assert sum(observe(CREATED, "a") is not None for _ in range(100)) == BURST
    clock.now = REFILL_SECONDS
    assert observe(CREATED, "a").count == 101
    assert observe(CREATED, "a") is None


def test_a_flood_silences_no_other_reason_or_object(observe):
    for index in range(1000):
        observe(CREATED, f"pod {index}")
    assert observe(replace(CREATED, reason="PyTorchJobSucceeded"), "done").message == "done"
    assert observe(replace(CREATED, subject=structs.replace(JOB, uid="uid-2")), "pod 0").is_new


@pytest.mark.parametrize("name", ["a" * 253, "a." * 126 + "a", "aa" + ".a" * 125, "a" + "-" * 251])
def test_names_are_valid_for_the_longest_subjects(observe, name):
    event = observe(replace(CREATED, subject=structs.replace(JOB, name=name)), "a")
    label = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
    assert len(event.name) <= 253 and re.fullmatch(rf"{label}(\.{label})*", event.name)


def test_messages_are_bounded_and_can_be_encoded(observe):
    for index in range(12):
        message = observe(CREATED, f"{index}\ud800" + "é" * 5000).message
        assert len(message.encode()) <= MAX_MESSAGE_BYTES and message.endswith("é...")
