"""Builders of TrainJobs and runtimes, and what their users can see of them."""

import json

import msgspec

from controller.api.job import JobObject
from controller.kinds.trainjob.kind import TrainJob
from controller.kinds.trainjob.names import ANCESTOR, CONTAINER_BY_ANCESTOR, TRAIN_JOBS
from controller.settings import JobSettings
from tests.support.devices import lookup_of
from tests.support.jobs import IMAGE, recovering
from tests.support.lifecycle import becomes, phases, status
from tests.support.waiting import eventually

JOBSET = "jobset.sigs.k8s.io/"
KUEUE = "kueue.x-k8s.io/manager"


def replicated(name="node", ancestor="", *, after=None, pod=None, container=None, copies=1, **job):
    """`after` has the status to wait for, by name. `job` has the fields of the Job's spec."""
    main = {
        "name": CONTAINER_BY_ANCESTOR.get(ancestor, "node"),
        "image": IMAGE,
        **(container or {}),
    }
    template = {"spec": {**job, "template": {"spec": {"containers": [main], **(pod or {})}}}}
    if ancestor:
        template["metadata"] = {"labels": {ANCESTOR: ancestor}}
    waits = [{"name": other, "status": until} for other, until in (after or {}).items()]
    return {"name": name, "replicas": copies, "template": template} | (
        {"dependsOn": waits} if waits else {}
    )


def trainer(name="node", **options):
    return replicated(name, "trainer", **options)


def runtime(*jobs, name="r", policy=None, gang=None, **jobset):
    """By default two torch nodes."""
    spec = {
        "mlPolicy": {"numNodes": 2, "torch": {}} if policy is None else policy,
        "template": {"spec": {"replicatedJobs": list(jobs or [trainer()]), **jobset}},
    }
    return {
        "apiVersion": TRAIN_JOBS.api_version,
        "kind": "TrainingRuntime",
        "metadata": {"name": name},
        "spec": spec | ({"podGroupPolicy": gang} if gang else {}),
    }


def with_initializer(*, container=None, pod=None, node=None, **jobset):
    first = replicated("dataset-initializer", "dataset-initializer", container=container, pod=pod)
    return runtime(
        first, trainer(after={"dataset-initializer": "Complete"}, **(node or {})), **jobset
    )


def mpi_runtime(*, workers=None, launcher=None, mpi=None, **jobset):
    """Laid out as Trainer's own are, with three nodes."""
    return runtime(
        replicated(**(workers or {})),
        trainer("launcher", after={"node": "Ready"}, **(launcher or {})),
        policy={"numNodes": 3, "mpi": {"runLauncherAsNode": True, **(mpi or {})}},
        successPolicy={"operator": "All", "targetReplicatedJobs": ["launcher"]},
        **jobset,
    )


def trainjob(name="j", runtime="r", kind="TrainingRuntime", **spec):
    return {
        "apiVersion": TRAIN_JOBS.api_version,
        "kind": TRAIN_JOBS.kind,
        "metadata": {"name": name},
        "spec": {"runtimeRef": {"name": runtime, "kind": kind}, **spec},
    }


def patch(manager="example.test/team", job="node", metadata=None, **pod_spec):
    template = {"metadata": metadata or {}, "spec": pod_spec}
    jobs = [{"name": job, "template": {"spec": {"template": template}}}]
    return {
        "manager": manager,
        "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}},
    }


def submit(api, template=None, annotations=None, **spec):
    """Creates the runtime, and then the job, which it returns."""
    template = api.create(template or runtime())
    job = trainjob(runtime=template["metadata"]["name"], **spec)
    return api.create(recovering(job, **annotations) if annotations else job)


def merged(template, job=None, settings=None, objects=(), **spec):
    """As the controller parses it, in the namespace `ns`, which also has the `objects`."""
    job = job or trainjob(runtime=template["metadata"]["name"], kind=template["kind"], **spec)
    stored = {**job, "metadata": {"namespace": "ns", "uid": "u", **job["metadata"]}}
    return TrainJob(settings or JobSettings()).parse(
        msgspec.json.decode(json.dumps(stored), type=JobObject),
        lookup_of(template, *objects),
    )


def pods_of(job):
    """By name."""
    assert not job.faults
    return {
        name: job.kind.pod(job, role, index)
        for role in job.roles.values()
        for index, name in enumerate(job.pod_names(role.name))
    }


def jobs_status(api, job):
    """By replicated job, the counts that are not zero."""
    return {
        each["name"]: {key: value for key, value in each.items() if key != "name" and value}
        for each in status(api, job).get("jobsStatus", [])
    }


def wait_until_healthy(api, job, *names, attempt=None):
    """Waits until exactly these pods run, as in `node-0-1`, and the job has no condition."""
    names = names or ("node-0-0", "node-0-1")

    def running():
        return sorted(name for name, phase in phases(api, job).items() if phase == "Running")

    def of_attempt():
        live = (p for p in api.children(job).values() if p["status"]["phase"] != "Succeeded")
        return {pod["metadata"]["labels"][f"{JOBSET}restart-attempt"] for pod in live}

    if attempt is not None:
        becomes(of_attempt, {str(attempt)})
    becomes(running, sorted("launcher" if name.startswith("launcher") else name for name in names))
    eventually(lambda: any(each.get("ready") for each in jobs_status(api, job).values()))
    becomes(lambda: status(api, job).get("conditions"), None)
