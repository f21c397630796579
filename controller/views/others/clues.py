"""What has been read about a job beside its pods, and what would be worth reading."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice

from msgspec.structs import force_setattr

from controller.api.cluster import Workload
from controller.api.logs import LogRequest
from controller.api.objects import Metadata, OwnerReference, Slim
from controller.api.pod import Pod
from controller.api.times import LONG_AGO
from controller.logs.errors.report import LogReport
from controller.masking import mask

_MAX_EARLIER_PODS = 32


class _Series(Slim, frozen=True):
    last_observed_time: datetime | None = None


class ObjectEvent(Slim, frozen=True):
    """An event about a job or one of its children. Its message is masked as it is decoded."""

    metadata: Metadata
    involved_object: OwnerReference = OwnerReference()
    type: str = ""
    reason: str = ""
    message: str = ""
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    # Trainer and JobSet use the newer API for events, which sets these two instead.
    event_time: datetime | None = None
    series: _Series | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "message", mask(self.message))

    @property
    def first_at(self) -> datetime:
        given = self.first_timestamp or self.event_time
        return given or self.metadata.creation_timestamp or LONG_AGO

    @property
    def last_at(self) -> datetime:
        repeated = self.series.last_observed_time if self.series else self.last_timestamp
        return repeated or self.first_at


@dataclass(frozen=True, slots=True)
class Clues:
    """Any of it may be missing. The judgement then says less, and is still true."""

    # By the name of the object that they are about. None if the user may not list events.
    events: Mapping[str, Sequence[ObjectEvent]] | None = field(default_factory=dict)
    # None for a log that could not be read.
    logs: Mapping[LogRequest, LogReport | None] = field(default_factory=dict)
    # The job's Workloads in Kueue. None if they are not known.
    workloads: Sequence[Workload] | None = None
    has_asked_kueue: bool = False
    # Pods in which a container had failed when an earlier look saw them. They may be gone now.
    failed_pods: Sequence[Pod] = ()
    # When a watch last saw one of the job's pods vanish.
    lost_pod_at: datetime = LONG_AGO
    # True if the cluster is known to lack trainwarden's own API, and so most likely its controller.
    lacks_trainwarden: bool = False

    def events_about(self, name: str) -> Sequence[ObjectEvent]:
        return (self.events or {}).get(name, ())


NO_CLUES = Clues()


def with_failed_pods(clues: Clues, pods: Iterable[Pod]) -> Clues:
    """Remembers the pods that show a failure, since the operator may delete them at any moment."""
    exits = ((pod, each.last_exit) for pod in pods if not pod.terminating for each in pod.statuses)
    failed = {pod.uid: pod for pod, exit_ in exits if exit_ and exit_.exit_code}
    if not failed:
        return clues
    earlier = (pod for pod in clues.failed_pods if pod.uid not in failed)
    return replace(clues, failed_pods=(*failed.values(), *islice(earlier, _MAX_EARLIER_PODS)))


def with_lost_pods(
    clues: Clues, before: Iterable[Pod], pods: Iterable[Pod], now: datetime
) -> Clues:
    """Remembers when a pod vanished, since its operator needs a moment to act on that."""
    has_lost = {pod.uid for pod in before} - {pod.uid for pod in pods}
    return replace(clues, lost_pod_at=now) if has_lost else clues


@dataclass(frozen=True, slots=True)
class Questions:
    """All that a judgement rests on, whether or not it has been read. An answer may raise more."""

    # The names of the objects whose events matter.
    events: Sequence[str] = ()
    logs: Sequence[LogRequest] = ()
    workloads: bool = False

    def __bool__(self) -> bool:
        return bool(self.events or self.logs or self.workloads)

    def beyond(self, clues: Clues) -> "Questions":
        """Those that the clues leave open."""
        events = [e for e in self.events if clues.events is not None and e not in clues.events]
        logs = [each for each in self.logs if each not in clues.logs]
        return Questions(events, logs, self.workloads and not clues.has_asked_kueue)
