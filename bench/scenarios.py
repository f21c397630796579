"""Each scenario is one trial of one contender on a fresh API server, and returns its figures."""

import json
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from statistics import median, quantiles

import msgspec

from bench.contenders import Contender
from bench.stage import NAMESPACE, Stage, fresh_stage, in_parallel
from bench.work import Shape, Work
from controller.api import labels
from controller.api.job import LAST_APPLIED
from controller.api.schema import Json
from controller.install.crds import crds_of
from controller.kube.resources import NODES, PODS, QUOTAS, VALIDATING_WEBHOOKS
from localcluster.log_server import serving_logs

Figures = dict[str, float]
Enter = Callable[[Stage], Contender]

MANY_SMALL = [Work(f"j{number}", 10) for number in range(100)]
ONE_MPI = [Work("mpi", 1000, Shape.MPI)]
ONE_MINIMAL = [Work("mpi", 1000, Shape.MPI, minimal=True)]
_IDLE_SECONDS = 20
# In this time, every running job's log is asked for once.
_POLL_SECONDS = 100
# Discovery has no resource. These are asked to judge health, and to look for other operators.
_HOUSEKEEPING = (None, "selfsubjectrulesreviews", "leases", "deployments")


def create(enter: Enter, jobs: Sequence[Work]) -> Figures:
    with fresh_stage() as stage, enter(stage) as contender:
        contender.warm_up(Work("first-of-its-kind", 2, jobs[0].shape))
        with contender.paused():
            in_parallel(contender.submit, jobs)
            cpu, began = contender.cpu_seconds(), time.perf_counter()
        seconds = max(map(contender.wait_for, jobs)) - began
        contender.rest()  # Its events and statuses count too.
        children = sum(sum(contender.children_of(job).values()) for job in jobs)
        spent = contender.cpu_seconds() - cpu
        return {"rate": children / seconds, "cpu": 1000 * spent / children}


def create_bare(jobs: Sequence[Work]) -> Figures:
    """The API server's limit: the same pods from a client that does nothing else."""
    bodies = []
    for job in jobs:
        spec, marks = job.pod_spec(), {labels.JOB_NAME: job.name}
        names = (f"{job.name}-{index}" for index in range(job.pods))
        bodies += [{"metadata": {"name": name, "labels": marks}, "spec": spec} for name in names]
    with fresh_stage() as stage:
        began = time.perf_counter()
        in_parallel(lambda body: stage.client.create(PODS, NAMESPACE, body), bodies)
        ended = max(max(stage.wait_for_children(PODS, job.name, job.pods)) for job in jobs)
    return {"rate": len(bodies) / (ended - began)}


def hold_and_restart(enter: Enter) -> Figures:
    jobs = [Work(f"j{number}", 10) for number in range(1000)]
    with fresh_stage(audit=True) as stage, enter(stage) as contender:
        empty = contender.peak_mib()
        contender.run_all(jobs)
        peak = contender.peak_mib()

        contender.stop()
        earlier = len(contender.requests())
        contender.submit(late := Work("late", 2))
        began = time.perf_counter()
        contender.start()
        first_pod = min(stage.wait_for_children(PODS, late.name, 1))
        contender.rest()
        others = [
            event
            for event in contender.requests()[earlier:]
            if event["verb"] not in ("get", "list", "watch")
            if event["objectRef"].get("name", "").startswith("j")
        ]
        return {
            "empty": empty,
            "memory": max(peak, contender.peak_mib()),
            "restart": first_pod - began,
            "writes": len(others),
        }


def start_with_large_jobs(enter: Enter) -> Figures:
    """Peak memory as it first meets 1,000 jobs that `kubectl apply` made, and as it restarts."""
    jobs = [Work(f"j{number}", 2) for number in range(1000)]

    def apply(job: Work) -> None:
        body = job.as_training_job()
        body["metadata"]["annotations"] = {LAST_APPLIED: json.dumps(body)}
        stage.client.create(job.kind.resource, NAMESPACE, body)

    with fresh_stage() as stage, enter(stage) as contender:
        contender.stop()
        in_parallel(apply, jobs)
        peaks = []
        for late in (Work("first", 2), Work("second", 2)):
            contender.submit(late)
            contender.start()
            for job in (*jobs, late):
                contender.wait_for(job)
            contender.rest()
            peaks.append(contender.peak_mib())
            contender.stop()
    spec_bytes = len(msgspec.json.encode(jobs[0].as_training_job()["spec"]))
    # As docs/how-to/install.md gives it.
    formula = 70 + sum(6 * job.pods + 2 + spec_bytes / 1024 for job in jobs) / 1024
    return {"memory": max(peaks), "formula": formula}


def wait_on_webhook(enter: Enter) -> Figures:
    """Another tenant's 12 jobs wait on a webhook that takes connections and never answers."""
    tenant = "hanging"
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        fresh_stage() as stage,
        enter(stage) as contender,
    ):
        stage.cluster.create_namespace(tenant)
        pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        hook = {
            "name": "silent.example.test",
            "clientConfig": {"url": f"https://127.0.0.1:{silent.getsockname()[1]}"},
            "rules": [{"operations": ["CREATE"], **pods}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 30,
        }
        stage.client.create(
            VALIDATING_WEBHOOKS, None, {"metadata": {"name": tenant}, "webhooks": [hook]}
        )
        idle = median(_start_ms(contender, f"idle{number}") for number in range(25))
        for job in (Work(f"stuck{number}", 2) for number in range(12)):
            stage.client.create(job.kind.resource, tenant, job.as_training_job())
        silent.settimeout(60)
        with silent.accept()[0]:
            busy = median(_start_ms(contender, f"busy{number}") for number in range(25))
        return {"idle": idle, "busy": busy}


def respond(enter: Enter) -> Figures:
    jobs = [Work(f"j{number}", 2, Shape.WORKERS) for number in range(200)]
    with fresh_stage() as stage, enter(stage) as contender:
        stage.watch_jobs()
        to_first_pod, exited_at = {}, {}
        for job in jobs:
            began = time.perf_counter()
            contender.submit(job)
            contender.wait_for(job)
            to_first_pod[job.name] = min(stage.arrivals[PODS, job.name].values()) - began
            time.sleep(0.03)  # For its status and events, so that the next finds it idle.
        with _kubelet(stage):
            for job in jobs:
                for pod in stage.arrivals[PODS, job.name]:
                    exited_at[job.name] = time.perf_counter()
                    stage.report(pod, exited=True)
                    time.sleep(0.03)
            stage.wait_until(lambda: len(stage.succeeded) == len(jobs))
        return {
            "start": _p99_ms(list(to_first_pod.values())),
            "finish": _p99_ms([stage.succeeded[name] - at for name, at in exited_at.items()]),
        }


def overtake(enter: Enter) -> Figures:
    with fresh_stage() as stage, enter(stage) as contender:
        idle = median(_start_ms(contender, f"idle{number}") for number in range(15))
        contender.submit(big := Work("big", 5000))
        stage.wait_for_children(PODS, big.name, 200)
        busy = median(_start_ms(contender, f"busy{number}") for number in range(15))
        if len(stage.arrivals[PODS, big.name]) == big.pods:
            raise RuntimeError("the big job was done before the small ones were")
        return {"idle": idle, "busy": busy}


def keep_finished(enter: Enter) -> Figures:
    with fresh_stage(audit=True) as stage, enter(stage) as contender:
        contender.stop()
        store_finished(stage, [Work(f"old{number}", 2) for number in range(10_000)])
        contender.start()
        # A pod that never starts is stuck, and its events would be asked for.
        contender.run_all([Work("first", 2)])
        percent, requests = contender.watched_for(_IDLE_SECONDS)
        requests = [each for each in requests if not _is_housekeeping(each)]
        idle, kept = _start_ms_beside_twin(enter, contender)
        costs = {"cpu": percent, "requests": len(requests), "memory": contender.peak_mib()}
        return {"idle": idle, "busy": kept, **costs}


def wait_for_quota(enter: Enter) -> Figures:
    """Another tenant's 500 jobs wait for a full quota."""
    tenant, pods = "crowded", {"pods": "10"}
    with fresh_stage(audit=True) as stage, enter(stage) as contender:
        client = stage.client
        stage.cluster.create_namespace(tenant)
        client.create(QUOTAS, tenant, {"metadata": {"name": "full"}, "spec": {"hard": pods}})
        # No quota controller runs here.
        status = {"status": {"hard": pods, "used": pods}}
        client.merge_patch(QUOTAS, tenant, "full", status, subresource="status")
        jobs = [Work(f"waiting{number}", 8) for number in range(500)]
        in_parallel(lambda j: client.create(j.kind.resource, tenant, j.as_training_job()), jobs)
        time.sleep(1)
        contender.rest()
        _, requests = contender.watched_for(_IDLE_SECONDS)
        idle, crowded = _start_ms_beside_twin(enter, contender)
        return {"idle": idle, "busy": crowded, "rate": len(requests) / _IDLE_SECONDS}


def follow_logs(enter: Enter) -> Figures:
    """1,000 jobs of 10 run and log. The same controller is measured without reading, and with."""
    jobs = [Work(f"j{number}", 10) for number in range(1000)]
    with fresh_stage(audit=True) as stage, _kubelet(stage), enter(stage) as contender:
        contender.run_all(jobs)
        contender.stop()
        contender.start("--no-read-logs")
        time.sleep(_IDLE_SECONDS)
        without = contender.peak_mib()
        contender.stop()
        contender.start()
        time.sleep(_IDLE_SECONDS)
        percent, requests = contender.watched_for(_POLL_SECONDS)
        reads = sum(each.get("objectRef", {}).get("subresource") == "log" for each in requests)
        writes = (each for each in requests if each["verb"] not in ("get", "list"))
        return {
            "rate": reads / _POLL_SECONDS,
            "cpu": percent,
            "memory": contender.peak_mib() - without,
            "writes": sum(not _is_housekeeping(each) for each in writes),
        }


def start_all(enter: Enter, pods: int) -> Figures:
    """Milliseconds of CPU for each pod, from the submit until the job's status counts them all."""
    job = Work("j", pods, Shape.WORKERS, minimal=True)
    with fresh_stage() as stage, enter(stage) as contender:
        stage.watch_jobs()
        cpu = contender.cpu_seconds()
        contender.submit(job)
        contender.wait_for(job)
        stage.report_all(exited=False)
        stage.wait_until(lambda: stage.active.get(job.name) == pods)
        contender.rest()
        return {"cpu": 1000 * (contender.cpu_seconds() - cpu) / pods}


def run_through(enter: Enter, pods: int) -> Figures:
    job = Work("j", pods, Shape.WORKERS)
    with fresh_stage(audit=True) as stage, enter(stage) as contender:
        stage.watch_jobs()
        cpu, memory = contender.cpu_seconds(), contender.peak_mib()
        contender.submit(job)
        contender.wait_for(job)
        stage.report_all(exited=False)
        stage.report_all(exited=True)
        stage.wait_until(lambda: job.name in stage.succeeded)
        contender.rest()
        references = (event.get("objectRef", {}) for event in contender.requests())
        return {
            "cpu": contender.cpu_seconds() - cpu,
            "memory": contender.peak_mib() - memory,
            "writes": sum(each.get("name") == job.name for each in references),
        }


def _kubelet(stage: Stage) -> AbstractContextManager[None]:
    """A stand-in that gives every pod a log."""
    stage.client.create(NODES, None, {"metadata": {"name": "node"}})
    cluster, client, line = stage.cluster, stage.client, "step 100 loss 0.25"
    return serving_logs(cluster, client, ["node"], lambda *_: [(datetime.now(UTC), line)])


def _start_ms(contender: Contender, name: str) -> float:
    """The time from submitting a job of three pods until they exist."""
    began = time.perf_counter()
    contender.submit(job := Work(name, 3))
    ended = max(contender.stage.wait_for_children(PODS, job.name, job.pods))
    time.sleep(0.05)  # For its status and events.
    return 1000 * (ended - began)


def _start_ms_beside_twin(enter: Enter, contender: Contender) -> tuple[float, float]:
    """The medians of a twin that has no jobs, and of the contender. They take turns, since the
    machine's speed drifts."""
    with fresh_stage(audit=True) as empty, enter(empty) as twin:
        pairs = [(_start_ms(twin, f"j{n}"), _start_ms(contender, f"j{n}")) for n in range(45)]
    idle, busy = map(median, zip(*pairs, strict=True))
    return idle, busy


def store_finished(stage: Stage, jobs: Sequence[Work]) -> None:
    """With one request each: without its status subresource, a CRD takes a status on creation."""
    [definition] = crds_of(jobs[0].kind)
    whole = json.dumps(definition)
    del definition["spec"]["versions"][0]["subresources"]
    ended = "2026-01-01T00:00:00Z"
    status = {
        "conditions": [{"type": each, "status": "True"} for each in ("Created", "Succeeded")],
        "replicaStatuses": {role: {"succeeded": 1} for role in ("Master", "Worker")},
        "startTime": ended,
        "completionTime": ended,
    }

    def store(job: Work, *, dry_run: bool = False) -> bool:
        body = job.as_training_job() | {"status": status}
        reply = stage.client.create(job.kind.resource, NAMESPACE, body, dry_run=dry_run)
        return "status" in msgspec.json.decode(reply)

    stage.cluster.install_crds(json.dumps(definition))
    while not store(jobs[0], dry_run=True):
        time.sleep(0.1)
    in_parallel(store, jobs)
    stage.cluster.install_crds(whole)


def _is_housekeeping(request: Json) -> bool:
    return request.get("objectRef", {}).get("resource") in _HOUSEKEEPING


def _p99_ms(seconds: Sequence[float]) -> float:
    return 1000 * quantiles(seconds, n=100, method="inclusive")[-1]
