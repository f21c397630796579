"""A job in Kueue's queue gives its Workload's cause. The CRD needs a cluster of its own."""

import json

import pytest
import yaml

from localcluster import Cluster, Nodes
from tests.support.api import condition
from tests.support.controller import Controller, as_list, install
from tests.support.jobs import mpi, pytorch, role
from tests.support.kueue import CRD, queued, workload_of
from tests.support.lifecycle import becomes, counts, edit_role, set_policy
from tests.support.outcomes import wait_for_event, wait_until_running
from tests.support.tiers import needed_by
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone

IN_USE = (
    "couldn't assign flavors to pod set worker: insufficient unused quota for cpu, 2 more needed"
)
TOO_LARGE = (
    "insufficient quota for cpu in flavor a, current podset request (9) > maximum capacity (4)"
)
DEACTIVATED = "The workload is deactivated"


def unreserved(reason, message):
    return "QuotaReserved", "False", reason, message


def evicted(reason, message):
    return "Evicted", "True", reason, message


# The Workload's conditions, whether it is active, the job's state, and words of its message.
WAITS = {
    "in use": ([unreserved("Pending", IN_USE)], True, "Suspended", "2 more needed"),
    "preempted": (
        [unreserved("Pending", IN_USE), evicted("Preempted", "to accommodate a workload")],
        True,
        "Suspended",
        "(Preempted): to accommodate a workload",
    ),
    "one flavor too small": (
        [unreserved("Pending", f"{TOO_LARGE}, {IN_USE}")],
        True,
        "Suspended",
        "more needed",
    ),
    "no queue": (
        [unreserved("Inadmissible", "LocalQueue team doesn't exist")],
        True,
        "Blocked",
        "LocalQueue team doesn't exist",
    ),
    "too large": (
        [unreserved("Pending", f"{IN_USE}; {TOO_LARGE}")],
        True,
        "Blocked",
        "maximum capacity (4)",
    ),
    "deactivated": ([], False, "Blocked", "is deactivated"),
    "requeued too often": (
        [evicted("Deactivated", f"{DEACTIVATED} due to exceeding the maximum number of retries")],
        False,
        "Blocked",
        "pytorchjob-j is deactivated due to exceeding",
    ),
}


@pytest.fixture(scope="module")
def cluster():
    with needed_by("integration"), Cluster(Nodes.SIMULATED, audit=True) as cluster:
        install(cluster)
        cluster.install_crds(as_list([CRD]))
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def controller(cluster):
    with Controller(cluster, "--blocked-after=2s") as controller:
        yield controller


@pytest.mark.parametrize("case", WAITS)
def test_the_status_and_explain_give_the_workloads_cause(api, cli, case):
    conditions, active, state, words = WAITS[case]
    job = api.create(queued(pytorch()))
    api.create(workload_of(job, *conditions, active=active))

    eventually(lambda: words in api.wait_for(job, state)["message"])

    story = json.loads(cli("explain", "j", "-ojson").stdout)
    assert (story["state"], words in story["message"]) == (state, True)
    assert "describe workloads" in story["nextStep"]
    assert "suspend to false" not in story["nextStep"]


def test_the_cause_follows_the_workload_until_the_job_is_admitted(api):
    job = api.create(queued(mpi()))
    assert "has no Workload" in api.wait_for(job, "Blocked", "NotAdmitted")["message"]

    api.create(workload_of(job, unreserved("Pending", IN_USE)))
    eventually(lambda: "2 more needed" in api.wait_for(job, "Suspended")["message"])

    set_policy(api, job, suspend=False)
    wait_until_running(api, job)
    assert "more needed" not in condition(api.refresh(job), "Suspended")["message"]


def test_a_preempted_pod_that_never_goes_stops_holding_the_quota(api, nodes):
    stubborn = role(script="manual", terminationGracePeriodSeconds=1)
    job = api.create(pytorch(roles={"Master": stubborn}))
    nodes.start("j-master-0")
    api.wait_for(job, "Running")

    set_policy(api, job, suspend=True)

    api.wait_for(job, "Blocked", "StuckTerminating")
    becomes(lambda: counts(api, job), {})
    assert len(api.children(job)) == 1


def test_workers_that_outlive_the_job_are_named_with_their_gpus(api, nodes):
    gpus = {"resources": {"limits": {"nvidia.com/gpu": 4}}}
    job = api.create(queued(pytorch(roles={"Master": role(), "Worker": role(2, container=gpus)})))
    set_policy(api, job, suspend=False)
    wait_until_running(api, job)

    nodes.exit("j-master-0")

    event = wait_for_event(api, job, "PodsLeftRunning")
    assert "2 pods with 8 GPUs" in event["message"]
    assert "Kueue has already released" in api.wait_for(job, "Succeeded")["message"]
    nodes.exit("j-worker-0")
    nodes.exit("j-worker-1")
    becomes(lambda: api.wait_for(job, "Succeeded")["message"], "PyTorchJob j succeeded.")


def test_a_job_that_is_admitted_and_stays_suspended_is_blocked(api, cli):
    job = api.create(queued(pytorch()))
    workload = workload_of(job, ("QuotaReserved", "True", "", ""), ("Admitted", "True", "", ""))
    workload["status"]["conditions"][1]["lastTransitionTime"] = job["metadata"]["creationTimestamp"]

    api.create(workload)

    eventually(lambda: "has not resumed" in api.wait_for(job, "Blocked", "NotAdmitted")["message"])
    assert "Read Kueue's log" in cli("explain", "j").stdout


def test_suspend_and_resume_go_through_the_workload(api, cli):
    job = api.create(queued(pytorch()))
    assert "no Workload yet" in cli("resume", "j").stderr
    workload = api.create(workload_of(job, unreserved("Pending", IN_USE)))

    for action, active in (("suspend", False), ("resume", True)):
        assert cli(action, "j").returncode == 0
        assert api.refresh(workload)["spec"]["active"] is active
        assert api.refresh(job)["spec"]["runPolicy"]["suspend"] is True


def test_a_job_that_is_back_in_the_queue_is_no_longer_called_deactivated(api, cli):
    job = api.create(queued(pytorch()))
    api.wait_for(job, "Suspended")
    conditions = unreserved("Pending", IN_USE), evicted("Deactivated", DEACTIVATED)
    api.create(workload_of(job, *conditions, active=False))
    eventually(lambda: api.wait_for(job, "Blocked")["message"].endswith("-j is deactivated"))

    assert cli("resume", "j").returncode == 0

    eventually(lambda: "2 more needed" in api.wait_for(job, "Suspended")["message"])
    story = json.loads(cli("explain", "j", "-ojson").stdout)
    assert "eactivated" not in story["message"] and "resume" not in story["nextStep"]
    moments = [each["what"] for each in story["timeline"]]
    assert moments == ["Submitted", "Queued", "Suspended", "Queued"]


def test_a_preemption_stays_in_the_timeline_and_a_copy_is_free_of_its_admission(api, cli):
    master = role()
    master["template"]["metadata"] = {"annotations": {"team": "vision"}}
    job = api.create(queued(pytorch(roles={"Master": master})))
    workload = workload_of(job)
    template = job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]
    workload["spec"]["podSets"] = [{"name": "master", "template": template}]
    workload = api.create(workload)
    api.wait_for(job, "Suspended")
    of_admission = ("kueue.x-k8s.io/workload", "autoscaling.x-k8s.io/consume-provisioning-request")
    placed = {
        "metadata": {"annotations": dict.fromkeys(of_admission, "old")},
        "spec": {"nodeSelector": {"kubernetes.io/os": "linux"}},
    }
    edit_role(api, job, "Master", {"template": placed})

    def admit():
        api.patch(workload, {"status": {"conditions": []}})
        set_policy(api, job, suspend=False)
        wait_until_running(api, job, 1)

    admit()
    api.patch(workload, {"status": workload_of(job, evicted("Preempted", "for another"))["status"]})
    set_policy(api, job, suspend=True)
    eventually(lambda: "for another" in api.wait_for(job, "Suspended")["message"])
    admit()

    timeline = json.loads(cli("explain", "j", "-ojson").stdout)["timeline"]
    assert ("Queued", "Preempted: for another") in [(m["what"], m["detail"]) for m in timeline]
    copy = cli("resubmit", "j", "--dry-run", "-oyaml").stdout
    assert "suspend: true" in copy and "queue-name: team" in copy
    assert yaml.safe_load(copy)["spec"]["pytorchReplicaSpecs"]["Master"]["template"] == template
