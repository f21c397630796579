"""A cached pod, cut down to the fields that decisions read.

The messages of the pod and its containers are masked as it is decoded, so no cache and no command
ever holds a tenant's secret. Those of its conditions are Kubernetes' own words.
"""

import sys
from datetime import datetime, timedelta
from functools import lru_cache
from typing import ClassVar, Self

from msgspec import field
from msgspec.structs import force_setattr, replace

from controller.api.objects import Annotations, Child, ObservedCondition, Slim, find_condition
from controller.api.times import after
from controller.masking import mask

ISTIO_PROXY = "istio-proxy"
# Volcano preempts a pod by setting Ready to False with this reason, and then deleting the pod.
# Before its version 1.13 it sets no DisruptionTarget condition.
VOLCANO_EVICTION = "Evict"
# A kubelet takes up a pod within about this long of its binding.
_KUBELET_DELAY = timedelta(seconds=2)
# The kubelet keeps this many bytes of the end of a log, or of a termination message's file.
# A character that it cuts in two grows by a few when it is replaced.
_CUT_SIZES = frozenset(size + extra for size in (2048, 4096) for extra in range(7))


@lru_cache(maxsize=256)
def _shared(annotations: Annotations) -> Annotations:
    """All pods of one role have the same, so the cache keeps one copy."""
    return annotations


@lru_cache(maxsize=256)
def _masked(message: str) -> str:
    """Each version of a pod repeats its messages, and a job's pods often have the same."""
    if len(message.encode()) in _CUT_SIZES:
        # It has lost its start, and with it the label by which a secret would be masked.
        message = message.partition("\n")[2].lstrip() or message.split(" ", 2)[-1]
    return mask(message)


class _WithMessage(Slim, frozen=True):
    def __post_init__(self) -> None:
        if message := getattr(self, "message", ""):
            force_setattr(self, "message", _masked(message))


class Waiting(_WithMessage, frozen=True):
    reason: str = ""
    message: str = ""


class Running(Slim, frozen=True):
    started_at: datetime | None = None


class Exit(_WithMessage, frozen=True):
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None


# The kubelet reports the same of a container that it has lost track of.
_FORGOTTEN_EXIT = Exit(137, "ContainerStatusUnknown")


class ContainerState(Slim, frozen=True):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Exit | None = None


class Device(Slim, frozen=True):
    id: str = field(default="", name="resourceID")
    health: str = ""

    @property
    def is_unhealthy(self) -> bool:
        """The third value, Unknown, only means that the device's driver is not reporting."""
        return self.health == "Unhealthy"


class AllocatedResource(Slim, frozen=True):
    # As in "nvidia.com/gpu", or "claim:<claim>/<request>".
    name: str = ""
    resources: tuple[Device, ...] = ()


class ContainerStatus(Slim, frozen=True):
    name: str = ""
    image: str = ""
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    # Only the resources that have an unhealthy device, so that healthy ones take no memory.
    allocated_resources_status: tuple[AllocatedResource, ...] = ()

    def __post_init__(self) -> None:
        if found := self.allocated_resources_status:
            faulty = (each for each in found if any(d.is_unhealthy for d in each.resources))
            force_setattr(self, "allocated_resources_status", tuple(faulty))

    @property
    def last_exit(self) -> Exit | None:
        return self.state.terminated or self.last_state.terminated

    def failed_run(self, run: int) -> Exit | None:
        """How the container with that restart count ended, if it has and that was no success."""
        if self.restart_count != run:
            return self.last_state.terminated or _FORGOTTEN_EXIT
        exit_ = None if self.state.running else self.last_exit
        return exit_ if exit_ and exit_.exit_code else None


class Named(Slim, frozen=True):
    name: str = ""


_TRAINER_CONTAINER = Named("node")


class InitContainer(Named, frozen=True):
    restart_policy: str = ""


class PodClaim(Named, frozen=True):
    resource_claim_template_name: str | None = None


class PodSpec(Slim, frozen=True):
    containers: tuple[Named, ...] = ()
    init_containers: tuple[InitContainer, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    node_name: str = ""
    scheduler_name: str = ""
    restart_policy: str = ""
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30


class PodStatus(_WithMessage, frozen=True):
    phase: str = "Pending"
    observed_generation: int = 0
    start_time: datetime | None = None
    reason: str = ""
    message: str = ""
    conditions: tuple[ObservedCondition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[Named, ...] = ()


class Timeline(Slim, frozen=True):
    """When our watch first showed each change of a pod, on our own clock.

    Changes that arrived in one list have the same time, because their order is unknown.
    """

    ended: datetime | None = None
    deleted: datetime | None = None
    # This is when it was marked for a disruption.
    targeted: datetime | None = None
    # In a pod that restarts in place, this is when its attempt failed.
    exited: datetime | None = None
    # The kubelet overwrites Volcano's mark while it stops the pod, so we remember having seen it.
    evicted_by_volcano: bool = False


class Pod(Child, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()
    timeline: Timeline = Timeline()

    _CONDITIONS_READ: ClassVar = ("PodScheduled", "Ready", "ContainersReady", "DisruptionTarget")

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        return self.condition("Ready").status == "True"

    @property
    def ready_at(self) -> datetime | None:
        """When it became Ready, by the API server's clock. None while it is not Ready."""
        since = self.condition("Ready").last_transition_time
        return self.cluster_time(since) if self.ready and since else None

    @property
    def targeted(self) -> bool:
        """True if it is marked for a disruption."""
        return self.condition("DisruptionTarget").status == "True" or self.is_evicted_by_volcano

    @property
    def is_evicted_by_volcano(self) -> bool:
        return (
            self.timeline.evicted_by_volcano or self.condition("Ready").reason == VOLCANO_EVICTION
        )

    @property
    def node_is_lost(self) -> bool:
        # The node controller marks the pods of a silent node unready, but not their containers.
        # The kubelet does the same for a readiness gate, and Volcano for an eviction. Both say so.
        ready = self.condition("Ready")
        overruled = ready.status == "False" and self.condition("ContainersReady").status == "True"
        is_explained = ready.reason in ("ReadinessGatesNotReady", VOLCANO_EVICTION)
        return self.status.phase == "Unknown" or (overruled and not is_explained)

    @property
    def has_started(self) -> bool:
        """True if any of its containers has run, and so may have left a log."""
        return self.status.phase == "Running" or any(
            status.state.running or status.last_exit for status in self.all_statuses
        )

    @property
    def was_stopped(self) -> bool:
        """True if we told the kubelet to end it, which we do by shortening its deadline."""
        deadline = self.spec.active_deadline_seconds
        return deadline == 1 and self.status.reason in ("", "DeadlineExceeded")

    @property
    def default_container(self) -> str:
        """The main one of a kind that names none: the one we marked, Trainer's, or the first."""
        if marked := self.metadata.annotations.main_container:
            return marked
        if self.metadata.labels.jobset_name and _TRAINER_CONTAINER in self.spec.containers:
            return _TRAINER_CONTAINER.name
        return self.spec.containers[0].name if self.spec.containers else ""

    @property
    def all_statuses(self) -> tuple[ContainerStatus, ...]:
        return self.status.init_container_statuses + self.status.container_statuses

    @property
    def init_statuses(self) -> tuple[ContainerStatus, ...]:
        """The init containers that run to completion, which native sidecars do not."""
        statuses = self.status.init_container_statuses
        sidecars = {c.name for c in self.spec.init_containers if c.restart_policy == "Always"}
        return tuple(s for s in statuses if s.name not in sidecars) if sidecars else statuses

    @property
    def statuses(self) -> tuple[ContainerStatus, ...]:
        """The containers whose exits and restarts count: all but native sidecars."""
        return self.init_statuses + self.status.container_statuses

    @property
    def unhealthy_devices(self) -> list[str]:
        """As in "GPU-3f2a of nvidia.com/gpu". Kubelets report them by default from 1.36 on."""
        return [
            f"{device.id} of {resource.name}"
            for status in self.all_statuses
            for resource in status.allocated_resources_status
            for device in resource.resources
            if device.is_unhealthy
        ]

    @property
    def unclaimed_templates(self) -> list[str]:
        """The ResourceClaimTemplates from which Kubernetes has yet to create the pod's claims."""
        done = {status.name for status in self.status.resource_claim_statuses}
        waiting = (claim for claim in self.spec.resource_claims if claim.name not in done)
        return list(filter(None, (claim.resource_claim_template_name for claim in waiting)))

    def condition(self, type_: str) -> ObservedCondition:
        return find_condition(self.status.conditions, type_)

    def main_status(self, name: str | None) -> ContainerStatus:
        """The status of the container with that name or, given None, of `default_container`."""
        name = name or self.default_container
        for status in self.status.container_statuses:
            if status.name == name:
                return status
        return ContainerStatus()

    def final_exit(self, main_container: str | None) -> Exit | None:
        """How the main container ended, unless the kubelet is going to restart it."""
        exit_, policy = self.main_status(main_container).state.terminated, self.spec.restart_policy
        if exit_ is None or policy == "Always" or (exit_.exit_code and policy == "OnFailure"):
            return None
        return exit_

    @property
    def attempt_run(self) -> int | None:
        """In a pod that restarts in place, the restart count of its attempt's container."""
        return number_in(self.metadata.annotations.attempt_run)

    @property
    def is_gated(self) -> bool:
        """True if it restarts in place, and has not ended for good."""
        return self.attempt_run is not None and not self.ended

    @property
    def was_stopped_in_place(self) -> bool:
        """True if its main container's last exit is one that we asked for."""
        marks = self.metadata.annotations
        if (stopped := number_in(marks.stop_attempt)) is None:
            return False
        # Once it has been given the next attempt, its last exit is that of the one before.
        return marks.attempt == str(stopped if self.attempt_has_failed else stopped + 1)

    @property
    def attempt_has_failed(self) -> bool:
        """True if it restarts in place, and has had a failure that would end any other pod."""
        if (run := self.attempt_run) is None:
            return False
        main = self.main_status(None)
        return (bool(main.name) and main.failed_run(run) is not None) or any(
            status.failed_run(0) for status in self.init_statuses
        )

    def cluster_time(self, node_time: datetime) -> datetime:
        """Converts a time that the pod's node reported to the API server's clock.

        A node's clock may be off by minutes. The API server dates the pod's binding, and the
        node dates the moment just after that, so the two give the offset.
        """
        bound = self.condition("PodScheduled").last_transition_time
        if bound is None or self.status.start_time is None:
            return node_time
        offset = self.status.start_time - bound
        is_delay = timedelta(0) <= offset <= _KUBELET_DELAY
        return node_time if is_delay else after(node_time, -offset.total_seconds())

    def time_of(self, exit_: Exit) -> datetime | None:
        """When a container exited, on the API server's clock."""
        finished = exit_.finished_at
        return self.cluster_time(finished) if finished else self.metadata.creation_timestamp

    def trimmed(self) -> Self:
        # A podFailurePolicy can ask about any condition.
        may_have_failed = self.status.phase == "Failed" or self.terminating
        conditions = tuple(
            replace(condition, type=sys.intern(condition.type))
            for condition in self.status.conditions
            if condition.type in self._CONDITIONS_READ or may_have_failed
        )
        sidecars = tuple(each for each in self.spec.init_containers if each.restart_policy)
        return replace(
            self,
            metadata=replace(self.metadata, annotations=_shared(self.metadata.annotations)),
            spec=replace(
                self.spec,
                init_containers=sidecars,
                scheduler_name=sys.intern(self.spec.scheduler_name),
            ),
            status=replace(self.status, conditions=conditions),
        )

    def following(self, old: "Pod | None", now: datetime) -> Self:
        """This version of the pod, with what we learned from the `old` one that it replaces."""
        pod, before = self, self.timeline
        if old is not None and old.uid == self.uid:
            before = old.timeline
            if old.ended:
                # A kubelet that restarts may rewrite an ended pod's status. The first one stands.
                pod = replace(self, status=old.status)
        # If the mark has gone and no deletion followed it, the eviction has failed.
        is_evicted = pod.is_evicted_by_volcano or (before.evicted_by_volcano and pod.terminating)
        timeline = Timeline(
            ended=before.ended or (now if pod.ended else None),
            deleted=before.deleted or (now if pod.terminating else None),
            targeted=(before.targeted or now) if is_evicted or pod.targeted else None,
            exited=(before.exited or now) if pod.attempt_has_failed else None,
            evicted_by_volcano=is_evicted,
        )
        return pod if timeline == pod.timeline else replace(pod, timeline=timeline)


def number_in(annotation: str) -> int | None:
    """None if it is missing, or has been edited into something else."""
    return int(annotation) if annotation.isdecimal() and len(annotation) < 10 else None
