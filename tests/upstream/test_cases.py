"""The jobs that break Kubeflow's operators, on a real node. Each file states its right result."""

import json

import pytest

from controller.kube.resources import NODES
from localcluster import Cluster, Nodes
from localcluster.images import Image
from tests.support.api import Api
from tests.support.cli import as_user, trainwarden
from tests.support.controller import Controller, install
from tests.support.jobs import IMAGE, env_of
from tests.support.lifecycle import becomes, history, name_of, phases, seconds_between, states
from tests.support.tiers import cannot_run, needed_by
from tests.support.upstream import FOLDER
from tests.support.waiting import eventually

CASES = FOLDER.parent / "cases"

REFUSED = {
    "negative-limits": ["activeDeadlineSeconds", "ttlSecondsAfterFinished"],
    "negative-limits-old-layout": ["spec.activeDeadlineSeconds", "spec.ttlSecondsAfterFinished"],
}
# The state, its reason, and words of its message.
ANSWERED = {
    "long-name": ("Failed", "InvalidSpec", "may have at most 53"),
    "misspelt-field": ("Failed", "PodRejected", "spec.containers[0].resource"),
    "duplicate-mount": ("Failed", "PodRejected", "volumeMounts[1]"),
    "unknown-volume": ("Failed", "PodRejected", "volumeMounts[1].name"),
    "endless-137": ("Failed", "BackoffLimitExceeded", "code 137"),
    "master-never-resolves": ("Failed", "MasterUnreachable", "no-master-master-0"),
    "quiet-deadline": ("Failed", "DeadlineExceeded", "activeDeadlineSeconds of 5"),
    "missing-image": ("Blocked", "ImagePullFailed", "example.test/absent:1"),
    "sidecar-outlives-training": ("Blocked", "SidecarRunning", "proxy"),
    "master-arrives-late": ("Blocked", "Unschedulable", "late-master-master-0"),
    "zero-workers": ("Running", "PyTorchJobRunning", ""),
}


@pytest.fixture(scope="module")
def cluster():
    if not CASES.is_dir():
        cannot_run("upstream", f"{CASES} does not hold the cases")
    long_training = Image(IMAGE, command=("sleep", "3600"))
    with needed_by("upstream"), Cluster(Nodes.REAL, images=[long_training], audit=True) as cluster:
        install(cluster)
        yield cluster


@pytest.fixture(scope="module")
def api(cluster):
    with Api(cluster.kubeconfig, "default") as api:
        yield api


@pytest.fixture(scope="module")
def controller(cluster):
    flags = ("--pytorch-init-container-max-tries=8", "--blocked-after=10s")
    with Controller(cluster, *flags) as controller:
        yield controller


@pytest.fixture(scope="module")
def jobs(cluster, controller):
    """All at once, since most of them only wait."""
    return {case: json.loads(submit(cluster, case).stdout) for case in ANSWERED}


def submit(cluster, case):
    return cluster.kubectl("create", "-o=json", f"-f={CASES / case}.yaml", check=False)


def explained(cluster, job):
    return json.loads(as_user(cluster, "default")("explain", name_of(job), "-ojson").stdout)


def test_no_case_is_left_out(cluster):
    assert {path.stem for path in CASES.glob("*.yaml")} == {*REFUSED, *ANSWERED, "exit-1-with-ttl"}


@pytest.mark.parametrize("case", REFUSED)
def test_the_crd_refuses_and_validate_says_where(cluster, case):
    refusal = submit(cluster, case).stderr
    assert all(field in refusal for field in REFUSED[case]), refusal
    findings = trainwarden("validate", f"{CASES / case}.yaml").stdout
    assert all(field in findings for field in REFUSED[case]), findings


@pytest.mark.parametrize("case", ANSWERED)
def test_the_status_and_explain_tell(api, cluster, jobs, case):
    state, reason, words = ANSWERED[case]
    assert words in api.wait_for(jobs[case], state, reason, timeout=180)["message"]

    def explains():
        story = explained(cluster, jobs[case])
        assert (story["state"], story["reason"] or reason) == (state, reason)
        return words in story["message"] and story["nextStep"]

    eventually(explains)


def test_a_bad_spec_gets_no_pod_and_a_retryable_exit_three(controller, jobs):
    created = [
        e["objectRef"].get("name") for e in controller.requests("create", "pods", dry_run=False)
    ]

    for case in ("long-name", "misspelt-field", "duplicate-mount", "unknown-volume"):
        assert not [name for name in created if name.startswith(name_of(jobs[case]))]
    assert created.count("endless-137-worker-0") == 3
    assert [name for name in created if name.startswith("zero")] == ["zero-workers-master-0"]


def test_a_master_alone_is_a_world_of_one(api, jobs):
    [master] = api.wait_for_pods(jobs["zero-workers"], 1).values()
    assert env_of(master)["WORLD_SIZE"] == "1"


def test_a_quiet_deadline_stops_every_pod(api, jobs):
    job = jobs["quiet-deadline"]
    api.wait_for(job, "Failed")
    status = api.refresh(job)["status"]
    assert seconds_between(status["startTime"], status["completionTime"]) >= 5
    becomes(lambda: set(phases(api, job).values()) - {"Failed"}, set(), timeout=120)


def test_a_late_master_runs_once_a_node_fits(api, jobs):
    api.client.merge_patch(
        NODES, None, "local", {"metadata": {"labels": {"pool": "arrives-later"}}}
    )
    api.wait_for_pods(jobs["master-arrives-late"], 2, "Running", timeout=120)
    api.wait_for(jobs["master-arrives-late"], "Running")


def test_an_exit_that_is_not_retried_fails_and_its_ttl_deletes(api, cluster, controller):
    job = json.loads(submit(cluster, "exit-1-with-ttl").stdout)

    becomes(lambda: api.refresh(job), None, timeout=120)

    ending = history(api, job)[-1]["status"]["conditions"][-1]
    assert ending["reason"] == "ReplicaFailed"
    assert "exit-1-worker-0" in ending["message"]
    assert "code 1" in ending["message"]
    assert "Restarting" not in states(api, job)
    eventually(lambda: explained(cluster, job)["message"] == ending["message"])
