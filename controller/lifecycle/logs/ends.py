"""Decides whose log is about to be lost, so that its end is kept: the culprit's and the lead's.

A log goes when its pod is deleted. It also goes when the kubelet restarts its container and the
next run ends, since a kubelet keeps only one dead container. So the log of a failed run is at risk
from the moment of its exit, unless its pod never restarts.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import chain
from typing import NamedTuple

from controller.api.cause import RootCause
from controller.api.job import Job
from controller.api.logs import LogRequest, Run, Slot
from controller.api.pod import Exit, Pod
from controller.api.roles import RestartPolicy, Role
from controller.api.status import Phase
from controller.api.times import LONG_AGO, Timer, after, parse_time
from controller.kube.resources import BATCH_JOBS, PODS
from controller.lifecycle import runs
from controller.lifecycle.facts import Facts
from controller.lifecycle.logs.investigation import TOGETHER_SECONDS
from controller.lifecycle.outcome import is_interrupted
from controller.lifecycle.plan import Delete, Patch, Plan
from controller.lifecycle.roles import replica_name
from controller.lifecycle.snapshot import PodView, view_pods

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
    pod: PodView
    request: LogRequest

    @property
    def ended_at(self) -> datetime:
        finished = self.request.finished_at
        return self.pod.cluster_time(finished) if finished else LONG_AGO


def ends_to_keep(facts: Facts, plan: Plan, timer: Timer) -> list[WantedEnd]:
    """At most two logs. Each is returned again in every pass while it is at risk."""
    if not facts.keeps_logs or plan.status.holds(Phase.SUCCEEDED):
        return []
    doomed, ended_at = set(doomed_pods(facts, plan)), parse_time(facts.job.status.completion_time)
    if ended_at and not doomed and facts.now >= after(ended_at, _RECENT_ENDING_SECONDS):
        return []

    culprit, lead = _culprit(facts, plan), None

    def is_going(pod: PodView) -> bool:
        return pod.uid in doomed or pod.gone or pod.terminating

    def is_at_risk(each: _Candidate) -> bool:
        if each.pod.gone:
            return each.request in (facts.logs or ())  # It is too late to begin reading.
        if is_going(each.pod) or (each is culprit and _has_hung(plan)):
            return True
        restarts = each.request.previous or each.pod.spec.restart_policy != RestartPolicy.NEVER
        is_recent = facts.now < after(each.ended_at, _RECENT_EXIT_SECONDS)
        return bool(each.request.exit_code) and restarts and is_recent

    if pod := _lead_pod(facts):
        lead = _latest_run(pod) if is_going(pod) else _failed_run(pod)
    chosen = {Slot.CULPRIT: culprit, Slot.LEAD: None if lead == culprit else lead}
    wanted = [
        _wanted(facts, slot, each, is_doomed=each.pod.uid in doomed)
        for slot, each in chosen.items()
        if each and is_at_risk(each) and not each.pod.node_is_lost
    ]
    if wanted and ended_at:
        timer.passed(ended_at, _RECENT_ENDING_SECONDS)  # A last pass lets the job be forgotten.
    return wanted


def doomed_pods(facts: Facts, plan: Plan) -> Iterator[str]:
    """The UIDs of the pods that the plan deletes, or has their Job delete."""
    for action in chain(plan.steps.changes, *plan.steps.stages):
        if action.resource == PODS and isinstance(action, Delete) and not action.force:
            yield action.child.uid
        elif action.resource == BATCH_JOBS and isinstance(action, Delete):
            yield from (pod.uid for pod in facts.launcher_pods)
        elif action.resource == BATCH_JOBS and isinstance(action, Patch):
            suspends = action.body().get("spec", {}).get("suspend")
            yield from (pod.uid for pod in facts.launcher_pods if suspends and not pod.ended)


def _view(facts: Facts, pod: Pod | None) -> PodView | None:
    """Most passes look at only one or two pods here, so they are viewed one by one."""
    is_gone = any(pod is each for each in facts.departed)
    return next(view_pods(facts.job, [pod], gone=is_gone)) if pod else None


def lead_role(job: Job) -> Role | None:
    """The launcher, or else the first role that trains, which by custom prints the progress."""
    roles = (role for role in job.roles.values() if role.replicas and not role.is_mpi_worker)
    return min(roles, key=_rank_of, default=None)


def last_reading(pod: PodView) -> LogRequest | None:
    """Asks for the log of a pod's latest run before it goes."""
    return run.request if (run := _latest_run(pod)) else None


def _lead_pod(facts: Facts) -> PodView | None:
    if (role := lead_role(facts.job)) is None:
        return None
    name = facts.job.pod_name(role.name, 0)
    others = (pod for pod in (*facts.launcher_pods, *facts.departed) if replica_name(pod) == name)
    newest = max(others, key=lambda pod: pod.metadata.creation_timestamp or LONG_AGO, default=None)
    return _view(facts, facts.pods.get(name) or newest)


def _rank_of(role: Role) -> tuple[bool, ...]:
    return not role.rule.launches, role.rule.auxiliary, role.name not in _TRAINING_ROLES


def _culprit(facts: Facts, plan: Plan) -> _Candidate | None:
    """The run that the latest failure began in. Its victims must never take its place."""
    state, cause = plan.state, plan.state.run.root_cause
    has_failed = plan.status.holds(Phase.FAILED)
    if plan.stall and _has_hung(plan):
        suspect = _view(facts, facts.pods.get(f"{facts.job.name}-{plan.stall.replica}"))
        return _latest_run(suspect) if suspect and suspect.has_own_log else None
    latest = state.latest_restart.outcome if state.latest_restart else None
    outcome = state.settling.failure if state.settling else latest
    name = cause.pod if cause else outcome.pod if outcome and outcome.failed_exits else ""
    if not (name or has_failed):
        return None
    pods = (*facts.all_pods, *facts.departed)
    if has_failed and not cause:
        # The failure that ends a job is not stored. Once its pods go, victims may be all we see.
        are_going = facts.departed or any(pod.terminating for pod in pods)
        return None if facts.job.status.finished and are_going else _first_to_fail(facts)
    pod = _view(facts, next((pod for pod in pods if pod.name == name), None))
    if pod is None or not pod.has_own_log:
        return None
    if cause and cause.attempt == state.attempt.number and (state.restarting or has_failed):
        # A rank can log its error and then hang on its way out, until we stop it.
        run = _latest_run(pod)
        started = run.request.started_at if run else None
        if started and pod.cluster_time(started) < cause.at:
            return run
    if runs.was_stopped_by_us(pod, pod.reported_main):
        return None
    run = _failed_run(pod)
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


def _first_to_fail(facts: Facts) -> _Candidate | None:
    gone = view_pods(facts.job, facts.departed, gone=True)
    failed = list(filter(None, map(_failed_run, (*view_pods(facts.job, facts.all_pods), *gone))))
    latest = max((run.ended_at for run in failed), default=LONG_AGO)
    together = (run for run in failed if latest <= after(run.ended_at, TOGETHER_SECONDS))
    # A rank that only lost its peer exits with 1.
    in_order = sorted(together, key=lambda run: (run.ended_at, run.request.exit_code == 1))
    return next((run for run in in_order if run.pod.has_own_log), None)


def _latest_run(pod: PodView) -> _Candidate | None:
    """A container that only waits at the agent's gate is no run."""
    main, attempt_run = pod.reported_main, pod.attempt_run
    if attempt_run is not None and main.restart_count > attempt_run:
        is_last = main.restart_count == attempt_run + 1
        return _ended_run(pod, main.last_state.terminated if is_last else None)
    if main.state.running:
        return _Candidate(pod, runs.request_for_running(pod, main, _LAST_READING))
    return _ended_run(pod, main.last_exit)


def _failed_run(pod: PodView) -> _Candidate | None:
    """The latest run that failed, unless that was because its pod was being stopped."""
    main, is_gated = pod.reported_main, pod.attempt_run is not None
    if is_gated and main.restart_count > (pod.attempt_run or 0):
        run = _latest_run(pod)
    elif main.state.terminated and not (pod.was_stopped or is_interrupted(pod)):
        run = _ended_run(pod, main.state.terminated)
    else:
        run = None if is_gated else _ended_run(pod, main.last_state.terminated)
    return run if run and run.request.exit_code else None


def _ended_run(pod: PodView, exit_: Exit | None) -> _Candidate | None:
    return _Candidate(pod, runs.request_for_exit(pod, pod.reported_main, exit_)) if exit_ else None


def _was_stopped(run: _Candidate) -> bool:
    """True if its exit code is only that of our own signal, which would read as a crash."""
    pod, main = run.pod, run.pod.reported_main
    exit_ = main.last_exit
    if exit_ is None or exit_.exit_code not in _SIGNALLED or exit_.reason == "OOMKilled":
        return False
    is_ending = main.state.terminated is not None and (pod.terminating or pod.was_stopped)
    is_ours = is_ending or pod.was_stopped_in_place or runs.was_stopped_by_us(pod, main)
    return is_ours and exit_.started_at == run.request.started_at


def _wanted(facts: Facts, slot: Slot, chosen: _Candidate, *, is_doomed: bool) -> WantedEnd:
    pod, request = chosen
    replica = pod.replica.removeprefix(f"{facts.job.name}-")
    code = None if slot is Slot.LEAD and _was_stopped(chosen) else request.exit_code
    run = Run(replica, pod.name, pod.uid, request.container, request.started_at, code)
    return WantedEnd(slot, request, run, pod.cluster_time(facts.now) - facts.now, is_doomed)
