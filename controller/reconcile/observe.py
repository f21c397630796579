"""Gathers what a decision sees from the caches, and checks on request that they are current."""

from dataclasses import replace
from datetime import datetime

import msgspec

from controller.api import labels
from controller.api.job import Job
from controller.api.objects import Child, Listing, Slim
from controller.api.pod import Pod
from controller.kube.client import Client
from controller.kube.resources import BATCH_JOBS, PODS
from controller.lifecycle.observation import Observation
from controller.quota.demand import QuotaView
from controller.reconcile.caches import Caches
from controller.reconcile.memory import Memory


class _Phase(Slim, frozen=True):
    phase: str = ""


class _ListedPod(Child, frozen=True):
    status: _Phase = _Phase()


_decode_pods = msgspec.json.Decoder(Listing[_ListedPod]).decode


def observe(
    caches: Caches, job: Job, memory: Memory, quota: QuotaView | None, now: datetime
) -> Observation:
    refusal = memory.refusal
    if refusal and refusal.generation != job.metadata.generation:
        refusal = None  # The spec has changed, so the answer may have.
    # This comes before the children, so that a cache that syncs in between is not taken as whole.
    unavailable = caches.unavailable(job.kind.needs(job))
    launchers = caches.owned_by(job.namespace, job.metadata.uid, BATCH_JOBS)
    # The launcher's pods come before the workers, so that its exit never shows without its cause.
    launcher_pods = [pod for launcher in launchers.values() for pod in caches.pods_of(launcher)]
    children = {
        resource: caches.owned_by(job.namespace, job.metadata.uid, resource)
        for resource in (*job.kind.child_resources, *job.kind.optional_resources)
    }
    if BATCH_JOBS in children:
        children[BATCH_JOBS] = launchers
    return Observation(
        job,
        now,
        children,
        launcher_pods,
        refusal=refusal,
        warning=memory.warning,
        cluster=caches.cluster_objects(),
        unavailable=unavailable,
        quota=quota,
        workloads=caches.features.workloads(job),
        unhealthy_nodes=caches.features.nodes.troubles,
    )


def with_departed(seen: Observation, caches: Caches, memory: Memory) -> Observation | None:
    """None if a pod has left the cache and the informer has yet to say how it ended."""

    def is_cached(pod: Pod) -> bool:
        found = caches.child(PODS, pod.metadata.namespace, pod.name)
        return found is not None and found.uid == pod.uid

    departed = memory.departures.since_last_pass(seen.all_pods, _owners(seen), is_cached)
    return None if departed is None else replace(seen, departed=departed)


def unseen_end(client: Client, seen: Observation) -> str | None:
    """Asks the API server for the name of a pod that has ended, or gone, without our seeing it."""
    job = seen.job
    selector = f"{labels.OPERATOR_NAME},{labels.JOB_NAME}={job.name}"
    listed = _decode_pods(client.list(PODS, job.namespace, label_selector=selector)).items or ()
    owners = _owners(seen)
    actual = {pod.uid: pod for pod in listed if pod.owner.uid in owners}
    cached = {pod.uid: pod for pod in seen.all_pods}
    for uid, pod in actual.items():
        if pod.status.phase in ("Succeeded", "Failed") and not (
            uid in cached and cached[uid].ended
        ):
            return pod.name
    # A pod whose job-name label was edited is missing from the list, but has not gone.
    live = (p for p in cached.values() if not p.ended and p.metadata.labels.job_name == job.name)
    return next((pod.name for pod in live if not pod.terminating and pod.uid not in actual), None)


def _owners(seen: Observation) -> tuple[str, ...]:
    return seen.job.metadata.uid, *([seen.launcher.uid] if seen.launcher else [])
