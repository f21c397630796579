"""Builds a pass's snapshot: does what is due before any rule applies, and then views the pods."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace as evolve
from datetime import datetime

from msgspec.structs import replace

from controller.agent.injection import SHELL, config_map_name
from controller.api.cause import Block, Incident
from controller.api.job import Job
from controller.api.pod import Pod, number_in
from controller.api.recovery import RecoveryPolicy
from controller.api.state import JobState, StopReason, parse_by_role, short_uid
from controller.api.status import Phase
from controller.api.times import LONG_AGO, Timer, format_time
from controller.lifecycle import attempts
from controller.lifecycle.children import attachments, barrier, parking
from controller.lifecycle.children.stopping import lasting_refusal
from controller.lifecycle.facts import Facts
from controller.lifecycle.roles import kept_results, roles_after_bad_edit
from controller.lifecycle.snapshot import Snapshot, view_pods


def snapshot_of(facts: Facts, timer: Timer) -> Snapshot:
    job, pods = facts.job.as_decided(), facts.pods
    if job.faults:
        names = [*pods, *([facts.launcher.name] if facts.launcher else [])]
        job = evolve(job, roles=roles_after_bad_edit(job, names))
    if not job.status.finished and (final := kept_results(job)):
        # A pod whose sidecar still runs has yet to be stopped, so it stays in sight.
        done = {name for role in final for name in job.pod_names(role)}
        pods = {name: pod for name, pod in pods.items() if not (name in done and pod.ended)}
    kept: Collection[str] = ()
    is_under_way = not (job.status.finished or job.status.holds(Phase.SUSPENDED))
    if is_under_way:
        job = _brought_up_to_date(facts, job, pods, timer)
        kept = {pod.name for pod in barrier.unreleased(job, pods, job.state)}
    grace = timer if is_under_way else None
    return Snapshot(
        facts,
        job,
        {pod.name: pod for pod in view_pods(job, pods.values(), kept=kept, timer=grace)},
        list(view_pods(job, facts.launcher_pods, timer=grace)),
        list(view_pods(job, facts.departed, gone=True, timer=grace)),
        timer,
    )


def _brought_up_to_date(facts: Facts, job: Job, pods: Mapping[str, Pod], timer: Timer) -> Job:
    state = _upgraded(facts, job, attempts.under_way(job.state))
    if not job.faults and job.devices != state.lifetime.devices:
        state = state.with_lifetime(devices=job.devices)
    if _is_agent_refused(facts, job):
        state = state.with_run(lacks_agent=True, handling=replace(state.run.handling, agent=False))
    state = _in_present_attempt(facts, job, state, pods, timer)
    state = _without_unusable_agent(state, facts.all_pods, facts.now)
    status, is_held = job.status, job.policy.suspend or attachments.is_unadmitted(job, facts)
    if status.start_time is None and not is_held:
        status = replace(status, start_time=format_time(_started_at(facts)))
    return evolve(job, state=state, status=status)


def _in_present_attempt(
    facts: Facts, job: Job, state: JobState, pods: Mapping[str, Pod], timer: Timer
) -> JobState:
    """Starts the next attempt when every old pod is deleted, or is ready to stay for that attempt.

    The job's recovery policy can change only while it has no pods.
    """
    staying = len(barrier.waiting_at_gate(job, pods, timer) + parking.released(job, pods, timer))
    launcher = facts.launcher
    # A suspended Job is no part of an attempt: its template is checked before it is released.
    is_held = launcher is not None and launcher.spec.suspend and not launcher.ended
    if len(pods) > staying or facts.launcher_pods or (launcher and not is_held):
        return _restored(facts, job, state, [*facts.launcher_pods, *pods.values()])
    if state.restarting:
        state = attempts.next_attempt(job, state)
    # A pod that has gone must first be judged by the rules that it ran under.
    may_change = not (job.faults or state.attempt.live or state.settling or staying)
    return state.with_run(handling=_possible_handling(facts, job, state)) if may_change else state


def _restored(facts: Facts, job: Job, state: JobState, pods: Sequence[Pod]) -> JobState:
    """If the state was lost, the pods tell their attempt and whether we do their restarts."""
    if state.marks_pods or not job.recovery.handling.managed:
        return state
    numbers = {number_in(pod.metadata.annotations.attempt) or 0 for pod in pods}
    if not numbers or 0 in numbers:
        return state
    # A launcher Job keeps its ended pods through a suspension, so the state may be further on.
    state = state.with_attempt(number=max(*numbers, state.attempt.number))
    return state.with_run(handling=_possible_handling(facts, job, state))


def _possible_handling(facts: Facts, job: Job, state: JobState) -> RecoveryPolicy:
    wanted = job.recovery.handling
    lacks_agent = state.run.lacks_agent or not facts.may_add_agent
    return replace(wanted, agent=False) if wanted.agent and lacks_agent else wanted


def _without_unusable_agent(state: JobState, pods: Sequence[Pod], now: datetime) -> JobState:
    """Only a container that fails to start shows that its image has no shell."""
    for pod in pods if state.run.handling.agent and not state.restarting else ():
        if pod.metadata.annotations.agent and _lacks_shell(pod):
            why = f"the agent could not start: the image of pod {pod.name} has no {SHELL}"
            incident = Incident(note=f"{why}. The job runs without it")
            stop = attempts.Stop(StopReason.NO_SHELL, incident)
            return attempts.stop(state, stop, now).with_run(lacks_agent=True)
    return state


def _lacks_shell(pod: Pod) -> bool:
    """containerd fails as it starts the container, and CRI-O as it creates it."""
    status = pod.main_status(None)
    return any(
        f'"{SHELL}"' in each.message or f"`{SHELL}`" in each.message
        for each in (status.last_exit, status.state.waiting)
        if each and each.reason in ("StartError", "CreateContainerError")
    )


def _is_agent_refused(facts: Facts, job: Job) -> bool:
    """A job that never asked for the agent must not wait for its files, as under a full quota."""
    refusal = lasting_refusal(facts)
    if refusal is None or job.recovery.needs_agent or facts.all_pods:
        return False
    return refusal.name == config_map_name(job) and refusal.reason is not Block.WEBHOOK_UNAVAILABLE


def _started_at(facts: Facts) -> datetime:
    """Now, unless a controller started the job and was stopped before it wrote the status."""
    moments = [p.metadata.creation_timestamp for p in facts.pods.values() if not p.terminating]
    if facts.launcher and not facts.launcher.spec.suspend:
        moments.append(facts.launcher.status.start_time)
    first = min([facts.now, *filter(None, moments)])
    # A pod that the job has adopted may be older than the job.
    return max(first, facts.job.metadata.creation_timestamp or first)


def _upgraded(facts: Facts, job: Job, state: JobState) -> JobState:
    """Completes a state from the first release, which did not list all pods that it counted."""
    lifetime, launcher, counted = state.lifetime, facts.launcher, []
    # That release counted a launcher's failed pods under the UID of their Job.
    if launcher and (failures := lifetime.container_restarts.get(short_uid(launcher.uid))):
        failed = [pod for pod in facts.launcher_pods if pod.status.phase == "Failed"]
        failed.sort(key=lambda pod: pod.metadata.creation_timestamp or LONG_AGO)
        counted += failed[:failures]
    # It stored no outcomes, and counted a deleted pod only by dropping it from `live`.
    if (latest := state.latest_restart) and latest.outcome is None and not lifetime.reruns:
        live = parse_by_role(state.attempt.live)
        deleted = view_pods(job, (p for p in facts.all_pods if p.terminating and not p.ended))
        counted += (p for p in deleted if p.role_name and p.index not in live[p.role_name])
        # It put a launcher's container restarts in the total, but not under the pod.
        restarts = {
            short_uid(pod.uid): min(number, lifetime.restart_count)
            for pod in facts.launcher_pods
            if (number := sum(status.restart_count for status in pod.statuses))
        }
        state = state.with_lifetime(container_restarts=restarts | lifetime.container_restarts)
    uids = dict.fromkeys((*state.run.counted_pods, *(short_uid(pod.uid) for pod in counted)))
    return state.with_run(counted_pods=tuple(uids)) if counted else state
