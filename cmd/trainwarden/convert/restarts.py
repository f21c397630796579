"""Turns `restartPolicy` and `backoffLimit` into a Job's fields, and updates the failure policy."""

from collections.abc import Iterator

import msgspec

from controller.api import labels
from controller.api.failure_policy import Action, Rule
from controller.api.recovery import Scope
from controller.api.roles import RestartPolicy, RoleType
from controller.api.schema import INT32_MAX, Json
from controller.kinds.trainjob.names import NODE
from trainwarden.convert.source import ReplicatedJob, Source
from trainwarden.validate.rendering import to_yaml

# A Job cannot have no limit, and one that names none has 6.
_UNLIMITED = INT32_MAX
_IGNORE_DISRUPTIONS = {
    "action": "Ignore",
    "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}],
}
# Codes from 128 are those of signals, which ExitCode retries.
_PERMANENT_EXITS = {"containerName": NODE, "operator": "In", "values": list(range(1, 128))}
_ALL_EXITS = {"operator": "NotIn", "values": [0]}


def job_specs(source: Source, replicated_jobs: list[ReplicatedJob]) -> list[Json]:
    """The Job spec of each replicated job, with its pod template."""
    specs = [_job_spec(source, each) for each in replicated_jobs]
    paths = source.policy_paths("backoffLimit")
    if limit := source.take(*paths):
        users = sum(spec["backoffLimit"] == limit for spec in specs)
        if not users:
            source.warn(paths[0], "is left out: under restartPolicy Never nothing is retried")
        elif users > 1:
            source.warn(paths[0], "now counts for the launcher and for the workers separately")
    return specs


def _job_spec(source: Source, replicated: ReplicatedJob) -> Json:
    job, role = source.job, replicated.roles[0]
    policy, handling = role.restart_policy, job.recovery.handling
    for each in replicated.roles:
        source.take(path := f"{each.path}.restartPolicy")
        if each.restart_policy is not policy:
            source.warn(path, f"is {each.restart_policy}, but all nodes get the Master's, {policy}")
        elif policy is RestartPolicy.ALWAYS:
            source.warn(path, "becomes OnFailure: a TrainJob never restarts a pod after an exit 0")

    limit = _UNLIMITED if job.backoff_limit is None else job.backoff_limit
    in_place = policy in (RestartPolicy.ON_FAILURE, RestartPolicy.ALWAYS)
    fatal_exits = _PERMANENT_EXITS if policy is RestartPolicy.EXIT_CODE else None
    # An MPIJob v2beta1 retries its launcher, and the whole job, under any policy.
    always_retries = role.rule.type is RoleType.LAUNCHER or (
        role.rule.type is RoleType.MPI_WORKER and handling.scope is Scope.JOB
    )
    if policy is RestartPolicy.NEVER and not always_retries:
        containers = replicated.template["spec"]["containers"]
        if any(rule.action is Action.COUNT for rule in handling.rules) or any(
            each.get("restartPolicy") for each in containers
        ):
            # These retry some failures even under Never, so the limit cannot be 0.
            fatal_exits = _ALL_EXITS
        else:
            limit = 0
        if role.rule.type is RoleType.MPI_WORKER:
            problem = "is Never, so a worker that fails now fails the job; OnFailure restarts it"
            source.warn(f"{role.path}.restartPolicy", problem)
    elif role.rule.type is RoleType.MPI_WORKER and not always_retries:
        limit = _UNLIMITED  # Its backoffLimit counts only the launcher.

    spec: Json = {"backoffLimit": limit}
    if fatal_exits:
        fail = {"action": "FailJob", "onExitCodes": fatal_exits}
        spec["podFailurePolicy"] = {"rules": [_IGNORE_DISRUPTIONS, fail]}
    pod = {"restartPolicy": "OnFailure" if in_place else "Never", **replicated.template["spec"]}
    return {**spec, "template": {**replicated.template, "spec": pod}}


def failure_policy(source: Source, replicated_jobs: list[ReplicatedJob]) -> str:
    """The annotation, with the new names of roles and containers."""
    old = source.job.recovery.handling.rules
    new = tuple(
        renamed
        for index, rule in enumerate(old)
        for renamed in _renamed(source, index, rule, replicated_jobs)
    )
    if new == old:
        return source.job.metadata.annotations[labels.FAILURE_POLICY]
    return to_yaml([{"rules": msgspec.json.decode(msgspec.json.encode(new))}])


def _renamed(
    source: Source, index: int, rule: Rule, replicated_jobs: list[ReplicatedJob]
) -> Iterator[Rule]:
    path = f"metadata.annotations[{labels.FAILURE_POLICY}]"
    codes, wanted = rule.on_exit_codes, {name.lower() for name in rule.on_roles}
    # A name may be the main container's in one role and a sidecar's in the other.
    jobs_by_container: dict[str, list[str]] = {}
    for each in replicated_jobs:
        roles = [role.name for role in each.roles if not wanted or role.name.lower() in wanted]
        container = _container_name(each, codes.container_name if codes else "")
        if not roles or container is None:
            continue
        jobs_by_container.setdefault(container, []).append(each.name)
        if len(roles) < len(each.roles):
            source.warn(path, f"rules[{index}] was for the {roles[0]}, and is now for all nodes")
    if not jobs_by_container:
        source.warn(path, f"rules[{index}] is left out: it matches no pod of the TrainJob")
    for container, names in jobs_by_container.items():
        yield msgspec.structs.replace(
            rule,
            on_roles=tuple(names) if wanted or len(names) < len(replicated_jobs) else (),
            on_exit_codes=codes and msgspec.structs.replace(codes, container_name=container),
        )


def _container_name(replicated: ReplicatedJob, old: str) -> str | None:
    """None if its pods have no such container. Empty, as in a rule, means any."""
    if old == replicated.old_container:
        return NODE
    spec = replicated.template["spec"]
    names = {each["name"] for each in (*spec["containers"], *spec.get("initContainers", ()))}
    return old if not old or old in names - {NODE} else None
