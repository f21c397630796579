"""Decides whose log is about to be lost, so that its end is kept: the culprit's and the lead's.

A log goes when its pod is deleted. It also goes when the kubelet restarts its container and the
next run ends, since a kubelet keeps only one dead container. So the log of a failed run is at risk
from the moment of its exit, unless its pod never restarts.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from controller.api.cause import RootCause
from controller.api.logs import LogRequest, Run, Slot
from controller.api.pod import Exit, Pod
from controller.api.roles import RestartPolicy, Role, RoleType
from controller.api.status import Phase
from controller.api.times import LONG_AGO, Timer, after, parse_time
from controller.kube.resources import BATCH_JOBS, PODS
from controller.lifecycle import runs
from controller.lifecycle.facts import Facts
from controller.lifecycle.outcome import is_interrupted
from controller.lifecycle.plan import Delete, Patch, Plan
from controller.lifecycle.roles import replica_name, slots
from controller.lifecycle.snapshot import view_pods

# Exits this close to the latest belong to one failure.
_TOGETHER_SECONDS = 20
# An exit or an ending that is older has been dealt with, if only by an earlier controller. This
# covers the longest wait of a kubelet before a restart, which is when an exit is judged.
_RECENT_EXIT_SECONDS, _RECENT_ENDING_SECONDS = 600, 120
# The last read of a live log gets a number of its own, so no earlier read can stand in for it.
_LAST_READING = -2
# The exit codes of SIGKILL and SIGTERM.
_SIGNALLED = (137, 143)
# As opposed to parameter servers and schedulers, which come first in some kinds.
_TRAINING_ROLES = ("Chief", "Master", "Worker")


@dataclass(frozen=True, slots=True)
class WantedEnd:
    slot: Slot
    request: LogRequest
    run: Run = field(compare=False)
    # What turns a time of its node into one of the API server.
    clock_offset: timedelta = field(compare=False)
    # True if the plan's steps delete its pod, and so should wait for it.
    is_doomed: bool = field(compare=False)


class _Candidate(NamedTuple):
    pod: Pod
    request: LogRequest

    @property
    def ended_at(self) -> datetime:
        finished = self.request.finished_at
        return self.pod.cluster_time(finished) if finished else LONG_AGO


def ends_to_keep(facts: Facts, plan: Plan, timer: Timer) -> list[WantedEnd]:
    """At most two logs. Each is returned again in every pass while it is at risk."""
    if not facts.keeps_logs or plan.delete_job or plan.status.holds(Phase.SUCCEEDED):
        return []
    doomed, gone = set(_doomed(facts, plan)), {pod.uid for pod in facts.departed}
    ended_at = parse_time(facts.job.status.completion_time)
    if ended_at and not doomed and facts.now >= after(ended_at, _RECENT_ENDING_SECONDS):
        return []

    culprit, lead = _culprit(facts, plan, gone), None

    def is_going(pod: Pod) -> bool:
        return pod.uid in doomed or pod.uid in gone or pod.terminating

    def is_at_risk(each: _Candidate) -> bool:
        if each.pod.uid in gone:
            return each.request in (facts.logs or ())  # It is too late to begin reading.
        if is_going(each.pod) or (each is culprit and _has_hung(plan)):
            return True
        restarts = each.request.previous or each.pod.spec.restart_policy != RestartPolicy.NEVER
        is_recent = facts.now < after(each.ended_at, _RECENT_EXIT_SECONDS)
        return bool(each.request.exit_code) and restarts and is_recent

    if pod := _lead_pod(facts):
        lead = _latest_run(facts, pod) if is_going(pod) else _failed_run(facts, pod, gone)
    chosen = {Slot.CULPRIT: culprit, Slot.LEAD: None if lead == culprit else lead}
    wanted = [
        _wanted(facts, slot, each, is_doomed=each.pod.uid in doomed)
        for slot, each in chosen.items()
        if each and is_at_risk(each) and not each.pod.node_is_lost
    ]
    if wanted and ended_at:
        timer.passed(ended_at, _RECENT_ENDING_SECONDS)  # A last pass lets the job be forgotten.
    return wanted


def _doomed(facts: Facts, plan: Plan) -> Iterator[str]:
    """The UIDs of the pods that the plan deletes, or has their Job delete."""
    for action in (*plan.steps.changes, *(each for stage in plan.steps.stages for each in stage)):
        if action.resource == PODS and isinstance(action, Delete) and not action.force:
            yield action.child.uid
        elif action.resource == BATCH_JOBS and isinstance(action, Delete):
            yield from (pod.uid for pod in facts.launcher_pods)
        elif action.resource == BATCH_JOBS and isinstance(action, Patch) and _suspends(action):
            yield from (pod.uid for pod in facts.launcher_pods if not pod.ended)


def _suspends(patch: Patch) -> bool:
    return bool(patch.body().get("spec", {}).get("suspend"))


def _lead_pod(facts: Facts) -> Pod | None:
    """The launcher, or else the first replica that trains, which by custom prints the progress."""
    job = facts.job
    roles = (role for role in job.roles.values() if role.replicas and _has_own_log(role))
    role = min(roles, key=_rank_of, default=None)
    if role is None:
        return None
    name = job.pod_name(role.name, 0)
    others = (pod for pod in (*facts.launcher_pods, *facts.departed) if replica_name(pod) == name)
    return facts.pods.get(name) or max(
        others, key=lambda pod: pod.metadata.creation_timestamp or LONG_AGO, default=None
    )


def _rank_of(role: Role) -> tuple[bool, ...]:
    return not role.rule.launches, role.rule.auxiliary, role.name not in _TRAINING_ROLES


def _has_own_log(role: Role) -> bool:
    """An MPI worker's log holds only sshd's output, since its ranks write to the launcher's."""
    return role.rule.type is not RoleType.MPI_WORKER


def _culprit(facts: Facts, plan: Plan, gone: set[str]) -> _Candidate | None:
    """The run that the latest failure began in. Its victims must never take its place."""
    state, cause = plan.state, plan.state.run.root_cause
    has_failed = plan.status.holds(Phase.FAILED)
    if plan.stall and _has_hung(plan):
        suspect = facts.pods.get(f"{facts.job.name}-{plan.stall.replica}")
        return _latest_run(facts, suspect) if suspect and _trains(facts, suspect) else None
    latest = state.latest_restart.outcome if state.latest_restart else None
    outcome = state.settling.failure if state.settling else latest
    name = cause.pod if cause else outcome.pod if outcome and outcome.failed_exits else ""
    if not (name or has_failed):
        return None
    pods = (*facts.all_pods, *facts.departed)
    if has_failed and not cause:
        # The failure that ends a job is not stored. Once its pods go, victims may be all we see.
        is_whole = not (facts.job.status.finished and (gone or any(p.terminating for p in pods)))
        return _first_to_fail(facts, gone) if is_whole else None
    pod = next((pod for pod in pods if pod.name == name), None)
    if pod is None or not _trains(facts, pod):
        return None
    if cause and cause.attempt == state.attempt.number and (state.restarting or has_failed):
        # A rank can log its error and then hang on its way out, until we stop it.
        run = _latest_run(facts, pod)
        started = run.request.started_at if run else None
        if started and pod.cluster_time(started) < cause.at:
            return run
    if runs.was_stopped_by_us(pod, pod.main_status(facts.job.kind.main_container)):
        return None
    run = _failed_run(facts, pod, gone)
    return None if run and cause and _only_follows(facts, run, cause) else run


def _only_follows(facts: Facts, run: _Candidate, cause: RootCause) -> bool:
    """True for a later run of the culprit's pod, unless its log has an error of its own."""
    if run.ended_at <= after(cause.at, 1):
        return False
    started, report = run.request.started_at, (facts.logs or {}).get(run.request)
    is_later = started is not None and run.pod.cluster_time(started) >= cause.at
    return is_later and (report is None or runs.misses_a_peer(report.error))


def _has_hung(plan: Plan) -> bool:
    """Only this plan knows the suspect, so its log is read now and not when its pod is deleted."""
    return plan.stall is not None and plan.stall.is_past_timeout


def _first_to_fail(facts: Facts, gone: set[str]) -> _Candidate | None:
    runs = (_failed_run(facts, pod, gone) for pod in (*facts.all_pods, *facts.departed))
    failed = [run for run in runs if run]
    latest = max((run.ended_at for run in failed), default=LONG_AGO)
    together = (run for run in failed if latest <= after(run.ended_at, _TOGETHER_SECONDS))
    # A rank that only lost its peer exits with 1.
    in_order = sorted(together, key=lambda run: (run.ended_at, run.request.exit_code == 1))
    return next((run for run in in_order if _trains(facts, run.pod)), None)


def _trains(facts: Facts, pod: Pod) -> bool:
    roles = (facts.job.roles.get(name) for name, _ in slots(facts.job, [replica_name(pod)]))
    return any(role and _has_own_log(role) for role in roles)


def _latest_run(facts: Facts, pod: Pod) -> _Candidate | None:
    """A container that only waits at the agent's gate is no run."""
    main, attempt_run = pod.main_status(facts.job.kind.main_container), pod.attempt_run
    if attempt_run is not None and main.restart_count > attempt_run:
        is_last = main.restart_count == attempt_run + 1
        return _ended_run(facts, pod, main.last_state.terminated if is_last else None)
    if main.state.running:
        return _Candidate(pod, runs.request_for_running(pod, main, _LAST_READING))
    return _ended_run(facts, pod, main.last_exit)


def _failed_run(facts: Facts, pod: Pod, gone: set[str]) -> _Candidate | None:
    """The latest run that failed, unless that was because its pod was being stopped."""
    container = facts.job.kind.main_container
    main = pod.main_status(container)
    if main.last_exit is None:
        return None
    is_gated = pod.attempt_run is not None
    if is_gated and main.restart_count > (pod.attempt_run or 0):
        run = _latest_run(facts, pod)
    elif main.state.terminated and not (
        pod.was_stopped
        or any(map(is_interrupted, view_pods(facts.job, [pod], gone=pod.uid in gone)))
    ):
        run = _ended_run(facts, pod, main.state.terminated)
    else:
        run = None if is_gated else _ended_run(facts, pod, main.last_state.terminated)
    return run if run and run.request.exit_code else None


def _ended_run(facts: Facts, pod: Pod, exit_: Exit | None) -> _Candidate | None:
    if exit_ is None:
        return None
    main = pod.main_status(facts.job.kind.main_container)
    return _Candidate(pod, runs.request_for_exit(pod, main, exit_))


def _was_stopped(facts: Facts, run: _Candidate) -> bool:
    """True if its exit code is only that of our own signal, which would read as a crash."""
    pod, main = run.pod, run.pod.main_status(facts.job.kind.main_container)
    exit_ = main.last_exit
    if exit_ is None or exit_.exit_code not in _SIGNALLED or exit_.reason == "OOMKilled":
        return False
    is_ending = main.state.terminated is not None and (pod.terminating or pod.was_stopped)
    is_ours = is_ending or pod.was_stopped_in_place or runs.was_stopped_by_us(pod, main)
    return is_ours and exit_.started_at == run.request.started_at


def _wanted(facts: Facts, slot: Slot, chosen: _Candidate, *, is_doomed: bool) -> WantedEnd:
    pod, request = chosen
    replica = replica_name(pod).removeprefix(f"{facts.job.name}-")
    code = None if slot is Slot.LEAD and _was_stopped(facts, chosen) else request.exit_code
    run = Run(replica, pod.name, pod.uid, request.container, request.started_at, code)
    return WantedEnd(slot, request, run, pod.cluster_time(facts.now) - facts.now, is_doomed)
