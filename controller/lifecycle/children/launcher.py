"""Keeps the batch Job that creates a launcher's pods.

We judge those pods as we do any replica's. The Job replaces a failed one unless we do the job's
restarts, and a Job that has ended while the job has not is replaced in turn.
"""

from controller.api import labels
from controller.api.job import Job
from controller.api.objects import BatchJob
from controller.api.roles import Role
from controller.api.schema import Json
from controller.api.state import JobState
from controller.api.status import Phase
from controller.api.timer import Timer
from controller.api.times import format_time, parse_time
from controller.diagnosis.children import lacks_pod
from controller.kube.resources import BATCH_JOBS
from controller.lifecycle.children.drift import drift
from controller.lifecycle.children.pods import build_pod, digest, dry_run
from controller.lifecycle.plan import Create, Delete, Patch, Steps, deletions
from controller.lifecycle.replicas import LIVE, RETRYING, Replica, Replicas
from controller.lifecycle.snapshot import Snapshot, is_stale

# The Job controller creates a pod at once. When it has not, its request was probably refused.
_POD_EXPECTED_SECONDS = 2
_PROMPT_PERIOD_SECONDS = 10
_COMPLETION_SECONDS = 5


def is_released(snapshot: Snapshot) -> bool:
    return snapshot.launcher is not None and snapshot.launcher.released


def has_ended(snapshot: Snapshot) -> bool:
    return (
        snapshot.launcher is not None
        and snapshot.launcher.ended
        and not snapshot.launcher.terminating
    )


def is_outdated(snapshot: Snapshot, role: Role) -> bool:
    """True if the job has been edited since we created the Job."""
    found = snapshot.launcher.metadata.annotations.template_digest if snapshot.launcher else ""
    return found not in ("", digest(_template(snapshot.job, role)))


def is_about_to_complete(snapshot: Snapshot, timer: Timer) -> bool:
    """True for the moment that the Job needs to catch up with a pod that succeeded.

    Tools expect it to be Complete, with the same completionTime, once the job has succeeded.
    """
    ends = (pod.ended_seen_at for pod in snapshot.launcher_pods if pod.phase == "Succeeded")
    ended = next(ends, None)
    return (
        is_released(snapshot) and ended is not None and not timer.passed(ended, _COMPLETION_SECONDS)
    )


def keep(
    snapshot: Snapshot,
    replicas: Replicas,
    state: JobState,
    may_retry: bool,
    timer: Timer,
    steps: Steps,
) -> None:
    """Adds the steps that keep the launcher running, after those that it depends on."""
    job, found = snapshot.job, snapshot.launcher
    role = job.launcher_role
    replica = (
        next(each for each in replicas.all if each.role is role) if role and role.replicas else None
    )
    if replica is None or (found and found.terminating):
        return
    may_start = may_retry and (is_released(snapshot) or not replicas.awaited_by(replica.role))
    if found is None:
        if may_start:
            steps.then([create(job, replica.role, state, _seconds_spent(job, state, timer))])
    elif is_stale(state, found.spec.template.metadata.annotations.attempt) or _is_superseded(
        snapshot, replicas, replica
    ):
        steps.changes.append(Delete(BATCH_JOBS, found))
    elif found.ended or (state.run.handling.managed and replica.state in RETRYING):
        # A pod that still seems to run has an outcome that our watch has yet to show.
        if may_retry and replica.state not in LIVE:
            steps.changes.append(Delete(BATCH_JOBS, found))
    elif found.spec.suspend:
        # Most of a Job's template is immutable, and every edit must reach the launcher.
        if found.metadata.annotations.template_digest != digest(_template(job, replica.role)):
            steps.then([Delete(BATCH_JOBS, found)])
        elif may_start:
            limits = _limits_of(job, found)
            steps.then([_patch(found, {"spec": {**limits, "suspend": False}})])
    elif difference := drift({"spec": _limits_of(job, found)}, found.content()):
        steps.changes.append(_patch(found, difference))
    elif lacks_pod(found, snapshot.launcher_pods) and _prompt_is_due(found, timer):
        # After refusals the Job controller waits up to a minute, unless its Job changes.
        steps.checks.append(dry_run(job, replica.role))
        stamp = {labels.PROMPTED_AT: format_time(timer.now)}
        steps.then([_patch(found, {"metadata": {"annotations": stamp}})])


def hold(snapshot: Snapshot) -> list[Patch | Delete]:
    """Suspends the Job, which then deletes its pod. A resume starts the deadline afresh."""
    found = snapshot.launcher
    if found and found.released:
        afresh = {"annotations": {labels.SPENT_SECONDS: None}}
        return [_patch(found, {"metadata": afresh, "spec": {"suspend": True}})]
    return [*deletions(BATCH_JOBS, [found] if found and found.ended else [])]


def create(
    job: Job, role: Role, state: JobState, seconds: int = 0, *, suspend: bool = False
) -> Create:
    """`seconds` is how much of the deadline is already spent."""
    name = job.pod_name(role.name, 0)

    def body() -> Json:
        template = _template(job, role)
        spent = {
            labels.SPENT_RETRIES: state.lifetime.counted_failures,
            labels.SPENT_SECONDS: seconds,
        }
        metadata = job.child_metadata(name, {"app": job.name})
        metadata["annotations"] = {key: str(number) for key, number in spent.items() if number}
        metadata["annotations"][labels.TEMPLATE_DIGEST] = digest(template)
        spec = {
            k: v
            for k, v in _limits(job, state.lifetime.counted_failures, seconds).items()
            if v is not None
        }
        # The next launcher waits until the last has really ended, so that two never run at once.
        spec |= {"podReplacementPolicy": "Failed", "suspend": suspend, "template": template}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    return Create(BATCH_JOBS, name, body)


def _is_superseded(snapshot: Snapshot, replicas: Replicas, replica: Replica) -> bool:
    """True if the Job cannot start a pod from a template that has since been edited."""
    if not (is_released(snapshot) and snapshot.job.status.holds(Phase.BLOCKED)):
        return False
    is_idle = not snapshot.launcher_pods or replica.pod in replicas.unwanted
    return is_idle and is_outdated(snapshot, replica.role)


def _seconds_spent(job: Job, state: JobState, timer: Timer) -> int:
    """Zero for the first Job, which gets the whole deadline as it does from mpi-operator."""
    started = parse_time(job.status.start_time)
    is_replacement = state.lifetime.ran or state.lifetime.restart_count > 0
    return max(0, int((timer.now - started).total_seconds())) if started and is_replacement else 0


def _limits_of(job: Job, found: BatchJob) -> Json:
    spent = found.metadata.annotations.spent_retries, found.metadata.annotations.spent_seconds
    return _limits(job, *(int(n) if n.isdecimal() and len(n) < 19 else 0 for n in spent))


def _limits(job: Job, retries_spent: int, seconds_spent: int) -> Json:
    retries, seconds = job.backoff_limit or 0, job.policy.active_deadline_seconds
    if job.state.run.handling.managed:
        retries, seconds = 0, None
    if job.keeps_pods_at_end:
        # A Job that meets its own deadline deletes its pod, and the log with it. We stop the pod.
        seconds = None
    return {
        "backoffLimit": max(0, retries - retries_spent),
        "activeDeadlineSeconds": seconds and max(1, seconds - seconds_spent),
        # The TTL is set only after our ending is written: a Job that vanished would run again.
        "ttlSecondsAfterFinished": None,
    }


def _prompt_is_due(found: BatchJob, timer: Timer) -> bool:
    if found.resuming:
        return False
    if prompted := parse_time(found.metadata.annotations.prompted_at):
        return timer.passed(prompted, _PROMPT_PERIOD_SECONDS)
    started = found.status.start_time or found.metadata.creation_timestamp or timer.now
    return timer.passed(started, _POD_EXPECTED_SECONDS)


def _patch(found: BatchJob, body: Json) -> Patch:
    # The Job controller writes its status often, and none of our patches depends on it.
    return Patch(BATCH_JOBS, found, lambda: body, exact=False)


def _template(job: Job, role: Role) -> Json:
    pod = build_pod(job, role, 0)
    del pod["metadata"]["name"]
    return {"metadata": pod["metadata"], "spec": pod["spec"]}
