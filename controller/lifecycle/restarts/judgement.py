"""Weighs what is new about a job's pods: which exits are results, and what has to run again."""

from dataclasses import dataclass

from controller.api.outcome import Outcome
from controller.api.state import Confirmation, Restart
from controller.api.timer import Timer
from controller.lifecycle.failure_policy import ReplicaState, Verdict, verdict_on
from controller.lifecycle.observation import Observation
from controller.lifecycle.replicas import RETRYING, PodEnd, Replicas
from controller.lifecycle.restarts import by_kubelet, confirmation, losses
from controller.lifecycle.restarts.first_failure import FirstFailure, first_failure, in_order


@dataclass(frozen=True, slots=True)
class Judgement:
    # The exits with code 0.
    results: list[Outcome]
    by_kubelet: by_kubelet.Counts
    first: FirstFailure
    sighted: list[losses.SeenLoss]
    lost: losses.Losses
    # The restart of the whole job that a loss calls for, since the lead has exited after it.
    rerun: Restart | None
    # The exit 0 that ends the training, and what was found about it. With no check, it is void.
    success: Confirmation | None
    check: confirmation.Check | None

    def failures(self, *states: ReplicaState) -> list[PodEnd]:
        """The failures with these verdicts that are due to be acted on, in order."""
        due = (*self.first.unaffected, *filter(None, [self.first.due]))
        return [end for end in due if end.verdict.state in states]

    @property
    def restarts_job(self) -> bool:
        due = self.first.due
        return self.rerun is not None or (due is not None and due.verdict.state in RETRYING)


def judge(seen: Observation, replicas: Replicas, timer: Timer, hang: PodEnd | None) -> Judgement:
    job = seen.job
    # Once a restart of the whole job has begun, its pods' exits are caused by our deletes.
    news = Replicas() if job.state.restarting else replicas
    success = confirmation.candidate(seen, news)
    excused = confirmation.excused(seen, news, success)
    sighted = losses.in_sight(seen, news, excused)
    lost = losses.outstanding(seen, news, sighted)
    ends = news.new_ends(*RETRYING, ReplicaState.FAILED)
    failures = in_order([end for end in ends if end.outcome.pod not in excused])
    counts = by_kubelet.count(seen, news, excused)

    crashes = [end.outcome for end in failures if end.verdict == Verdict(ReplicaState.RETRY)]
    crashes += (restart.outcome for restart in counts.restarts if restart.outcome)
    known = [*losses.stored(job, seen.now), *(each.loss for each in sighted)] if crashes else []
    rerun = None
    if not job.recovery.trust_exit_zero and (echoes := losses.launcher_echoes(job, crashes, known)):
        failures = [end for end in failures if end.outcome not in echoes]
        counts = by_kubelet.count(seen, news, {*excused, *(outcome.pod for outcome in echoes)})
        rerun = losses.rerun(*next(iter(echoes.items())), seen.now)

    first = first_failure(job, failures, timer)
    if hang and not (failures or first.due or first.pending or success):
        first = FirstFailure([], due=hang)
    is_fatal = any(end.verdict.state is ReplicaState.FAILED for end in first.unaffected)
    check = None
    if success and not (first.due or first.pending or is_fatal or rerun):
        check = confirmation.check(seen, news, success, lost, excused, timer)
        if loss := check.loss:
            check, role = None, job.roles.get(loss.outcome.role)
            # A sidecar can keep a pod alive whose main container has failed for good.
            verdict = verdict_on(job, role, loss.outcome) if role and not loss.counted else None
            if verdict and verdict.state is ReplicaState.FAILED:
                first = FirstFailure([*first.unaffected, PodEnd(loss.outcome, verdict)])
            else:
                rerun = losses.rerun(success.exit, loss, seen.now)
    exits = [end.outcome for end in news.new_ends(ReplicaState.SUCCEEDED)]
    results = [each for each in exits if check or not success or each != success.exit]
    return Judgement(results, counts, first, sighted, lost, rerun, success, check)
