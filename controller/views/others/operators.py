"""Tells whether our controller runs a job, and reads what the other operators say in their words.

They report much only in messages, which are no stable API. Words that we do not know are quoted.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from controller.api.cause import Block, Failure
from controller.api.job import Job
from controller.api.objects import Metadata
from controller.api.pod import ContainerState, ContainerStatus, Exit, Named, Pod, PodSpec, PodStatus
from controller.api.state import VERSION, JobState
from controller.api.status import Condition
from controller.diagnosis.refusals import classify_message
from controller.kube.client import FIELD_MANAGER
from controller.views.others.clues import Clues, ObjectEvent

# By the reason of the Failed condition, without the kind's name before it or a pod's reason after.
_FAILURES = {
    "Failed": Failure.REPLICA_FAILED,
    "Evicted": Failure.REPLICA_FAILED,
    "FailedJobs": Failure.REPLICA_FAILED,
    "FailJobSetFailurePolicyAction": Failure.REPLICA_FAILED,
    "PodFailurePolicy": Failure.REPLICA_FAILED,
    "BackoffLimitExceeded": Failure.BACKOFF_LIMIT_EXCEEDED,
    "ReachedMaxRestarts": Failure.BACKOFF_LIMIT_EXCEEDED,
    "DeadlineExceeded": Failure.DEADLINE_EXCEEDED,
    "TrainingRuntimeNotSupported": Failure.INVALID_SPEC,
}
# training-operator has one reason for every failure, and only these last words tell them apart.
_FAILURES_BY_WORDS = {
    "it has reached the specified backoff limit": Failure.BACKOFF_LIMIT_EXCEEDED,
    "it was active longer than specified deadline": Failure.DEADLINE_EXCEEDED,
}
# The reasons of the events which say that a child was not created. With None, the message has the
# API server's refusal.
_REFUSALS = {
    # From training-operator.
    "FailedCreatePod": None,
    "FailedCreateService": None,
    "MPIJobFailedValidation": Block.INVALID_SPEC,
    # From mpi-operator.
    "MPIJobFailed": None,
    "ValidationError": Block.INVALID_SPEC,
    "ErrResourceExists": Block.NAME_TAKEN,
    # From Trainer, JobSet and the Job controller.
    "TrainJobResourcesCreationFailed": None,
    "JobCreationFailed": None,
    "HeadlessServiceCreationFailed": None,
    "PVCCreationFailed": None,
    "FailedCreate": None,
}
_OTHER_REFUSALS = {"already exists": Block.NAME_TAKEN, "not found": Block.MISSING_DEPENDENCY}
_FAILED_JOB = re.compile(r"\(first failed job: ([a-z0-9.-]+)\)")
# training-operator reports an exit in one of these ways, and the event outlasts the pod.
_EXITS = (
    re.compile(
        r"Error pod (?P<pod>\S+) container (?P<container>\S+) exitCode: (?P<code>[0-9]{1,3}) "
        r"terminated message: ?(?P<message>.*)",
        re.DOTALL,
    ),
    re.compile(r"Pod: [^.\s]+\.(?P<pod>\S+) exited with code (?P<code>[0-9]{1,3})"),
)


def may_be_anothers(job: Job) -> bool:
    """False if the job alone shows that no other operator in this cluster runs it."""
    if job.judged:
        return True
    if (
        job.deletion
        or job.policy.runs_elsewhere
        or job.state != JobState(VERSION, job.metadata.uid)
    ):
        return False
    writers = _status_writers(job)
    if job.policy.taken_by or FIELD_MANAGER not in writers:
        return True
    # Our controller keeps the counts of a finished job up to date, whoever ran it.
    return job.status.finished and len(writers) > 1


def is_anothers(job: Job, pods: Sequence[Pod], clues: Clues) -> bool:
    """For a job that `may_be_anothers`. False while nothing shows that any operator has seen it."""
    if any(pod.metadata.annotations.template_digest for pod in pods):
        return False
    if job.policy.taken_by or pods or _status_writers(job):
        return True
    # A refusal ends those operators' pass before it writes any status. Ours reports it in both.
    reasons = {event.reason for event in events_of(job, clues)}
    is_refused = not reasons.isdisjoint(_REFUSALS) and "FailedUpdateStatus" not in reasons
    return is_refused or clues.lacks_trainwarden


def _status_writers(job: Job) -> set[str]:
    return {each.manager for each in job.metadata.managed_fields if each.subresource == "status"}


def events_of(job: Job, clues: Clues) -> Iterator[ObjectEvent]:
    return (e for e in clues.events_about(job.name) if e.involved_object.uid == job.metadata.uid)


def failure_in(job: Job, failed: Condition) -> Failure | None:
    """Our reason for the operator's Failed condition. None if we do not know theirs."""
    for words, failure in _FAILURES_BY_WORDS.items():
        if failed.message.endswith(words):
            return failure
    reason = failed.reason.partition("/")[0]
    # An MPIJob v1 may have its kind's name twice.
    return _FAILURES.get(reason.removeprefix(job.kind.name).removeprefix(job.kind.name))


def failed_job_in(failed: Condition) -> str:
    """The name of the batch Job that a TrainJob's Failed condition blames, or ""."""
    match = _FAILED_JOB.search(failed.message)
    return match[1] if match else ""


def end_in(event: ObjectEvent) -> Failure | None:
    """None unless the event says why a batch Job has failed."""
    return _FAILURES.get(event.reason) if event.involved_object.kind == "Job" else None


def block_in(event: ObjectEvent) -> Block | None:
    """None unless the event says why a child was not created."""
    if (event.involved_object.kind, event.reason) == ("PodGroup", "Unschedulable"):
        return Block.GANG_NOT_ADMITTED
    if event.type != "Warning" or event.reason not in _REFUSALS:
        return None
    if reason := _REFUSALS[event.reason]:
        return reason
    if known := classify_message(event.message):
        return known[1]
    found = (reason for words, reason in _OTHER_REFUSALS.items() if event.message.endswith(words))
    return next(found, Block.POD_REJECTED)


def failed_pods_in(job: Job, events: Iterable[ObjectEvent]) -> list[Pod]:
    """The pods whose failures these events report, with as much as the events tell of each."""
    found: dict[str, Pod] = {}
    for event in sorted(events, key=lambda each: (each.last_at, each.type == "Warning")):
        match = next(filter(None, (each.fullmatch(event.message) for each in _EXITS)), None)
        if match is None or not int(match["code"]):
            continue
        name, parts = match["pod"], match.groupdict()
        reason = event.reason * (event.type == "Warning")
        exit_ = Exit(int(parts["code"]), reason, parts.get("message", ""), None, event.first_at)
        container = parts.get("container") or job.kind.main_container or "main"
        status = ContainerStatus(container, state=ContainerState(terminated=exit_))
        found[name] = Pod(
            Metadata(name, job.namespace, uid=name),
            PodSpec((Named(container),)),
            PodStatus("Failed", container_statuses=(status,)),
        )
    return list(found.values())
