"""A job and its pods as the rules of one pass see them. It is built once, from the facts.

A pod's own phase does not always say how its replica is doing. A pod that restarts in place stays
Running when its attempt fails, and a sidecar can keep a pod Running after its work is done. So each
pod gets a view, which adds the replica's side to the pod's real fields and changes none of them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from controller.api.job import Job
from controller.api.objects import BatchJob, Child
from controller.api.pod import ContainerState, ContainerStatus, Pod, number_in
from controller.api.roles import RestartPolicy, Role
from controller.api.state import JobState
from controller.api.times import Timer
from controller.kube.resources import Resource
from controller.lifecycle.facts import Facts
from controller.lifecycle.roles import replica_name, slot_finder

_NO_SLOT = ("", 0)
# Long enough for a sidecar to send the last lines of a log on.
_RESTART_GRACE_SECONDS = 10


class PodView(Pod, frozen=True, kw_only=True):
    # The name of its replica, as in "mnist-worker-1". `role` is None if the spec has no such role.
    replica: str
    role_name: str
    role: Role | None
    index: int
    # True if this is its last version, and it no longer exists.
    gone: bool
    # True if it belongs to an earlier attempt.
    is_stale: bool
    # The phase of its replica's present run, and the main container in that run.
    phase: str
    main: ContainerStatus
    # The main container as its kubelet reports it, which may be waiting for the next attempt.
    reported_main: ContainerStatus
    # The containers that count for that run, if those are not simply `statuses`.
    run_statuses: tuple[ContainerStatus, ...] | None = None
    # True if its main container has ended the run, and its sidecars no longer matter.
    outlived_by_sidecars: bool = False

    @property
    def has_ended(self) -> bool:
        """True if its replica's run is over. Until `ended`, the pod still holds its resources."""
        return self.phase in ("Succeeded", "Failed")

    @property
    def has_own_log(self) -> bool:
        """An MPI worker's log holds only sshd's output, since its ranks write to the launcher's."""
        return self.role is not None and not self.role.is_mpi_worker

    @property
    def exited_at(self) -> datetime | None:
        """When its main container last exited, on the API server's clock."""
        return self.time_of(self.main.last_exit) if self.main.last_exit else None

    @property
    def ended_seen_at(self) -> datetime | None:
        in_place = self.has_ended and self.attempt_has_failed
        return self.timeline.exited if in_place else self.timeline.ended

    @property
    def containers(self) -> tuple[ContainerStatus, ...]:
        """The containers whose exits and restarts count."""
        return self.statuses if self.run_statuses is None else self.run_statuses

    @property
    def reason(self) -> str:
        """Kubernetes' reason for ending the pod, unless it only stopped the sidecars."""
        return "" if self.outlived_by_sidecars else self.status.reason

    @property
    def message(self) -> str:
        return "" if self.outlived_by_sidecars else self.status.message


class Snapshot(Struct, frozen=True):
    facts: Facts
    # The job with what is due before any rule applies, such as the start of its next attempt.
    job: Job
    # By name, the pods that the job controls directly. Those of a role whose result is final are
    # left out once they have ended: they stay only for their logs.
    pods: Mapping[str, PodView]
    launcher_pods: Sequence[PodView]
    departed: Sequence[PodView]
    # Every rule that waits asks this, and so schedules the job's next pass.
    timer: Timer

    @property
    def now(self) -> datetime:
        return self.facts.now

    @property
    def launcher(self) -> BatchJob | None:
        return self.facts.launcher

    @property
    def all_pods(self) -> list[PodView]:
        """The pods that exist."""
        return [*self.launcher_pods, *self.pods.values()]

    @property
    def known_pods(self) -> list[PodView]:
        """The pods that have gone since the state was stored, and then those that exist."""
        return [*self.departed, *self.launcher_pods, *self.pods.values()]

    @property
    def has_gates(self) -> bool:
        """True if some of its pods can restart in place."""
        return any(pod.is_gated for pod in self.pods.values())

    def is_overdue(self, since: datetime) -> bool:
        """True if a wait that began then has lasted long enough to be reported."""
        return self.timer.passed(since, self.job.kind.settings.blocked_after)

    def owned(self, resource: Resource) -> Mapping[str, Child]:
        return self.facts.owned(resource)


def view_pods(
    job: Job,
    pods: Iterable[Pod],
    *,
    gone: bool = False,
    kept: Collection[str] = (),
    timer: Timer | None = None,
) -> Iterator[PodView]:
    """`kept` names the pods that have yet to be given the present attempt, and will be.

    Without a `timer`, sidecars count like any container.
    """
    slot_of, main_name, state = slot_finder(job), job.kind.main_container, job.state
    for pod in pods:
        replica, marks = replica_name(pod), pod.metadata.annotations
        role_name, index = slot_of(replica) or _NO_SLOT
        is_kept, main = pod.name in kept, pod.main_status(main_name)
        view = PodView(
            *(pod.metadata, pod.spec, pod.status, pod.timeline),
            replica=replica,
            role_name=role_name,
            role=job.roles.get(role_name),
            index=index,
            gone=gone,
            is_stale=not is_kept and is_stale(state, marks.attempt),
            phase=pod.status.phase,
            main=main,
            reported_main=main,
        )
        if marks.attempt_run and (run := pod.attempt_run) is not None:
            view = _in_its_attempt(view, main.restart_count if is_kept else run)
        if timer and len(pod.spec.containers) > 1:
            view = _without_sidecars(job, view, timer)
        yield view


def by_role(pods: Iterable[PodView]) -> Counter[str]:
    return Counter(pod.role_name for pod in pods if pod.role_name)


def is_stale(state: JobState, marked: str) -> bool:
    """True if a child with this attempt annotation belongs to an earlier attempt."""
    if not marked:
        return state.attempt.number > 1 and state.marks_pods
    return 0 < (number_in(marked) or 0) < state.attempt.number


def has_overdue_sidecars(job: Job, pod: PodView, timer: Timer) -> bool:
    """True if the main container has ended, and the others have had their `sidecar-grace`."""
    if len(pod.spec.containers) < 2 or pod.ended or pod.terminating:
        return False
    grace, exit_ = job.recovery.sidecar_grace, pod.final_exit(job.kind.main_container)
    if exit_ is None:
        return False
    on_failure = pod.role and pod.role.restart_policy is RestartPolicy.ON_FAILURE
    if grace is None and exit_.exit_code and on_failure:
        # We do this restart in the kubelet's place, and the kubelet would not wait for sidecars.
        grace = _RESTART_GRACE_SECONDS
    return grace is not None and timer.passed(pod.time_of(exit_) or timer.now, grace)


def _in_its_attempt(pod: PodView, run: int) -> PodView:
    """For a pod that restarts in place. Its attempt is the container with restart count `run`."""
    main, inits = _of_run(pod.main, run), [_of_run(each, 0) for each in pod.init_statuses]
    # Any other container is a sidecar that a webhook has added.
    others = (
        main if each is pod.main else ContainerStatus(each.name, state=each.state)
        for each in pod.status.container_statuses
    )
    has_failed = (pod.main.name and pod.main.failed_run(run)) or any(
        each.failed_run(0) for each in pod.init_statuses
    )
    phase = "Failed" if has_failed else pod.phase
    main = main if pod.main.name else pod.main
    return replace(pod, phase=phase, main=main, run_statuses=(*inits, *others))


def _of_run(status: ContainerStatus, run: int) -> ContainerStatus:
    exit_ = status.failed_run(run)
    state = ContainerState(terminated=exit_) if exit_ else status.state
    # An exit that is also the last state has its log with the previous container.
    is_previous = exit_ is not None and exit_ is status.last_state.terminated
    last = status.last_state if is_previous else ContainerState()
    return replace(status, restart_count=0, state=state, last_state=last)


def _without_sidecars(job: Job, pod: PodView, timer: Timer) -> PodView:
    """Under `sidecar-grace`, a replica's result is that of its main container."""
    exit_ = pod.final_exit(job.kind.main_container)
    ended_by_itself = job.recovery.sidecar_grace is not None and not pod.status.reason
    # A pod that we stopped keeps its result, even if the setting is taken back.
    is_over = pod.has_ended and (ended_by_itself or pod.was_stopped)
    if exit_ is None or not (is_over or (not pod.gone and has_overdue_sidecars(job, pod, timer))):
        return pod
    return replace(
        pod,
        phase="Failed" if exit_.exit_code else "Succeeded",
        run_statuses=(*pod.containers[: len(pod.init_statuses)], pod.main),
        outlived_by_sidecars=True,
    )
