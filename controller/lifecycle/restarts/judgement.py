"""Weighs what is new about a job's pods: which exits are results, and what has to run again."""

from dataclasses import dataclass

from controller.api.outcome import Loss, Outcome
from controller.api.state import Restart
from controller.api.timer import Timer
from controller.lifecycle.failure_policy import ReplicaState, Verdict
from controller.lifecycle.observation import Observation
from controller.lifecycle.replicas import RETRYING, PodEnd, Replicas
from controller.lifecycle.restarts import by_kubelet, losses
from controller.lifecycle.restarts.first_failure import FirstFailure, first_failure, in_order


@dataclass(frozen=True, slots=True)
class Judgement:
    # The exits with code 0 that count.
    results: list[Outcome]
    by_kubelet: by_kubelet.Counts
    first: FirstFailure
    lost: list[Loss]
    # The restart of the whole job that a void exit calls for.
    rerun: Restart | None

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
    lost = losses.recent(job, news, timer)
    failures = in_order(news.new_ends(*RETRYING, ReplicaState.FAILED))
    counts = by_kubelet.count(seen, news)

    crashes = [end.outcome for end in failures if end.verdict == Verdict(ReplicaState.RETRY)]
    crashes += (restart.outcome for restart in counts.restarts if restart.outcome)
    if echoes := losses.launcher_echoes(job, crashes, lost):
        failures = [end for end in failures if end.outcome not in echoes]
        counts = by_kubelet.count(seen, news, excused={outcome.pod for outcome in echoes})

    first = first_failure(job, failures, timer)
    if hang and not (failures or first.due or first.pending):
        first = FirstFailure([], due=hang)
    exits = [end.outcome for end in news.new_ends(ReplicaState.SUCCEEDED)]
    suspects = [*(loss.outcome for loss in lost), *first.suspects]
    joint = [each for each in exits if losses.has_peers(job, each)]
    voided = losses.voided(job.state, joint, suspects) | echoes
    rerun = None
    if voided and not (first.due or first.pending):
        rerun = losses.rerun(job, *next(iter(voided.items())), seen.now)
    return Judgement([each for each in exits if each not in voided], counts, first, lost, rerun)
