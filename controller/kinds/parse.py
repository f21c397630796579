"""Reads the parts of a kubeflow.org job, listing all that is wrong with them.

The controller also runs under Kubeflow's CRDs, which check almost nothing, so nothing here
relies on a schema, and no input makes it raise.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import msgspec

from controller.api import commands, labels, recovery
from controller.api.job import CleanPodPolicy, Job, Kind, RunPolicy
from controller.api.roles import RestartPolicy, Role
from controller.api.schema import (
    MAX_NAME_LENGTH,
    MAX_REPLICAS,
    MAX_SPEC_BYTES,
    Fault,
    Json,
    Object,
    did_you_mean,
)
from controller.api.state import JobState
from controller.kinds.fields import MULTIKUEUE
from controller.kube.resources import SERVICES

_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_MAX_ROLES = 64


def read_spec(schema: Object, raw: msgspec.Raw, faults: list[Fault], path: str = "spec") -> Json:
    if len(raw) > MAX_SPEC_BYTES:
        faults.append(Fault(path, f"takes {len(raw)} bytes; the limit is {MAX_SPEC_BYTES}"))
    try:
        value = msgspec.json.decode(raw)
    except (msgspec.DecodeError, RecursionError) as error:
        faults.append(Fault(path, f"cannot be read: {error}"))
        value = {}
    spec: Json = schema.read(value, path, faults)
    return spec


def read_roles(
    kind: Kind, specs_field: str, spec: Json, ignored: Collection[str], faults: list[Fault]
) -> dict[str, Role]:
    specs_path = f"spec.{specs_field}"
    faulty_paths = {fault.path for fault in faults}
    known = [rule.name for rule in kind.role_rules]
    roles: dict[str, Role] = {}
    for key, entry in spec.get(specs_field, {}).items():
        if key in ignored:
            continue
        path = f"{specs_path}.{key}"
        rule = kind.role_rule(key)
        if rule is None:
            problem = f"is not a replica type of {kind.name}, which has {', '.join(known)}"
            faults.append(Fault(path, problem + did_you_mean(key, known)))
            continue
        if len(roles) == _MAX_ROLES:
            faults.append(Fault(specs_path, f"has more than {_MAX_ROLES} replica types"))
            break
        if twin := next((r for r in roles.values() if r.name.lower() == key.lower()), None):
            faults.append(Fault(path, f"is the same replica type as {twin.path}"))
            continue
        replicas = entry.get("replicas", rule.default_replicas)
        valid = f"{path}.replicas" not in faulty_paths
        if valid and not rule.min_replicas <= replicas <= rule.max_replicas:
            bound = _describe_bound(replicas, rule.min_replicas, rule.max_replicas)
            actual = replicas if "replicas" in entry else "unset"
            faults.append(Fault(f"{path}.replicas", f"must be {bound}, not {actual}"))
            valid = False
        role = Role(
            rule=rule,
            path=path,
            replicas=replicas if valid else 1,
            restart_policy=RestartPolicy(entry.get("restartPolicy") or rule.restart_policy),
            template=entry.get("template", {}),
            replicas_valid=valid,
        )
        roles[rule.name] = role
        faults += _main_container_faults(kind, role)

    total = sum(role.replicas for role in roles.values())
    if total > MAX_REPLICAS:
        faults.append(Fault(specs_path, f"has {total} replicas; the limit is {MAX_REPLICAS}"))
        roles = {
            name: replace(role, replicas=1, replicas_valid=False) for name, role in roles.items()
        }
    if specs_path not in faulty_paths:
        missing = [r.name for r in kind.role_rules if r.required and r.name not in roles]
        faults += [Fault(f"{specs_path}.{name}", "is required") for name in missing]
        if total == 0 and not missing:
            faults.append(Fault(specs_path, "must have at least one replica"))
    # The kind's order is the order of creation, which puts first those that others wait for.
    return {name: roles[name] for name in (*known, *sorted(roles)) if name in roles}


def _describe_bound(replicas: int, least: int, most: int) -> str:
    if least == most:
        return str(least)
    return f"at least {least}" if replicas < least else f"at most {most}"


def _main_container_faults(kind: Kind, role: Role) -> Iterator[Fault]:
    names = [entry.get("name") for entry in role.template.get("spec", {}).get("containers", ())]
    if names and kind.main_container and kind.main_container not in names:
        path = f"{role.path}.template.spec.containers"
        yield Fault(path, f'must have a container named "{kind.main_container}"')


def read_policy(kind: Kind, state: JobState, own: Json) -> RunPolicy:
    """`own` is what the job sets. The defaults that are stored in its state fill in the rest."""
    defaults = recovery.for_run_policy(state.lifetime.defaults)
    policy = {k: v for k, v in defaults.items() if k in kind.conventions.run_policy_fields} | own
    return RunPolicy(
        clean_pod_policy=CleanPodPolicy(policy.get("cleanPodPolicy", CleanPodPolicy.NONE)),
        ttl_seconds_after_finished=policy.get("ttlSecondsAfterFinished"),
        active_deadline_seconds=policy.get("activeDeadlineSeconds"),
        backoff_limit=policy.get("backoffLimit"),
        suspend=policy["suspend"],
        runs_elsewhere=policy.get("managedBy") == MULTIKUEUE,
        scheduling=policy.get("schedulingPolicy", {}),
        own=own,
    )


def fit_recovery(job: Job, defaults: Mapping[str, str]) -> Job:
    """`recovery: auto` restarts a job as a whole only if no replica can be spared for a while."""
    if not (job.recovery.implied and outlives_losses(job)):
        return job
    fitted = recovery.read_recovery(job.metadata.annotations, defaults, [], outlives_losses=True)
    return replace(job, recovery=fitted)


def outlives_losses(job: Job) -> bool:
    kind, roles = job.kind, (role for role in job.roles.values() if role.replicas)
    if kind.is_elastic(job):
        return True
    if job.has_mpi_workers:
        return commands.restarts_its_own_ranks(job)
    return any(
        role.rule.works_alone
        or kind.outlives_loss_of(job, role)
        or kind.survives_failure_of(job, role)
        for role in roles
    )


def is_in_wrong_case(role: Role) -> bool:
    return not role.path.endswith(f".{role.name}")


def queue_faults(job: Job) -> Iterator[Fault]:
    """Kueue overlooks a role in the wrong case, whose pods would then run outside its quota.

    A job that has started keeps running, with a warning: a fault would stop its restarts.
    """
    if not job.queue or job.state.lifetime.ran or job.status.start_time:
        return
    for role in filter(is_in_wrong_case, job.roles.values()):
        problem = f"must be written {role.name}, or Kueue does not count its pods against the quota"
        yield Fault(role.path, problem)


def name_faults(job: Job) -> Iterator[Fault]:
    # The name of a Service, unlike that of a pod, cannot start with a digit.
    names_services = SERVICES in job.kind.child_resources
    if not _LABEL.fullmatch(job.name) or (names_services and job.name[0].isdigit()):
        start = "a letter" if names_services else "a letter or a digit"
        yield Fault(
            "metadata.name",
            f"must start with {start} and have only lower-case letters, digits and '-', "
            "because host names are made of it",
        )
    names = (job.pod_name(r.name, r.replicas - 1) for r in job.roles.values() if r.replicas)
    longest = max(names, key=len, default=job.name)
    if len(longest) > MAX_NAME_LENGTH:
        suffix = longest.removeprefix(job.name)
        yield Fault(
            "metadata.name",
            f"has {len(job.name)} characters and may have at most "
            f"{MAX_NAME_LENGTH - len(suffix)}, so that the host name <name>{suffix} "
            f"fits in {MAX_NAME_LENGTH}",
        )


def rule_faults(job: Job) -> Iterator[Fault]:
    """Finds misspelt names in the job's own failure policy. A default one is for any kind."""
    rules = job.recovery.handling.rules if labels.FAILURE_POLICY in job.metadata.annotations else ()
    if not rules:
        return
    path = f"metadata.annotations[{labels.FAILURE_POLICY}]"
    names = [*(r.name for r in job.kind.role_rules), *(r.group for r in job.roles.values())]
    roles = {name.lower(): name for name in names}
    containers = {
        container.get("name", "")
        for role in job.roles.values()
        for key in ("containers", "initContainers")
        for container in role.template.get("spec", {}).get(key, ())
    }
    for index, rule in enumerate(rules):
        for name in (name for name in rule.on_roles if name.lower() not in roles):
            hint = did_you_mean(name, roles.values())
            yield Fault(path, f"rules[{index}].onRoles: {job.kind.name} has no {name}{hint}")
        name = rule.on_exit_codes.container_name if rule.on_exit_codes else ""
        if name and name not in containers:
            hint = did_you_mean(name, containers)
            yield Fault(path, f"rules[{index}].onExitCodes: no container is named {name}{hint}")
