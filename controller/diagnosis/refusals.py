"""Sorts the API server's refusals by what can be done about them.

Many differ only in their message, which is no stable API. So a job is failed only for words that
we know, and whatever else is refused waits, with the server's words on show.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from controller.api.cause import Block, Cause, Hint
from controller.api.job import Job
from controller.api.objects import BatchJob, Child, WarningEvent
from controller.api.pod import Pod
from controller.api.roles import Role
from controller.api.schema import Fault
from controller.api.text import name_some
from controller.api.times import format_time
from controller.diagnosis.wording import describe_pod
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import Resource


class Severity(Enum):
    """The gravest first."""

    # Only another spec can help.
    PERMANENT = auto()
    # Something in the cluster has to change.
    WAITING = auto()
    # Likely to pass by itself.
    TRANSIENT = auto()
    # The namespace is going, and the job with it.
    MOOT = auto()

    @property
    def needs_a_change(self) -> bool:
        """True if the request will be refused until someone changes the job or the cluster."""
        return self in (Severity.PERMANENT, Severity.WAITING)


@dataclass(frozen=True, slots=True)
class Refusal:
    severity: Severity
    reason: Block
    message: str
    resource: Resource
    name: str
    # Of the job's spec when it was refused.
    generation: int
    # Since when requests for this job have been refused like this, and when to ask again.
    since: datetime
    retry_at: datetime
    hint: Hint | None = None


_REJECTED = (Severity.PERMANENT, Block.POD_REJECTED)
_TRANSIENT = (Severity.TRANSIENT, Block.API_UNAVAILABLE)
_DENIED = (Severity.WAITING, Block.ADMISSION_DENIED)
_FORBIDDEN = (Severity.WAITING, Block.FORBIDDEN)
_MISSING = (Severity.WAITING, Block.MISSING_DEPENDENCY)

# The first match counts. A webhook or policy may say anything, so their own markers come first.
_BY_PHRASE: tuple[tuple[str, tuple[Severity, Block]], ...] = (
    ("failed calling webhook", (Severity.WAITING, Block.WEBHOOK_UNAVAILABLE)),
    ("admission webhook", _DENIED),
    ("ValidatingAdmissionPolicy", _DENIED),
    ("status unknown for quota", _TRANSIENT),
    ("exceeded quota:", (Severity.WAITING, Block.QUOTA_EXCEEDED)),
    ("failed quota:", _REJECTED),
    ("usage per Container is", _REJECTED),
    ("usage per Pod is", _REJECTED),
    ("limit to request ratio per", _REJECTED),
    ("violates PodSecurity", _REJECTED),
    ("error looking up service account", _MISSING),
    ("no PriorityClass with name", _MISSING),
    ("pod rejected: RuntimeClass", _MISSING),
    ("request is too large", _REJECTED),
    ("larger than max", _REJECTED),
)


def classify(error: KubeError) -> tuple[Severity, Block]:
    """For a create, real or dry."""
    # A reply that is not a Status may be a proxy's, so its code and words prove nothing.
    if not isinstance(error, ApiError) or not error.is_status:
        return _TRANSIENT
    if _is_from_webhook(error):
        return _DENIED
    details = error.details
    terminating = any(cause.reason == "NamespaceTerminating" for cause in details.causes)
    if terminating or (error.code == 404 and details.kind == "namespaces"):
        return Severity.MOOT, Block.FORBIDDEN
    # Validation quotes the job's own text, which must not be taken for one of the phrases.
    if error.code == 422 and any(cause.field for cause in details.causes):
        return _REJECTED
    if known := classify_message(error.message):
        return known
    if error.reason == "AlreadyExists":
        return Severity.WAITING, Block.NAME_TAKEN
    if error.code in (400, 413, 422):
        return _REJECTED
    if error.code == 404:
        return _MISSING
    return _FORBIDDEN if error.code in (401, 403) else _TRANSIENT


def classify_message(message: str) -> tuple[Severity, Block] | None:
    """For a refusal of which only the words are left, as in a Job's FailedCreate event."""
    return next((verdict for phrase, verdict in _BY_PHRASE if phrase in message), None)


def where_written(job: Job, role: Role, error: KubeError) -> str:
    """For a pod that is refused for good, a sentence that says which object to change, or ""."""
    if not (job.kind.conventions.merges_templates and isinstance(error, ApiError)):
        return ""
    fields = [f".{each.field}" for each in error.details.causes if each.field not in ("", "<nil>")]
    faults = (Fault(f"{role.path}.template{field}", "") for field in fields or [""])
    paths = dict.fromkeys(job.kind.locate(job, fault).path for fault in faults)
    return f"That comes from {name_some(list(paths))}"


def lacks_dry_run(error: KubeError) -> bool:
    """True if a webhook with side effects turned a dry run away unseen."""
    return isinstance(error, ApiError) and "does not support dry run" in error.message


def classify_change(error: KubeError) -> tuple[Severity, Block]:
    """For any other request. No refusal of one of those is a reason to fail the job."""
    if isinstance(error, ApiError) and not _is_from_webhook(error):
        other_uid = any(cause.field == "metadata.uid" for cause in error.details.causes)
        if error.code in (404, 409) or other_uid:
            return _TRANSIENT  # Our cache is behind.
    verdict = classify(error)
    return _FORBIDDEN if verdict == _REJECTED else verdict


def _is_from_webhook(error: ApiError) -> bool:
    """A webhook chooses its own code and causes. Only this prefix is the API server's."""
    return error.message.startswith("admission webhook ")


def why_not_gone(kind: str, child: Child, due: datetime) -> Cause:
    what = describe_pod(child) if isinstance(child, Pod) else f"{kind} {child.name}"
    why = "its node may be down"
    running = isinstance(child, Pod) and child.metadata.deletion_grace_period_seconds
    if child.metadata.finalizers and not running:
        why = f"it is held by the finalizers {', '.join(child.metadata.finalizers)}"
    message = f"{what}: should have been gone by {format_time(due)}; {why}"
    return Cause(Block.STUCK_TERMINATING, message)


def lacks_pod(launcher: BatchJob, pods: Sequence[Pod]) -> bool:
    """True if the Job should be creating a pod, or backing off before it does."""
    return launcher.released and all(pod.status.phase == "Failed" for pod in pods)


def launcher_refusal(
    launcher: BatchJob | None, pods: Sequence[Pod], event: WarningEvent | None
) -> tuple[Severity, Cause] | None:
    """The API server's refusal of the Job controller, which may be refused what we are not."""
    if not (launcher and event and event.uid == launcher.uid and lacks_pod(launcher, pods)):
        return None
    # Events outlive their cause, so one from before the latest progress says nothing.
    progress = (launcher.status.start_time, *(pod.metadata.creation_timestamp for pod in pods))
    is_old = launcher.resuming or any(when and event.at < when for when in progress)
    if event.reason != "FailedCreate" or is_old:
        return None
    severity, reason = classify_message(event.message) or _FORBIDDEN
    return severity, Cause(reason, f"Job {launcher.name}: {event.message}")
