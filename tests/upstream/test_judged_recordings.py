"""The commands make sense of what Kubeflow's operators were recorded leaving behind."""

import copy
import json

import msgspec
import pytest
from msgspec.structs import replace

from controller.api.job_record import JOB_RECORDS
from controller.api.objects import Labels, OwnerReference
from controller.install.crds import crd_of_records
from controller.views.pods import main_container, pods_of, selector_of, short_name
from tests.support import recordings
from tests.support.controller import as_list
from tests.support.failures import traceback
from tests.support.jobs import mpi, pytorch
from tests.support.judging import explained, theirs
from tests.support.kinds import replica_specs
from tests.support.lifecycle import becomes
from tests.support.observations import UID, container, exited, pod, running, waiting
from tests.support.other_operators import OtherOperator, Reader
from tests.support.tiers import cannot_run
from tests.support.trainjobs import runtime, trainjob

ERROR = "KeyError: 'label_ids'"
EXIT_CODES = {"w1": 1, "w137": 137, "l1": 1}
SIZES = {"up": 4, "down": 1}


@pytest.fixture(autouse=True)
def recordings_exist():
    if not recordings.FOLDER.is_dir():
        cannot_run("upstream", f"{recordings.FOLDER} does not hold the operators' recordings")


def recorded(pattern):
    files = sorted(path.stem for path in recordings.FOLDER.glob(f"{pattern}.jsonl"))
    return [each for file in files for each in recordings.read(file).values()]


def job_of(recording, conditions, **status):
    """Each condition is as in `Running=True:PyTorchJobRunning`."""
    entries = [(*each.replace("=True", "").split(":"), "") for each in conditions[1:]]
    document = copy.deepcopy(recording.input)
    if recording.action in SIZES:
        replica_specs(document)["Worker"]["replicas"] = SIZES[recording.action]
    return theirs(document, *entries or ["Created"], **status)


def owned(child, job, labels=None, batch_job=""):
    owner = OwnerReference(job.kind.name, job.name, UID, controller=True)
    if batch_job:
        owner = OwnerReference("Job", batch_job, "uid-of-the-launcher", controller=True)
    marks = msgspec.convert(labels or {}, Labels)
    return replace(child, metadata=replace(child.metadata, owner_references=(owner,), labels=marks))


def test_each_recorded_pod_is_found_and_named_if_it_cannot_start():
    checked = 0
    for recording in recorded("children*"):
        for child in recording.line.get("children", []):
            if child["kind"] not in ("Pod", "Job"):
                continue
            job, name = job_of(recording, recording.line["conditions"]), child["metadata"]["name"]
            if job.status.finished or job.policy.suspend:
                continue
            batch_job = name * (child["kind"] == "Job")
            template = child["spec"]["template"] if batch_job else child
            names = [each["name"] for each in template["spec"]["containers"]]
            states = [container(waiting("ImagePullBackOff"), each) for each in names]
            stuck = pod(f"{name}-abcde" if batch_job else name, "Pending", *states)
            stuck = owned(stuck, job, labels := template["metadata"]["labels"], batch_job)

            key, _, value = selector_of(job).partition("=")
            assert (labels[key], pods_of(job, [stuck])) == (value, [stuck]), name
            assert f"{job.name}-{short_name(job, stuck)}" == name
            assert main_container(job, stuck) in names, name
            story = explained(job, [stuck])
            if story.reason != "TooFewReplicas":  # Such an elastic job could never start.
                assert story.reason == "ImagePullFailed" and stuck.name in story.message, name
            checked += 1
    assert checked > 200


def pods_after(recording, job):
    """Returns the pods, and the name of the one that the action made exit with an error."""
    children, action, pods = recording.line["children"], recording.action, []
    phases = {k.removeprefix("Pod/"): v for k, v in children.items() if k.startswith("Pod/")}
    # The launcher, chief or master sorts before the workers.
    target = min(phases, default="") if action[0] == "l" else f"{job.name}-worker-1"
    code, main, culprit = EXIT_CODES.get(action, 0), job.kind.main_container or "main", ""
    for key, phase in phases.items():
        stem, is_of_job, _ = key.partition("*")
        name, state, more = key.replace("*", "").lower(), container(running(), main), {}
        if phase == "Failed" and action == "evict":
            state, more = container(exited(137, -40), main), {"reason": "Evicted"}
        elif phase != "Running":
            state = container(exited(code * (phase == "Failed"), -40), main)
        elif key == target and code and role_of(job, name).restart_policy == "OnFailure":
            state = container(running(-39), main, last=exited(code, -40), restarts=1)
            more = {"spec": {"restartPolicy": "OnFailure"}}
        if key == target and code and (phase == "Failed" or state["restartCount"]):
            culprit = name
        created = -60 if phase == "Running" else -70
        made = pod(name, phase, state, created=created, **more)
        pods.append(owned(made, job, batch_job=stem[:-1] * bool(is_of_job)))
    return pods, culprit


def role_of(job, pod_name):
    return next(r for n, r in job.roles.items() if pod_name.startswith(f"{job.name}-{n.lower()}"))


def test_each_recorded_ending_stands_and_gets_its_cause():
    wrong = []
    for recording in recorded("endings*"):
        status = recording.line["status"]
        if not status:
            continue  # Its TTL has deleted it.
        counts = status["replicaStatuses"]
        job = job_of(recording, status["conditions"], ended=-39, replicaStatuses=counts)
        pods, culprit = pods_after(recording, job)
        story = explained(job, pods, logs={culprit: traceback(ERROR)})
        if problem := why_wrong(recording, job, pods, culprit, story):
            wrong.append(f"{recording.name}: {problem}: {story.state} {story.cause}")
    assert not wrong, "\n".join(wrong)


def why_wrong(recording, job, pods, culprit, story):
    action, state = recording.action, job.status.phase
    # An MPIJob's operator leaves some pods that have ended, and the job then waits for ever.
    is_left = any(each.ended and each.owner.kind != "Job" for each in pods)
    is_done = recording.mpi == "v1" and action == "w0"
    if recording.mpi and is_left and not (job.status.finished or is_done):
        return "" if story.reason == "ReplicaEnded" else "an ended pod is not named"
    if story.state != state or not story.by_other_operator:
        return f"its operator says {state}"
    if state == "Failed" and story.reason not in ("ReplicaFailed", "BackoffLimitExceeded"):
        return "the operator's reason is unknown"
    if state == "Failed" and action in ("evict", "del"):
        is_there = any(each.name.endswith("worker-1") for each in pods)
        words = "worker-1", "was evicted" if is_there else "was deleted"
        return "" if all(each in story.message for each in words) else "the lost pod is not named"
    # An MPI worker's log is its sshd's, and a kill leaves no traceback.
    if culprit and (action == "w137" or role_of(job, culprit).is_mpi_worker):
        return "" if state != "Failed" or "worker-1" in story.message else "the exit is not named"
    if culprit:
        return "" if ERROR in story.message else "the error is not named"
    is_well = state == "Running" or (action == "all0" and not recording.mpi)
    return "a healthy job has a cause" if is_well and story.message else ""


def test_the_commands_need_nothing_of_ours_in_the_cluster(cluster, crds, api):
    crds.use("kubeflow", trainer="kubeflow")
    cluster.kubectl("delete", "crd", str(JOB_RECORDS))
    try:
        operator, reader = OtherOperator(api), Reader(cluster, api)
        operator.run(pytorch("pytorch"))
        operator.run(mpi("mpi"))
        api.create(runtime())
        operator.run_trainjob(trainjob("train"))
        api.create(pytorch("new"))

        def rows():
            return {
                row["name"]: row for row in json.loads(reader("jobs", "-ojson").stdout)["items"]
            }

        becomes(lambda: [row["state"] for row in rows().values()].count("Running"), 3)
        operators = {"mpi": "mpi-operator", "train": "Kubeflow Trainer"}
        for name, row in rows().items():
            story = reader("explain", name)
            assert row["operator"] == operators.get(name, "training-operator")
            assert f"Run by {row['operator']}" in story.stdout and not story.stderr
            assert "no controller" not in story.stdout.lower()
    finally:
        cluster.install_crds(as_list([crd_of_records()]))
