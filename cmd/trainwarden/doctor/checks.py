"""`trainwarden doctor`: each check, and the fix for each that fails."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import click
import msgspec
from msgspec import field

from controller.api.cluster import Namespace
from controller.api.job import Kind
from controller.api.objects import Metadata, Slim
from controller.api.recovery import offered
from controller.api.schema import Fault
from controller.cluster import permissions
from controller.cluster.other_operators import find_other_operators
from controller.cluster.survey import installed_kinds
from controller.kinds import KINDS, enabled_kinds
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES, RUNTIMES, TRAIN_JOBS
from controller.kube import access
from controller.kube.discovery import served_resources, served_workloads
from controller.kube.errors import ApiError
from controller.kube.resources import NAMESPACES, VALIDATING_WEBHOOKS, Resource
from controller.settings import JobSettings, Settings
from trainwarden.doctor import user
from trainwarden.doctor.answers import FAILED, OK, WARNING, Answers
from trainwarden.doctor.trainjob import check_trainjob
from trainwarden.doctor.unready import why_unready
from trainwarden.exits import Exit
from trainwarden.installs import Installed, find_installs, leader_of
from trainwarden.session import Session
from trainwarden.terminal import echo_json, paragraph, safe, styled

_COLOURS = {OK: "green", WARNING: "yellow", FAILED: "red"}
_INDENT = 22
_APPLY_RBAC = "run `trainwarden install`, or apply the roles and bindings of this release"
_MUTATING_WEBHOOKS = msgspec.structs.replace(
    VALIDATING_WEBHOOKS, plural="mutatingwebhookconfigurations", kind="MutatingWebhookConfiguration"
)
_ENDPOINT_SLICES = Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice")
_GUARDED = (*(kind.resource for kind in KINDS), TRAIN_JOBS, RUNTIMES, CLUSTER_RUNTIMES)
_GROUPS = {"*", *(resource.group for resource in _GUARDED)}
_JOBS = {"*", "*/*", *(resource.plural for resource in _GUARDED)}


class Result(msgspec.Struct, frozen=True):
    check: str
    status: str
    finding: str
    fix: str = ""


def examine(session: Session, local: Settings | None, *, as_json: bool) -> None:
    """`local` is for a controller that is to run with the user's own credentials."""
    installs: list[Installed] = []
    results = _run("crds", _crds(session))
    of_installs = _run("controller", _controllers(session, installs))
    if not installs and local is None and user.is_ordinary(session):
        results += _run("permissions", user.check_rights(session))
        results += _run("controller", user.check_controller(session))
    else:
        local = local or Settings(namespace=session.given_namespace)
        results += of_installs + _of_controllers(session, installs, local)

    if as_json:
        echo_json({"checks": results})
    for result in () if as_json else results:
        status = styled(f"{result.status:<8}", _COLOURS[result.status])
        lines = paragraph(result.finding, _INDENT)
        # A fix is often a command, which a line break would spoil.
        lines += [f"{'':<{_INDENT}}Fix: {safe(result.fix)}"] if result.fix else []
        click.echo(f"{status} {result.check:<12} " + "\n".join(lines).lstrip())
    if any(result.status == FAILED for result in results):
        sys.exit(Exit.BAD_NEWS)


def _of_controllers(session: Session, installs: list[Installed], local: Settings) -> list[Result]:
    results: list[Result] = []
    examined: Sequence[Installed | None] = installs or (None,)
    with_trainjob = False
    for install in examined:
        settings = install.settings if install else local
        kinds = enabled_kinds(settings.schemes, settings.jobs, trainjob=settings.trainjob)
        with_trainjob |= any(kind.resource == TRAIN_JOBS for kind in kinds)
        results += _run("permissions", _permissions(session, install, settings, kinds))
        results += _run("gang", _gang(session, kinds[0]))
        if install:
            results += _run("leader", _leader(session, install))
    results += _run("trainjob", check_trainjob(session, is_served=with_trainjob))
    results += _run("rivals", _other_operators(session, trainjob=with_trainjob))
    results += _run("defaults", _defaults(session))
    return results + _run("webhooks", _webhooks(session))


def _run(check: str, answers: Answers) -> list[Result]:
    try:
        return [Result(check, *answer) for answer in answers]
    except ApiError as error:
        if error.code != 403:
            raise
        return [Result(check, WARNING, f"not checked: {error.message}", "ask an administrator")]


def _crds(session: Session) -> Answers:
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


def _controllers(session: Session, installs: list[Installed]) -> Answers:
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
    try:
        cause, fix = why_unready(session, install)
    except ApiError as error:
        if error.code != 403:
            raise
        return finding, f"ask someone who may list pods in {install.namespace} to run doctor"
    return f"{finding}: {cause}", fix


def _defaults(session: Session) -> Answers:
    only = f"metadata.name={session.given_namespace}" if session.given_namespace else ""
    for each in session.each(NAMESPACES, Namespace, None, fieldSelector=only):
        faults: list[Fault] = []
        offered({}, each.metadata.annotations, faults)
        for fault in faults:
            name = each.metadata.name
            fix = f"correct it, or: kubectl annotate namespace {name} {fault.path}-"
            yield WARNING, f"Namespace {name} has a default that is ignored: {fault}", fix


def _permissions(
    session: Session, install: Installed | None, settings: Settings, enabled: Sequence[Kind]
) -> Answers:
    client = session.client
    needed = permissions.required(installed_kinds(client, enabled), settings.namespace)
    needed += permissions.of_settings(settings.jobs, served_workloads(client), settings.namespace)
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


def _gang(session: Session, kind: Kind) -> Answers:
    groups, scheduler = kind.pod_group_resource, kind.settings.gang_scheduler
    if groups is None:
        yield OK, "gang scheduling is off"
    elif (groups.version, groups.plural) in served_resources(session.client, groups.group):
        yield OK, f"{groups} is installed for {scheduler}"
    else:
        fix = f"install {scheduler}, or remove --gang-scheduler-name"
        yield FAILED, f"{groups} is not installed, so every job is blocked", fix


def _leader(session: Session, install: Installed) -> Answers:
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


def _other_operators(session: Session, *, trainjob: bool) -> Answers:
    signs = list(
        find_other_operators(session.client, datetime.now(UTC), trainjob=trainjob, strict=True)
    )
    for sign in signs:
        fix = "delete that operator's Deployment, and never its CRDs"
        yield FAILED, f"{sign} shows another operator, which will fight over jobs", fix
    if not signs:
        yield OK, "no operator of Kubeflow's is running"


def _webhooks(session: Session) -> Answers:
    unserved = list(find_unserved(session))
    for each in unserved:
        effect = "refuses every job" if each.refuses_jobs else "checks nothing"
        yield (
            FAILED if each.refuses_jobs else WARNING,
            f"{each.name} {effect}: nothing serves {each.service}",
            f"if it is a leftover: kubectl delete {each.kind.lower()} {each.name}",
        )
    if not unserved:
        yield OK, "no webhook for jobs is left unserved"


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


class _Configuration(Slim, frozen=True):
    metadata: Metadata
    webhooks: tuple[_Webhook, ...] = ()


class _Endpoint(Slim, frozen=True):
    conditions: dict[str, bool] = field(default_factory=dict)


class _Slice(Slim, frozen=True):
    metadata: Metadata
    endpoints: tuple[_Endpoint, ...] | None = None


@dataclass(frozen=True)
class Unserved:
    kind: str
    name: str
    service: str
    refuses_jobs: bool


def find_unserved(session: Session) -> Iterator[Unserved]:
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
                refuses, name = max(dead)
                yield Unserved(resource.kind, configuration.metadata.name, name, refuses)


def _is_served(session: Session, service: Metadata) -> bool:
    selector = f"kubernetes.io/service-name={service.name}"
    slices = session.each(_ENDPOINT_SLICES, _Slice, service.namespace, labelSelector=selector)
    return any(e.conditions.get("ready", True) for each in slices for e in each.endpoints or ())
