"""Keeps the batch Job that creates a launcher's pod, because Kueue and other tools look for one.

We judge that pod as we do any replica's, and we alone count its retries and enforce the deadline.
So each try gets a new Job with no retries of its own. A Job that does have some, as one from
mpi-operator or an earlier release, keeps them: lowering its limit could make it delete its pod.
"""

from collections import Counter
from datetime import datetime

from controller.api import labels
from controller.api.job import CleanPodPolicy, Job
from controller.api.objects import BatchJob
from controller.api.roles import RestartPolicy, Role
from controller.api.schema import INT32_MAX, Json
from controller.api.state import JobState, RestartScope
from controller.api.status import Phase
from controller.api.times import Timer, format_time, parse_time
from controller.diagnosis.refusals import lacks_pod
from controller.kube.resources import BATCH_JOBS, PODS
from controller.lifecycle.children.attachments import drift
from controller.lifecycle.children.pods import build_pod, digest, dry_run, has_pod_volume
from controller.lifecycle.children.stopping import stop
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.plan import Create, Delete, Patch, Steps, deletions
from controller.lifecycle.replicas import LIVE, RETRYING, Replica, Replicas
from controller.lifecycle.snapshot import Snapshot, is_stale

# The Job controller creates a pod at once. When it has not, its request was probably refused.
_POD_EXPECTED_SECONDS = 2
_PROMPT_PERIOD_SECONDS = 10
_COMPLETION_SECONDS = 5
# Kubernetes' own back-off, which gives workers five to ten minutes to come up.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 10, 360
# A Job that meets its own deadline deletes its pod, and the log with it. Its TTL is set only after
# our ending is written, since a Job that vanished would run again.
_NO_TIMERS: Json = {"activeDeadlineSeconds": None, "ttlSecondsAfterFinished": None}


def is_released(snapshot: Snapshot) -> bool:
    return snapshot.launcher is not None and snapshot.launcher.released


def has_ended(snapshot: Snapshot) -> bool:
    found = snapshot.launcher
    return found is not None and found.ended and not found.terminating


def is_outdated(snapshot: Snapshot, role: Role) -> bool:
    """True if the job has been edited since we created the Job."""
    found = snapshot.launcher.metadata.annotations.template_digest if snapshot.launcher else ""
    return found not in ("", digest(_template(snapshot.job, role)))


def is_about_to_complete(snapshot: Snapshot) -> bool:
    """True for the moment that the Job needs to catch up with a pod that succeeded.

    Tools expect it to be Complete, with the same completionTime, once the job has succeeded.
    """
    ends = (pod.ended_seen_at for pod in snapshot.launcher_pods if pod.phase == "Succeeded")
    ended = next(ends, None) if is_released(snapshot) else None
    return ended is not None and not snapshot.timer.passed(ended, _COMPLETION_SECONDS)


def keep(
    snapshot: Snapshot, replicas: Replicas, state: JobState, may_retry: bool, steps: Steps
) -> None:
    """Adds the steps that keep the launcher running, after those that it depends on."""
    job, found, role = snapshot.job, snapshot.launcher, snapshot.job.launcher_role
    replica = next((each for each in replicas.all if each.role is role), None) if role else None
    if replica is None or (found and found.terminating):
        return
    may_retry = may_retry and _has_waited_for_workers(replicas, replica, state, snapshot.timer)
    may_start = may_retry and (is_released(snapshot) or not replicas.awaited_by(replica.role))
    has_lost_pod = found and found.status.failed and replica.state is ReplicaState.MISSING
    is_superseded = _is_superseded(snapshot, replicas, replica)
    if found is None:
        if may_start:
            steps.then([create(job, replica.role)])
    elif is_stale(state, found.spec.template.metadata.annotations.attempt) or is_superseded:
        steps.changes.append(Delete(BATCH_JOBS, found))
    elif found.ended or has_lost_pod or replica.state in RETRYING:
        # A pod that still seems to run has an outcome that our watch has yet to show.
        if may_retry and replica.state not in LIVE:
            steps.changes.append(Delete(BATCH_JOBS, found))
    elif found.spec.suspend:
        # Most of a Job's template is immutable, and every edit must reach the launcher.
        if found.metadata.annotations.template_digest != digest(_template(job, replica.role)):
            steps.then([Delete(BATCH_JOBS, found)])
        elif may_start:
            steps.then([_patch(found, {"spec": {**_NO_TIMERS, "suspend": False}})])
    elif difference := drift({"spec": _NO_TIMERS}, found.content()):
        steps.changes.append(_patch(found, difference))
    elif lacks_pod(found, snapshot.launcher_pods) and _prompt_is_due(found, snapshot.timer):
        # After refusals the Job controller waits up to a minute, unless its Job changes.
        steps.checks.append(dry_run(job, replica.role))
        stamp = {labels.PROMPTED_AT: format_time(snapshot.now)}
        steps.then([_patch(found, {"metadata": {"annotations": stamp}})])


def hold(snapshot: Snapshot) -> list[Patch | Delete]:
    """Suspends the Job, which then deletes its pod."""
    found = snapshot.launcher
    if found and found.released:
        return [_patch(found, {"spec": {"suspend": True}})]
    return [*deletions(BATCH_JOBS, [found] if found and found.ended else [])]


def create(job: Job, role: Role, *, suspend: bool = False) -> Create:
    name = job.pod_name(role.name, 0)

    def body() -> Json:
        template = _template(job, role)
        metadata = job.child_metadata(name, {"app": job.name})
        metadata["annotations"] = {labels.TEMPLATE_DIGEST: digest(template)}
        # A new pod would lose what the launcher has saved in an emptyDir. So the kubelet restarts
        # such a launcher like any replica, and its Job must never give up on it.
        on_failure = template["spec"]["restartPolicy"] == RestartPolicy.ON_FAILURE
        keeps_pod = on_failure and has_pod_volume(job, role)
        if not keeps_pod:
            template["spec"]["restartPolicy"] = RestartPolicy.NEVER.value
        spec: Json = {"backoffLimit": INT32_MAX if keeps_pod else 0, "suspend": suspend}
        # The next launcher waits until the last has really ended, so that two never run at once.
        spec = {**spec, "podReplacementPolicy": "Failed", "template": template}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    return Create(BATCH_JOBS, name, body)


def retire(
    snapshot: Snapshot, found: BatchJob, policy: CleanPodPolicy, expired: bool
) -> list[Patch | Delete]:
    """Ends the launcher of a job that has ended. `expired` is true if the job's TTL is up."""
    pods, changes = snapshot.launcher_pods, list[Patch | Delete]()
    ttl = snapshot.job.policy.ttl_seconds_after_finished
    wanted = _NO_TIMERS | {"ttlSecondsAfterFinished": ttl}
    phases = Counter(pod.phase for pod in pods)
    is_about_to_end = phases["Succeeded"] or phases["Failed"] > (found.spec.backoff_limit or 0)
    if found.ended or is_about_to_end:
        del wanted["activeDeadlineSeconds"]
    elif expired:
        return [Delete(BATCH_JOBS, found)]  # Kubernetes applies a TTL only to a Job that ended.
    else:
        live = [pod for pod in pods if not pod.ended and not pod.terminating]
        # Suspending the Job would delete a pod that runs, so one with a log to keep is stopped.
        if policy is CleanPodPolicy.NONE and live and all(pod.has_started for pod in live):
            changes += filter(None, (stop(snapshot, pod) for pod in live))
        else:
            wanted["suspend"] = True
    if policy is CleanPodPolicy.ALL and not found.released:
        # The Job stays, as the record of the launcher's result, and can create no other pod.
        changes += deletions(PODS, pods)
    difference = drift({"spec": wanted}, found.content())
    return [*changes, _patch(found, difference)] if difference else changes


def is_idle(snapshot: Snapshot, seconds: float) -> bool:
    """True if the Job has been free to create its pod for that long, and has not."""
    found = snapshot.launcher
    if found is None or not found.released or snapshot.launcher_pods or found.status.failed:
        return False
    # Until the Job controller has seen a resume, the Job's start time is that of its last run.
    since = (None if found.resuming else found.status.start_time) or _released_at(snapshot, found)
    return since is not None and snapshot.timer.passed(since, seconds)


def _released_at(snapshot: Snapshot, found: BatchJob) -> datetime | None:
    """The last of what we wait for before we let a Job run, which may be long after creating it."""
    moments = [found.metadata.creation_timestamp, parse_time(snapshot.job.status.start_time)]
    if (role := snapshot.job.launcher_role) and role.after:
        moments += (pod.ready_at for pod in snapshot.pods.values())
    return max(filter(None, moments), default=None)


def _has_waited_for_workers(
    replicas: Replicas, launcher: Replica, state: JobState, timer: Timer
) -> bool:
    """mpirun fails until it can reach every worker, which must not use up its retries in a minute.

    A Ready worker may still be installing packages before it starts sshd, so that is no proof.
    """
    last = state.latest_restart
    is_own = last and last.outcome and last.outcome.role == launcher.role.name
    if not (last and is_own and last.charged and last.scope is RestartScope.POD):
        return True
    others = (each for each in replicas.all if each is not launcher)
    workers = [each for each in others if each.state is not ReplicaState.ABANDONED]
    are_ready = all(each.is_ready for each in workers)
    times = filter(None, (each.pod.ready_at for each in workers if each.pod))
    if are_ready and (not workers or any(at >= last.time for at in times)):
        return True
    doublings = min(state.run.backoff_round - 1 - are_ready, 16)
    seconds = min(_FIRST_WAIT_SECONDS * 2**doublings, _LONGEST_WAIT_SECONDS)
    return doublings < 0 or timer.passed(min(last.time, timer.now), seconds)


def _is_superseded(snapshot: Snapshot, replicas: Replicas, replica: Replica) -> bool:
    """True if the Job cannot start a pod from a template that has since been edited."""
    is_stuck = is_released(snapshot) and snapshot.job.status.holds(Phase.BLOCKED)
    is_idle = not snapshot.launcher_pods or replica.pod in replicas.unwanted
    return is_stuck and is_idle and is_outdated(snapshot, replica.role)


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
