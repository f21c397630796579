"""A job is not decided on again until the cache shows our writes, or has had a minute to."""

import pytest

from controller.api.objects import Child, Metadata, OwnerReference
from controller.kube.resources import PODS, SERVICES
from controller.reconcile.memory import EXPIRY_SECONDS, Expectations


def child(version="1", owner="ours"):
    owners = (OwnerReference(uid=owner, controller=True),)
    return Child(Metadata("a", resource_version=version, owner_references=owners))


def outstanding(expectations, cache):
    return expectations.outstanding_for(lambda *key: cache.get(key), "ours")


@pytest.mark.parametrize(
    ("replacing", "cache", "met"),
    [
        (None, {}, False),
        (None, {(SERVICES, "a"): child()}, False),
        (None, {(PODS, "a"): child(owner="an earlier job")}, False),
        (None, {(PODS, "a"): child()}, True),
        ("1", {(PODS, "a"): child("1")}, False),
        ("1", {(PODS, "a"): child("2")}, True),
        ("1", {}, True),
    ],
)
def test_a_create_is_met_by_our_own_child_and_a_change_by_any_later_version(replacing, cache, met):
    expectations = Expectations(lambda: 0)
    expectations.expect(PODS, "a", replacing=replacing)

    assert outstanding(expectations, cache) == (0 if met else EXPIRY_SECONDS)
    assert bool(expectations) != met


def test_each_must_be_met_or_cancelled_and_one_that_was_met_stays_so():
    expectations = Expectations(lambda: 0)
    expectations.expect(PODS, "a")
    expectations.expect(PODS, "b")

    assert outstanding(expectations, {(PODS, "a"): child()})
    expectations.cancel(PODS, "b")
    assert not outstanding(expectations, {})


def test_one_that_is_never_met_says_when_it_expires_and_then_does():
    now = 100
    expectations = Expectations(lambda: now)
    expectations.expect(PODS, "a")

    now += EXPIRY_SECONDS - 1
    assert outstanding(expectations, {}) == 1
    now += 1
    assert outstanding(expectations, {}) == 0
    assert not expectations
