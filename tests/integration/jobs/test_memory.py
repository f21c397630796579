"""Finished work is not run again, and a new controller carries on where the last one stopped."""

import json

import pytest

from controller.kube.resources import BATCH_JOBS, SERVICES
from tests.support.features.records import ONE_OF_TWO_DONE, half_done, record_of
from tests.support.jobs import mpi, pytorch, role
from tests.support.lifecycle import (
    STATE_ANNOTATION,
    annotate,
    becomes,
    counts,
    creations,
    existing,
    launcher_job,
    name_of,
    running_launcher,
    set_policy,
    states,
    uid_of,
    uids,
    wait_for_pass,
    writes,
)
from tests.support.outcomes import refused

pytestmark = pytest.mark.quick


def test_a_finished_job_never_runs_again(api, controller, nodes):
    trained, launched = api.create(pytorch("a")), api.create(mpi("b"))
    api.wait_for_pods(trained, 3, "Running")
    nodes.exit("a-master-0")
    nodes.exit(name_of(running_launcher(api, launched)))
    for job in (trained, launched):
        api.wait_for(job, "Succeeded")

    api.delete(launcher_job(api, launched))
    for job in (trained, launched):
        set_policy(api, job, suspend=True)
        set_policy(api, job, suspend=False)
        for name, pod in api.children(job).items():
            if "launcher" not in name:
                api.delete(pod)

    becomes(lambda: counts(api, trained).get("Worker", {}).get("active"), None)
    becomes(lambda: counts(api, launched), {"Launcher": {"succeeded": 1}})
    becomes(lambda: api.children(trained, SERVICES), {})
    wait_for_pass(api, controller, mpi)
    controller.stop()
    assert set(creations(controller).values()) == {1}
    assert creations(controller, BATCH_JOBS) == {"b-launcher": 1}
    for job in (trained, launched):
        assert states(api, job)[-2:] != ["Succeeded", "Suspended"]
        assert states(api, job)[-1] == "Succeeded"


def test_a_new_controller_writes_nothing_for_jobs_that_have_settled(api, start_controller, nodes):
    first = start_controller()
    ends = {"Master": role(script="exit 0 after 0")}
    settled = [
        (pytorch("running"), "Running", {"Master": {"active": 1}, "Worker": {"active": 2}}),
        (pytorch("succeeded", ends), "Succeeded", {"Master": {"succeeded": 1}}),
        (pytorch("suspended", policy={"suspend": True}), "Suspended", {}),
        (pytorch("blocked", {"Master": role(schedulingGates=[{"name": "a.b/c"}])}), "Blocked", {}),
        (mpi("mpi-running"), "Running", {"Launcher": {"active": 1}, "Worker": {"active": 2}}),
        (mpi("mpi-suspended", policy={"suspend": True}), "Suspended", {}),
    ]
    jobs = [api.create(manifest) for manifest, _, _ in settled]
    for job, (_, type_, numbers) in zip(jobs, settled, strict=True):
        api.wait_for(job, type_)
        becomes(lambda job=job: counts(api, job), numbers)
    launcher_job(api, jobs[-1])
    jobs.append(half_done(api, nodes))
    wait_for_pass(api, first)
    first.stop()

    second = start_controller()
    wait_for_pass(api, second)
    second.stop()

    assert [request["requestURI"] for request in writes(second)] == []


def test_a_controller_killed_half_way_through_a_big_job_creates_no_pod_twice(api, controller):
    job = api.create(pytorch(roles={"Master": role(), "Worker": role(40)}))
    existing(api, "j-worker-2")

    controller.restart()

    api.wait_for_pods(job, 41, "Running")
    becomes(lambda: counts(api, job), {"Master": {"active": 1}, "Worker": {"active": 40}})
    # A request that the kill cut off may be sent again, but not one that had gone through.
    assert 409 not in refused(controller, "create", "pods")
    assert controller.requests("delete") == []


def test_a_damaged_record_is_rebuilt_from_the_pods(api, controller, nodes):
    job = half_done(api, nodes)
    before, whole = uids(api, job), json.loads(record_of(api, job))

    for damage in (
        None,
        "{not json",
        "[]",
        json.dumps({**whole, "charges": -1}),
        json.dumps({**whole, "succeeded": {"Worker": "0-1"}, "uid": "another job's"}),
    ):
        annotate(api, job, {STATE_ANNOTATION: damage})

        becomes(lambda damage=damage: record_of(api, job) != damage, True)
        rebuilt = json.loads(record_of(api, job))
        assert (rebuilt["uid"], rebuilt["succeeded"]) == (uid_of(job), whole["succeeded"])
    wait_for_pass(api, controller)
    assert uids(api, job) == before
    assert "Blocked" not in states(api, job)
    assert counts(api, job) == ONE_OF_TWO_DONE
