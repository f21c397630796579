"""Weighs the two signs of a job's progress: what its agents say, and whether it writes output."""

from dataclasses import dataclass

from msgspec.structs import replace

from controller.agent.injection import stall_seconds
from controller.api.job import Job
from controller.api.logs import ProgressWatch
from controller.api.ranks import RankFindings, RankWatch, Stall
from controller.api.reasons import Block, Cause
from controller.api.root_cause import STACKS_KEY
from controller.api.state import JobState
from controller.api.status import Phase
from controller.api.times import format_time
from controller.lifecycle.logs import hangs
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import KeptLog, Notice
from controller.lifecycle.replicas import PodEnd, Replica, Replicas


@dataclass(frozen=True, slots=True)
class Headway:
    of_output: ProgressWatch | None
    of_ranks: RankWatch | None
    ranks: RankFindings
    stall: Stall | None
    # The stall as a failure, once it is past the job's hang timeout.
    hang: PodEnd | None

    @property
    def cause(self) -> Cause | None:
        return Cause(Block.NO_PROGRESS, self.stall.message) if self.stall else None

    def stacks_to_keep(self, seen: Observation) -> KeptLog | None:
        stall = self.stall
        if not (stall and stall.stacks and seen.keeps_logs):
            return None
        # Once is enough, and a job that is blocked for another reason will not show the stall.
        is_blocked = seen.job.status.holds(Phase.BLOCKED)
        if is_blocked and not self.hang and hangs.reported(seen.job) in ("", stall.message):
            return None
        heading = f"{format_time(seen.now)}, attempt {seen.job.state.attempt}: {stall.message}"
        return KeptLog(STACKS_KEY, f"{heading}\n\n{stall.stacks}")

    def with_slow_rank(self, state: JobState) -> tuple[JobState, list[Notice]]:
        """The message is stored once for each slow replica, since its figures keep changing."""
        slow = self.ranks.slow
        if slow and not state.restarting:
            if state.slow_rank.startswith(f"{slow.replica} "):
                return state, []
            notice = Notice("Warning", "SlowRank", slow.message)
            return replace(state, slow_rank=slow.message), [notice]
        is_over = state.restarting or self.ranks.is_settled
        return replace(state, slow_rank="") if state.slow_rank and is_over else state, []


def headway_of(seen: Observation, replicas: Replicas) -> Headway:
    job, running = seen.job, hangs.running_replicas(seen, replicas)
    of_output, of_ranks = hangs.watch_of(job, running), _rank_watch(job, replicas, running)
    is_current = seen.ranks and of_ranks and seen.ranks.run == of_ranks.run
    ranks = seen.ranks.findings if seen.ranks and is_current else RankFindings()
    # The agents know better than the output does: they can tell a checkpoint from a hang.
    stall = ranks.stall or hangs.stall_of(job, hangs.silence_of(seen, of_output))
    told = hangs.reported(job)
    if of_ranks and not (stall or ranks.is_settled or hangs.is_of_silence(told)) and told:
        stall = Stall(told, "", "", is_past_timeout=False)  # An earlier controller found it.
    hang = hangs.as_failure(job, running, stall)
    if hang:
        hang = PodEnd(seen.with_node_health(hang.outcome), hang.verdict)
    return Headway(of_output, of_ranks, ranks, stall, hang)


def _rank_watch(job: Job, replicas: Replicas, running: list[Replica]) -> RankWatch | None:
    probed = (each for each in running if each.pod and each.pod.metadata.annotations.agent)
    if not (pods := hangs.by_replica(job, probed) if job.state.handling.agent else {}):
        return None
    return RankWatch(
        pods,
        job.kind.main_container,
        hangs.run_of(job, pods),
        stall_seconds(job),
        job.kind.settings.no_progress_after,
        job.recovery.hang_timeout,
        ended=tuple(
            each.name.removeprefix(f"{job.name}-")
            for each in replicas.all
            if each.state in hangs.ENDED and not each.role.rule.auxiliary
        ),
    )
