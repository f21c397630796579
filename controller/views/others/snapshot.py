"""Builds the lifecycle's snapshot of a job that another operator runs.

Our controller's rules read some things from the state that it stored, such as which replicas have
succeeded. Here those are taken from the pods.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace as evolve
from datetime import datetime

from msgspec.structs import replace

from controller.api.job import Job
from controller.api.pod import Pod, number_in
from controller.api.recovery import NO_RECOVERY
from controller.api.roles import Dependency, RestartPolicy, Role, RoleRule, RoleType
from controller.api.schema import MAX_REPLICAS
from controller.api.state import format_by_role
from controller.api.times import LONG_AGO, Timer
from controller.kinds.trainjob.names import INITIALIZERS, LAUNCHER, NODE
from controller.lifecycle.facts import Facts
from controller.lifecycle.roles import replica_name, roles_after_bad_edit, slots
from controller.lifecycle.snapshot import Snapshot, view_pods
from controller.views.others.clues import Clues


def snapshot_of(job: Job, pods: Sequence[Pod], now: datetime, clues: Clues) -> Snapshot:
    """Its `pods` have each replica's newest pod, and its `launcher_pods` the earlier ones."""
    names = [replica_name(pod) for pod in pods]
    if job.kind.conventions.counts_whole_roles:
        job = evolve(job, roles={**(job.roles or _usual_roles(job, names))})
        job = evolve(job, roles={**job.roles, **_unforeseen_roles(job, names)})
    elif job.faults:
        job = evolve(job, roles=roles_after_bad_edit(job, names))
    restarts = (number_in(pod.metadata.labels.jobset_restarts) or 0 for pod in pods)
    state = job.state.with_attempt(number=max(restarts, default=0) + 1, succeeded=_done(job, pods))
    # The other operators ignore our annotations.
    job = evolve(job, state=state, recovery=NO_RECOVERY, policy=evolve(job.policy, taken_by=""))

    views = sorted(view_pods(job, pods), key=lambda p: p.metadata.creation_timestamp or LONG_AGO)
    newest = {pod.replica: pod for pod in views}
    earlier = [pod for pod in views if pod is not newest[pod.replica]]
    facts = Facts(job, now, {}, logs=clues.logs, waiting_for_logs_since=now)
    return Snapshot(facts, job, newest, earlier, (), Timer(now))


def with_departed(snapshot: Snapshot, failed: Sequence[Pod]) -> Snapshot:
    """Adds those of these pods that have gone. Each had a container that failed by itself."""
    present = {pod.uid for pod in snapshot.all_pods if not pod.terminating}
    gone = view_pods(snapshot.job, (pod for pod in failed if pod.uid not in present), gone=True)
    departed = [replace(pod, phase="Failed") for pod in gone]
    # A pod that is being deleted may show only the exit that answered its SIGTERM.
    uids = {pod.uid for pod in departed}
    return replace(
        snapshot,
        pods={name: pod for name, pod in snapshot.pods.items() if pod.uid not in uids},
        launcher_pods=[pod for pod in snapshot.launcher_pods if pod.uid not in uids],
        departed=departed,
    )


def _done(job: Job, pods: Sequence[Pod]) -> dict[str, str]:
    """By role, the indexes that have succeeded."""
    done: dict[str, set[int]] = defaultdict(set)
    ended = (replica_name(pod) for pod in pods if pod.status.phase == "Succeeded")
    for name, index in slots(job, ended):
        done[name].add(index)
    # JobSet remembers that a Job has succeeded after its pods have gone.
    groups = Counter(role.group for role in job.roles.values())
    for name, role in job.roles.items() if job.kind.conventions.counts_whole_roles else ():
        counts = job.status.replica_statuses.get(role.group)
        if counts and counts.succeeded >= groups[role.group]:
            done[name].update(range(role.replicas))
    tasks = (name for name, role in job.roles.items() if not role.is_mpi_worker)
    return format_by_role({name: done[name] for name in tasks})


def _spans(job: Job, replica_names: Sequence[str]) -> Counter[str]:
    """For each Job of a JobSet, as in `node-0`, how many indexes its pods show it to have."""
    spans: Counter[str] = Counter()
    for name in replica_names:
        stem, _, index = name.removeprefix(f"{job.name}-").rpartition("-")
        spans[stem] = min(max(spans[stem], (number_in(index) or 0) + 1), MAX_REPLICAS)
    return spans


def _usual_roles(job: Job, replica_names: Sequence[str]) -> dict[str, Role]:
    """For a TrainJob whose runtime the user may not read: the roles of Trainer's own runtimes."""
    spans, trainer = _spans(job, replica_names), job.spec.get("trainer", {})
    groups = {*job.status.replica_statuses, *(name.rpartition("-")[0] for name in spans)} or {NODE}
    roles = [_role(f"{name}-0", 1, auxiliary=True) for name in INITIALIZERS.values()]
    roles = [evolve(role, prepares=True) for role in roles if role.group in groups]
    after = tuple(Dependency(role.name, on_success=True) for role in roles)
    if NODE in groups:
        # Whether a launcher counts as one of the nodes is in the runtime.
        least = min(trainer.get("numNodes", 1) - (LAUNCHER in groups), MAX_REPLICAS)
        type_ = RoleType.MPI_WORKER if LAUNCHER in groups else RoleType.TASK
        nodes = _role(f"{NODE}-0", max(spans[f"{NODE}-0"], least), type_)
        container = {"name": NODE, "resources": trainer.get("resourcesPerNode", {})}
        roles.append(evolve(nodes, after=after, template={"spec": {"containers": [container]}}))
        after += (Dependency(nodes.name),)
    if LAUNCHER in groups:
        roles.append(evolve(_role(f"{LAUNCHER}-0", 1, launches=True), after=after))
    return {role.name: role for role in roles}


def _unforeseen_roles(job: Job, replica_names: Sequence[str]) -> dict[str, Role]:
    """The JobSet may differ from what we make of the runtime, which may also have been edited."""
    spans = _spans(job, replica_names).items()
    return {
        name: evolve(job.roles[name], replicas=span) if name in job.roles else _role(name, span)
        for name, span in spans
        if span > job.replicas(name)
    }


def _role(
    name: str,
    replicas: int,
    type_: RoleType = RoleType.TASK,
    *,
    auxiliary: bool = False,
    launches: bool = False,
) -> Role:
    group = name.rpartition("-")[0]
    rule = RoleRule(name, type=type_, launches=launches, auxiliary=auxiliary, group=group)
    return Role(rule, "", replicas, RestartPolicy.ON_FAILURE, {})
