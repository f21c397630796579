"""Deadlines, TTLs and timeouts fire with nothing else going on, and never early."""

from tests.support.api import condition, state
from tests.support.jobs import IMAGE, pytorch, recovering, role
from tests.support.lifecycle import (
    becomes,
    existing,
    history,
    phases,
    replacement,
    seconds_between,
    set_policy,
    status,
)
from tests.support.outcomes import wait_until_running

PROXY = [{"name": "proxy", "image": IMAGE}]


def run_time(api, job):
    times = status(api, job)
    return seconds_between(times["startTime"], times["completionTime"])


def succeeds():
    return role(script="exit 0 after 0")


def test_the_deadline_rests_while_suspended_and_begins_again_on_resume(api, controller):
    job = api.create(pytorch())
    api.wait_for(job, "Running")
    first_start = status(api, job)["startTime"]
    set_policy(api, job, suspend=True, activeDeadlineSeconds=2)
    api.sleep(3)
    api.wait_for(job, "Suspended")

    set_policy(api, job, suspend=False)

    api.wait_for(job, "Failed", "DeadlineExceeded")
    assert seconds_between(first_start, status(api, job)["startTime"]) >= 3
    assert run_time(api, job) >= 2


def test_a_ttl_is_rebuilt_after_a_restart(api, controller):
    job = api.create(pytorch(roles={"Master": succeeds()}))
    api.wait_for(job, "Succeeded")

    controller.kill()
    set_policy(api, job, ttlSecondsAfterFinished=3)
    controller.start()

    becomes(lambda: api.refresh(job), None)


def test_a_ttl_of_zero_still_lets_watchers_see_the_ending(api, controller):
    job = api.create(pytorch(policy={"activeDeadlineSeconds": 1, "ttlSecondsAfterFinished": 0}))

    becomes(lambda: api.refresh(job), None)

    assert state(history(api, job)[-1]) == "Failed"


def half_a_gang(name="j", **spec):
    roles = {"Master": role(), "Worker": role(2, nodeSelector={"gpu": "none"})}
    return pytorch(name, roles, **spec)


def test_suspended_time_does_not_count(api, controller):
    job = api.create(recovering(half_a_gang(policy={"suspend": True}), start_timeout="3s"))
    api.sleep(4)
    api.wait_for(job, "Suspended")

    set_policy(api, job, suspend=False)

    api.wait_for(job, "Failed", "StartTimeout")
    resumed = condition(api.refresh(job), "Suspended")["lastTransitionTime"]
    assert seconds_between(resumed, status(api, job)["completionTime"]) >= 3


def test_a_replica_is_judged_by_its_main_container(api, controller, nodes):
    roles = {"Worker": role(2, "ExitCode", sidecars=PROXY)}
    job = api.create(recovering(pytorch(roles=roles), sidecar_grace="1s"))
    wait_until_running(api, job, 2)
    killed = existing(api, "j-worker-1")

    nodes.exit("j-worker-0", 0, container="pytorch")
    nodes.exit("j-worker-1", 137, container="pytorch")

    replacement(api, killed)
    becomes(lambda: phases(api, job), {"worker-0": "Failed", "worker-1": "Running"})
    nodes.exit("j-worker-1", 0, container="pytorch")
    api.wait_for(job, "Succeeded")
    becomes(lambda: "Running" in phases(api, job).values(), False)
