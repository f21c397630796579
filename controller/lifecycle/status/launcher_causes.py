"""Why a job's launcher has no pod."""

from collections.abc import Iterator
from datetime import datetime

from controller.api.objects import BatchJob
from controller.api.reasons import Block, Cause
from controller.api.state import short_uid
from controller.api.timer import Timer
from controller.api.times import parse_time
from controller.diagnosis.children import lacks_pod
from controller.diagnosis.wording import describe
from controller.lifecycle.observation import Observation
from controller.lifecycle.replicas import Replicas


def of_launcher(seen: Observation, replicas: Replicas, timer: Timer) -> Iterator[Cause]:
    state, patience = seen.job.state, seen.job.kind.settings.blocked_after
    if seen.launcher is None or not lacks_pod(seen.launcher, seen.launcher_pods):
        return
    since = state.last_incident_at or _taken_up_at(seen.launcher)
    was_disrupted = state.disrupted_launcher == short_uid(seen.launcher.uid)
    if since is None or not (seen.launcher.status.failed or seen.launcher_pods or was_disrupted):
        if launcher_is_idle(seen, timer, patience):
            yield Cause(Block.LAUNCHER_NOT_STARTED, f"Job {seen.launcher.name} has created no pod")
    elif not state.handling.managed and timer.passed(since, patience):
        ends = [end.outcome for end in replicas.ends if end.pod in seen.launcher_pods]
        last = describe(ends[-1]) if ends else "The launcher's last pod was deleted"
        yield Cause(Block.CRASH_LOOP_BACK_OFF, f"{last}. Its Job is backing off")


def launcher_is_idle(seen: Observation, timer: Timer, seconds: float) -> bool:
    found = seen.launcher
    if found is None or not lacks_pod(found, seen.launcher_pods):
        return False
    since = _taken_up_at(found) or _released_at(seen, found)
    return since is not None and timer.passed(since, seconds)


def _taken_up_at(found: BatchJob) -> datetime | None:
    """None until the Job controller has seen the Job free to run."""
    return None if found.resuming else found.status.start_time


def _released_at(seen: Observation, found: BatchJob) -> datetime | None:
    """The last of what we wait for before we let a Job run, which may be long after creating it."""
    moments = [found.metadata.creation_timestamp, parse_time(seen.job.status.start_time)]
    if (role := seen.job.launcher_role) and role.after:
        moments += (pod.ready_at for pod in seen.pods.values())
    return max(filter(None, moments), default=None)
