"""The checks for someone who only submits jobs, and cannot look at the controller."""

from datetime import UTC, datetime

from controller.api.text import name_some
from controller.api.times import after
from controller.cluster.permissions import list_missing
from controller.kube import access
from controller.kube.access import Permission
from controller.kube.resources import CONFIG_MAPS, EVENTS, PODS, Resource
from trainwarden.doctor.checks import FAILED, OK, WARNING, Answers
from trainwarden.session import Session
from trainwarden.terminal import age

_FIX = "ask an administrator to bind you to the `edit` role in that namespace"
_FIRST_PASS_SECONDS = 10


def is_ordinary(session: Session) -> bool:
    """Only a controller, or someone who could run one, may write a job's status."""
    statuses = [_may("update", session, kind.resource, "status") for kind in session.kinds]
    return bool(statuses) and access.missing_permissions(session.client, statuses) == statuses


def check_rights(session: Session) -> Answers:
    def lacks(resource: Resource, *verbs: str, subresource: str = "") -> list[Permission]:
        wanted = (_may(verb, session, resource, subresource) for verb in verbs)
        return access.missing_permissions(session.client, wanted)

    who, where = access.identity(session.client), f"in namespace {session.namespace}"
    kinds = [k for k in session.kinds if not lacks(k.resource, "create", "get", "list", "watch")]
    if not kinds:
        yield FAILED, f"{who} may not submit and read any kind of job {where}", f"{_FIX}, or use -n"
        return
    yield OK, f"{who} may submit {', '.join(kind.name for kind in kinds)} {where}"
    for missing, effect in (
        (lacks(PODS, "list", "watch"), "no command can see replicas or GPUs"),
        (lacks(PODS, "get", subresource="log"), "logs and stacks will not work"),
        (lacks(EVENTS, "list") + lacks(CONFIG_MAPS, "list"), "explain will show less"),
        (lacks(kinds[0].resource, "patch"), "suspend, resume, restart and cancel will not work"),
        (lacks(PODS, "create", subresource="exec"), "exec will not work"),
    ):
        if missing:
            yield WARNING, f"{effect}: you lack {list_missing(missing)}", _FIX
    if session.workloads and (missing := lacks(session.workloads, "list", "patch")):
        effect = "suspend and resume will not work on jobs in Kueue"
        yield WARNING, f"{effect}: you lack {list_missing(missing)}", "ask an administrator"


def check_controller(session: Session) -> Answers:
    """An ordinary user cannot see the controller, so we judge it by the status of their jobs."""
    now, jobs = datetime.now(UTC), session.all_jobs(session.namespace)
    ours = [job for job in jobs if not (job.policy.runs_elsewhere or job.policy.taken_by)]
    created = {job.name: job.metadata.creation_timestamp or now for job in ours}
    unseen = [job.name for job in ours if not job.status.conditions]
    if late := [name for name in unseen if now > after(created[name], _FIRST_PASS_SECONDS)]:
        yield FAILED, f"no controller has looked at {name_some(late)}", "tell an administrator"
    elif seen := [at for name, at in created.items() if name not in unseen]:
        yield OK, f"a controller has looked at the latest job, submitted {age(max(seen), now)} ago"
    else:
        finding = f"not checked: namespace {session.namespace} has no job that would show one"
        yield WARNING, finding, "submit a job, and run doctor again"


def _may(verb: str, session: Session, resource: Resource, subresource: str = "") -> Permission:
    return Permission(verb, resource.group, resource.plural, subresource, session.namespace)
