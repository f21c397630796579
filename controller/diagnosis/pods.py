"""Reads from one pod why it is stuck."""

import re
from collections.abc import Mapping

from controller.api.cause import Block, Cause, Hint
from controller.api.devices import claims_of
from controller.api.job import Job
from controller.api.objects import WarningEvent
from controller.api.pod import ISTIO_PROXY, ContainerStatus, Pod
from controller.api.roles import Role
from controller.api.text import sentences, shorten
from controller.api.times import Timer, format_time
from controller.diagnosis.added_containers import blame_for_exit
from controller.diagnosis.refusals import classify_message
from controller.diagnosis.wording import describe_exit, describe_pod, quote

# Long enough for most downloads in init containers, short enough that someone is still looking.
NOT_STARTED_SECONDS = 300

IMAGE_REASONS = frozenset(
    {
        "ErrImagePull",
        "ImagePullBackOff",
        "ErrImageNeverPull",
        "ImageInspectError",
        "InvalidImageName",
        "RegistryUnavailable",
        "SignatureValidationFailed",
    }
)
_CONFIG_REASONS = frozenset({"CreateContainerConfigError", "CreateContainerError"})
_BACKOFF_REASONS = frozenset({"CrashLoopBackOff", "RunContainerError"})
_VOLUME_EVENTS = frozenset({"FailedMount", "FailedAttachVolume", "FailedMapVolume"})
_DEFAULT_SCHEDULER = "default-scheduler"
# The cluster's own scheduler is surely there, and may have thousands of pods before this one.
_BACKLOG_SECONDS = 300
# Kubernetes creates a pod's ResourceClaims at once.
_CLAIM_SECONDS = 5
_UNBOUND_CLAIM = "unbound immediate PersistentVolumeClaims"
_MISSING_CLAIM = re.compile(
    r'(?:persistentvolumeclaim|resourceclaim\S*) "[^"]+" not found'
    r'|could not find ResourceClaim "[^"]+"'
    r"|device class \S+ does not exist"
)
_UNALLOCATED = re.compile("cannot allocate all claims|resourceclaim not available on the node")


class Setting:
    """What is the same for all pods of one role. `event` may be about any child of the job."""

    def __init__(
        self, job: Job, role: Role, pods: Mapping[str, Pod], event: WarningEvent | None
    ) -> None:
        self.job = job
        self.role = role
        self.event = event
        self.patience = job.kind.settings.blocked_after
        self.added = job.kind.added_containers(role)
        self.must_be_ready = job.kind.must_be_ready(job, role)
        self.wait = job.kind.master_wait(job)
        self.master = pods.get(self.wait.master_pod) if self.wait else None

    def blame(self, container: str, reason: str) -> str:
        """Empty unless the job's operator has added that container."""
        if (operator := self.job.other_operator) and container in self.added:
            return f"{operator} adds container {container}"
        return blame_for_exit(self.added, container, reason)


def why_stuck(pod: Pod, setting: Setting, timer: Timer) -> Cause | None:
    """The pod has not ended and is not terminating."""
    is_pending, found = pod.status.phase == "Pending", None
    if is_pending and not pod.spec.node_name:
        found = _why_unscheduled(pod, setting, timer)
    elif pod.node_is_lost:
        found = Cause(Block.NODE_LOST, "its node has stopped reporting")
    # A native sidecar matters only while it can keep the main container from starting.
    for status in pod.all_statuses if is_pending else pod.statuses:
        found = found or _cannot_start(status, setting) or _crash_loop(pod, status, setting)
    if not is_pending:
        found = found or _lingering_sidecar(pod, setting, timer) or _not_ready(pod, setting, timer)
    elif pod.spec.node_name:
        found = found or _slow_start(pod, setting, timer)
    return found and Cause(found.reason, f"{describe_pod(pod)}: {found.message}", found.hint)


def with_blame(reason: Block, message: str, blame: str) -> Cause:
    """`blame` is empty unless the container at fault is one that we added."""
    return Cause(reason, sentences(message, blame), Hint.ADDED_CONTAINER if blame else None)


def _cannot_start(status: ContainerStatus, setting: Setting) -> Cause | None:
    waiting = status.state.waiting
    if waiting is None:
        return None
    why = f"({waiting.reason}){quote(waiting.message)}"
    blame = setting.blame(status.name, waiting.reason)
    if waiting.reason in IMAGE_REASONS:
        what = f'container {status.name} lacks image "{status.image}" {why}'
        return with_blame(Block.IMAGE_PULL_FAILED, what, blame)
    if waiting.reason in _CONFIG_REASONS:
        what = f"container {status.name} cannot be created {why}"
        return with_blame(Block.CONTAINER_CONFIG_ERROR, what, blame)
    return None


def _crash_loop(pod: Pod, status: ContainerStatus, setting: Setting) -> Cause | None:
    exit_, wait = status.last_exit, setting.wait
    if exit_ is None or status.state.running:
        return None
    if wait and status.name in wait.containers and exit_.exit_code == 1:
        return None  # It gave up on the master, whose own trouble is the one to show.
    # Through much of a back-off the kubelet shows only the exit, not yet CrashLoopBackOff.
    backing_off = status.state.waiting and status.state.waiting.reason in _BACKOFF_REASONS
    crashed_again = status.restart_count > 0 and exit_.exit_code != 0
    if not backing_off and not (crashed_again and pod.spec.restart_policy != "Never"):
        return None
    blame = setting.blame(status.name, exit_.reason)
    what = f"keeps restarting; {describe_exit(status.name, exit_)}"
    return with_blame(Block.CRASH_LOOP_BACK_OFF, what, blame)


def _slow_start(pod: Pod, setting: Setting, timer: Timer) -> Cause | None:
    created = pod.metadata.creation_timestamp or timer.now
    initializing = [
        status
        for status in pod.init_statuses
        if not (status.state.terminated and status.state.terminated.exit_code == 0)
        if status.state.running or status.last_exit
    ]
    if not initializing:
        return _slow_creation(pod, setting, timer)
    current, wait = initializing[-1], setting.wait
    is_due = timer.passed(created, NOT_STARTED_SECONDS)
    what, hint = f"init container {current.name} has not finished", None
    if wait and current.name in wait.containers:
        what = f"it waits for the address {wait.master_pod} to resolve"
        if _has_waited_in_vain(pod, current, setting, timer):
            what, hint = f"{what}, although the master is Ready", Hint.MASTER_UNRESOLVED
        if hint and _has_istio(pod):
            what += f". The pod has {ISTIO_PROXY}, which can cut off an init container's network"
            hint = Hint.ISTIO_BLOCKS_INIT
    message = f"has not started since {format_time(created)}; {what}"
    return Cause(Block.POD_NOT_STARTED, message, hint) if is_due or hint else None


def _slow_creation(pod: Pod, setting: Setting, timer: Timer) -> Cause | None:
    exits = (status.last_exit for status in pod.init_statuses)
    scheduled = pod.condition("PodScheduled").last_transition_time
    ends = (pod.cluster_time(e.finished_at) for e in exits if e and e.finished_at)
    since = max([scheduled or pod.metadata.creation_timestamp or timer.now, *ends])
    if not timer.passed(since, setting.patience):
        return None
    if (event := setting.event) and event.uid == pod.uid:
        reason = Block.FAILED_MOUNT if event.reason in _VOLUME_EVENTS else Block.CONTAINER_CREATING
        return Cause(reason, f"cannot start ({event.reason}){quote(event.message)}")
    what = f"its containers are being created since {format_time(since)}"
    return Cause(Block.CONTAINER_CREATING, what)


def _has_waited_in_vain(pod: Pod, status: ContainerStatus, setting: Setting, timer: Timer) -> bool:
    master, running = setting.master, status.state.running
    ready_at = master.ready_at if master else None
    if ready_at is None or running is None or running.started_at is None:
        return False
    since = max(ready_at, pod.cluster_time(running.started_at))
    return timer.passed(since, setting.patience)


def _has_istio(pod: Pod) -> bool:
    return any(each.name == ISTIO_PROXY for each in pod.spec.containers + pod.spec.init_containers)


def _lingering_sidecar(pod: Pod, setting: Setting, timer: Timer) -> Cause | None:
    main = setting.job.kind.main_container
    if (exit_ := pod.final_exit(main)) is None or setting.job.recovery.sidecar_grace is not None:
        return None
    others = [s.name for s in pod.status.container_statuses if not s.state.terminated]
    if not others or not timer.passed(pod.time_of(exit_) or timer.now, setting.patience):
        return None
    still = f"container {', '.join(others)} is still running, so the pod cannot end"
    ended = describe_exit(pod.main_status(main).name, exit_)
    return Cause(Block.SIDECAR_RUNNING, f"{still}; {ended}")


def _not_ready(pod: Pod, setting: Setting, timer: Timer) -> Cause | None:
    ready = pod.condition("Ready")
    running = pod.main_status(setting.job.kind.main_container).state.running
    if ready.status != "False" or running is None or not setting.must_be_ready:
        return None
    # A pod is unready from its creation on, so the time before its container ran does not count.
    times = filter(None, (ready.last_transition_time, running.started_at))
    since = max(map(pod.cluster_time, times), default=timer.now)
    if not timer.passed(since, setting.patience):
        return None
    what = f"runs but is not Ready since {format_time(since)}, so its peers may not find it by name"
    return Cause(Block.POD_NOT_READY, f"{what}{quote(ready.message)}")


def _why_unscheduled(pod: Pod, setting: Setting, timer: Timer) -> Cause | None:
    scheduled = pod.condition("PodScheduled")
    if awaits_claim(pod, timer) and (finding := _no_claim(pod, setting, timer)):
        return finding
    if scheduled.reason == "SchedulingGated":
        what = f"is held by a scheduling gate{quote(scheduled.message)}"
        return Cause(Block.SCHEDULING_GATED, what)
    if scheduled.status == "False":
        if missing := _MISSING_CLAIM.search(scheduled.message):
            return Cause(Block.MISSING_DEPENDENCY, f"cannot be scheduled{quote(missing[0])}")
        if _UNALLOCATED.search(scheduled.message):
            what = f"cannot be scheduled{quote(scheduled.message)}"
            message = sentences(what.removesuffix("."), _describe_claims(setting.role))
            return Cause(Block.UNSCHEDULABLE, message, Hint.UNALLOCATED_DEVICES)
        hint = Hint.UNBOUND_CLAIM if _UNBOUND_CLAIM in scheduled.message else None
        return Cause(Block.UNSCHEDULABLE, f"cannot be scheduled{quote(scheduled.message)}", hint)
    name = pod.spec.scheduler_name or _DEFAULT_SCHEDULER
    created = pod.metadata.creation_timestamp or timer.now
    patience = _BACKLOG_SECONDS if name == _DEFAULT_SCHEDULER else setting.patience
    if not timer.passed(created, patience):
        return None
    what = f'has not started since {format_time(created)}; the scheduler "{name}" has not taken it'
    return Cause(Block.POD_NOT_STARTED, what, Hint.NO_SCHEDULER)


def _describe_claims(role: Role) -> str:
    """The scheduler names neither the claim that it could not allocate, nor what that asks for."""
    parts = []
    for source in dict.fromkeys(claims_of(role.pod_spec).values()):
        requests = (" or ".join(map(str, r.choices)) for r in role.devices.requests_of(source))
        parts.append(f"{' and '.join(requests) or 'devices'} through {source}")
    return shorten(f"It asks for {', and '.join(parts)}", 500) if parts else ""


def awaits_claim(pod: Pod, timer: Timer) -> bool:
    """True if a ResourceClaim is late. Only an event on the pod says why."""
    created = pod.metadata.creation_timestamp or timer.now
    is_waiting = not pod.spec.node_name and bool(pod.unclaimed_templates)
    return is_waiting and timer.passed(created, _CLAIM_SECONDS)


def _no_claim(pod: Pod, setting: Setting, timer: Timer) -> Cause | None:
    what = f"has no claim from ResourceClaimTemplate {', '.join(pod.unclaimed_templates)}"
    event = setting.event
    if event and event.uid == pod.uid and event.reason == "FailedResourceClaimCreation":
        _, reason = classify_message(event.message) or (None, Block.MISSING_DEPENDENCY)
        return Cause(reason, f"{what}{quote(event.message)}")
    is_due = timer.passed(pod.metadata.creation_timestamp or timer.now, setting.patience)
    return Cause(Block.MISSING_DEPENDENCY, what) if is_due else None
