"""The state of each of a job's replicas, and the signs that no controller has acted on them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.state import format_indexes, parse_indexes
from controller.api.status import Phase
from controller.api.times import LONG_AGO
from controller.lifecycle.roles import later_roles, replica_name
from controller.logs.lines import RawLine
from controller.views.pods import main_container, short_name, slot_of
from controller.views.summary import View

# With more pods than this, those that are alike share a line.
MAX_SINGLE_REPLICAS = 8
# Before it judges a failure, the controller may wait this long for logs.
_JUDGING_SECONDS = 30


class Replicas(View, frozen=True):
    names: str
    count: int
    status: str
    restarts: int
    node: str
    # Of those that run, the line that was written last, and when.
    last_output: str = ""
    last_output_at: datetime | None = None


def replicas_of(
    job: Job, pods: Sequence[Pod] | None, outputs: Mapping[str, RawLine]
) -> tuple[Replicas, ...]:
    return () if pods is None else (*_present(job, pods, outputs), *_absent(job, pods))


def undone(job: Job, pods: Sequence[Pod] | None, now: datetime) -> str:
    """Describes a change that a controller should have handled and has not. Empty if none."""
    status = job.status
    if job.judged:
        return ""  # Its operator is not ours to judge.
    if not status.conditions:
        return ""  # Its state, Unseen, says so.
    if job.is_cancelled:
        return "the job was cancelled, and has not ended"
    if job.policy.suspend and not status.holds(Phase.SUSPENDED):
        return "the job was told to suspend, and has not"
    if status.holds(Phase.SUSPENDED):
        is_due = not job.policy.suspend and pods is not None and all(pod.ended for pod in pods)
        return "the job was told to resume, and has not" * is_due
    if pods is None or job.faults or job.state.settling:
        return ""
    latest = {replica_name(pod): pod for pod in sorted(pods, key=lambda pod: not pod.ended)}
    for role, indexes in job.state.attempt.live.items():
        for name in (job.pod_name(role, index) for index in sorted(parse_indexes(indexes))):
            if name not in latest:
                return f"pod {name} is gone, and the job has not noticed"
            if _has_long_ended(job, latest[name], now):
                return f"pod {name} has ended, and the job has not noticed"
    return ""


def _has_long_ended(job: Job, pod: Pod, now: datetime) -> bool:
    exit_ = pod.main_status(job.kind.main_container).state.terminated if pod.ended else None
    at = exit_ and pod.time_of(exit_)
    return bool(
        exit_ and at and (not exit_.exit_code or (now - at).total_seconds() > _JUDGING_SECONDS)
    )


def _absent(job: Job, pods: Sequence[Pod]) -> Iterator[Replicas]:
    """The replicas without a pod, of a job that is under way."""
    if job.status.finished or job.policy.suspend or not job.status.conditions:
        return
    present, later = {replica_name(pod) for pod in pods}, later_roles(job)
    for name, role in job.roles.items():
        done = parse_indexes(job.state.attempt.succeeded.get(name, ""))
        failed = parse_indexes(job.state.attempt.abandoned.get(name, ""))
        otherwise = "Not needed" if role.is_completed_by(done) else "Missing"
        otherwise = "Waits for its turn" if name in later else otherwise
        groups: dict[str, list[int]] = defaultdict(list)
        for index in (i for i in range(role.replicas) if job.pod_name(name, i) not in present):
            if index in done or index in failed:
                groups[f"{'Succeeded' if index in done else 'Failed'}, pod deleted"].append(index)
            else:
                groups[otherwise].append(index)
        for status, indexes in groups.items():
            names = name.lower() + f"-{format_indexes(indexes)}" * role.rule.numbered
            yield Replicas(names, len(indexes), status, restarts=0, node="")


def _present(job: Job, pods: Sequence[Pod], outputs: Mapping[str, RawLine]) -> Iterator[Replicas]:
    groups: dict[tuple[str, str], list[Pod]] = defaultdict(list)
    replaced = _replaced(pods) if job.judged else set()
    for pod in pods:
        alike = slot_of(job, pod)[0] if len(pods) > MAX_SINGLE_REPLICAS else pod.name
        groups[alike, status_of(job, pod) + ", replaced" * (pod.uid in replaced)].append(pod)
    for (role, status), members in groups.items():
        indexes = [index for pod in members if (index := slot_of(job, pod)[1]) is not None]
        nodes = {pod.spec.node_name for pod in members} - {""}
        spoken = (
            (p.cluster_time(outputs[p.name].at), p.name) for p in members if p.name in outputs
        )
        at, speaker = max(spoken, default=(None, ""))
        yield Replicas(
            names=f"{role}-{format_indexes(indexes)}"
            if len(indexes) > 1
            else short_name(job, members[0]),
            count=len(members),
            status=status,
            restarts=sum(each.restart_count for pod in members for each in pod.statuses),
            node=f"{len(nodes)} nodes" if len(nodes) > 1 else "".join(nodes),
            last_output=outputs[speaker].shown if speaker else "",
            last_output_at=at,
        )


def _replaced(pods: Sequence[Pod]) -> set[str]:
    """The UIDs of those whose replica has a newer pod. A batch Job keeps the pods that failed."""
    by_age = sorted(pods, key=lambda pod: pod.metadata.creation_timestamp or LONG_AGO)
    newest = {replica_name(pod): pod.uid for pod in by_age}
    return {pod.uid for pod in pods} - set(newest.values())


def status_of(job: Job, pod: Pod) -> str:
    if pod.terminating:
        return "Terminating"
    main = pod.main_status(main_container(job, pod)).state
    if pod.ended and pod.was_stopped and not (main.terminated and not main.terminated.exit_code):
        return "Stopped"
    if pod.status.reason and not pod.was_stopped:
        return pod.status.reason
    if exit_ := main.terminated:
        special = exit_.reason not in ("", "Completed", "Error")
        return f"Exited {exit_.exit_code}" + f" ({exit_.reason})" * special
    if main.running or pod.ended:
        return pod.status.phase
    if not pod.spec.node_name:
        return "Unscheduled"
    for status in pod.init_statuses:
        if status.state.running:
            return f"In init container {status.name}"
    reasons = (status.state.waiting.reason for status in pod.all_statuses if status.state.waiting)
    return next(reasons, pod.status.phase)
