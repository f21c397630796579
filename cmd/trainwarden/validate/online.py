"""What only the cluster can tell of a job: dry runs, the objects that it needs, and its quotas."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from controller.api.cause import Block
from controller.api.cluster import LimitRange, Quota
from controller.api.job import Job
from controller.api.roles import Role, stages
from controller.api.schema import DNS_SUBDOMAIN, Fault, Json, show
from controller.diagnosis.refusals import Severity, classify, lacks_dry_run
from controller.kinds.warnings import injected_proxy
from controller.kube.discovery import is_openshift, served_resources
from controller.kube.errors import ApiError
from controller.kube.resources import (
    CLAIMS,
    CONFIG_MAPS,
    LIMIT_RANGES,
    PODS,
    QUOTAS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    Resource,
)
from controller.lifecycle.children.pods import build_pod, sample_pod
from controller.quota import usage
from controller.quota.allocation import Demand, age_of, allocate, describe_hopeless
from trainwarden.session import Session
from trainwarden.validate.offline import to_json
from trainwarden.validate.references import CLAIM_TEMPLATE, RESOURCE_CLAIM, Reference, needed_by

_DEVICE_GROUP = "resource.k8s.io"
_DEVICE_KINDS = {"resourceclaims": RESOURCE_CLAIM, "resourceclaimtemplates": CLAIM_TEMPLATE}
# So that a Secret's values never leave the cluster.
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_UNKNOWN_FIELD = re.compile(r'unknown field "([^"]+)"')
_NO_ACCOUNT = "error looking up service account"


class Dependencies:
    """Asks the cluster, once each, for the Secrets, ConfigMaps and claims that jobs' pods need.

    Its methods raise KubeError if the server does not answer.
    """

    def __init__(self, session: Session, provided: Collection[Reference]) -> None:
        self._session = session
        # What the input creates, or the controller will for its jobs.
        self.provided = provided
        self._problems: dict[Reference, str | None] = {}

    def missing(self, job: Job) -> Iterator[Fault]:
        """One for each object, at a place that names it."""
        roles = (role for role in job.roles.values() if role.replicas)
        places: dict[Reference, str] = {}
        for path, wanted in (each for role in roles for each in needed_by(job, role)):
            places.setdefault(wanted, path)
        for wanted in (each for each in places if each not in self.provided):
            if wanted not in self._problems:
                self._problems[wanted] = self._problem(wanted)
            if problem := self._problems[wanted]:
                yield Fault(places[wanted], problem)

    def _problem(self, wanted: Reference) -> str | None:
        what = f"{wanted.kind} {show(wanted.name)}"
        core = {each.kind: each for each in (SECRETS, CONFIG_MAPS, CLAIMS)}
        resource = core.get(wanted.kind) or self._device_resources.get(wanted.kind)
        if resource is None:
            return f"names {what}, but the cluster does not serve {_DEVICE_GROUP}"
        if not DNS_SUBDOMAIN.fullmatch(wanted.name):
            return f"names {what}, but no {wanted.kind} can have that name"
        try:
            path = resource.path(wanted.namespace, wanted.name)
            self._session.client.request("GET", path, accept=_METADATA_ONLY)
        except ApiError as error:
            if error.is_not_found:
                return f"{what} is not in namespace {wanted.namespace}; create it, or fix the name"
            if error.is_status and error.code == 403:
                return f"could not be checked: {error.message}"
            raise
        return None

    @cached_property
    def on_openshift(self) -> bool:
        return is_openshift(self._session.client)

    @cached_property
    def _device_resources(self) -> dict[str, Resource]:
        """By kind, in any version that is served."""
        return {
            _DEVICE_KINDS[plural]: Resource(_DEVICE_GROUP, version, plural, _DEVICE_KINDS[plural])
            for version, plural in served_resources(self._session.client, _DEVICE_GROUP)
            if plural in _DEVICE_KINDS
        }


@dataclass
class Answers:
    faults: list[Fault] = field(default_factory=list)
    # What would block the job for now, or could not be asked.
    doubts: list[Fault] = field(default_factory=list)


def ask_server(session: Session, job: Job, document: Json, dependencies: Dependencies) -> Answers:
    """For a job that lacks at most its runtime. Raises KubeError if the server does not answer."""
    answers = Answers()
    if job.kind.resource not in (kind.resource for kind in session.kinds):
        what = f"{job.kind.name} {job.kind.resource.api_version}"
        return Answers([Fault("kind", f"the cluster has no CRD for {what}")])
    # As `kubectl apply` would take a job that was read back from a cluster.
    metadata = {k: v for k, v in document["metadata"].items() if k != "resourceVersion"}
    reply = _dry_run(session, job, job.kind.resource, {**document, "metadata": metadata})
    if isinstance(reply, ApiError) and reply.reason != "AlreadyExists":
        is_to_come = Reference("Namespace", "", job.namespace) in dependencies.provided
        if is_to_come and reply.details.kind == "namespaces":
            problem = f"could not be checked until namespace {job.namespace} is created"
            return Answers(doubts=[Fault("metadata.namespace", problem)])
        if not _awaits_runtime(job, reply, dependencies.provided):
            return Answers(_located(reply, ""))
    if job.lacks_reference:
        return answers
    if dependencies.on_openshift:
        job = replace(job, kind=type(job.kind)(replace(job.kind.settings, on_openshift=True)))
    admitted = {}
    for role in (role for role in job.roles.values() if role.replicas):
        reply = _dry_run_pod(session, job, role, dependencies.provided)
        if not isinstance(reply, ApiError):
            admitted[role.name] = reply
            answers.doubts += injected_proxy(job, role, reply["spec"])
        elif not lacks_dry_run(reply):
            _add_refusal(answers, reply, f"{role.path}.template")
    answers.doubts += dependencies.missing(job)
    answers.doubts += too_small(session, job, admitted)
    return answers


def _awaits_runtime(job: Job, error: ApiError, provided: Collection[Reference]) -> bool:
    """Kueue's webhook refuses a job whose runtime is in the input, but not yet in the cluster."""
    wanted = job.spec.get("runtimeRef", {})
    is_to_come = any((r.kind, r.name) == (wanted.get("kind"), wanted.get("name")) for r in provided)
    return is_to_come and f"runtime '{wanted['name']}' not found" in error.message


def _add_refusal(answers: Answers, error: ApiError, path: str) -> None:
    severity, reason = classify(error)
    if severity is Severity.PERMANENT:
        answers.faults += _located(error, path)
    elif reason is Block.FORBIDDEN:
        answers.doubts.append(Fault(path, f"could not be checked: {error.message}"))
    else:
        answers.doubts.append(Fault(path, f"would wait as {reason}: {error.message}"))


def _dry_run_pod(
    session: Session, job: Job, role: Role, provided: Collection[Reference]
) -> Json | ApiError:
    pod = sample_pod(job, role)
    reply = _dry_run(session, job, PODS, pod)
    account = pod["spec"].get("serviceAccountName") or pod["spec"].get("serviceAccount", "")
    is_to_come = Reference(SERVICE_ACCOUNTS.kind, job.namespace, account) in provided
    if is_to_come and isinstance(reply, ApiError) and _NO_ACCOUNT in reply.message:
        # The namespace's default account stands in, so that the rest of the pod is checked.
        pod["spec"] |= {"serviceAccountName": None, "serviceAccount": None}
        return _dry_run(session, job, PODS, pod)
    return reply


def _dry_run(session: Session, job: Job, resource: Resource, body: Json) -> Json | ApiError:
    """The object as it would be stored, or the refusal."""
    try:
        reply = session.client.create(
            resource, job.namespace, to_json(body), dry_run=True, strict=True
        )
    except ApiError as error:
        # Neither is a verdict on the job: the API server has not looked at it.
        if error.code == 401 or not error.is_status:
            raise
        return error
    stored: Json = json.loads(reply)
    return stored


def _located(error: ApiError, base: str) -> list[Fault]:
    """One fault for each field that the server names."""
    fields = [(c.field, c.message) for c in error.details.causes if c.field not in ("", "<nil>")]
    fields += ((name, "is not a known field") for name in _UNKNOWN_FIELD.findall(error.message))
    faults = [Fault(f"{base}.{name}".lstrip("."), problem) for name, problem in fields]
    return faults or [Fault(base, error.message)]


def too_small(session: Session, job: Job, admitted: Mapping[str, Json]) -> Iterator[Fault]:
    """A fault if the job could never fit its namespace's ResourceQuotas. Raises KubeError.

    `admitted` has, by role, the pods that dry runs returned.
    """
    try:
        quotas = list(session.each(QUOTAS, Quota, job.namespace))
        ranges = list(session.each(LIMIT_RANGES, LimitRange, job.namespace)) if quotas else []
    except ApiError as error:
        if not (error.is_status and error.code == 403):
            raise
        yield Fault("metadata.namespace", f"its quotas could not be checked: {error.message}")
        return
    needed: usage.Amounts = Counter()
    for stage in stages(job.roles):
        at_once: usage.Amounts = Counter()
        for role in stage:
            if number := job.kind.min_replicas(job, role):
                costs = [usage.of_pod(admitted.get(role.name) or build_pod(job, role, 0), ranges)]
                costs += [usage.of_object(SERVICES)] if job.kind.has_replica_services else []
                for cost in costs:
                    at_once += usage.times(usage.charge(cost, quotas), number)
        needed |= at_once
    demand = Demand(job.name, age_of(job.metadata), needed=needed, minimum=needed)
    for share in allocate(quotas, [demand]).values():
        if hopeless := [each for each in share.shortages if each.hopeless]:
            yield Fault("spec", describe_hopeless(hopeless))
