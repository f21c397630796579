"""Finds the settings of a kubeflow.org job that cannot do what their author meant.

These apply to every kind, and only to a job without faults. A kind adds its own.
"""

from collections.abc import Iterator

from controller.agent.spec_warnings import of_agent
from controller.api import commands, labels
from controller.api.failure_policy import Action
from controller.api.job import Job
from controller.api.pod import ISTIO_PROXY
from controller.api.recovery import AUTO, WITH_AGENT, parse_setting
from controller.api.roles import RestartPolicy, Role, RoleType
from controller.api.schema import Json, SpecWarning, did_you_mean
from controller.kinds import pod_groups
from controller.kinds.parse import is_in_wrong_case

_INJECT = "sidecar.istio.io/inject"
_OPT_OUT = f'give the template the label {_INJECT}: "false"'


def of_any_kind(job: Job) -> Iterator[SpecWarning]:
    for role in job.roles.values():
        yield from _role_name(job, role)
        yield from _template_restart_policy(role)
        yield from misplaced_annotations(role)
        yield from unchecked_pipe(job, role)
    yield from _unused_backoff_limit(job)
    yield from pod_groups.warnings(job)
    yield from of_istio(job)
    yield from of_agent(job)
    yield from of_recovery(job)


def of_recovery(job: Job) -> Iterator[SpecWarning]:
    """Warns of the job's own annotations that another setting takes the effect from."""
    handling, annotations = job.recovery.handling, job.metadata.annotations
    keys = (labels.RECOVERY, labels.SAVE_SIGNAL, *WITH_AGENT)
    own = {key: parse_setting(key, annotations[key]) for key in keys if key in annotations}
    by_default = labels.AGENT not in annotations
    no_agent = f'{"a default sets" if by_default else "the job has"} {labels.AGENT}: "false"'
    for key in (key for key, value in own.items() if value):
        path = f"metadata.annotations[{key}]"
        if key == labels.SAVE_SIGNAL and not handling.saves_before_stop:
            yield SpecWarning(path, f"has no effect, because {labels.SAVE_BEFORE_STOP} is off")
        elif handling.agent or (key == labels.HANG_TIMEOUT and own[key] != AUTO):
            continue
        elif key != labels.RECOVERY:
            yield SpecWarning(path, f"has no effect without the agent, and {no_agent}")
        elif by_default:
            lost = "neither saves, resumes nor ends a hang without the agent"
            yield SpecWarning(path, f'{lost}, and {no_agent}; set that to "true" on the job')


def never_ending(role: Role) -> Iterator[SpecWarning]:
    """For a role whose success the job waits for."""
    if role.restart_policy is RestartPolicy.ALWAYS:
        problem = "is Always, which restarts it after an exit 0 too, so the job cannot succeed"
        yield SpecWarning(f"{role.path}.restartPolicy", f"{problem}; use OnFailure")


def _role_name(job: Job, role: Role) -> Iterator[SpecWarning]:
    if is_in_wrong_case(role):
        problem = f"should be written {role.name}"
        yield SpecWarning(role.path, f"{problem}: Kueue and other programs read only that spelling")
    elif role.rule not in job.kind.role_rules:
        hint = did_you_mean(role.name, (rule.name for rule in job.kind.role_rules))
        uncharged = ", so Kueue does not count its pods" if job.queue else ""
        if hint or uncharged:
            problem = f"is not a standard replica type of {job.kind.name}{uncharged}{hint}"
            yield SpecWarning(role.path, problem)


def _template_restart_policy(role: Role) -> Iterator[SpecWarning]:
    given = role.template["spec"].get("restartPolicy")
    # Under ExitCode the pods do get Never.
    effective = "Never" if role.restart_policy is RestartPolicy.EXIT_CODE else role.restart_policy
    if given and given != effective:
        problem = f"is overridden by {role.path}.restartPolicy, which is {role.restart_policy}"
        path = f"{role.path}.template.spec.restartPolicy"
        yield SpecWarning(path, f"{problem}; set it there", "SetPodTemplateRestartPolicy")


def misplaced_annotations(role: Role) -> Iterator[SpecWarning]:
    for key in role.template["metadata"].get("annotations", ()):
        if key.startswith(labels.OUR_PREFIX):
            path = f"{role.path}.template.metadata.annotations[{key}]"
            yield SpecWarning(
                path, "has no effect on a pod template; move it to the job's metadata"
            )


def unchecked_pipe(job: Job, role: Role, path: str = "") -> Iterator[SpecWarning]:
    """`path` is where the command was written, if that is not in the role's template."""
    main = commands.main_container(job, role)
    has_result = role.replicas and role.rule.type is not RoleType.MPI_WORKER
    if has_result and commands.has_unchecked_pipe(main):
        position = role.template["spec"]["containers"].index(main)
        path = path or f"{role.path}.template.spec.containers[{position}]"
        yield SpecWarning(
            f"{path}.args" if main.get("args") else f"{path}.command",
            "has a pipe that turns a crash into exit 0, so that only its log can show one; run it "
            "with bash, and begin it with `set -o pipefail;`",
            "UncheckedPipe",
        )


def _unused_backoff_limit(job: Job) -> Iterator[SpecWarning]:
    # A limit of 0 asks for no retry, and gets none.
    if not job.policy.own.get("backoffLimit"):
        return
    handling = job.recovery.handling
    counted = handling.retries_by_cause or any(r.action is Action.COUNT for r in handling.rules)
    if counted or any(_may_retry(role) for role in job.roles.values() if role.replicas):
        return
    place = "spec.runPolicy" if "backoffLimit" in job.spec["runPolicy"] else "spec"
    yield SpecWarning(
        f"{place}.backoffLimit",
        "has no effect, because every role's restartPolicy is Never and so no failure is retried; "
        "set restartPolicy: OnFailure on the roles to retry",
    )


def _may_retry(role: Role) -> bool:
    """A launcher's Job retries under any policy, and a container may have a policy of its own."""
    containers = role.template["spec"]["containers"]
    return (
        role.restart_policy is not RestartPolicy.NEVER
        or role.rule.type is RoleType.LAUNCHER
        or any(each.get("restartPolicyRules") for each in containers)
        or any(each.get("restartPolicy") in ("Always", "OnFailure") for each in containers)
    )


def of_istio(job: Job) -> Iterator[SpecWarning]:
    """Warns of Istio's proxy, and of an opt-out that Istio does not see."""
    roles = [role for role in job.roles.values() if role.replicas]
    lacking = [role.name for role in roles if not _chooses_injection(role)]
    place = "labels" if job.metadata.labels.get(_INJECT) else "annotations"
    if (place == "labels" or _INJECT in job.metadata.annotations) and lacking:
        yield SpecWarning(
            f"metadata.{place}[{_INJECT}]",
            "has no effect on a job, since Istio reads it from pods; put it on the pod template "
            f"of {', '.join(lacking)}, in template.metadata.labels",
        )
    for role in roles:
        if harm := _harm_of_proxy(job, role, role.template["spec"]):
            path = f"{role.path}.template.spec.containers"
            yield SpecWarning(path, f"has {ISTIO_PROXY}, which {harm}; remove it, and {_OPT_OUT}")


def injected_proxy(job: Job, role: Role, admitted: Json) -> Iterator[SpecWarning]:
    """`admitted` is the spec of one of the role's pods, as the cluster's webhooks left it."""
    if not _has_proxy(role.template["spec"]) and (harm := _harm_of_proxy(job, role, admitted)):
        problem = f"gets {ISTIO_PROXY} in this namespace, which {harm}; {_OPT_OUT}"
        yield SpecWarning(f"{role.path}.template", problem)


def _chooses_injection(role: Role) -> bool:
    metadata = role.template["metadata"]
    return any(_INJECT in metadata.get(key, ()) for key in ("labels", "annotations"))


def _has_proxy(pod_spec: Json) -> bool:
    """A native sidecar does no harm: it starts before our init container, and ends with the pod."""
    return any(container["name"] == ISTIO_PROXY for container in pod_spec["containers"])


def _harm_of_proxy(job: Job, role: Role, pod_spec: Json) -> str:
    if not _has_proxy(pod_spec):
        return ""
    harms = []
    if job.kind.master_wait(job) and job.kind.added_containers(role):
        harms.append("can block the wait for the master")
    if role.rule.type is not RoleType.MPI_WORKER and job.recovery.sidecar_grace is None:
        harms.append(f"outlives training unless {labels.SIDECAR_GRACE} is set")
    return " and ".join(harms)
