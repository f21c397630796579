"""Jobs whose cause was once wrong or missing. Each file states its steps and its right result."""

import json

import pytest
import yaml

from controller.kube.resources import PODS
from tests.support.admission import limit_pods, pod, wait_until_refused
from tests.support.lifecycle import (
    becomes,
    edit_role,
    existing,
    launcher_pods,
    name_of,
    replacement,
    running_launcher,
    set_policy,
)
from tests.support.outcomes import wait_for_event, wait_until_running
from tests.support.upstream import FOLDER
from tests.support.waiting import eventually
from tests.upstream.test_warned_cases import CASES_COVERED

CASES = FOLDER.parent / "cases" / "explaining"


@pytest.fixture(autouse=True)
def controller(crds, start_controller):
    crds.use("ours")
    return start_controller("--blocked-after=3s")


@pytest.fixture
def documents(request):
    """Those of the case that the test is named after."""
    case = request.node.originalname.removeprefix("test_").replace("_", "-")
    return list(yaml.safe_load_all((CASES / f"{case}.yaml").read_text()))


@pytest.fixture
def job(api, documents):
    return api.create(documents[-1])


@pytest.fixture
def tells(api, cli):
    """Waits until the status and `explain` both have these words, and returns the story."""

    def check(job, state, reason, *words):
        def has_words():
            message = api.wait_for(job, state, reason)["message"]
            assert all(each in message for each in words), message
            story = json.loads(cli("explain", name_of(job), "-ojson").stdout)
            assert (story["state"], story["reason"]) == (state, reason or "")
            assert all(each in story["message"] for each in words), story
            return story

        return eventually(has_words)

    return check


def test_blocked_is_newest_condition(api, job):
    api.wait_for(job, "Blocked", "ContainerCreating")
    conditions = api.refresh(job)["status"]["conditions"]
    assert max(conditions, key=lambda each: each["lastTransitionTime"])["type"] == "Created"


def test_evaluator_cut_short(api, cluster, job, tells):
    wait_until_running(api, job, 2)
    cluster.nodes.exit(api.namespace, "job-chief-0")

    story = tells(job, "Succeeded", None, "deleted under cleanPodPolicy Running: job-evaluator-0")
    assert "cleanPodPolicy to None" in story["nextStep"]
    assert wait_for_event(api, job, "ReplicasCutShort")["type"] == "Warning"


def test_istio_not_named(job, tells):
    story = tells(job, "Blocked", "PodNotStarted", "job-worker-0", "istio-proxy")
    assert "on each pod template" in story["nextStep"]


def test_larger_than_its_quota(api, documents, tells):
    limit_pods(api, {"requests.nvidia.com/gpu": "1"})
    job = api.create(documents[-1])

    story = tells(job, "Blocked", "QuotaExceeded", "can never fit")
    assert "will not help" in story["nextStep"]
    assert api.list(PODS) == {}


def test_latecomer_starts_after_success(api, cluster, job):
    wait_until_running(api, job, 2)
    late = {"spec": {"nodeSelector": {"late": "yes"}}}
    edit_role(api, job, "Worker", {"replicas": 3, "template": late})
    api.wait_for(job, "Blocked", "Unschedulable")

    cluster.nodes.exit(api.namespace, "job-worker-0")

    assert "job-worker-2" in api.wait_for(job, "Succeeded")["message"]
    becomes(lambda: api.get(PODS, "job-worker-2"), None)
    assert "1 pod with 1 GPU" in wait_for_event(api, job, "PodsLeftRunning")["message"]


def test_limitrange_refuses_our_container(api, documents, tells):
    api.create(documents[0])
    tiny = pod(container={"resources": {"requests": {"memory": "1Mi"}}})
    wait_until_refused(api, tiny, "minimum memory")
    job = api.create(documents[-1])

    story = tells(job, "Failed", "PodRejected", "init-pytorch", "--pytorch-init-container-requests")
    assert "not in your template" in story["nextStep"]


def test_mended_image_not_used(api, cluster, job):
    cluster.nodes.wait(api.namespace, "job-master-0", "ImagePullBackOff")
    api.wait_for(job, "Blocked", "ImagePullFailed")
    old = existing(api, "job-master-0")

    containers = [{"name": "pytorch", "image": "example.test/train:1"}]
    edit_role(api, job, "Master", {"template": {"spec": {"containers": containers}}})

    assert replacement(api, old)["spec"]["containers"][0]["image"] == "example.test/train:1"
    cluster.nodes.start(api.namespace, "job-master-0")
    wait_until_running(api, job, 1)
    assert "trainwarden.io/restart-count" not in api.refresh(job)["metadata"]["annotations"]


def test_missing_claim_template(job, tells):
    tells(job, "Blocked", "MissingDependency", "ResourceClaimTemplate absent", "not found")


def test_misspelt_claim(job, tells):
    story = tells(job, "Blocked", "MissingDependency", 'persistentvolumeclaim "datsets" not found')
    assert "Create what is missing" in story["nextStep"]


def test_mpi_last_exit_is_143(api, job, tells):
    story = tells(job, "Failed", "BackoffLimitExceeded", "code 3")
    assert "143" not in story["message"]
    assert [pod["status"]["phase"] for pod in launcher_pods(api, job)] == ["Failed"]


def test_mpi_worker_oom_left_out(api, cluster, job, tells):
    wait_until_running(api, job)
    cluster.nodes.exit(api.namespace, "job-worker-1", 137, "OOMKilled")
    api.wait_for(job, "Blocked", "ReplicaEnded")
    cluster.nodes.exit(api.namespace, name_of(running_launcher(api, job)), 1)

    story = tells(job, "Failed", "BackoffLimitExceeded", "job-worker-1", "OOMKilled")
    assert "job-worker-1" in story["firstFailure"]
    assert "memory limit" in story["nextStep"]


def test_our_init_container_fails(api, cluster, job, tells):
    worker = existing(api, "job-worker-0")
    cluster.nodes.wait(api.namespace, "job-worker-0", "ImagePullBackOff", container="init-pytorch")
    tells(job, "Blocked", "ImagePullFailed", "--pytorch-init-container-image")

    for _ in range(3):
        cluster.nodes.exit(api.namespace, "job-worker-0", 137, "OOMKilled", None, "init-pytorch")
        worker = replacement(api, worker)
    tells(job, "Blocked", "CrashLoopBackOff", "OOMKilled", "--pytorch-init-container-limits")

    cluster.nodes.start(api.namespace, "job-worker-0")
    wait_until_running(api, job, 2)


def test_queue_without_gang_flag(job, tells):
    story = tells(job, "Blocked", "PodNotStarted", 'scheduler "volcano"')
    assert "schedulerName" in story["nextStep"]


def test_resumed_but_says_suspended(api, cluster, job, tells):
    cluster.nodes.start(api.namespace, "job-master-0")
    api.wait_for(job, "Running")
    set_policy(api, job, suspend=True)
    api.wait_for(job, "Suspended")
    set_policy(api, job, suspend=False)

    story = tells(job, "Suspended", None, "Resuming: waits for 1 old pod to stop")
    assert "suspend" not in story["nextStep"]


def test_running_but_never_ready(api, cluster, job, tells):
    cluster.nodes.start(api.namespace, "job-worker-0")
    worker = existing(api, "job-worker-0")
    conditions = [
        each | {"status": "False", "reason": "ContainersNotReady"}
        if each["type"] in ("Ready", "ContainersReady")
        else each
        for each in worker["status"]["conditions"]
    ]
    api.patch(worker, {"status": {"conditions": conditions}}, subresource="status")

    story = tells(job, "Blocked", "PodNotReady", "job-worker-0", "not Ready")
    assert "readiness probe" in story["nextStep"]


def test_workers_never_ran(api, job, tells):
    story = tells(job, "Succeeded", None, "2 replicas had not started training")
    assert "Check that the program" in story["nextStep"]
    assert wait_for_event(api, job, "ReplicasNotStarted")["type"] == "Warning"


def test_no_case_is_left_out():
    here = {name.removeprefix("test_").replace("_", "-") for name in globals()}
    assert {path.stem for path in CASES.glob("*.yaml")} - here - CASES_COVERED == set()
