"""Who gets a quota's free room."""

from collections import Counter

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from controller.api.cluster import Quota
from controller.quota import usage
from controller.quota.allocation import Demand, Rank, allocate
from tests.support.observations import at


def quota(hard, used=0, **spec):
    status = {"hard": {"pods": str(hard)}, "used": {"pods": str(used)}}
    return msgspec.convert({"metadata": {"name": "q"}, "spec": spec, "status": status}, Quota)


def pods(number):
    return Counter({("q", "pods"): 1000 * number})


def demand(name, needs, rank=Rank.WAITING, returning=0, **more):
    """Names are letters, and the first in the alphabet is the oldest."""
    amounts = {"needed": pods(needs), "minimum": pods(needs), "returning": pods(returning)}
    return Demand(name, (at(ord(name)), 1, name), rank, extra=pods(1), **amounts, **more)


def granted(found, *demands):
    shares = allocate([found], demands)
    return {job: share.extras for job, share in shares.items() if not share.shortages}


def test_a_younger_job_passes_only_one_that_does_not_fit():
    assert granted(quota(8, 3), demand("a", 6), demand("b", 4), demand("c", 4)) == {"b": 0}


def test_a_started_job_keeps_the_room_that_it_waits_for_unless_it_can_never_fit():
    assert granted(quota(8, 3), demand("a", 2), demand("b", 6, Rank.STARTED)) == {}
    assert granted(quota(8, 3), demand("a", 2), demand("b", 9, Rank.STARTED)) == {"a": 0}


def test_room_that_a_restart_returns_goes_to_no_waiting_job():
    # The quota already shows the old pods as gone, and the restarting job does not know yet.
    restarting = demand("b", 8, Rank.STARTED, returning=8)
    assert granted(quota(8, 0), demand("a", 4), restarting) == {"b": 0}


def test_a_job_whose_old_pods_linger_holds_up_no_other_restart():
    lingering, ready = demand("a", 4, Rank.STARTED, returning=4), demand("b", 4, Rank.STARTED)
    assert granted(quota(8, 4), lingering, ready) == {"a": 0, "b": 0}


def test_an_elastic_job_grows_after_older_jobs_but_restarts_before_them():
    def elastic(**more):
        return demand("b", 0, Rank.STARTED, extras=5, **more)

    assert granted(quota(8, 4), demand("a", 3), elastic()) == {"a": 0, "b": 1}
    assert granted(quota(8, 4), demand("a", 3), elastic(restarting=True)) == {"b": 4}


@given(
    st.integers(0, 20),
    st.lists(st.tuples(st.integers(1, 8), st.sampled_from(Rank), st.integers(0, 4)), max_size=8),
)
def test_no_more_is_granted_than_is_free(free, jobs):
    demands = {
        name: demand(name, needs, rank, extras=extras)
        for name, (needs, rank, extras) in zip("abcdefgh", jobs, strict=False)
    }
    shares = granted(quota(20, 20 - free), *demands.values())
    assert sum(demands[job].needed.total() // 1000 + n for job, n in shares.items()) <= free


def test_scopes_choose_the_pods_that_count():
    def counts(spec, *scopes):
        pod = {"spec": {"containers": [{}], **spec}}
        return bool(usage.charge(usage.of_pod(pod), [quota(1, scopes=scopes)]))

    elsewhere = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}}
    assert counts({}, "BestEffort", "NotTerminating")
    assert not counts({"containers": [{"resources": {"limits": {"cpu": 1}}}]}, "BestEffort")
    assert counts({"activeDeadlineSeconds": 5}, "Terminating")
    assert not counts({"affinity": elsewhere}, "CrossNamespacePodAffinity")
    elsewhere["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0] = {
        "namespaceSelector": {}
    }
    assert counts({"affinity": elsewhere}, "CrossNamespacePodAffinity")
