"""Tells whether a controller is at work on a job, with no more than its user may read."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.state import parse_indexes
from controller.api.status import Phase
from controller.kube.errors import ApiError
from controller.lifecycle.replicas import replica_name
from trainwarden.installs import find_installs, leader_of
from trainwarden.session import NoSuchJobError, Session

# A controller acts within moments. Before it judges a failure, it may wait this long for logs.
_PATIENCE_SECONDS, _POLL_SECONDS = 5.0, 0.25
_JUDGING_SECONDS = 30


def why_neglected(session: Session, job: Job, pods: Sequence[Pod] | None) -> str:
    """Empty if nothing shows that no controller is at work. `pods` is None if they are unknown."""
    if job.status.finished or job.policy.runs_elsewhere or job.policy.taken_by:
        return ""
    if why := _without_leader(session, job):
        return why
    sign = undone(job, pods, datetime.now(UTC))
    return sign if sign and not _is_written_to(session, job) else ""


def undone(job: Job, pods: Sequence[Pod] | None, now: datetime) -> str:
    """What a controller would have answered with a write to the job."""
    status = job.status
    if not status.conditions:
        return ""  # Its state, Unseen, says so.
    if job.is_cancelled:
        return "the job was cancelled, and has not ended"
    if job.policy.suspend and not status.holds(Phase.SUSPENDED):
        return "the job was told to suspend, and has not"
    if status.holds(Phase.SUSPENDED):
        is_due = not job.policy.suspend and pods is not None and all(pod.ended for pod in pods)
        return "the job was told to resume, and has not" * is_due
    if pods is None or job.faults or job.state.cause:
        return ""
    latest = {replica_name(pod): pod for pod in sorted(pods, key=lambda pod: not pod.ended)}
    for role, indexes in job.state.live.items():
        for name in (job.pod_name(role, index) for index in sorted(parse_indexes(indexes))):
            if name not in latest:
                return f"pod {name} is gone, and the job has not noticed"
            if _has_long_ended(job, latest[name], now):
                return f"pod {name} has ended, and the job has not noticed"
    return ""


def _has_long_ended(job: Job, pod: Pod, now: datetime) -> bool:
    exit_ = pod.main_status(job.kind.main_container).state.terminated if pod.ended else None
    at = exit_ and pod.time_of(exit_)
    return bool(
        exit_ and at and (not exit_.exit_code or (now - at).total_seconds() > _JUDGING_SECONDS)
    )


def _without_leader(session: Session, job: Job) -> str:
    """Most users may not read Deployments or Leases, and learn nothing here."""
    try:
        serving = [
            install
            for install in find_installs(session, None)
            if install.settings.namespace in (None, job.namespace)
        ]
        if not serving or any(
            leader_of(session, each) if each.settings.leader_elect else each.ready_replicas
            for each in serving
        ):
            return ""
    except ApiError as error:
        if error.code != 403:
            raise
        return ""
    return f"Deployment {serving[0].namespace}/{serving[0].name} has no replica that leads"


def _is_written_to(session: Session, job: Job) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            current = session.find(f"{job.kind.name}/{job.name}")
        except NoSuchJobError:
            return True
        if current.metadata.resource_version != job.metadata.resource_version:
            return True
        time.sleep(_POLL_SECONDS)
    return False
