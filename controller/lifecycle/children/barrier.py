"""A restart in place: all processes stop, and only then does any start again in its old pod.

It takes two patches of each pod, which the agent reads from a downward API volume. The first
stops its processes, and the kubelet restarts the container. The second opens the gate at which
the new container waits. Both follow from the stored state and the pods alone.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from controller.api import labels
from controller.api.error_classes import ERROR_CLASSES
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.state import JobState
from controller.api.text import name_some
from controller.api.times import Timer
from controller.kube.resources import PODS
from controller.lifecycle import attempts
from controller.lifecycle.attempts import may_replace
from controller.lifecycle.children.pods import current_pods, has_pod_volume
from controller.lifecycle.plan import Patch, Plan, annotations_patch
from controller.lifecycle.roles import slot_finder
from controller.lifecycle.snapshot import Snapshot, is_stale

# Past the grace period. It is long enough for Kubernetes to notice a lost node, whose pods alone
# are then replaced.
PATIENCE_SECONDS = 60
# The kubelet waits this long before each restart of a container in a row. No pod is kept through
# a further one.
_KUBELET_BACKOFF_SECONDS = (0, 10, 20)
# What these leave in the pod's volumes would fail the next attempt too.
_SPOILS_POD = ("SharedMemoryFull", "DiskFull")


def is_at_gate(pod: Pod) -> bool:
    """True if the processes of its attempt have gone, and a new container waits for the next."""
    main, run = pod.main_status(None), pod.attempt_run
    return run is not None and main.restart_count > run and main.state.running is not None


def kept(job: Job, pods: Mapping[str, Pod], state: JobState) -> list[Pod]:
    """The pods that are fit to run the next attempt of a job that is restarting."""
    phase = state.stopping
    return _fit(job, pods.values(), state) if phase and phase.in_place_since else []


def waiting_at_gate(job: Job, pods: Mapping[str, Pod], timer: Timer) -> list[Pod]:
    """The pods that need not go before the next attempt begins."""
    ready = list(filter(is_at_gate, kept(job, pods, job.state)))
    return ready if ready and may_replace(job.state, timer) else []


def unreleased(job: Job, pods: Mapping[str, Pod], state: JobState) -> list[Pod]:
    """The pods that have stayed for the present attempt, and have yet to be given it."""
    gated = (pod for pod in pods.values() if pod.metadata.annotations.attempt_run)
    old = [pod for pod in gated if is_stale(state, pod.metadata.annotations.attempt)]
    return list(filter(is_at_gate, _fit(job, old, state)))


def give_up_if_late(snapshot: Snapshot, plan: Plan) -> None:
    late = [pod for pod in kept(snapshot.job, snapshot.pods, plan.state) if not is_at_gate(pod)]
    since = plan.state.stopping.in_place_since if plan.state.stopping else None
    if not late or since is None or plan.state.is_saving:
        return
    if (save := plan.state.lifetime.latest_save) and save.ended_at:
        since = max(since, save.ended_at)  # The processes were told to stop only then.
    seconds = PATIENCE_SECONDS + max(pod.spec.termination_grace_period_seconds for pod in late)
    if snapshot.timer.passed(since, seconds):
        names = name_some(sorted(pod.name for pod in late))
        message = f"Replacing all pods, since these did not restart within {seconds} s: {names}"
        plan.warn("RestartInPlaceTimeout", message)
        plan.state = attempts.without_restart_in_place(plan.state)


def signals(snapshot: Snapshot, state: JobState) -> Iterator[Patch]:
    """`state` is the one that is about to be stored."""
    job, attempt = snapshot.job, str(state.attempt.number)
    for pod in kept(job, snapshot.pods, state):
        if not pod.attempt_has_failed and pod.metadata.annotations.stop_attempt != attempt:
            yield Patch(
                PODS, pod, partial(annotations_patch, {labels.STOP_ATTEMPT: attempt}), exact=False
            )
    waiting = [] if state.restarting or state.settling else unreleased(job, snapshot.pods, state)
    for pod in waiting if waiting and not _lacks_master(snapshot, waiting) else ():
        run = str(pod.main_status(None).restart_count)
        gate = {labels.ATTEMPT: attempt, labels.ATTEMPT_RUN: run}
        yield Patch(PODS, pod, partial(annotations_patch, gate))


def _lacks_master(snapshot: Snapshot, waiting: list[Pod]) -> bool:
    """Init containers do not run again, so their wait for a new master is ours to do."""
    wait = snapshot.job.kind.master_wait(snapshot.job)
    if wait is None or any(pod.name == wait.master_pod for pod in waiting):
        return False
    master = snapshot.pods.get(wait.master_pod)
    # A kept master is past its first run. Its readiness probe cannot pass before its gate opens.
    return not (master and (master.attempt_run or master.ready))


def _fit(job: Job, pods: Iterable[Pod], state: JobState) -> list[Pod]:
    """Leaves out a pod whose kubelet would back off for longer than a new pod takes to start.

    A pod that may have its checkpoints in a volume of its own is worth that wait.
    """
    gated = [pod for pod in pods if pod.is_gated]
    if not gated or job.faults or state.run.handling != job.recovery.handling:
        return []
    suspect = _suspect(state)
    healthy = (pod for pod in gated if pod.name != suspect and _is_healthy(pod, state))
    fit = list(current_pods(job, healthy))
    if not any(_earlier_restarts(pod, state) for pod in fit):
        return fit
    renewal, slot_of = max(map(_seconds_to_start, gated)), slot_finder(job)
    with_files = {name for name, role in job.roles.items() if has_pod_volume(job, role)}
    return [
        pod
        for pod in fit
        if is_at_gate(pod)
        or _KUBELET_BACKOFF_SECONDS[_earlier_restarts(pod, state)] <= renewal
        or (slot_of(pod.name) or ("",))[0] in with_files
    ]


def _earlier_restarts(pod: Pod, state: JobState) -> int:
    """How often it has restarted since the last quiet spell, which resets the kubelet too."""
    return max(min(pod.attempt_run or 0, state.run.backoff_round - 1), 0)


def _seconds_to_start(pod: Pod) -> float:
    """How long it took to get a node and run its init containers, as a new pod may too."""
    created, began = pod.metadata.creation_timestamp, pod.status.start_time
    if created is None or began is None:
        return math.inf
    exits = filter(None, (status.state.terminated for status in pod.init_statuses))
    ready = max([began, *filter(None, (each.finished_at for each in exits))])
    return max((pod.cluster_time(ready) - created).total_seconds(), 0)


def _is_healthy(pod: Pod, state: JobState) -> bool:
    main, run = pod.main_status(None), pod.attempt_run or 0
    return not (
        pod.status.phase != "Running"
        or pod.terminating
        or pod.targeted
        or pod.node_is_lost
        or pod.unhealthy_devices
        or (pod.spec.node_name in state.avoided_nodes and not state.run.avoids_loosely)
        or pod.spec.node_name in state.run.leaving_nodes
        or pod.final_exit(None)
        or main.restart_count < run
        or _earlier_restarts(pod, state) >= len(_KUBELET_BACKOFF_SECONDS)
        or any(status.failed_run(0) for status in pod.init_statuses)
    )


def _suspect(state: JobState) -> str:
    """The pod that the latest failure casts doubt on."""
    outcome = state.latest_restart.outcome if state.latest_restart else None
    cause = outcome.root_cause if outcome else None
    if cause is None or not cause.certain:
        return ""
    name = cause.error.error_class
    blames_node = name in ERROR_CLASSES and ERROR_CLASSES[name].blames_node
    return cause.pod if blames_node or name in _SPOILS_POD else ""
