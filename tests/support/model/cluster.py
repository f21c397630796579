"""The API server, the kubelets and the Job controller, and the truth about every pod."""

from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count

import msgspec
from msgspec.structs import replace

from controller.api.objects import Annotations, BatchJob, ObservedCondition, OwnerReference
from controller.api.pod import ContainerState, ContainerStatus, Exit, Pod, PodStatus, Running
from controller.lifecycle.children.drift import merge
from controller.lifecycle.replicas import replica_name
from tests.support.observations import NOW

GRACE = 30
SURVIVAL = timedelta(seconds=60)


@dataclass
class Life:
    """What really happened to one pod."""

    pod: Pod
    skew: timedelta
    run: int
    started: object = None
    disrupted: object = None
    stopped: object = None
    # True if it exited 0 by itself, and if no peer had just been taken from it.
    exited_zero: bool = False
    whole: bool = False
    # The attempt of each failure, and that of its processes while it has any.
    failures: list = field(default_factory=list)
    attempt: str | None = None
    removed: bool = False
    # True once a stored state lists it as live.
    known: bool = False
    # True if the controller cannot have seen all of its versions.
    missed: bool = False
    peers: list = field(default_factory=list, repr=False)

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
    def __init__(self, skews):
        self.now = NOW
        self.run = 0
        self.lives = []
        self.launcher = None
        # Each is a version of a pod, and whether it is the last.
        self.events = []
        self._skews = skews
        self._serial = count()

    def tick(self, seconds=0.001):
        self.now += timedelta(seconds=seconds)

    def present(self, test=lambda pod: True):
        return [life for life in self.lives if not life.removed and test(life.pod)]

    def create_pod(self, body, owner=None):
        serial = next(self._serial)
        pod = msgspec.convert({**body, "metadata": {"name": "", **body["metadata"]}}, Pod)
        metadata = replace(pod.metadata, uid=f"{serial:012}", creation_timestamp=self.now)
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
        spec = replace(pod.spec, node_name=f"node-{node}")
        self.lives.append(Life(replace(pod, metadata=metadata, spec=spec), skew, self.run))
        self._write(self.lives[-1], status=status)

    def start(self, life):
        self._run_processes(life)
        running = ContainerState(running=Running(self.now + life.skew))
        conditions = (*life.pod.status.conditions, ObservedCondition("Ready", "True"))
        self._report(life, "Running", running, conditions=conditions)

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

    def exit(self, life, code):
        is_gated = life.pod.attempt_run is not None and not life.pod.terminating
        if is_gated and life.attempt is None:
            # A container at the gate can be killed, but has no program that could end.
            if code and life.container.state.running:
                if life.container.restart_count == life.pod.attempt_run:
                    life.fails()
                self._end(life, code, "Running")
            return
        if life.disrupted is None:
            if code:
                life.fails()
            life.exited_zero = code == 0
            life.whole = code == 0 and not any(map(self._was_just_lost, life.peers))
        if code and is_gated:
            self._end(life, code, "Running")
        elif code and life.pod.spec.restart_policy == "OnFailure" and not life.pod.terminating:
            [old] = life.pod.status.container_statuses
            last = ContainerState(terminated=Exit(code))
            again = replace(old, restart_count=old.restart_count + 1, last_state=last)
            self._write(life, status=replace(life.pod.status, container_statuses=(again,)))
        else:
            self._end(life, code, "Failed" if code else "Succeeded")

    def kill(self, life, code, reason, message, *, own_fault):
        """The kubelet stops the pod, and says why only when it reports the end."""
        life.disrupted = self.now
        if own_fault:
            life.fails()
        self._end(life, code, "Failed", reason=reason, message=message)

    def delete(self, life, reason=""):
        pod = life.pod
        if not pod.ended:
            life.disrupted = life.disrupted or self.now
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
        life.stopped, life.attempt = life.stopped or self.now, None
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
        life.started, life.stopped, life.run = self.now, None, self.run
        life.peers = [other for other in self.present() if other.attempt is not None]
        life.attempt = life.pod.metadata.annotations.attempt
        for other in life.peers:
            other.peers.append(life)

    def _conclude(self, verdict):
        status = replace(self.launcher.status, conditions=(verdict,))
        self.launcher = replace(self.launcher, status=status)

    def _was_just_lost(self, peer):
        # Nothing can tell of a pod that came and went while no controller was looking.
        is_traceable = peer.known or not peer.missed
        is_recent = peer.stopped is None or self.now < peer.stopped + SURVIVAL
        return peer.disrupted is not None and is_recent and is_traceable

    def _end(self, life, code, phase, **words):
        life.stopped, life.attempt = self.now, None
        exit_ = Exit(code, started_at=life.started + life.skew, finished_at=self.now + life.skew)
        self._report(life, phase, ContainerState(terminated=exit_), **words)

    def _report(self, life, phase, state, **words):
        pod = life.pod
        [old] = pod.status.container_statuses or [ContainerStatus(pod.spec.containers[0].name)]
        statuses = (replace(old, state=state),)
        self._write(
            life, status=replace(pod.status, phase=phase, container_statuses=statuses, **words)
        )

    def _mark_deleted(self, life, grace):
        due = self.now + timedelta(seconds=grace)
        metadata = life.pod.metadata
        self._write(
            life,
            metadata=replace(metadata, deletion_timestamp=due, deletion_grace_period_seconds=grace),
        )

    def _write(self, life, **changes):
        self.tick()
        pod = replace(life.pod, **changes)
        life.pod = replace(pod, metadata=replace(pod.metadata, resource_version=str(self.now)))
        self.events.append((life.pod, False))
