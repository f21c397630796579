"""What only the cluster can tell of a job: dry runs, the objects that it needs, and its quotas."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property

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


class Server:
    """Asks the cluster about jobs. Its methods raise KubeError if the server does not answer."""

    def __init__(self, session: Session, provided: Collection[Reference]) -> None:
        self._session = session
        # What the input creates, or the controller will for its jobs.
        self._provided = provided
        # Each Secret, ConfigMap or claim is asked for only once.
        self._problem_with = cache(self._problem)

    def check(self, job: Job, document: Json) -> tuple[list[Fault], list[Fault]]:
        """The faults and the doubts of a job that lacks at most its runtime.

        A doubt is something that would block the job for now, or that could not be checked.
        """
        if job.kind.resource not in (kind.resource for kind in self._session.kinds):
            what = f"{job.kind.name} {job.kind.resource.api_version}"
            return [Fault("kind", f"the cluster has no CRD for {what}")], []
        reply = self._dry_run(job, job.kind.resource, as_new(document))
        if isinstance(reply, ApiError) and reply.reason != "AlreadyExists":
            is_to_come = Reference("Namespace", "", job.namespace) in self._provided
            if is_to_come and reply.details.kind == "namespaces":
                problem = f"could not be checked until namespace {job.namespace} is created"
                return [], [Fault("metadata.namespace", problem)]
            if not self._awaits_runtime(job, reply):
                return _located(reply, ""), []
        return ([], []) if job.lacks_reference else self._check_pods(job)

    def _check_pods(self, job: Job) -> tuple[list[Fault], list[Fault]]:
        if self._on_openshift:
            job = replace(job, kind=type(job.kind)(replace(job.kind.settings, on_openshift=True)))
        faults, doubts, admitted = list[Fault](), list[Fault](), {}
        for role in (role for role in job.roles.values() if role.replicas):
            reply, path = self._dry_run_pod(job, role), f"{role.path}.template"
            if not isinstance(reply, ApiError):
                admitted[role.name] = reply
                doubts += injected_proxy(job, role, reply["spec"])
            elif not lacks_dry_run(reply):
                severity, reason = classify(reply)
                if severity is Severity.PERMANENT:
                    faults += _located(reply, path)
                elif reason is Block.FORBIDDEN:
                    doubts.append(Fault(path, f"could not be checked: {reply.message}"))
                else:
                    doubts.append(Fault(path, f"would wait as {reason}: {reply.message}"))
        return faults, [*doubts, *self._missing(job), *_too_small(self._session, job, admitted)]

    def _awaits_runtime(self, job: Job, error: ApiError) -> bool:
        """Kueue's webhook refuses a job whose runtime is so far only in the input."""
        kind, name = (job.spec.get("runtimeRef", {}).get(key) for key in ("kind", "name"))
        is_to_come = any((each.kind, each.name) == (kind, name) for each in self._provided)
        return is_to_come and f"runtime '{name}' not found" in error.message

    def _dry_run_pod(self, job: Job, role: Role) -> Json | ApiError:
        pod = sample_pod(job, role)
        reply = self._dry_run(job, PODS, pod)
        account = pod["spec"].get("serviceAccountName") or pod["spec"].get("serviceAccount", "")
        is_to_come = Reference(SERVICE_ACCOUNTS.kind, job.namespace, account) in self._provided
        if is_to_come and isinstance(reply, ApiError) and _NO_ACCOUNT in reply.message:
            # The namespace's default account stands in, so that the rest of the pod is checked.
            pod["spec"] |= {"serviceAccountName": None, "serviceAccount": None}
            return self._dry_run(job, PODS, pod)
        return reply

    def _dry_run(self, job: Job, resource: Resource, body: Json) -> Json | ApiError:
        """The object as it would be stored, or the refusal."""
        client = self._session.client
        try:
            reply = client.create(resource, job.namespace, to_json(body), dry_run=True, strict=True)
        except ApiError as error:
            # Neither is a verdict on the job: the API server has not looked at it.
            if error.code == 401 or not error.is_status:
                raise
            return error
        stored: Json = json.loads(reply)
        return stored

    def _missing(self, job: Job) -> Iterator[Fault]:
        """One for each object that the pods need and lack, at a place that names it."""
        roles = (role for role in job.roles.values() if role.replicas)
        places: dict[Reference, str] = {}
        for path, wanted in (each for role in roles for each in needed_by(job, role)):
            places.setdefault(wanted, path)
        for wanted in (each for each in places if each not in self._provided):
            if problem := self._problem_with(wanted):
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
    def _on_openshift(self) -> bool:
        return is_openshift(self._session.client)

    @cached_property
    def _device_resources(self) -> dict[str, Resource]:
        """By kind, in any version that is served."""
        return {
            _DEVICE_KINDS[plural]: Resource(_DEVICE_GROUP, version, plural, _DEVICE_KINDS[plural])
            for version, plural in served_resources(self._session.client, _DEVICE_GROUP)
            if plural in _DEVICE_KINDS
        }


def as_new(document: Json) -> Json:
    """Like `kubectl apply`, we take a job that was read back from a cluster."""
    metadata = {k: v for k, v in document["metadata"].items() if k != "resourceVersion"}
    return {**document, "metadata": metadata}


def _located(error: ApiError, base: str) -> list[Fault]:
    """One fault for each field that the server names."""
    fields = [(c.field, c.message) for c in error.details.causes if c.field not in ("", "<nil>")]
    fields += ((name, "is not a known field") for name in _UNKNOWN_FIELD.findall(error.message))
    faults = [Fault(f"{base}.{name}".lstrip("."), problem) for name, problem in fields]
    return faults or [Fault(base, error.message)]


def _too_small(session: Session, job: Job, admitted: Mapping[str, Json]) -> Iterator[Fault]:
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
                pod = admitted.get(role.name) or build_pod(job, role, 0)
                costs = [usage.of_pod(pod, ranges, job.devices)]
                costs += [usage.of_object(SERVICES)] if job.kind.has_replica_services else []
                for cost in costs:
                    at_once += usage.times(usage.charge(cost, quotas), number)
        needed |= at_once
    demand = Demand(job.name, age_of(job.metadata), needed=needed, minimum=needed)
    for share in allocate(quotas, [demand]).values():
        if hopeless := [each for each in share.shortages if each.hopeless]:
            yield Fault("spec", describe_hopeless(hopeless))
