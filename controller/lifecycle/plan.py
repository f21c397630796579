"""The output of a decision: what to store, what to do, what to report and when to look again."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from controller.api.cause import Cause
from controller.api.history import History
from controller.api.logs import LogRequest, ProgressWatch, RankWatch, Stall, StepWatch
from controller.api.objects import Child
from controller.api.schema import Json
from controller.api.state import JobState
from controller.api.status import JobStatus
from controller.kube.resources import Resource
from controller.quota.allocation import Demand
from controller.quota.usage import Usage

# Bodies are built lazily, because most of a large job's requests are sent in later passes.
Body = Callable[[], Json]


@dataclass(frozen=True, slots=True)
class Create:
    resource: Resource
    name: str
    body: Body
    # True if an object of that name will do, whoever owns it.
    unless_present: bool = False
    # False if the job does not own it, so that it never shows among the job's children.
    owned: bool = True
    # For a pod: its role and, in a dry run under a quota, what we expect it to cost.
    role: str = ""
    cost: Usage | None = None


@dataclass(frozen=True, slots=True)
class _Change:
    resource: Resource
    child: Child

    @property
    def name(self) -> str:
        return self.child.name


@dataclass(frozen=True, slots=True)
class Patch(_Change):
    body: Body
    # True if it applies only to the version that was seen, and not to any with that UID.
    exact: bool = True
    # True if the child is deleted if the patch is refused.
    or_delete: bool = False
    # True if the job has another way forward, so that a refusal does not block it.
    optional: bool = False


@dataclass(frozen=True, slots=True)
class JsonPatch(Patch):
    """Edits one item of a list, which a merge patch cannot. Its body is `{"operations": [...]}`."""


@dataclass(frozen=True, slots=True)
class Delete(_Change):
    # True if the API server is not to wait for the kubelet to confirm.
    force: bool = False


Action = Create | Patch | Delete


def deletions(resource: Resource, doomed: Iterable[Child]) -> list[Delete]:
    return [Delete(resource, child) for child in doomed if not child.terminating]


@dataclass(frozen=True, slots=True)
class JobEvent:
    """An event on the job."""

    type: Literal["Normal", "Warning"]
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class KeptLog:
    """One entry in the job's ConfigMap of errors."""

    key: str
    text: str


@dataclass(slots=True)
class Steps:
    """What to do to a job's children."""

    # Independent of each other, and of all that follows.
    changes: list[Patch | Delete] = field(default_factory=list)
    # What the other children are built from. It is stored even if they have to wait.
    sources: list[Action] = field(default_factory=list)
    # What the dry runs depend on.
    prerequisites: list[Action] = field(default_factory=list)
    # Dry runs. Unless all pass, no stage begins.
    checks: list[Create] = field(default_factory=list)
    # Dry runs of pods that have to wait anyway. Only a refusal that no wait can cure counts.
    previews: list[Create] = field(default_factory=list)
    # Each begins when the one before it is complete.
    stages: list[list[Action]] = field(default_factory=list)

    def then(self, stage: list[Action]) -> None:
        if stage:
            self.stages.append(stage)


@dataclass(slots=True)
class Plan:
    """Carried out in the order of its fields. If `state` cannot be stored, nothing else is."""

    state: JobState
    # True if the plan relies on no pod having ended unseen. The API server is then asked first,
    # because a watch cannot tell that it is behind.
    needs_current_pods: bool = False
    # The events and the count of replaced pods that go with `state`.
    events: list[JobEvent] = field(default_factory=list)
    replacements: int = 0
    # What the job asks of its namespace's quotas. Other jobs learn of it before any step is taken.
    demand: Demand | None = None
    steps: Steps = field(default_factory=Steps)
    # A stuck child whose Warning events are worth reading.
    suspect: Child | None = None
    status: JobStatus = field(default_factory=JobStatus)
    delete_job: bool = False
    wake_at: datetime | None = None
    # The logs that the next decision should see. If it waits for them, nothing else is done.
    log_requests: list[LogRequest] = field(default_factory=list)
    waits_for_logs: bool = False
    # What the job is to show if that wait is a long one.
    blocked_by: Cause | None = None
    # True if the job has ended, but the next decision still needs to see the pods that go.
    follows_departures: bool = False
    # `state` refers to it, so it is written first. If that fails, it is retried on the side.
    kept_log: KeptLog | None = None
    progress_watch: ProgressWatch | None = None
    rank_watch: RankWatch | None = None
    step_watch: StepWatch | None = None
    # The node and the cause of each failure that goes with `state`.
    node_failures: list[tuple[str, str]] = field(default_factory=list)
    # True if every replica that training needs is up.
    is_training: bool = False
    stall: Stall | None = None
    # Up to this moment, whether or not `state` has it.
    history: History | None = None

    def warn(self, reason: str, message: str) -> None:
        self.events.append(JobEvent("Warning", reason, message))

    def wake_by(self, moment: datetime | None) -> None:
        """Asks for a pass at that moment, unless one is due earlier."""
        self.wake_at = min(filter(None, (self.wake_at, moment)), default=None)


def annotations_patch(annotations: Mapping[str, str]) -> Json:
    return {"metadata": {"annotations": dict(annotations)}}
