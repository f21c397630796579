"""`restart-in-place`: a restart of the whole job keeps its healthy pods."""

import json
from collections import defaultdict
from datetime import timedelta

import msgspec
import pytest

from controller.api import labels
from controller.api.times import format_time
from controller.lifecycle.restarts.judgement import SETTLE_SECONDS
from tests.support.chaos.verdict import overlapping
from tests.support.chaos.witness import Pod
from tests.support.features.in_place import (
    charges,
    create,
    marks,
    ranks,
    replaced,
    running,
    set_script,
    stored,
    wait_until_told_to_stop,
)
from tests.support.lifecycle import (
    annotate,
    becomes,
    creations,
    edit_role,
    existing,
    name_of,
    phases,
    replacement,
    set_policy,
    uids,
)
from tests.support.outcomes import wait_for_event
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def attempts_never_overlap(api):
    yield
    by_job = defaultdict(list)
    for version in api.versions:
        if labels.ATTEMPT_RUN in version["metadata"].get("annotations", {}):
            job_name = version["metadata"]["labels"][labels.JOB_NAME]
            by_job[job_name].append(msgspec.convert(version, Pod))
    assert by_job
    assert not any(map(overlapping, by_job.values()))


def test_only_the_pods_that_cannot_run_again_are_replaced(api, controller, nodes):
    jobs = {name: create(api, name) for name in ("peer", "lead", "done", "edit")}
    first = {name: running(api, job, 1) for name, job in jobs.items()}

    nodes.exit("done-worker-0", 0)
    nodes.exit("done-worker-1", 1)
    template = {"metadata": {"labels": {"edited": "yes"}}}
    edit_role(api, jobs["edit"], "Worker", {"template": template})
    nodes.exit("edit-master-0", 1)
    api.delete(existing(api, "peer-worker-0"))
    api.delete(existing(api, "lead-master-0"))

    assert {n: (replaced(api, job, first[n]), charges(api, job)) for n, job in jobs.items()} == {
        "peer": ({"peer-worker-0"}, [False]),
        "lead": ({"lead-master-0"}, [False]),
        "done": ({"done-worker-0"}, [True]),
        "edit": ({"edit-worker-0", "edit-worker-1"}, [True]),
    }
    assert existing(api, "edit-worker-0")["metadata"]["labels"]["edited"] == "yes"


def test_kept_workers_wait_at_the_gate_until_a_new_master_runs(api, controller, nodes):
    job = create(api, roles={"Master": ranks(script="pending"), "Worker": ranks(2)})
    nodes.start("j-master-0")
    first = running(api, job, 1)

    api.delete(master := existing(api, "j-master-0"))
    replacement(api, master)
    assert marks(api, "j-worker-0")[labels.ATTEMPT] == "1"

    nodes.start("j-master-0")
    assert replaced(api, job, first) == {"j-master-0"}


def test_a_kept_master_need_not_be_ready_at_the_gate(api, controller, nodes):
    job = create(api)
    first = running(api, job, 1)
    for name in ("j-master-0", "j-worker-0"):
        set_script(api, name, "manual")
    api.delete(existing(api, "j-worker-1"))
    wait_until_told_to_stop(api, "j-master-0")

    nodes.exit("j-master-0", 143)
    # A readiness probe fails for as long as the program has not started.
    unready = [{"type": each, "status": "False"} for each in ("Ready", "ContainersReady")]
    api.patch(existing(api, "j-master-0"), {"status": {"conditions": unready}}, "status")
    nodes.exit("j-worker-0", 143)

    becomes(lambda: {marks(api, name)[labels.ATTEMPT] for name in first}, {"2"})
    nodes.start("j-master-0")
    assert replaced(api, job, first) == {"j-worker-1"}


def held_at_the_barrier(api):
    """The master of this job has been told to stop, and does not."""
    job = create(api, backoffLimit=0)
    first = running(api, job, 1)
    set_script(api, "j-master-0", "manual")
    api.delete(existing(api, "j-worker-1"))
    wait_until_told_to_stop(api, "j-master-0", "j-worker-0")
    return job, first


def let_the_master_go(api):
    eventually(lambda: existing(api, "j-master-0")["metadata"]["deletionTimestamp"])
    set_script(api, "j-master-0", "run")


def test_a_barrier_that_times_out_replaces_all_pods_at_no_further_charge(api, controller):
    job, first = held_at_the_barrier(api)

    controller.kill()
    state = stored(api, job) | {"barrierSince": "2020-01-01T00:00:00Z"}
    annotate(api, job, {labels.STATE: json.dumps(state)})
    controller.start()

    assert "j-master-0" in wait_for_event(api, job, "RestartInPlaceTimeout")["message"]
    let_the_master_go(api)
    assert replaced(api, job, first) == set(first)
    assert charges(api, job) == [False]


def test_a_suspension_at_the_barrier_removes_all_pods(api, controller):
    job, first = held_at_the_barrier(api)

    set_policy(api, job, suspend=True)
    let_the_master_go(api)
    api.wait_for_pods(job, 0)
    set_policy(api, job, suspend=False)

    assert replaced(api, job, first) == set(first)
    assert charges(api, job) == [False]


def test_a_job_that_fails_leaves_no_pod_running(api, controller, nodes):
    never = {"Master": ranks(), "Worker": ranks(2, "Never")}
    jobs = [
        (create(api, "spent", backoffLimit=0, cleanPodPolicy="None"), "BackoffLimitExceeded"),
        (create(api, "fatal", never, cleanPodPolicy="Running"), "ReplicaFailed"),
    ]
    for job, _ in jobs:
        running(api, job, 1)
        nodes.exit(f"{name_of(job)}-worker-1", 3)

    for job, reason in jobs:
        assert "code 3" in api.wait_for(job, "Failed", reason)["message"]
        becomes(lambda job=job: set(phases(api, job).values()), {"Failed"})


def test_each_attempt_begins_the_script_afresh_until_the_retries_run_out(api, controller):
    job = create(api, roles={"Master": ranks(script="exit 4 after 1")}, backoffLimit=1)

    message = api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
    assert "after 2 failures" in message
    becomes(lambda: phases(api, job), {"master-0": "Failed"})
    # The container failed once in each attempt, and never while it waited at the gate.
    assert existing(api, "j-master-0")["status"]["containerStatuses"][0]["restartCount"] == 2
    assert creations(controller) == {"j-master-0": 1}


SCRATCH = {
    "volumes": [{"name": "scratch", "emptyDir": {}}],
    "container": {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]},
}


@pytest.mark.parametrize(
    ("options", "seconds_to_start", "stays"),
    [({}, 0, [True, False, True]), ({}, 15, [True, True, False]), (SCRATCH, 0, [True] * 3)],
)
def test_a_pod_is_replaced_if_that_is_faster_than_its_kubelets_back_off(
    api, controller, nodes, options, seconds_to_start, stays
):
    job = create(api, roles={"Worker": ranks(2, **options)})
    running(api, job, 1, pods=2)
    created = format_time(api.now - timedelta(seconds=seconds_to_start))
    with controller.frozen():
        api.patch(existing(api, "j-worker-1"), {"metadata": {"creationTimestamp": created}})

    found = []
    for attempt in (2, 3, 4):
        before, began = uids(api, job), api.now
        nodes.exit("j-worker-0", 1)
        found.append(running(api, job, attempt, pods=2)["j-worker-1"] == before["j-worker-1"])
        assert api.now - began < timedelta(seconds=SETTLE_SECONDS + 1)

    assert found == stays
