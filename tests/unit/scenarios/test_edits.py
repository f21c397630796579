"""Editing a job that is under way: its size, its templates, and edits that are invalid."""

import pytest

from controller.kube.resources import PODS, SERVICES
from tests.support.jobs import IMAGE, env_of, pytorch, recovering, role
from tests.support.lifecycle import (
    becomes,
    counts,
    edit_role,
    existing,
    replacement,
    restarts,
    scale,
    set_policy,
    status,
    uids,
    wait_for_attempt,
)
from tests.support.outcomes import wait_until_running
from tests.support.waiting import eventually

NOWHERE = {"nodeSelector": {"pool": "absent"}}
ANYWHERE = {"template": {"spec": {"nodeSelector": None}}}


def containers(**main):
    return {"template": {"spec": {"containers": [{"name": "pytorch", "image": IMAGE, **main}]}}}


def running(api, manifest):
    job = api.create(manifest)
    wait_until_running(api, job)
    return job


def spoilt(api, manifest):
    job = running(api, manifest)
    edit_role(api, job, "Worker", containers(name="misnamed"))
    api.wait_for(job, "Blocked", "InvalidSpec")
    return job


def test_the_job_can_still_end_in_every_way_and_is_cleaned_up(api, controller, nodes):
    def never(name):
        roles = {"Master": role(1, "Never"), "Worker": role(2, "Never")}
        return spoilt(api, pytorch(name, roles, policy={"cleanPodPolicy": "All"}))

    succeeds, fails, overruns = never("succeeds"), never("fails"), never("overruns")

    nodes.exit("succeeds-master-0")
    nodes.exit("fails-worker-1", 1)
    set_policy(api, overruns, activeDeadlineSeconds=1)

    api.wait_for(succeeds, "Succeeded")
    api.wait_for(fails, "Failed", "ReplicaFailed")
    api.wait_for(overruns, "Failed", "DeadlineExceeded")
    for job in (succeeds, fails, overruns):
        becomes(lambda job=job: (api.children(job), api.children(job, SERVICES)), ({}, {}))


def test_the_job_can_be_suspended_and_is_not_failed_when_resumed(api, controller):
    job = spoilt(api, pytorch())

    set_policy(api, job, suspend=True)
    api.wait_for_pods(job, 0)
    becomes(lambda: counts(api, job), {})
    set_policy(api, job, suspend=False)
    becomes(lambda: any(e["reason"] == "PyTorchJobResumed" for e in api.events(job)), True)
    api.wait_for(job, "Blocked", "InvalidSpec")

    edit_role(api, job, "Worker", containers())

    api.wait_for(job, "Running")


def test_a_fix_replaces_only_the_pods_that_never_started(api, controller):
    roles = {"Master": role(), "Worker": role(2, **NOWHERE)}
    job = api.create(recovering(pytorch(roles=roles), restart_scope="job"))
    api.wait_for(job, "Blocked", "Unschedulable")
    eventually(lambda: api.get(PODS, "j-master-0")["status"]["phase"] == "Running")
    master = uids(api, job)["j-master-0"]

    edit_role(api, job, "Master", {"template": {"metadata": {"labels": {"edited": "too"}}}})
    edit_role(api, job, "Worker", ANYWHERE)

    wait_until_running(api, job)
    assert (uids(api, job)["j-master-0"], restarts(api, job)[0]) == (master, 0)


def assert_replicas(api, job, *names):
    expected = {f"j-{name}" for name in names}
    becomes(lambda: (set(api.children(job)), set(api.children(job, SERVICES))), (expected,) * 2)


def test_under_the_scope_job_scaling_restarts_all_pods_free(api, controller):
    job = api.create(recovering(pytorch(policy={"backoffLimit": 0}), restart_scope="job"))
    wait_for_attempt(api, job, 1)

    scale(api, job, 3)

    pods = wait_for_attempt(api, job, 2, pods=4)
    assert {env_of(pod)["WORLD_SIZE"] for pod in pods.values()} == {"4"}
    number, [cause] = restarts(api, job)
    assert (number, cause["charged"]) == (1, False)
    assert "a change to 4 replicas" in cause["cause"]


def test_an_elastic_job_below_its_minimum_cannot_form(api, controller):
    policy = {"minReplicas": 2, "maxReplicas": 4}
    job = api.create(pytorch(roles={"Worker": role(1)}, elasticPolicy=policy))
    assert "minReplicas" in api.wait_for(job, "Blocked", "TooFewReplicas")["message"]

    scale(api, job, 3)
    wait_until_running(api, job)


def test_a_role_that_is_removed_takes_its_children_and_its_status_along(api, controller):
    job = api.create(pytorch())
    api.wait_for_pods(job, 3, "Running")

    edit_role(api, job, "Worker", None)

    assert_replicas(api, job, "master-0")
    becomes(lambda: set(status(api, job)["replicaStatuses"]), {"Master"})


def test_a_pod_on_its_way_out_is_no_result_when_its_index_comes_back(api, controller, nodes):
    job = api.create(pytorch(roles={"Worker": role(2, "Never", script="manual")}))
    nodes.start("j-worker-0")
    nodes.start("j-worker-1")
    old = existing(api, "j-worker-1")
    scale(api, job, 1)
    becomes(lambda: "deletionTimestamp" in api.refresh(old)["metadata"], True)

    scale(api, job, 2)
    nodes.exit("j-worker-1", 143)
    becomes(lambda: counts(api, job), {"Worker": {"active": 1}})
    api.delete(old, grace_seconds=0)

    replacement(api, old)
    api.wait_for(job, "Running")


def test_a_finished_index_runs_again_after_it_was_scaled_away(api, controller, nodes):
    job = api.create(pytorch())
    nodes.exit("j-worker-1")
    becomes(lambda: counts(api, job).get("Worker"), {"active": 1, "succeeded": 1})

    scale(api, job, 1)
    assert_replicas(api, job, "master-0", "worker-0")
    scale(api, job, 2)

    becomes(lambda: counts(api, job).get("Worker"), {"active": 2})


@pytest.mark.parametrize("away_for", [1, 3600])
@pytest.mark.parametrize(
    ("command", "leaves", "settings"),
    [("torchrun train.py", False, {}), ("train", True, {"restart_scope": "pod"})],
    ids=["its peer waits", "its peer exits with 0"],
)
def test_ranks_restart_together_if_one_that_was_scaled_away_cannot_rejoin(
    api, controller, nodes, command, leaves, settings, away_for
):
    roles = {"Worker": role(2, command=command)}
    job = api.create(recovering(pytorch(roles=roles, policy={"backoffLimit": 0}), **settings))
    api.wait_for(job, "Running")
    api.sleep(5)
    scale(api, job, 1)
    assert_replicas(api, job, "worker-0")
    api.sleep(away_for)

    scale(api, job, 2)
    assert_replicas(api, job, "worker-0", "worker-1")
    apart = set(uids(api, job).values())
    if leaves:
        nodes.exit("j-worker-0")
    api.sleep(60)

    api.wait_for_pods(job, 2, "Running")
    assert apart.isdisjoint(uids(api, job).values())
    number, [cause] = restarts(api, job)
    assert (number, cause["charged"]) == (1, False)
