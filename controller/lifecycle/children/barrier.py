"""A restart in place: all processes stop, and only then does any start again in its old pod.

It takes two patches of each pod, which the agent reads from a downward API volume. The first
stops its processes, and the kubelet restarts the container. The second opens the gate at which
the new container waits. Both follow from the stored state and the pods alone.
"""

from collections.abc import Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from controller.api import labels
from controller.api.error_classes import ERROR_CLASSES
from controller.api.pod import Pod
from controller.api.schema import Json
from controller.api.state import JobState
from controller.api.text import name_some
from controller.api.timer import Timer
from controller.kube.resources import PODS
from controller.lifecycle.attempts import is_stale
from controller.lifecycle.children.pods import current_pods
from controller.lifecycle.gated_pods import as_released, is_at_gate
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Notice, Patch
from controller.lifecycle.restarts.recent import may_replace

# Past the grace period. It is long enough for Kubernetes to notice a lost node, whose pods alone
# are then replaced.
PATIENCE_SECONDS = 60
# The kubelet waits 0, 10, 20 and then 40 s before each restart in a row. A new pod is faster.
_MAX_RESTARTS_IN_A_ROW = 3
# What these leave in the pod's volumes would fail the next attempt too.
_SPOILS_POD = ("SharedMemoryFull", "DiskFull")


def kept(seen: Observation, state: JobState) -> Mapping[str, Pod]:
    """By name, the pods that are fit to run the next attempt of a job that is restarting."""
    return _fit(seen, state) if state.restarting and state.barrier_since else {}


def waiting_at_gate(seen: Observation, timer: Timer) -> Mapping[str, Pod]:
    """The pods that need not go before the next attempt begins."""
    state = seen.job.state
    ready = {name: pod for name, pod in kept(seen, state).items() if is_at_gate(pod)}
    return ready if ready and may_replace(state, timer) else {}


def with_kept_pods(seen: Observation) -> Observation:
    """Shows the pods that have yet to be given the present attempt as if they had been."""
    attempt = seen.job.state.attempt
    released = {pod.name: as_released(pod, attempt) for pod in _unreleased(seen, seen.job.state)}
    return seen.with_pods({**seen.pods, **released}) if released else seen


def give_up_if_late(
    seen: Observation, state: JobState, timer: Timer
) -> tuple[JobState, list[Notice]]:
    late = [pod for pod in kept(seen, state).values() if not is_at_gate(pod)]
    if not late or state.barrier_since is None:
        return state, []
    seconds = PATIENCE_SECONDS + max(pod.spec.termination_grace_period_seconds for pod in late)
    if not timer.passed(state.barrier_since, seconds):
        return state, []
    names = name_some(sorted(pod.name for pod in late))
    message = f"Replacing all pods, since these did not restart within {seconds} s: {names}"
    return replace(state, barrier_since=None), [Notice("Warning", "RestartInPlaceTimeout", message)]


def signals(seen: Observation, state: JobState) -> Iterator[Patch]:
    """`state` is the one that is about to be stored."""
    attempt = str(state.attempt)
    for pod in kept(seen, state).values():
        if not pod.attempt_has_failed and pod.metadata.annotations.stop_attempt != attempt:
            yield Patch(PODS, pod, partial(_annotated, {labels.STOP_ATTEMPT: attempt}), exact=False)
    if state.restarting or state.cause:
        return
    unreleased = _unreleased(seen, state)
    for pod in () if _lacks_master(seen, unreleased) else unreleased:
        run = str(pod.main_status(None).restart_count)
        gate = {labels.ATTEMPT: attempt, labels.ATTEMPT_RUN: run}
        yield Patch(PODS, pod, partial(_annotated, gate))


def _annotated(annotations: Mapping[str, str]) -> Json:
    return {"metadata": {"annotations": dict(annotations)}}


def _unreleased(seen: Observation, state: JobState) -> list[Pod]:
    old = [pod for pod in seen.gated.values() if is_stale(state, pod.metadata.annotations.attempt)]
    fit = _fit(seen, state) if old else {}
    return [pod for pod in old if pod.name in fit and is_at_gate(pod)]


def _lacks_master(seen: Observation, unreleased: list[Pod]) -> bool:
    """Init containers do not run again, so their wait for a new master is ours to do."""
    wait = seen.job.kind.master_wait(seen.job) if unreleased else None
    if wait is None:
        return False
    master = seen.pods.get(wait.master_pod)
    # A kept master is past its first run. Its readiness probe cannot pass before its gate opens.
    return not (master and (master.attempt_run or master.ready))


def _fit(seen: Observation, state: JobState) -> dict[str, Pod]:
    job = seen.job
    if not seen.gated or job.faults or state.handling != job.recovery.handling:
        return {}
    suspect = _suspect(state)
    healthy = (
        pod for pod in seen.gated.values() if pod.name != suspect and _is_healthy(pod, state)
    )
    return {pod.name: pod for pod in current_pods(job, healthy)}


def _is_healthy(pod: Pod, state: JobState) -> bool:
    main, run = pod.main_status(None), pod.attempt_run or 0
    return not (
        pod.status.phase != "Running"
        or pod.terminating
        or pod.targeted
        or pod.node_is_lost
        or (pod.spec.node_name in state.avoided_nodes and not state.avoids_loosely)
        or pod.final_exit(None)
        or main.restart_count < run
        or min(run, state.backoff_round - 1) >= _MAX_RESTARTS_IN_A_ROW
        or any(status.failed_run(0) for status in pod.init_statuses)
    )


def _suspect(state: JobState) -> str:
    """The pod that the latest failure casts doubt on."""
    outcome = state.recent_restarts[-1].outcome if state.recent_restarts else None
    cause = outcome.root_cause if outcome else None
    if cause is None or not cause.certain:
        return ""
    name = cause.error.error_class
    blames_node = name in ERROR_CLASSES and ERROR_CLASSES[name].blames_node
    return cause.pod if blames_node or name in _SPOILS_POD else ""
