"""Tells whether a controller is at work on a job, with no more than its user may read."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from controller.api.job import Job
from controller.api.pod import Pod
from controller.kube.errors import ApiError
from controller.views.replicas import undone
from trainwarden.installs import find_installs, leader_of
from trainwarden.session import NoSuchJobError, Session

# A controller acts within moments.
_PATIENCE_SECONDS, _POLL_SECONDS = 5.0, 0.25


def why_neglected(session: Session, job: Job, pods: Sequence[Pod] | None) -> str:
    """Empty if nothing shows that no controller is at work. `pods` is None if they are unknown."""
    if job.status.finished or job.policy.runs_elsewhere or job.policy.taken_by:
        return ""
    if why := _without_leader(session, job):
        return why
    sign = undone(job, pods, datetime.now(UTC))
    return sign if sign and not _is_written_to(session, job) else ""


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
