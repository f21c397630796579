"""The API server, the kubelets and the Job controller, and the truth about every pod."""

from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count

import msgspec
from msgspec.structs import replace

from controller.api.objects import Annotations, BatchJob, ObservedCondition, OwnerReference
from controller.api.pod import (
    ContainerState,
    ContainerStatus,
    Exit,
    Pod,
    PodStatus,
    Running,
    Waiting,
)
from controller.lifecycle.children.attachments import merge
from controller.lifecycle.roles import replica_name
from tests.support.observations import NOW

GRACE = 30


@dataclass(eq=False)
class Run:
    """What really happened to the processes of one start of a container."""

    life: "Life" = field(repr=False)
    # True if it needs its peers, and one of them was lost while it ran. It may then exit with 0.
    lost_a_peer: bool = False
    # True if it needs its peers, and began when they could no longer train. It waits for ever.
    is_stuck: bool = False
    # True if it did all of its work.
    finished: bool = False
    ended: object = None
    # The runs that crashed or were stopped during this one, or crashed a moment after it.
    casualties: list = field(default_factory=list, repr=False)


@dataclass
class Life:
    """What really happened to one pod."""

    pod: Pod
    skew: timedelta
    run: int
    started: object = None
    disrupted: object = None
    stopped: object = None
    # True if it exited 0 by itself, whether or not it had finished its work.
    exited_zero: bool = False
    runs: list = field(default_factory=list)
    # What its kubelet has yet to report, and whether that kubelet will ever report again.
    unreported: object = None
    node_is_dead: bool = False
    swallowed_a_crash: bool = False
    # The attempt of each failure, and that of its processes while it has any.
    failures: list = field(default_factory=list)
    attempt: str | None = None
    removed: bool = False
    # True once a stored state lists it as live.
    known: bool = False
    # True if the controller cannot have seen all of its versions.
    missed: bool = False

    @property
    def is_silent_about_a_crash(self):
        return bool(self.unreported) or self.swallowed_a_crash

    @property
    def alive(self):
        """Its present run, if that has not ended."""
        return next((run for run in self.runs[-1:] if run.ended is None), None)

    @property
    def replica(self):
        return replica_name(self.pod)

    @property
    def container(self):
        return self.pod.main_status(None)

    def fails(self):
        self.failures.append(self.pod.metadata.annotations.attempt)

    def __hash__(self):
        return hash(self.pod.uid)


class Cluster:
    def __init__(self, skews, *, coupled):
        """Ranks that are `coupled` can finish their work only together."""
        self.coupled = coupled
        self.now = NOW
        self.run = 0
        self.lives = []
        self.launcher = None
        # Each is a version of a pod, and whether it is the last.
        self.events = []
        self._skews = skews
        self._nodes = [f"node-{number}" for number in range(len(skews))]
        self._serial = count()

    def tick(self, seconds=0.001):
        self.now += timedelta(seconds=seconds)

    def present(self, test=lambda pod: True):
        return [life for life in self.lives if not life.removed and test(life.pod)]

    def create_pod(self, body, owner=None):
        serial = next(self._serial)
        pod = msgspec.convert({**body, "metadata": {"name": "", **body["metadata"]}}, Pod)
        metadata = replace(
            pod.metadata, uid=f"{serial:012}", creation_timestamp=self.now, generation=1
        )
        if owner:
            reference = OwnerReference("Job", owner.name, owner.uid, controller=True)
            metadata = replace(
                metadata, name=f"{owner.name}-x{serial}", owner_references=(reference,)
            )
        if self.present(lambda other: other.name == metadata.name):
            return
        node = serial % len(self._skews)
        skew = timedelta(seconds=self._skews[node])
        bound = ObservedCondition("PodScheduled", "True", last_transition_time=self.now)
        status = PodStatus(start_time=self.now + skew, conditions=(bound,))
        spec = replace(pod.spec, node_name=self._nodes[node])
        self.lives.append(Life(replace(pod, metadata=metadata, spec=spec), skew, self.run))
        self._write(self.lives[-1], status=status)

    def start(self, life):
        self._run_processes(life)
        running = ContainerState(running=Running(self.now + life.skew))
        ready = (ObservedCondition(type_, "True") for type_ in ("Ready", "ContainersReady"))
        self._report(life, "Running", running, conditions=(*life.pod.status.conditions, *ready))

    def sync_kubelet(self, life):
        """A live kubelet reports every exit on its node, and then acts on this pod's spec."""
        if life.node_is_dead:
            return
        for other in self.present(lambda pod: pod.spec.node_name == life.pod.spec.node_name):
            self.report(other)
        pod, container = life.pod, life.container
        if pod.status.phase != "Running" or pod.terminating:
            return
        if pod.metadata.annotations.parked_image and not container.state.waiting:
            self._end(life, 143, "Running")
            waiting = ContainerState(waiting=Waiting("InvalidImageName"))
            self._show(life, replace(container, state=waiting, last_state=life.container.state))
        elif container.state.waiting and not pod.metadata.annotations.parked_image:
            self._restart(life, container.last_state)
        elif pod.status.observed_generation < pod.metadata.generation:
            self._show(life, container)
        self.sync_gate(life)

    def report(self, life):
        report, life.unreported = life.unreported, None
        if report:
            report()

    def crash_unreported(self, life):
        life.fails()
        self._stop_processes(life, is_casualty=True)
        life.unreported = lambda: self._report_exit(life, 137)

    def lose_node(self, node):
        """Its pods go on looking as they did."""
        for life in self.present(lambda pod: pod.spec.node_name == node and not pod.ended):
            life.swallowed_a_crash |= bool(life.unreported)
            life.node_is_dead, life.unreported = True, None
            life.disrupted = life.disrupted or self.now
            self._stop_processes(life, is_casualty=True)
        # Pods that come later go to the node that takes its place.
        self._nodes = [f"{each}x" if each == node else each for each in self._nodes]

    def notice_dead_nodes(self):
        for life in self.present(lambda pod: pod.ready):
            if life.node_is_dead:
                status = life.pod.status
                unready = (
                    replace(c, status="False") if c.type == "Ready" else c
                    for c in status.conditions
                )
                self._write(life, status=replace(status, conditions=tuple(unready)))

    def sync_gate(self, life):
        """One turn of the kubelet and the agent, in a running pod that restarts in place."""
        pod, container = life.pod, life.container
        marks = pod.metadata.annotations
        if pod.attempt_run is None or pod.terminating:
            return
        if container.state.terminated:
            running = ContainerState(running=Running(self.now + life.skew))
            again = replace(container, restart_count=container.restart_count + 1)
            again = replace(again, state=running, last_state=container.state)
            self._write(life, status=replace(pod.status, container_statuses=(again,)))
        elif life.attempt is None and container.restart_count == pod.attempt_run:
            self._run_processes(life)
        elif life.attempt and int(marks.stop_attempt or 0) >= int(life.attempt):
            self._end(life, 143, "Running")

    def annotate(self, life, annotations):
        marks = msgspec.to_builtins(life.pod.metadata.annotations) | annotations
        marks = msgspec.convert(marks, Annotations)
        self._write(life, metadata=replace(life.pod.metadata, annotations=marks))

    def edit(self, life, operations):
        """A JSON patch. All of ours change the spec, of which the cached pod has no part."""
        prefix, marks = "/metadata/annotations/", {}
        for each in operations:
            for field_, value in (("from", ""), ("path", each.get("value", "the-image"))):
                if each.get(field_, "").startswith(prefix):
                    marks[each[field_].removeprefix(prefix).replace("~1", "/")] = value
        metadata = life.pod.metadata
        life.pod = replace(life.pod, metadata=replace(metadata, generation=metadata.generation + 1))
        self.annotate(life, marks)

    def exit(self, life, code):
        """Does nothing if the program could not end in that way now."""
        self.report(life)
        run = life.alive
        is_gated = life.pod.attempt_run is not None and not life.pod.terminating
        if is_gated and run is None and not life.node_is_dead:
            # A container at the gate can be killed, but has no program that could end.
            if code and life.container.state.running:
                if life.container.restart_count == life.pod.attempt_run:
                    life.fails()
                self._end(life, code, "Running")
            return
        if run is None or (run.is_stuck and code == 0 and life.disrupted is None):
            return
        if life.disrupted is None:
            if code:
                life.fails()
            life.exited_zero = code == 0
            run.finished = code == 0 and not run.lost_a_peer
        self._stop_processes(life, is_casualty=not life.exited_zero)
        self._report_exit(life, code)

    def kill(self, life, code, reason, message, *, own_fault):
        """The kubelet stops the pod, and says why only when it reports the end."""
        self.report(life)
        if life.node_is_dead or life.pod.ended:
            return
        life.disrupted = self.now
        if own_fault:
            life.fails()
        self._end(life, code, "Failed", reason=reason, message=message)

    def delete(self, life, reason=""):
        self.report(life)
        pod = life.pod
        if not pod.ended:
            life.disrupted = life.disrupted or self.now
            self._warn_peers(life.alive)  # A rank that gets SIGTERM may have them all leave.
        if reason:
            target = ObservedCondition("DisruptionTarget", "True", reason, "", self.now)
            self._write(
                life, status=replace(pod.status, conditions=(*pod.status.conditions, target))
            )
        if pod.ended:
            self.remove(life)
        elif not pod.terminating:
            self._mark_deleted(life, GRACE)

    def remove(self, life):
        """A delete without a grace period, as the kubelet's last one is."""
        if not life.pod.ended:
            life.disrupted = life.disrupted or self.now
        life.swallowed_a_crash |= bool(life.unreported)
        life.unreported = None
        self._stop_processes(life, is_casualty=True)
        self._mark_deleted(life, 0)
        life.removed = True
        self.events.append((life.pod, True))

    def create_launcher(self, body):
        metadata = {**body["metadata"], "uid": f"job-{next(self._serial):012}"}
        metadata["creationTimestamp"] = self.now
        self.launcher = msgspec.convert({**body, "metadata": metadata}, BatchJob)
        self._template = body["spec"]["template"]

    def patch_launcher(self, patch):
        merged = merge(msgspec.to_builtins(self.launcher), patch)
        annotations = merged["metadata"]["annotations"]
        annotations.update({key: value or "" for key, value in annotations.items()})
        self.launcher = msgspec.convert(merged, BatchJob)

    def delete_launcher(self):
        metadata = replace(self.launcher.metadata, deletion_timestamp=self.now)
        self.launcher = replace(self.launcher, metadata=metadata)

    def sync_launcher(self):
        """One turn of the Job controller and the garbage collector."""
        job = self.launcher
        own = [life for life in self.lives if life.pod.owner.uid == job.uid]
        present = [life for life in own if not life.removed]
        unended = [life for life in present if not life.pod.ended]
        failed = sum(each.pod.status.phase != "Succeeded" for each in own if each not in unended)
        if job.terminating or job.spec.suspend:
            for life in present if job.terminating else unended:
                self.delete(life)
            if job.terminating and not present:
                self.launcher = None
        elif job.ended or unended:
            return
        elif any(life.pod.status.phase == "Succeeded" for life in own):
            self._conclude(ObservedCondition("Complete", "True"))
        elif failed > job.spec.backoff_limit:
            self._conclude(ObservedCondition("Failed", "True", "BackoffLimitExceeded"))
        else:
            self.create_pod(self._template, job)

    def _run_processes(self, life):
        life.started, life.run = self.now, self.run
        life.attempt = life.pod.metadata.annotations.attempt
        others = [each for each in self.lives if each.replica != life.replica and each.runs]
        # A rank that has left in this attempt does not come back to meet the new one.
        is_broken = any(
            (each.alive and (each.alive.lost_a_peer or each.alive.is_stuck or each.disrupted))
            or (each.exited_zero and self._share_attempt(each, life) and not each.runs[-1].finished)
            for each in others
            if not self._serves(each)
        )
        life.runs.append(Run(life, is_stuck=self.coupled and is_broken and not self._serves(life)))

    def _share_attempt(self, one, other):
        """A parked pod gets its next attempt a moment before the job's state does."""
        numbers = {int(each.pod.metadata.annotations.attempt or 1) for each in (one, other)}
        return one.run == other.run and len(numbers) == 1

    def _stop_processes(self, life, *, is_casualty):
        run, life.attempt = life.alive, None
        if run is None:
            return
        life.stopped = run.ended = self.now
        if is_casualty:
            self._warn_peers(run)
        if is_casualty and life.disrupted is None:
            for other in (each.runs[-1] for each in self.lives if each.exited_zero):
                other.casualties += [run] * (self.now < other.ended + timedelta(seconds=1))

    def _warn_peers(self, lost):
        for life in self.present() if lost else ():
            if life.alive and life.replica != lost.life.replica and not self._serves(life):
                life.alive.casualties.append(lost)
                life.alive.lost_a_peer |= self.coupled

    def _serves(self, life):
        return "mpi" in life.pod.metadata.labels.operator_name and life.pod.owner.kind != "Job"

    def _report_exit(self, life, code):
        pod = life.pod
        if code and pod.attempt_run is not None and not pod.terminating:
            self._end(life, code, "Running")
        elif code and pod.spec.restart_policy == "OnFailure" and not pod.terminating:
            last = ContainerState(terminated=self._exit(life, code))
            if pod.metadata.annotations.parked_image:
                waiting = ContainerState(waiting=Waiting("InvalidImageName"))
                self._show(life, replace(life.container, state=waiting, last_state=last))
            else:
                self._restart(life, last)
        else:
            self._end(life, code, "Failed" if code else "Succeeded")

    def _restart(self, life, last_state):
        self.tick()
        self._run_processes(life)
        running, old = ContainerState(running=Running(self.now + life.skew)), life.container
        count = old.restart_count + 1
        self._show(life, replace(old, restart_count=count, state=running, last_state=last_state))

    def _show(self, life, container):
        pod = life.pod
        status = replace(pod.status, container_statuses=(container,))
        self._write(life, status=replace(status, observed_generation=pod.metadata.generation))

    def _conclude(self, verdict):
        status = replace(self.launcher.status, conditions=(verdict,))
        self.launcher = replace(self.launcher, status=status)

    def _end(self, life, code, phase, **words):
        self._stop_processes(life, is_casualty=True)
        self._report(life, phase, ContainerState(terminated=self._exit(life, code)), **words)

    def _exit(self, life, code):
        return Exit(code, started_at=life.started + life.skew, finished_at=life.stopped + life.skew)

    def _report(self, life, phase, state, **words):
        pod = life.pod
        [old] = pod.status.container_statuses or [ContainerStatus(pod.spec.containers[0].name)]
        statuses = (replace(old, state=state),)
        words["observed_generation"] = pod.metadata.generation
        self._write(
            life, status=replace(pod.status, phase=phase, container_statuses=statuses, **words)
        )

    def _mark_deleted(self, life, grace):
        due = self.now + timedelta(seconds=grace)
        metadata = life.pod.metadata
        metadata = replace(metadata, generation=metadata.generation + (not life.pod.terminating))
        self._write(
            life,
            metadata=replace(metadata, deletion_timestamp=due, deletion_grace_period_seconds=grace),
        )

    def _write(self, life, **changes):
        self.tick()
        pod = replace(life.pod, **changes)
        life.pod = replace(pod, metadata=replace(pod.metadata, resource_version=str(self.now)))
        self.events.append((life.pod, False))
