"""The checks of a cluster and its controllers, and the fix for each that fails."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

import msgspec
from msgspec import field

from controller.api.cluster import Namespace
from controller.api.job import Kind
from controller.api.job_record import JOB_RECORDS
from controller.api.objects import Child, Metadata, ReferencedObject, Slim
from controller.api.recovery import offered
from controller.api.schema import Fault
from controller.api.text import count, name_some
from controller.api.times import after
from controller.cluster import permissions
from controller.cluster.other_operators import find_other_operators
from controller.cluster.permissions import list_missing
from controller.cluster.survey import installed_kinds
from controller.kinds import KINDS, enabled_kinds
from controller.kinds.trainjob.checks import runtime_faults
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES, GROUP, RUNTIMES, TRAIN_JOBS
from controller.kinds.trainjob.runtime import read_runtime
from controller.kube import access
from controller.kube.access import Permission
from controller.kube.resources import (
    CONFIG_MAPS,
    EVENTS,
    JOB_SETS,
    NAMESPACES,
    PODS,
    VALIDATING_WEBHOOKS,
    Resource,
)
from controller.settings import JobSettings, Settings
from trainwarden.installs import Installed, find_installs, leader_of, why_unready
from trainwarden.session import Session, suppress_forbidden
from trainwarden.terminal import age

OK, WARNING, FAILED = "ok", "warning", "failed"

# A status, a finding, and perhaps a fix.
Answers = Iterator[tuple[str, str] | tuple[str, str, str]]

# Releases of Trainer before 2.3 put it on runtimes, and only Trainer removes it.
_FINALIZER = f"{GROUP}/resource-in-use"
_APPLY_RBAC = "run `trainwarden install`, or apply the roles and bindings of this release"
_MUTATING_WEBHOOKS = msgspec.structs.replace(
    VALIDATING_WEBHOOKS, plural="mutatingwebhookconfigurations", kind="MutatingWebhookConfiguration"
)
_ENDPOINT_SLICES = Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice")
_GUARDED = (*(kind.resource for kind in KINDS), TRAIN_JOBS, RUNTIMES, CLUSTER_RUNTIMES)
_GROUPS = {"*", *(resource.group for resource in _GUARDED)}
_JOBS = {"*", "*/*", *(resource.plural for resource in _GUARDED)}
_FIX = "ask an administrator to bind you to the `edit` role in that namespace"
_FIRST_PASS_SECONDS = 10


def crds(session: Session) -> Answers:
    served = [kind.name for kind in session.kinds]
    absent = sorted({kind.name for kind in enabled_kinds((), JobSettings())} - set(served))
    if not served:
        yield FAILED, "none is installed", "trainwarden manifests --crds | kubectl apply -f -"
    elif absent and served != [TRAIN_JOBS.kind]:
        schemes = " ".join(f"--enable-scheme={name.lower()}" for name in absent)
        fix = f"if you need them: trainwarden manifests --crds {schemes} | kubectl apply -f -"
        yield WARNING, f"missing for {', '.join(absent)}", fix
    else:
        yield OK, ", ".join(served)


def controllers(session: Session, installs: list[Installed]) -> Answers:
    """Also fills `installs`."""
    installs += find_installs(session, session.given_namespace)
    if not installs:
        fix = "keep `trainwarden run` going, or run `trainwarden install`"
        yield WARNING, "no Deployment of trainwarden, so no leader to check", fix
    for each in installs:
        name = f"Deployment {each.namespace}/{each.name}"
        if each.ready_replicas:
            yield OK, f"{name} has {each.ready_replicas} ready"
        else:
            yield FAILED, *_unready(session, each, f"{name} has no ready replica")


def _unready(session: Session, install: Installed, finding: str) -> tuple[str, str]:
    with suppress_forbidden():
        cause, fix = why_unready(session, install)
        return f"{finding}: {cause}", fix
    return finding, f"ask someone who may list pods in {install.namespace} to run doctor"


def defaults(session: Session) -> Answers:
    only = f"metadata.name={session.given_namespace}" if session.given_namespace else ""
    for each in session.each(NAMESPACES, Namespace, None, fieldSelector=only):
        faults: list[Fault] = []
        offered({}, each.metadata.annotations, faults)
        for fault in faults:
            name = each.metadata.name
            fix = f"correct it, or: kubectl annotate namespace {name} {fault.path}-"
            yield WARNING, f"Namespace {name} has a default that is ignored: {fault}", fix


def rights(
    session: Session, install: Installed | None, settings: Settings, enabled: Sequence[Kind]
) -> Answers:
    client = session.client
    needed = permissions.required(installed_kinds(client, enabled), settings.namespace)
    needed += permissions.of_settings(settings.jobs, session.workloads, settings.namespace)
    needed += permissions.of_history(settings.history, settings.namespace)
    if groups := enabled[0].pod_group_resource:
        needed += permissions.of_gangs(groups, settings.namespace)
    if install and (lease := settings.lease(install.namespace)):
        needed += permissions.of_lease(lease[0])
    account = (install.namespace, install.account) if install else None
    who = f"ServiceAccount {'/'.join(account)}" if account else access.identity(client)
    if missing := access.missing_permissions(client, needed, account):
        yield FAILED, f"{who} lacks {permissions.list_missing(missing)}", _APPLY_RBAC
    else:
        yield OK, f"{who} has all that the controller needs"
    of_namespaces = permissions.to_watch([NAMESPACES], None)
    if settings.namespace and access.missing_permissions(client, of_namespaces, account):
        finding = f"{who} may not list and watch Namespaces, so their defaults do not apply"
        yield WARNING, finding, _APPLY_RBAC


def history(session: Session, settings: Settings) -> Answers:
    if not settings.history.enabled:
        yield OK, "history is off"
    elif session.serves(JOB_RECORDS):
        yield OK, f"{JOB_RECORDS} is installed"
    else:
        finding = (
            f"{JOB_RECORDS} is not installed, so no history is kept, and each TTL waits an hour"
        )
        # Not `manifests --crds`, whose output would also replace Kubeflow's CRDs.
        fix = "run `trainwarden install`, or: kubectl apply -f deploy/chart/crds/jobrecords.yaml"
        yield WARNING, finding, fix


def gang(session: Session, kind: Kind) -> Answers:
    groups, scheduler = kind.pod_group_resource, kind.settings.gang_scheduler
    if groups is None:
        yield OK, "gang scheduling is off"
    elif session.serves(groups):
        yield OK, f"{groups} is installed for {scheduler}"
    else:
        fix = f"install {scheduler}, or remove --gang-scheduler-name"
        yield FAILED, f"{groups} is not installed, so every job is blocked", fix


def leader(session: Session, install: Installed) -> Answers:
    lease = install.settings.lease(install.namespace)
    if lease is None:
        yield WARNING, "there is no election, so a rollout runs two at once", "add --leader-elect"
        return
    name = f"Lease {'/'.join(lease)}"
    if holder := leader_of(session, install):
        yield OK, f"{name} is held by {holder}"
    else:
        fix = f"read: kubectl logs -n {install.namespace} deployment/{install.name}"
        yield FAILED, f"nobody holds {name}, so no job is worked on", fix


def other_operators(session: Session, *, trainjob: bool) -> Answers:
    signs = list(find_other_operators(session.client, trainjob=trainjob, strict=True))
    for sign in signs:
        fix = "delete that operator's Deployment, and never its CRDs"
        yield FAILED, f"{sign} shows another operator, which will fight over jobs", fix
    if not signs:
        yield OK, "no operator of Kubeflow's is running"


def trainjob(session: Session, *, is_served: bool) -> Answers:
    """`is_served` says whether a controller of ours is meant to run TrainJobs."""
    absent = [r for r in (TRAIN_JOBS, RUNTIMES, CLUSTER_RUNTIMES) if not session.serves(r)]
    if TRAIN_JOBS not in absent and session.workloads and not session.serves(JOB_SETS):
        finding = "Kueue exits within minutes where TrainJob's CRD is installed and JobSet's is not"
        fix = f"apply the CRD {JOB_SETS} from a JobSet release; its controller is not needed"
        yield FAILED, finding, fix
    if not is_served:
        if TRAIN_JOBS not in absent:
            yield from _someone_else(session)
    elif absent:
        fix = "trainwarden manifests --crds --enable-scheme=trainjob | kubectl apply -f -"
        yield FAILED, f"no CRD is installed for {', '.join(r.kind for r in absent)}", fix
    else:
        yield from _runtimes(session)
        yield from _jobsets(session)


def _someone_else(session: Session) -> Answers:
    with_trainer = set(find_other_operators(session.client, trainjob=True, strict=True))
    if with_trainer.difference(find_other_operators(session.client, strict=True)):
        yield OK, "left to Kubeflow Trainer, which is running"
    else:
        fix = "give --trainjob to the controller or, if it is not in the cluster, to doctor"
        yield WARNING, "its CRD is installed, but nothing is seen to run TrainJobs", fix


def _runtimes(session: Session) -> Answers:
    found = [
        (resource, each)
        for resource in (CLUSTER_RUNTIMES, RUNTIMES)
        for each in session.each(resource, ReferencedObject, session.given_namespace)
    ]
    problems = list(_problems(found))
    yield from problems
    if not found:
        fix = "trainwarden manifests --runtimes | kubectl apply -f -"
        yield WARNING, "there is no runtime", fix
    elif not problems:
        names = [each.name for _, each in found]
        yield OK, f"{count(len(names), 'runtime')}: {name_some(names, 6)}"


def _problems(found: list[tuple[Resource, ReferencedObject]]) -> Iterator[tuple[str, str, str]]:
    for resource, each in found:
        where = f" -n {each.metadata.namespace}" * resource.namespaced
        what = f"{resource.kind.lower()} {each.name}{where}"
        if faults := runtime_faults(read_runtime(resource, each.name, bytes(each.spec))):
            fix = f"kubectl get {what} -o yaml | trainwarden validate -"
            yield WARNING, f"every job of this runtime would fail: {faults[0]}", fix
        if _FINALIZER in each.metadata.finalizers:
            finding = f"{what} cannot be deleted: it has Trainer's finalizer {_FINALIZER}"
            yield WARNING, finding, f"remove it with: kubectl edit {what}"


def _jobsets(session: Session) -> Answers:
    if not session.serves(JOB_SETS):
        return
    jobsets = session.each(JOB_SETS, Child, session.given_namespace)
    names = [f"{j.metadata.namespace}/{j.name}" for j in jobsets if j.owner.kind == TRAIN_JOBS.kind]
    if names:
        fix = "delete them once they have ended, or submit them again"
        yield WARNING, f"TrainJobs that own a JobSet are left alone: {name_some(names)}", fix


class _Rule(Slim, frozen=True):
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()


class _ClientConfig(Slim, frozen=True):
    service: Metadata | None = None


class _Webhook(Slim, frozen=True):
    client_config: _ClientConfig
    failure_policy: str = "Fail"
    rules: tuple[_Rule, ...] = ()

    @property
    def sees_jobs(self) -> bool:
        return any(_GROUPS & {*r.api_groups} and _JOBS & {*r.resources} for r in self.rules)


class _Configuration(Child, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()


class _Endpoint(Slim, frozen=True):
    conditions: dict[str, bool] = field(default_factory=dict)


class _Slice(Child, frozen=True):
    endpoints: tuple[_Endpoint, ...] | None = None


def webhooks(session: Session) -> Answers:
    yield from list(_unserved(session)) or [(OK, "no webhook for jobs is left unserved")]


def _unserved(session: Session) -> Answers:
    """Admission webhooks for jobs that nothing serves, such as the one Kubeflow leaves behind."""
    for resource in (VALIDATING_WEBHOOKS, _MUTATING_WEBHOOKS):
        for configuration in session.each(resource, _Configuration, None):
            dead = [
                (hook.failure_policy == "Fail", f"{service.namespace}/{service.name}")
                for hook in configuration.webhooks
                if hook.sees_jobs and (service := hook.client_config.service)
                if not _is_served(session, service)
            ]
            if dead:
                (refuses, target), name = max(dead), configuration.name
                effect = "refuses every job" if refuses else "checks nothing"
                finding = f"{name} {effect}: nothing serves {target}"
                fix = f"if it is a leftover: kubectl delete {resource.kind.lower()} {name}"
                yield FAILED if refuses else WARNING, finding, fix


def _is_served(session: Session, service: Metadata) -> bool:
    selector = f"kubernetes.io/service-name={service.name}"
    slices = session.each(_ENDPOINT_SLICES, _Slice, service.namespace, labelSelector=selector)
    return any(e.conditions.get("ready", True) for each in slices for e in each.endpoints or ())


def _lacks(
    session: Session, resource: Resource, *verbs: str, subresource: str = ""
) -> list[Permission]:
    target = resource.group, resource.plural, subresource, session.namespace
    return access.missing_permissions(session.client, (Permission(v, *target) for v in verbs))


def is_ordinary(session: Session) -> bool:
    """Only a controller, or someone who could run one, may write a job's status."""
    lacking = (_lacks(session, k.resource, "update", subresource="status") for k in session.kinds)
    return bool(session.kinds) and all(lacking)


def check_rights(session: Session) -> Answers:
    lacks = partial(_lacks, session)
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
        (lacks(JOB_RECORDS, "list"), "no command can see deleted jobs"),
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
