"""The parts of a pod that a simulated node uses, and a kubelet's rules for its status. No I/O.

The pod's status is the only memory, so whatever a test does to a pod stays done.
"""

import copy
from collections.abc import Callable
from datetime import datetime, timedelta

from msgspec import Struct, field

from controller.api import labels
from localcluster.errors import ClusterError
from localcluster.script import Mode, Script

_SIGKILLED = 137
_SIGTERMED = 143
# A pod condition that remembers when the agent's gate opened, which no container's status shows.
_GATE_OPEN = "localcluster.test/GateOpen"


class _Model(Struct, rename="camel", omit_defaults=True):
    pass


class Metadata(_Model):
    namespace: str
    name: str
    uid: str
    resource_version: str
    generation: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    finalizers: list[str] = field(default_factory=list)


class Container(_Model):
    """An init container that has a restart policy of Always is a sidecar."""

    name: str
    image: str
    restart_policy: str | None = None


class Spec(_Model):
    containers: list[Container]
    restart_policy: str
    init_containers: list[Container] = field(default_factory=list)
    node_name: str = ""
    active_deadline_seconds: int | None = None


class Waiting(_Model):
    reason: str = ""
    message: str | None = None


class Running(_Model):
    started_at: datetime | None = None


class Terminated(_Model):
    exit_code: int
    reason: str = ""
    message: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


class State(_Model):
    """At most one field is set."""

    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(_Model):
    name: str
    image: str
    ready: bool
    restart_count: int
    state: State = field(default_factory=State)
    last_state: State = field(default_factory=State)
    started: bool | None = None


class Condition(_Model):
    type: str
    status: str
    reason: str | None = None
    message: str | None = None
    last_transition_time: datetime | None = None


class Status(_Model):
    phase: str = ""
    observed_generation: int = 0
    reason: str | None = None
    message: str | None = None
    start_time: datetime | None = None
    pod_ip: str | None = field(default=None, name="podIP")
    conditions: list[Condition] = field(default_factory=list)
    init_container_statuses: list[ContainerStatus] = field(default_factory=list)
    container_statuses: list[ContainerStatus] = field(default_factory=list)


class Pod(_Model):
    metadata: Metadata
    spec: Spec
    status: Status

    @property
    def has_ended(self) -> bool:
        """Whether its phase is final."""
        return self.status.phase in ("Succeeded", "Failed")


class PodSimulation:
    """Applies events that all happen at `now` to a copy of a pod's status."""

    def __init__(self, pod: Pod, now: datetime) -> None:
        self._pod = pod
        self._now = now.replace(microsecond=0)  # As the API stores times.
        self._status = copy.deepcopy(pod.status)
        self._sidecars = {
            container.name
            for container in pod.spec.init_containers
            if container.restart_policy == "Always"
        }
        self._stopped = False

    def admit(self, mode: Mode, allocate_ip: Callable[[], str]) -> None:
        """Take in a pod that is new to the node, and bring it as far as `mode` says."""
        if self._status.container_statuses or self._pod.has_ended:
            return
        spec = self._pod.spec
        reason = "PodInitializing" if spec.init_containers else "ContainerCreating"
        self._status.start_time = self._now
        self._status.pod_ip = allocate_ip()
        self._status.init_container_statuses = [_new(c, reason) for c in spec.init_containers]
        self._status.container_statuses = [_new(c, reason) for c in spec.containers]
        if self._pod.metadata.deletion_timestamp:
            return
        if mode is Mode.RUN:
            self.start()
        elif mode is Mode.INIT:
            self._run_next()

    def follow(self, script: Script) -> datetime | None:
        """Do what is due without anyone's asking, and return when something next will be."""
        if self._pod.has_ended:
            return None
        if self._pod.metadata.deletion_timestamp:
            self._stop_all()
            return None
        due = []
        limit, since = self._pod.spec.active_deadline_seconds, self._status.start_time
        if limit is not None and since:
            due.append(since + timedelta(seconds=limit))
            if due[0] <= self._now:
                message = "Pod was active on the node longer than the specified deadline"
                self._fail("DeadlineExceeded", message)
                return None
        for wanted, container in zip(
            self._pod.spec.containers, self._status.container_statuses, strict=False
        ):
            self._follow_image(container, wanted.image)
            if self._is_told_to_stop(container) and container.state.running:
                self._end(container, Terminated(_SIGTERMED))
            # One that starts in this pass is first reported running, however short its run.
            end = self._end_of_run(container, script)
            if end and end <= self._now and self._pod.status.container_statuses:
                self._end(container, Terminated(script.exit_code))
            elif end:
                due.append(end)
        return min(due, default=None)

    def start(self) -> None:
        """Let the init containers succeed, and run every container that waits."""
        self._initialize()
        self._run_next()

    def exit(
        self, name: str | None, code: int, reason: str | None = None, message: str | None = None
    ) -> None:
        """End one container, or else all the ordinary ones, after whatever must precede it."""
        for container in self._select(name):
            self._initialize(before=container)
            self._run_next()
            self._end(container, Terminated(code, reason or "", message))

    def wait(self, name: str | None, reason: str, message: str | None = None) -> None:
        """Hold one container, or else all the ordinary ones, in a waiting state."""
        for container in self._select(name):
            self._initialize(before=container)
            container.state = State(waiting=Waiting(reason, message))

    def evict(self, message: str) -> None:
        """End the pod as a kubelet does under pressure."""
        self._fail("Evicted", message)
        self._set_condition("DisruptionTarget", True, "TerminationByKubelet", message)

    def result(self) -> Status:
        """The new status, with its phase, readiness and conditions derived from the containers."""
        status = self._status
        if self._pod.has_ended:
            return status
        status.phase, status.observed_generation = self._phase(), self._pod.metadata.generation
        ended = status.phase in ("Succeeded", "Failed")
        if ended:
            self._stop_running()
        for container in (*status.init_container_statuses, *status.container_statuses):
            container.started = container.ready = container.state.running is not None
        for container in self._blocking_init_containers():
            container.ready = _succeeded(container)

        initialized = all(map(_succeeded, self._blocking_init_containers()))
        ready = all(container.ready for container in status.container_statuses)
        unready = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(
            status.phase, "ContainersNotReady"
        )
        self._set_condition("PodScheduled", True)
        self._set_condition("PodReadyToStartContainers", not ended)
        self._set_condition(
            "Initialized", initialized, None if initialized else "ContainersNotInitialized"
        )
        for kind in ("ContainersReady", "Ready"):
            self._set_condition(kind, ready, None if ready else unready)
        if labels.ATTEMPT_RUN in self._pod.metadata.annotations:
            is_open = not any(map(self._is_at_gate, status.container_statuses))
            self._set_condition(_GATE_OPEN, is_open)
        return status

    def _follow_image(self, container: ContainerStatus, image: str) -> None:
        """A kubelet restarts a container whose image has changed, if the new name is valid."""
        if container.image == image or container.state.terminated:
            return
        container.image = image
        if container.state.running:
            self._terminate(container, Terminated(_SIGTERMED))
            container.last_state = container.state
        if image.rpartition("/")[2].partition("@")[0].count(":") > 1:
            container.state = State(waiting=Waiting("InvalidImageName"))
        elif container.last_state.terminated:
            container.restart_count += 1
            container.state = State(running=Running(self._now))

    def _end_of_run(self, container: ContainerStatus, script: Script) -> datetime | None:
        since = container.state.running.started_at if container.state.running else None
        if script.run_seconds is None or since is None or self._is_at_gate(container):
            return None
        for gate in (each for each in self._status.conditions if each.type == _GATE_OPEN):
            opened = gate.last_transition_time if gate.status == "True" else None
            since = max(since, opened or self._now)
        # A second at least between restarts stands in for the kubelet's back-off.
        seconds = max(script.run_seconds, 1 if container.restart_count else 0)
        return since + timedelta(seconds=seconds)

    def _is_at_gate(self, container: ContainerStatus) -> bool:
        run = self._number(labels.ATTEMPT_RUN)
        return run is not None and container.restart_count > run

    def _is_told_to_stop(self, container: ContainerStatus) -> bool:
        runs_attempt = container.restart_count == self._number(labels.ATTEMPT_RUN)
        stop, attempt = self._number(labels.STOP_ATTEMPT) or 0, self._number(labels.ATTEMPT) or 1
        return runs_attempt and stop >= attempt

    def _number(self, annotation: str) -> int | None:
        text = self._pod.metadata.annotations.get(annotation, "")
        return int(text) if text.isdecimal() else None

    def _phase(self) -> str:
        containers = self._status.container_statuses
        if self._stopped or any(
            container.state.terminated and not _succeeded(container)
            for container in self._blocking_init_containers()
        ):
            return "Failed"
        if all(container.state.terminated for container in containers):
            return "Succeeded" if all(map(_succeeded, containers)) else "Failed"
        if any(c.state.waiting and not c.last_state.terminated for c in containers):
            return "Pending"
        return "Running"

    def _select(self, name: str | None) -> list[ContainerStatus]:
        status = self._status
        candidates = status.container_statuses
        if name is not None:
            candidates = [c for c in status.init_container_statuses + candidates if c.name == name]
        if selected := [container for container in candidates if not container.state.terminated]:
            return selected
        which = f"container {name!r}" if name else "container"
        raise ClusterError(f"pod {self._pod.metadata.name} has no {which} that has yet to end")

    def _blocking_init_containers(self) -> list[ContainerStatus]:
        return [c for c in self._status.init_container_statuses if c.name not in self._sidecars]

    def _initialize(self, before: ContainerStatus | None = None) -> None:
        for container in self._status.init_container_statuses:
            if container is before:
                return
            self._run(container)
            if container.state.running and container.name not in self._sidecars:
                self._terminate(container, Terminated(0))

    def _run_next(self) -> None:
        for container in self._status.init_container_statuses:
            self._run(container)
            if container.name not in self._sidecars and not _succeeded(container):
                return
        for container in self._status.container_statuses:
            self._run(container)

    def _run(self, container: ContainerStatus) -> None:
        if container.state.waiting:
            container.state = State(running=Running(self._now))

    def _end(self, container: ContainerStatus, outcome: Terminated) -> None:
        is_ordinary = container in self._status.container_statuses
        if is_ordinary and not outcome.exit_code and self._is_told_to_stop(container):
            outcome = Terminated(_SIGTERMED)  # The agent does this so that the pod does not end.
        self._terminate(container, outcome)
        if self._restarts(container, outcome.exit_code):
            container.restart_count += 1
            container.last_state = container.state
            container.state = State(running=Running(self._now))
        elif container in self._status.init_container_statuses:
            self._run_next()

    def _restarts(self, container: ContainerStatus, exit_code: int) -> bool:
        policy = self._pod.spec.restart_policy
        if self._pod.metadata.deletion_timestamp:
            return False
        if container.name in self._sidecars:
            return True
        if exit_code != 0:
            return policy != "Never"
        return policy == "Always" and container in self._status.container_statuses

    def _terminate(self, container: ContainerStatus, outcome: Terminated) -> None:
        outcome.reason = outcome.reason or ("Error" if outcome.exit_code else "Completed")
        if running := container.state.running:
            outcome.started_at, outcome.finished_at = running.started_at, self._now
        container.state = State(terminated=outcome)

    def _fail(self, reason: str, message: str) -> None:
        self._status.reason, self._status.message = reason, message
        self._stop_all()

    def _stop_all(self) -> None:
        self._stopped = True
        self._stop_running()
        for container in self._status.container_statuses:
            if container.state.waiting:
                self._terminate(container, Terminated(_SIGKILLED, "ContainerStatusUnknown"))

    def _stop_running(self) -> None:
        for container in (*self._status.init_container_statuses, *self._status.container_statuses):
            if container.state.running:
                self._terminate(container, Terminated(_SIGTERMED))

    def _set_condition(
        self, kind: str, holds: bool, reason: str | None = None, message: str | None = None
    ) -> None:
        conditions = self._status.conditions
        new = Condition(kind, str(holds), reason, message, self._now)
        for index, old in enumerate(conditions):
            if old.type == kind:
                if old.status == new.status:
                    new.last_transition_time = old.last_transition_time
                conditions[index] = new
                return
        conditions.append(new)


def _new(container: Container, reason: str) -> ContainerStatus:
    state = State(waiting=Waiting(reason))
    return ContainerStatus(container.name, container.image, False, 0, state)


def _succeeded(container: ContainerStatus) -> bool:
    return container.state.terminated is not None and container.state.terminated.exit_code == 0
