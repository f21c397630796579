"""Why a job's launcher has no pod."""

from collections.abc import Iterator
from datetime import datetime

from controller.api.objects import BatchJob
from controller.api.reasons import Block, Cause
from controller.api.state import JobState, short_uid
from controller.api.timer import Timer
from controller.api.times import parse_time
from controller.diagnosis.children import lacks_pod
from controller.diagnosis.wording import describe
from controller.lifecycle.replicas import Replicas
from controller.lifecycle.snapshot import Snapshot


def of_launcher(
    snapshot: Snapshot, replicas: Replicas, state: JobState, timer: Timer
) -> Iterator[Cause]:
    patience = snapshot.job.kind.settings.blocked_after
    if snapshot.launcher is None or not lacks_pod(snapshot.launcher, snapshot.launcher_pods):
        return
    since = state.run.last_incident_at or _taken_up_at(snapshot.launcher)
    was_disrupted = state.lifetime.disrupted_launcher == short_uid(snapshot.launcher.uid)
    if since is None or not (
        snapshot.launcher.status.failed or snapshot.launcher_pods or was_disrupted
    ):
        if launcher_is_idle(snapshot, timer, patience):
            yield Cause(
                Block.LAUNCHER_NOT_STARTED, f"Job {snapshot.launcher.name} has created no pod"
            )
    elif not state.run.handling.managed and timer.passed(since, patience):
        ends = [end.outcome for end in replicas.ends if end.pod in snapshot.launcher_pods]
        last = describe(ends[-1]) if ends else "The launcher's last pod was deleted"
        yield Cause(Block.CRASH_LOOP_BACK_OFF, f"{last}. Its Job is backing off")


def launcher_is_idle(snapshot: Snapshot, timer: Timer, seconds: float) -> bool:
    found = snapshot.launcher
    if found is None or not lacks_pod(found, snapshot.launcher_pods):
        return False
    since = _taken_up_at(found) or _released_at(snapshot, found)
    return since is not None and timer.passed(since, seconds)


def _taken_up_at(found: BatchJob) -> datetime | None:
    """None until the Job controller has seen the Job free to run."""
    return None if found.resuming else found.status.start_time


def _released_at(snapshot: Snapshot, found: BatchJob) -> datetime | None:
    """The last of what we wait for before we let a Job run, which may be long after creating it."""
    moments = [found.metadata.creation_timestamp, parse_time(snapshot.job.status.start_time)]
    if (role := snapshot.job.launcher_role) and role.after:
        moments += (pod.ready_at for pod in snapshot.pods.values())
    return max(filter(None, moments), default=None)
