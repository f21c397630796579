"""Decides whether a job has stalled, from what its agents say and from whether it writes output."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from controller.agent.injection import stall_seconds
from controller.api import labels
from controller.api.cause import HUNG, STACKS_KEY, Block, Cause, Hint, Outcome
from controller.api.job import Job
from controller.api.logs import (
    Activity,
    BlindSpot,
    ProgressWatch,
    RankFindings,
    RankWatch,
    Silence,
    Stall,
    StallKind,
)
from controller.api.pace import BEFORE_NCCL_SECONDS, Pace
from controller.api.pod import Pod
from controller.api.state import JobState
from controller.api.status import Phase
from controller.api.text import sentences
from controller.api.times import after, format_duration, format_time
from controller.lifecycle.failure_policy import ReplicaState, action_on
from controller.lifecycle.logs import blind_spots, stalled_rank
from controller.lifecycle.plan import KeptLog, Plan
from controller.lifecycle.replicas import PodEnd, Replica, Replicas
from controller.lifecycle.snapshot import PodView, Snapshot
from controller.logs.silence import TIMES_LONGEST

_MAX_SHOWN = 5
# A silence that the job came back from is stored if it is long enough to raise the limit, and
# this many times the one that is stored. A healthy job thus costs next to no writes.
_WORTH_STORING = 1.5
_ENDED = (ReplicaState.SUCCEEDED, ReplicaState.ABANDONED)
_AT_REST = (ReplicaState.RUNNING, *_ENDED)
_HINTS: Mapping[StallKind | None, Hint] = {
    StallKind.BUSY: Hint.RANK_BUSY,
    StallKind.FROZEN: Hint.RANK_FROZEN,
    StallKind.BEHIND: Hint.RANK_BEHIND,
    StallKind.RENDEZVOUS: Hint.RENDEZVOUS,
}


class StallCheck(Struct, frozen=True):
    of_output: ProgressWatch | None
    of_ranks: RankWatch | None
    ranks: RankFindings
    stall: Stall | None
    hint: Hint | None
    # The stall as a failure, once it is past the job's hang timeout.
    hang: PodEnd | None

    @property
    def cause(self) -> Cause | None:
        return Cause(Block.NO_PROGRESS, self.stall.message, self.hint) if self.stall else None

    def stacks_to_keep(self, snapshot: Snapshot) -> KeptLog | None:
        job, stall = snapshot.job, self.stall
        if not (stall and stall.stacks and snapshot.facts.keeps_logs):
            return None
        # Once is enough, and a job that is blocked for another reason will not show the stall.
        is_blocked = job.status.holds(Phase.BLOCKED)
        if is_blocked and not self.hang and _reported(job) in ("", stall.message):
            return None
        when = f"{format_time(snapshot.now)}, attempt {job.state.attempt.number}"
        return KeptLog(STACKS_KEY, f"{when}: {stall.message}\n\n{stall.stacks}")

    def stored_in(self, snapshot: Snapshot, state: JobState) -> JobState:
        state = stalled_rank.stored_in(snapshot, state, self.ranks)
        if self.stall and self.stall.since:
            lacks_stacks = state.run.handling.agent and not self.stall.stacks
            state = state.with_lifetime(lacks_stacks=lacks_stacks)
        if snapshot.job.recovery.hang_timeout_is_auto:
            has_hung = self.hang is not None and state.restarting
            pauses = state.lifetime.pauses.following(self.ranks.pace, has_hung=has_hung)
            state = state.with_lifetime(pauses=pauses)
        activity, limit = snapshot.facts.activity, snapshot.job.kind.settings.no_progress_after
        longest = activity.longest_silence if activity else 0
        if _is_worth_storing(longest, state.lifetime.longest_silence, limit):
            return state.with_lifetime(longest_silence=int(longest))
        return state

    def report(self, snapshot: Snapshot, plan: Plan) -> None:
        """Stores and announces what does not block the job."""
        self._follow_slow_rank(plan)
        activity, recovery = snapshot.facts.activity, snapshot.job.recovery
        found = {**(activity.blind_spots if activity else {}), **self.ranks.blind_spots}
        asked = {
            BlindSpot.AGENT: plan.state.run.handling.agent,
            BlindSpot.PATTERN: recovery.progress_pattern,
            BlindSpot.TIMEOUT: recovery.hang_timeout,
        }
        blind_spots.follow(plan, found | {spot: False for spot in asked if not asked[spot]})

    def _follow_slow_rank(self, plan: Plan) -> None:
        """The message is stored once for each slow replica, since its figures keep changing."""
        state, slow = plan.state, self.ranks.slow
        if slow and not state.restarting:
            if state.run.slow_replica != slow.replica:
                plan.state = state.with_run(slow_rank=slow.message, slow_replica=slow.replica)
                plan.warn("SlowRank", slow.message)
        elif state.run.slow_rank and (state.restarting or self.ranks.is_settled):
            plan.state = state.with_run(slow_rank="", slow_replica="")


def check(snapshot: Snapshot, replicas: Replicas) -> StallCheck:
    job, reading = snapshot.job, snapshot.facts.ranks
    running = _running_replicas(snapshot, replicas)
    of_ranks = _rank_watch(job, replicas, running)
    is_current = reading and of_ranks and reading.run == of_ranks.run
    ranks = reading if reading and is_current else RankFindings()
    of_output = _watch_of(job, running, ranks.pace)
    stall = _silence_of(snapshot, of_output) if of_output else None
    hint = Hint.SILENT
    told = _reported_hint(job)
    if ranks.stall:
        # The agents know better than the output does: they can tell a checkpoint from a hang.
        otherwise = Hint.RANKS_IDLE if ranks.stall.may_time_out else Hint.RANK_UNKNOWN
        stall, hint = ranks.stall, _HINTS.get(ranks.stall.kind, otherwise)
    elif stall and not stall.may_time_out:
        hint = Hint.RANK_BUSY
    elif of_ranks and told and told is not Hint.SILENT and not (stall or ranks.is_settled):
        # An earlier controller found it, and we have yet to read enough to say that it is over.
        stall, hint = Stall(_reported(job), "", "", is_past_timeout=False), told
    hang = None
    if stall and stall.is_past_timeout:
        why = _explain_timeout(job, ranks) if job.recovery.hang_timeout_is_auto else ""
        hang = _as_failure(job, replicas, running, stall, why)
    return StallCheck(of_output, of_ranks, ranks, stall, hint, hang)


def _running_replicas(snapshot: Snapshot, replicas: Replicas) -> list[Replica]:
    """The replicas that should be making progress. Empty unless the whole job should."""
    job, state = snapshot.job, snapshot.job.state
    if snapshot.facts.logs is None or state.restarting or state.settling or job.policy.suspend:
        return []
    if not job.kind.is_elastic(job) and any(each.state not in _AT_REST for each in replicas.all):
        return []
    return [each for each in replicas.all if each.running_pod and not each.role.rule.auxiliary]


def _by_replica(job: Job, replicas: Iterable[Replica]) -> dict[str, PodView]:
    return {each.name[len(job.name) + 1 :]: each.pod for each in replicas if each.pod}


def _launcher_of(job: Job, running: Iterable[Replica]) -> str:
    return next(iter(_by_replica(job, (each for each in running if each.role.rule.launches))), "")


def _without_roles(pods: Mapping[str, PodView]) -> dict[str, Pod]:
    """A watch outlives its pass, and through a view's role it would keep the parsed template."""
    return {name: Pod(p.metadata, p.spec, p.status, p.timeline) for name, p in pods.items()}


def _run_of(job: Job, pods: Mapping[str, PodView]) -> int:
    """A number that changes whenever what was read from these pods no longer holds."""
    recovery = job.recovery
    runs = ((pod.uid, pod.main.restart_count) for pod in pods.values())
    settings = recovery.hang_timeout, recovery.hang_timeout_is_auto, recovery.progress_pattern
    return hash((*runs, job.state.attempt.number, *settings))


def _silence_timeout(job: Job, pace: Pace) -> float | None:
    """Agents that have all fallen silent cannot tell work from a hang, so they get more time."""
    if not job.recovery.hang_timeout_is_auto:
        return job.recovery.hang_timeout
    return max(job.state.lifetime.pauses.timeout(pace), BEFORE_NCCL_SECONDS)


def _explain_timeout(job: Job, ranks: RankFindings) -> str:
    pauses, for_silence = job.state.lifetime.pauses, _silence_timeout(job, ranks.pace) or 0
    if ranks.stall or for_silence == pauses.timeout(ranks.pace):
        return pauses.explain(ranks.pace)
    return f"The timeout was {format_duration(for_silence)}, since the agents named no rank"


def _watch_of(job: Job, running: list[Replica], pace: Pace) -> ProgressWatch | None:
    report_after = job.kind.settings.no_progress_after
    # A launcher has the output of the ranks that run in its servers, but not their agents' lines.
    speakers = (
        each
        for each in running
        if each.pod and not each.pod.node_is_lost
        if not each.role.is_mpi_worker or each.pod.metadata.annotations.agent
    )
    pods = _by_replica(job, speakers) if report_after or job.recovery.hang_timeout else {}
    if not pods:
        return None
    return ProgressWatch(
        _without_roles(pods),
        job.kind.main_container,
        _run_of(job, pods),
        report_after,
        _silence_timeout(job, pace),
        job.recovery.progress_pattern,
        job.state.lifetime.longest_silence,
        is_reported=_reported_hint(job) is Hint.SILENT,
        blind_spots=job.state.run.blind_spots,
        needs_agents=job.recovery.hang_timeout_is_auto,
        launcher=_launcher_of(job, running),
    )


def _silence_of(snapshot: Snapshot, watch: ProgressWatch) -> Stall | None:
    job, activity = snapshot.job, snapshot.facts.activity
    silence = activity.silence if activity else None
    if activity is None and watch.is_reported:
        # We have only just begun to follow it, and cannot yet say that its output is back.
        silence = Silence(watch.run)
    if silence is None or silence.run != watch.run:
        return None  # A silence that was found before the pods of `watch` started is over.
    message = _describe(job, silence) if silence.outputs else _reported(job)
    found_at = silence.found_at if silence.outputs else None
    since = found_at and after(found_at, -silence.outputs[0].age)
    stall = Stall(message, "", "", silence.is_past_timeout, since, None, not silence.is_working)
    return stall if message else None


def _as_failure(
    job: Job, replicas: Replicas, running: list[Replica], stall: Stall, why_now: str
) -> PodEnd:
    """A hang belongs to the whole job. It is judged as a failure of the launcher or first role."""
    lead = min(running, key=lambda each: not each.role.rule.launches)
    what = f"a hang ({labels.HANG_TIMEOUT}): {stall.message[:1].lower()}{stall.message[1:]}"
    message = sentences(what, why_now) if why_now else what
    suspect = _by_replica(job, running).get(stall.replica)
    node = suspect.spec.node_name if suspect else ""
    outcome = Outcome(lead.role.name, lead.index, lead.name, node, reason=HUNG, message=message)
    action = action_on(job, lead.role, outcome)
    if action.state is ReplicaState.ABANDONED:
        action = action._replace(state=ReplicaState.FAILED)
    return PodEnd(replicas.blame.applied_to(outcome), action)


def is_news(watch: ProgressWatch, before: Activity, now: Activity) -> bool:
    is_longer = _is_worth_storing(now.longest_silence, watch.longest_silence, watch.report_after)
    is_stored = all(has == (spot in watch.blind_spots) for spot, has in now.blind_spots.items())
    return now.silence != before.silence or is_longer or not is_stored


def _reported(job: Job) -> str:
    """The stall that the job's status shows, if any."""
    blocked = job.status.condition(Phase.BLOCKED)
    return blocked.message if blocked and blocked.reason == Block.NO_PROGRESS else ""


def _reported_hint(job: Job) -> Hint | None:
    """The sort of stall that the job's status shows. An earlier release stored no hint."""
    if not _reported(job):
        return None
    return job.hint or (Hint.RANKS_IDLE if job.state.run.handling.agent else Hint.SILENT)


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
    doubt = ", unless the container runtime holds a progress bar back" * silence.may_be_bar
    doubt += ", though its ranks are at work" * silence.is_working
    last = f"Last lines and ages: {'; '.join(lines)}"
    return f"No replica wrote {what} in the {silent}{when}{doubt}. {last}"


def _rank_watch(job: Job, replicas: Replicas, running: list[Replica]) -> RankWatch | None:
    probed = (each for each in running if each.pod and each.pod.metadata.annotations.agent)
    if not (pods := _by_replica(job, probed) if job.state.run.handling.agent else {}):
        return None
    return RankWatch(
        _without_roles(pods),
        job.kind.main_container,
        _run_of(job, pods),
        stall_seconds(job),
        job.kind.settings.no_progress_after,
        job.recovery.hang_timeout,
        ended=tuple(
            each.name.removeprefix(f"{job.name}-")
            for each in replicas.all
            if each.state in _ENDED and not each.role.rule.auxiliary
        ),
        pattern=job.recovery.progress_pattern,
        pauses=job.state.lifetime.pauses if job.recovery.hang_timeout_is_auto else None,
        launcher=_launcher_of(job, running),
    )
