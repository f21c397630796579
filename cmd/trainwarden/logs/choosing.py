"""Chooses which logs of pods, and which kept ends, answer a request for a job's logs. No I/O."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from controller.api.job import Job
from controller.api.logs import KeptEnd, Slot
from controller.api.pod import ContainerStatus, Pod
from controller.api.status import Phase
from controller.views.pods import short_name


class Source(NamedTuple):
    pod: Pod
    # True if the log is that of the container's previous run.
    previous: bool
    # What to show if the kubelet no longer has that log.
    stand_in: KeptEnd | None = None


class Choice(NamedTuple):
    sources: list[Source]
    ends: list[KeptEnd]

    def __bool__(self) -> bool:
        return bool(self.sources or self.ends)


StatusOf = Callable[[Pod], ContainerStatus]


def latest_runs(
    job: Job, pods: Sequence[Pod], ends: Sequence[KeptEnd], status_of: StatusOf
) -> Choice:
    """Each replica's latest run. Of a job that has failed, also the run that failed."""
    has_failed, chosen = job.status.holds(Phase.FAILED), list[KeptEnd]()
    started = {short_name(job, pod) for pod in pods if _has_run(status_of(pod))}
    latest = {end.run.replica: end for end in sorted(ends, key=lambda end: end.ended_at)}
    if not job.status.holds(Phase.SUCCEEDED):
        chosen += (end for replica, end in latest.items() if replica not in started)
    replaced = {end.run.replica for end in chosen}
    sources = [
        _source(pod, status_of(pod), _waits_at_gate(pod, status_of(pod)), ends)
        for pod in pods
        if short_name(job, pod) not in replaced
    ]
    if has_failed:
        # The kubelet may have started the container again before the job could be ended.
        last_pods = {pod.uid for pod in pods} | {end.run.uid for end in chosen}
        shown = [*chosen, *(source.stand_in for source in sources)]
        failed = [end for end in ends if end.run.exit_code and end.run.uid in last_pods]
        # Where the culprit is known, the lead replica's failed run may be of an earlier attempt.
        culprits = [end for end in failed if end.slot is Slot.CULPRIT]
        chosen += (end for end in culprits or failed if end not in shown)
    return Choice(sources, chosen)


def previous_runs(
    job: Job, pods: Sequence[Pod], ends: Sequence[KeptEnd], status_of: StatusOf
) -> Choice:
    """Each replica's run before its latest restart, and the latest run that failed."""
    statuses = [(pod, status_of(pod)) for pod in pods]
    sources = [_source(pod, s, True, ends) for pod, s in statuses if s.last_state.terminated]
    covered = {short_name(job, source.pod) for source in sources}
    present = {short_name(job, pod) for pod in pods}
    latest = [_source(pod, status, False, ends).stand_in for pod, status in statuses]

    def preference(end: KeptEnd) -> tuple[object, ...]:
        # Without a pod, the replica's latest end is what `logs` shows by itself.
        return end.run.replica not in present and end.slot is Slot.CULPRIT, end.ended_at

    earlier = (end for end in ends if end.run.replica not in covered and end not in latest)
    chosen = {end.run.replica: end for end in sorted(earlier, key=preference)}
    # The culprit may have run again, in vain, before the whole job was restarted.
    shown = [*latest, *chosen.values(), *(source.stand_in for source in sources)]
    kept = [*chosen.values(), *(e for e in ends if e.slot is Slot.CULPRIT and e not in shown)]
    if not (sources or kept):
        exits = ((pod, status, status.state.terminated) for pod, status in statuses)
        sources = [
            _source(pod, status, False, ends)
            for pod, status, exit_ in exits
            if exit_ and exit_.exit_code and not (pod.was_stopped or pod.terminating)
        ]
    return Choice(sources, kept)


def _source(pod: Pod, status: ContainerStatus, previous: bool, ends: Sequence[KeptEnd]) -> Source:
    run = status.last_state.terminated if previous else status.state.running or status.last_exit
    if run and not run.started_at:
        # The pod ended before this run began, and the kubelet serves the log of the one before.
        run = status.last_state.terminated
    identity = pod.uid, status.name, run.started_at if run else None
    return Source(pod, previous, next((end for end in ends if end.run.identity == identity), None))


def _has_run(status: ContainerStatus) -> bool:
    return bool(status.state.running or status.last_exit)


def _waits_at_gate(pod: Pod, status: ContainerStatus) -> bool:
    """In a pod that restarts in place, the present container may have run no attempt yet."""
    run = pod.attempt_run
    is_main = status.name == pod.default_container
    return run is not None and is_main and status.restart_count > run and not pod.ended
