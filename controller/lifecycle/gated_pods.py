"""Shows each pod that restarts in place as if it had been created for its attempt alone.

The kubelet restarts such a pod's container, which then waits at the agent's gate. Here it looks
like any pod that has failed, so that no rule about failures need know the difference.
"""

from dataclasses import replace as evolve

from msgspec.structs import replace

from controller.api.pod import ContainerState, ContainerStatus, Pod
from controller.lifecycle.observation import Observation


def by_attempt(seen: Observation) -> Observation:
    pods = seen.pods.values()
    if not any(pod.metadata.annotations.attempt_run for pod in (*pods, *seen.departed)):
        return seen
    return evolve(
        seen.with_pods({pod.name: _in_its_attempt(pod) for pod in pods}),
        departed=list(map(_in_its_attempt, seen.departed)),
        gated={pod.name: pod for pod in pods if pod.attempt_run is not None and not pod.ended},
    )


def is_at_gate(pod: Pod) -> bool:
    """True if the processes of its attempt have gone, and a new container waits for the next."""
    main, run = pod.main_status(None), pod.attempt_run
    return run is not None and main.restart_count > run and main.state.running is not None


def as_released(pod: Pod, attempt: int) -> Pod:
    """How a pod at the gate looks once it has been given that attempt."""
    run = pod.main_status(None).restart_count
    annotations = replace(pod.metadata.annotations, attempt=str(attempt), attempt_run=str(run))
    return _in_its_attempt(replace(pod, metadata=replace(pod.metadata, annotations=annotations)))


def _in_its_attempt(pod: Pod) -> Pod:
    run, status = pod.attempt_run, pod.status
    if run is None:
        return pod
    main, ordinary = pod.main_status(None), {each.name for each in pod.init_statuses}
    status = replace(
        status,
        init_container_statuses=tuple(
            _of_run(each, 0) if each.name in ordinary else each
            for each in status.init_container_statuses
        ),
        # Any other container is a sidecar that a webhook has added.
        container_statuses=tuple(
            _of_run(each, run) if each is main else ContainerStatus(each.name, state=each.state)
            for each in status.container_statuses
        ),
    )
    if not pod.attempt_has_failed:
        return replace(pod, status=status)
    timeline = replace(pod.timeline, ended=pod.timeline.exited)
    return replace(pod, status=replace(status, phase="Failed"), timeline=timeline)


def _of_run(status: ContainerStatus, run: int) -> ContainerStatus:
    exit_ = status.failed_run(run)
    state = ContainerState(terminated=exit_) if exit_ else status.state
    # An exit that is also the last state has its log with the previous container.
    is_previous = exit_ is not None and exit_ is status.last_state.terminated
    last = status.last_state if is_previous else ContainerState()
    return replace(status, restart_count=0, state=state, last_state=last)
