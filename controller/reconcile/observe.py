"""Gathers what a decision sees from the caches, and checks on request that they are current."""

import logging
import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

import msgspec

from controller.api import labels
from controller.api.job import Job
from controller.api.objects import Child, Listing, PodGroup, Slim, WarningEvent
from controller.api.pod import Pod
from controller.api.text import shorten
from controller.api.times import LONG_AGO
from controller.kube.client import Client
from controller.kube.errors import KubeError
from controller.kube.resources import BATCH_JOBS, EVENTS, PODS, Resource
from controller.lifecycle.children import attachments
from controller.lifecycle.facts import Facts
from controller.masking import mask
from controller.quota.allocation import QuotaView
from controller.reconcile.caches import Caches
from controller.reconcile.child_writer import ChildWriter
from controller.reconcile.memory import Memory

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 10.0, 60.0


class _Phase(Slim, frozen=True):
    phase: str = ""


class _ListedPod(Child, frozen=True):
    status: _Phase = _Phase()


_decode_pods = msgspec.json.Decoder(Listing[_ListedPod]).decode


def observe(
    caches: Caches, job: Job, memory: Memory, quota: QuotaView | None, now: datetime
) -> Facts:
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
    return Facts(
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
        unhealthy_nodes=caches.features.unhealthy_nodes,
        node_removals=caches.features.node_removals(job),
    )


def with_departed(facts: Facts, caches: Caches, memory: Memory) -> Facts | None:
    """None if a pod has left the cache and the informer has yet to say how it ended."""

    def is_cached(pod: Pod) -> bool:
        found = caches.child(PODS, pod.metadata.namespace, pod.name)
        return found is not None and found.uid == pod.uid

    departed = memory.departures.since_last_pass(facts.all_pods, _owners(facts), is_cached)
    return None if departed is None else replace(facts, departed=departed)


def unseen_end(client: Client, facts: Facts) -> str | None:
    """Asks the API server for the name of a pod that has ended, or gone, without our seeing it."""
    job = facts.job
    selector = f"{labels.OPERATOR_NAME},{labels.JOB_NAME}={job.name}"
    listed = _decode_pods(client.list(PODS, job.namespace, label_selector=selector)).items or ()
    owners = _owners(facts)
    actual = {pod.uid: pod for pod in listed if pod.owner.uid in owners}
    cached = {pod.uid: pod for pod in facts.all_pods}
    for uid, pod in actual.items():
        if pod.status.phase in ("Succeeded", "Failed") and not (
            uid in cached and cached[uid].ended
        ):
            return pod.name
    # A pod whose job-name label was edited is missing from the list, but has not gone.
    live = (p for p in cached.values() if not p.ended and p.metadata.labels.job_name == job.name)
    return next((pod.name for pod in live if not pod.terminating and pod.uid not in actual), None)


def _owners(facts: Facts) -> tuple[str, ...]:
    return facts.job.metadata.uid, *([facts.launcher.uid] if facts.launcher else [])


def adopt_children(
    facts: Facts, references: Iterable[tuple[Resource, str]], writer: ChildWriter
) -> bool:
    """Returns True if the job has children that the cache has yet to show. Raises KubeError."""
    job, found = facts.job, False
    # A job without a status has no children, unless its operator failed half-way. In that case
    # our create gets a 409, and the child is labelled then.
    if job.status.conditions and not job.status.finished:
        sources = (
            (resource, name)
            for resource, name in references
            if resource in job.kind.child_resources and name not in facts.owned(resource)
        )
        for resource, name in dict.fromkeys((*sources, *attachments.missing(facts))):
            child = writer.find(resource, name)
            if child and child.owner.uid == job.metadata.uid:
                writer.label(resource, child)
                found = True
    return found


class _Event(Slim, frozen=True):
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None
    event_time: datetime | None = None

    @property
    def at(self) -> datetime:
        return self.last_timestamp or self.event_time or LONG_AGO


def inspect(client: Client, memory: Memory, suspect: Child | None, min_pause: float) -> bool:
    """Reads the suspect's events if that is due. Returns True if they have news."""
    before, now = memory.warning, time.monotonic()
    if suspect is None:
        memory.warning = memory.suspect_since = None
    elif now >= memory.next_inspection:
        memory.suspect_since = memory.suspect_since or now
        pause = min((now - memory.suspect_since) / 4, _MAX_PAUSE_SECONDS)
        memory.next_inspection = now + max(pause, _FIRST_PAUSE_SECONDS, min_pause)
        try:
            memory.warning = _latest_warning(client, suspect)
        except KubeError as error:
            log.warning("Cannot read events", extra={"child": suspect.name, "error": error})
    return memory.warning is not None and memory.warning != before


def _latest_warning(client: Client, child: Child) -> WarningEvent | None:
    # Volcano reports a PodGroup that it holds back in an event of the type Normal.
    sort = "reason=Unschedulable" if isinstance(child, PodGroup) else "type=Warning"
    selector = f"involvedObject.uid={child.uid},{sort}"
    reply = client.list(EVENTS, child.metadata.namespace, field_selector=selector, limit=200)
    events = msgspec.json.decode(reply, type=Listing[_Event]).items or []
    # A pod's status tells of its scheduling, and tells it more freshly.
    relevant = [event for event in events if event.reason != "FailedScheduling"]
    if not relevant:
        return None
    latest = max(relevant, key=lambda event: event.at)
    # It may quote the output of a probe or a hook, or a command line.
    return WarningEvent(child.uid, latest.reason, shorten(mask(latest.message), 1000), latest.at)
