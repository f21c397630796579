"""What one process carries from one pass over a job to the next. All of it may be lost."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from controller.api.job import Lookup
from controller.api.objects import WarningEvent
from controller.api.pod import Pod
from controller.diagnosis.refusals import Refusal
from controller.kube.resources import Resource
from controller.quota.usage import Usage
from controller.reconcile.logs.keep import Ends
from controller.reconcile.logs.progress import UnstoredProgress

# Children's names are deterministic, so a create that is repeated too early only gets a 409.
EXPIRY_SECONDS = 60.0


class Expectations:
    """One job's writes. They are checked against the cache, so a missed event cannot block a job.

    One worker and its helpers write; informers only call `cancel`. Each step is one dict
    operation, which needs no lock.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        # The resourceVersion that we wrote over, or None for a child that we created.
        self._pending: dict[tuple[Resource, str], str | None] = {}
        self._expires_at = 0.0

    def __bool__(self) -> bool:
        return bool(self._pending)

    def expect(self, resource: Resource, name: str, *, replacing: str | None = None) -> None:
        """Call before the request: its event can arrive before its reply."""
        self._pending[resource, name] = replacing
        self._expires_at = self._clock() + EXPIRY_SECONDS

    def cancel(self, resource: Resource, name: str) -> None:
        """The request failed or changed nothing, or the child has come and gone."""
        self._pending.pop((resource, name), None)

    def outstanding_for(self, lookup: Lookup, owner_uid: str) -> float:
        """Zero if all are met or expired; otherwise the seconds until they expire."""
        for (resource, name), replaced in self._pending.copy().items():
            child = lookup(resource, name)
            if replaced is None:
                met = child is not None and child.owner.uid == owner_uid
            else:
                met = child is None or child.metadata.resource_version != replaced
            if met:
                self.cancel(resource, name)
            elif (remaining := self._expires_at - self._clock()) > 0:
                return remaining
        self._pending.clear()
        return 0.0


class Departures:
    """One worker uses it, and the pod informer calls `add`.

    It needs no lock, because each access that they share is a single dict operation.
    """

    def __init__(self) -> None:
        # By UID: the pods of the last pass, and the last versions that the informer handed over.
        self._known: dict[str, Pod] = {}
        self._final: dict[str, Pod] = {}
        # Pods that a pass has dealt with before the informer handed them over.
        self._handled: set[str] = set()
        self._has_waited = False

    def add(self, pod: Pod) -> None:
        self._final[pod.uid] = pod

    def last_seen(self) -> list[Pod]:
        """The pods of the last pass, each in its last known version. Any thread may call it."""
        return [self._final.get(uid, pod) for uid, pod in self._known.items()]

    def since_last_pass(
        self, present: Sequence[Pod], owners: Collection[str], is_cached: Callable[[Pod], bool]
    ) -> list[Pod] | None:
        """The pods that have been deleted since the last pass, each in its last known version.

        None means to ask again shortly, because the cache drops a pod just before `add` is called.
        """
        uids = {pod.uid for pod in present}
        departed = {}
        for uid, pod in self._final.copy().items():
            if uid in self._handled or not (uid in self._known or pod.owner.uid in owners):
                self._handled.discard(uid)
                del self._final[uid]
            elif uid not in uids:
                departed[uid] = pod
        untold = [
            pod for uid, pod in self._known.items() if uid not in uids and uid not in departed
        ]
        self._has_waited = not self._has_waited and not all(map(is_cached, untold))
        return None if self._has_waited else [*departed.values(), *untold]

    def settle(self, present: Sequence[Pod], departed: Sequence[Pod]) -> None:
        """Call once the job's state accounts for the departed pods."""
        self._known = {pod.uid: pod for pod in present}
        self._handled -= self._known.keys()
        self._handled.update(pod.uid for pod in departed if not self._final.pop(pod.uid, None))


@dataclass(slots=True)
class Memory:
    uid: str
    expectations: Expectations = field(default_factory=Expectations)
    departures: Departures = field(default_factory=Departures)
    # Versions of the job that we have written over. A pass over one could undo an ending.
    superseded: set[str] = field(default_factory=set)
    refusal: Refusal | None = None
    # Since when passes have been stopping before they could act.
    stalled_since: datetime | None = None
    follows_departures: bool = False
    waiting_for_logs_since: datetime | None = None
    ends: Ends = field(default_factory=Ends)
    progress: UnstoredProgress = field(default_factory=UnstoredProgress)
    # The entries of its ConfigMap of errors that are to outlive it, until its record has them.
    kept_logs: dict[str, str] = field(default_factory=dict)
    # True once we have looked for children that another operator created and did not label.
    adopted: bool = False
    # True once we have said that the job is another controller's.
    has_stood_back: bool = False
    warning: WarningEvent | None = None
    # By role, what dry runs showed its pods to cost, and the versions of all that this rests on.
    measured: dict[str, Usage] = field(default_factory=dict)
    measured_under: object = None
    # These three are on the monotonic clock.
    suspect_since: float | None = None
    next_inspection: float = 0.0
    next_pass: float = 0.0
