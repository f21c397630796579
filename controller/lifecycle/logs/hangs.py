"""Decides whose output is followed, and what a silence means."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from controller.api import labels
from controller.api.durations import format_duration
from controller.api.job import Job
from controller.api.logs import Activity, ProgressWatch, Silence
from controller.api.outcome import HUNG, Outcome
from controller.api.pod import Pod
from controller.api.ranks import Stall
from controller.api.reasons import Block
from controller.api.roles import Duty
from controller.api.state import JobState
from controller.api.status import Phase
from controller.api.times import after, format_time
from controller.lifecycle.failure_policy import ReplicaState, verdict_on
from controller.lifecycle.observation import Observation
from controller.lifecycle.replicas import PodEnd, Replica, Replicas
from controller.logs.silence import TIMES_LONGEST

_NO_OUTPUT = "No replica wrote"
_MAX_SHOWN = 5
# A silence that the job came back from is stored if it is long enough to raise the limit, and
# this many times the one that is stored. A healthy job thus costs next to no writes.
_WORTH_STORING = 1.5
ENDED = (ReplicaState.SUCCEEDED, ReplicaState.ABANDONED)
_AT_REST = (ReplicaState.RUNNING, *ENDED)


def running_replicas(seen: Observation, replicas: Replicas) -> list[Replica]:
    """The replicas that should be making progress. Empty unless the whole job should."""
    job = seen.job
    if seen.logs is None or job.state.restarting or job.state.cause or job.policy.suspend:
        return []
    if not job.kind.is_elastic(job) and any(each.state not in _AT_REST for each in replicas.all):
        return []
    running = (each for each in replicas.all if each.state is ReplicaState.RUNNING)
    return [each for each in running if not each.role.rule.auxiliary]


def by_replica(job: Job, replicas: Iterable[Replica]) -> dict[str, Pod]:
    return {each.name[len(job.name) + 1 :]: each.pod for each in replicas if each.pod}


def run_of(job: Job, pods: Mapping[str, Pod]) -> int:
    """A number that changes whenever what was read from these pods no longer holds."""
    main, recovery = job.kind.main_container, job.recovery
    runs = ((pod.uid, pod.main_status(main).restart_count) for pod in pods.values())
    return hash((*runs, job.state.attempt, recovery.hang_timeout, recovery.progress_pattern))


def watch_of(job: Job, running: list[Replica]) -> ProgressWatch | None:
    report_after = job.kind.settings.no_progress_after
    # A launcher has the output of the ranks that run in its servers, but not their agents' lines.
    speakers = (
        each
        for each in running
        if each.pod and not each.pod.node_is_lost
        if each.role.rule.duty is not Duty.SERVER or each.pod.metadata.annotations.agent
    )
    pods = by_replica(job, speakers) if report_after or job.recovery.hang_timeout else {}
    if not pods:
        return None
    return ProgressWatch(
        pods,
        job.kind.main_container,
        run_of(job, pods),
        report_after,
        job.recovery.hang_timeout,
        job.recovery.progress_pattern,
        job.state.longest_silence,
        is_reported=is_of_silence(reported(job)),
    )


def silence_of(seen: Observation, watch: ProgressWatch | None) -> Silence | None:
    """One that was found in other pods than those of `watch` is over."""
    if watch is None:
        return None
    if seen.activity is None:
        # We have only just begun to follow it, and cannot yet say that its output is back.
        return Silence(watch.run) if watch.is_reported else None
    silence = seen.activity.silence
    return silence if silence and silence.run == watch.run else None


def stall_of(job: Job, silence: Silence | None) -> Stall | None:
    if silence is None:
        return None
    message = _describe(job, silence) if silence.outputs else reported(job)
    found_at = silence.found_at if silence.outputs else None
    since = found_at and after(found_at, -silence.outputs[0].age)
    return Stall(message, "", "", silence.is_past_timeout, since) if message else None


def as_failure(job: Job, running: list[Replica], stall: Stall | None) -> PodEnd | None:
    """A hang belongs to the whole job. It is judged as a failure of the launcher or first role."""
    if stall is None or not stall.is_past_timeout:
        return None
    lead = min(running, key=lambda each: not each.role.rule.launches)
    what = stall.message.replace(_NO_OUTPUT, _NO_OUTPUT.lower(), 1)
    suspect = by_replica(job, running).get(stall.replica)
    outcome = Outcome(
        lead.role.name,
        lead.index,
        lead.name,
        suspect.spec.node_name if suspect else "",
        reason=HUNG,
        message=f"a hang ({labels.HANG_TIMEOUT}): {what}",
    )
    verdict = verdict_on(job, lead.role, outcome)
    if verdict.state is ReplicaState.ABANDONED:
        verdict = verdict._replace(state=ReplicaState.FAILED)
    return PodEnd(outcome, verdict)


def with_longest_silence(seen: Observation, state: JobState) -> JobState:
    longest = seen.activity.longest_silence if seen.activity else 0
    if _is_worth_storing(longest, state.longest_silence, seen.job.kind.settings.no_progress_after):
        return replace(state, longest_silence=int(longest))
    return state


def is_news(watch: ProgressWatch, before: Activity, now: Activity) -> bool:
    is_longer = _is_worth_storing(now.longest_silence, watch.longest_silence, watch.report_after)
    return now.silence != before.silence or is_longer


def reported(job: Job) -> str:
    """The stall that the job's status shows, if any."""
    blocked = job.status.condition(Phase.BLOCKED)
    return blocked.message if blocked and blocked.reason == Block.NO_PROGRESS else ""


def is_of_silence(message: str) -> bool:
    return message.startswith(_NO_OUTPUT)


def _is_worth_storing(longest: float, stored: float, report_after: float | None) -> bool:
    if report_after is None:
        return False
    return longest > _WORTH_STORING * max(stored, report_after / TIMES_LONGEST, 1)


def _describe(job: Job, silence: Silence) -> str:
    outputs = silence.outputs
    what = "a line that matches its progress pattern" if job.recovery.progress_pattern else "output"
    # Those that stopped first are the likeliest to be the cause.
    shown = outputs if len(outputs) <= _MAX_SHOWN else (outputs[0], *outputs[1 - _MAX_SHOWN :])
    lines = [f'{each.replica} ({format_duration(each.age)}) "{each.line}"' for each in shown]
    if len(outputs) > len(shown):
        lines.append(f"and {len(outputs) - len(shown)} more")
    when = f" up to {format_time(silence.found_at)}" if silence.found_at else ""
    silent = format_duration(outputs[0].age)
    return f"{_NO_OUTPUT} {what} in the {silent}{when}. Last lines and ages: {'; '.join(lines)}"
