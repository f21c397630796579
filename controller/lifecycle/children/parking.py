"""Restarts a job without discarding its pods' emptyDir volumes, which may hold its checkpoints.

Kubernetes has no request that restarts a container, but the kubelet stops one whose image has
changed. So a pod is parked under an image name that is not valid, which no node tries to pull.
Once no rank of the old attempt runs, each pod gets its image back, and the next attempt's number.
"""

from collections.abc import Iterator, Mapping
from functools import partial

from controller.api import labels
from controller.api.job import Job
from controller.api.pod import ContainerStatus, Pod, number_in
from controller.api.schema import Json
from controller.api.state import JobState
from controller.api.times import Timer
from controller.kube.resources import PODS
from controller.lifecycle import runs
from controller.lifecycle.attempts import may_replace
from controller.lifecycle.children.pods import current_pods, has_pod_volume
from controller.lifecycle.plan import JsonPatch
from controller.lifecycle.snapshot import PodView, Snapshot

# A second tag makes the name invalid, and leaves its registry for admission policies to check.
SUFFIX = ":restarting:trainwarden"
# A pod is replaced if it has not taken the patch in this long, or stopped this long after its
# grace period.
_PATCH_SECONDS, _STOP_SECONDS = 10, 30


def kept(job: Job, pods: Mapping[str, Pod], state: JobState, timer: Timer) -> list[Pod]:
    """The pods that stay through the restart that is under way."""
    since = state.stopping.parking_since if state.stopping else None
    if since is None or job.faults or job.recovery.handling.managed:
        return []
    roles = {name for name, role in job.roles.items() if has_pod_volume(job, role)}
    names = {pod_name for name in roles for pod_name in job.pod_names(name)}
    with_volume = (pod for pod in pods.values() if pod.name in names)

    def is_in_time(pod: Pod) -> bool:
        if _is_released(pod, state) or _has_stopped(job, pod):
            return True
        stopping = pod.spec.termination_grace_period_seconds + _STOP_SECONDS
        return not timer.passed(since, stopping if _is_parked(pod) else _PATCH_SECONDS)

    fit = current_pods(job, filter(_is_healthy, with_volume)) if roles else ()
    return list(filter(is_in_time, fit))


def released(job: Job, pods: Mapping[str, Pod], timer: Timer) -> list[Pod]:
    """The pods that already belong to the next attempt."""
    return [pod for pod in kept(job, pods, job.state, timer) if _is_released(pod, job.state)]


def patches(snapshot: Snapshot, state: JobState) -> Iterator[JsonPatch]:
    """`state` is the one that is about to be stored."""
    job, pods = snapshot.job, kept(snapshot.job, snapshot.pods, state, snapshot.timer)
    waiting = [pod for pod in pods if not _is_released(pod, state)]
    for pod in (pod for pod in waiting if not _is_parked(pod)):
        yield JsonPatch(PODS, pod, partial(_park, job, pod), optional=True)
    is_clear = len(pods) == len(snapshot.pods) and not (snapshot.launcher or snapshot.launcher_pods)
    if not (waiting and is_clear and all(_has_stopped(job, pod) for pod in waiting)):
        return
    counted, _ = state.lifetime.restarts_of(snapshot.all_pods)
    for pod in waiting if may_replace(state, snapshot.timer) else ():
        view = snapshot.pods[pod.name]
        body = partial(_release, job, view, state.attempt.number + 1, counted.get(pod.uid, 0))
        yield JsonPatch(PODS, pod, body)


def is_resting(job: Job, state: JobState, pod: Pod) -> bool:
    """True if its container is down because we parked it, which is no fault to report."""
    status, first_run = _main(job, pod), number_in(pod.metadata.annotations.first_run) or 0
    waiting = status.state.waiting
    is_unstarted = status.restart_count < first_run
    # The kubelet backs off before it starts a container again, even one that we stopped.
    is_ours = waiting is None or waiting.reason in ("InvalidImageName", "CrashLoopBackOff")
    return (state.restarting and _is_parked(pod)) or (is_unstarted and is_ours)


def _is_healthy(pod: Pod) -> bool:
    is_going = pod.terminating or pod.targeted or pod.node_is_lost
    return pod.status.phase == "Running" and pod.spec.restart_policy != "Never" and not is_going


def _main(job: Job, pod: Pod) -> ContainerStatus:
    return pod.main_status(job.kind.main_container)


def _is_parked(pod: Pod) -> bool:
    return bool(pod.metadata.annotations.parked_image)


def _has_stopped(job: Job, pod: Pod) -> bool:
    waiting = _main(job, pod).state.waiting
    return _is_parked(pod) and waiting is not None and waiting.reason == "InvalidImageName"


def _is_released(pod: Pod, state: JobState) -> bool:
    return (number_in(pod.metadata.annotations.attempt) or 0) > state.attempt.number


def _image_path(job: Job, pod: Pod) -> str:
    names = [each.name for each in pod.spec.containers]
    return f"/spec/containers/{names.index(_main(job, pod).name)}/image"


def _park(job: Job, pod: Pod) -> Json:
    image, saved = _image_path(job, pod), labels.annotation_path(labels.PARKED_IMAGE)
    return {
        "operations": [
            {"op": "copy", "from": image, "path": saved},
            {"op": "replace", "path": image, "value": _main(job, pod).image + SUFFIX},
        ]
    }


def _release(job: Job, pod: PodView, attempt: int, counted: int) -> Json:
    """`counted` is how many of the pod's restarts have been charged. All others are free."""
    marks = {
        labels.ATTEMPT: attempt,
        labels.FIRST_RUN: _main(job, pod).restart_count + 1,
        labels.FREE_RESTARTS: max(runs.restart_count(job, pod) + 1 - counted, 0),
    }
    saved = labels.annotation_path(labels.PARKED_IMAGE)
    operations = [{"op": "move", "from": saved, "path": _image_path(job, pod)}]
    operations += (
        {"op": "add", "path": labels.annotation_path(key), "value": str(number)}
        for key, number in marks.items()
    )
    return {"operations": operations}
