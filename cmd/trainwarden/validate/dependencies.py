"""Asks the cluster for the Secrets, ConfigMaps and claims that a job's pods need."""

from collections.abc import Collection, Iterator
from functools import cached_property

from controller.api.job import Job
from controller.api.limits import DNS_SUBDOMAIN
from controller.api.schema import Fault, show
from controller.kube.discovery import is_openshift, served_resources
from controller.kube.errors import ApiError
from controller.kube.resources import CLAIMS, CONFIG_MAPS, SECRETS, Resource
from trainwarden.session import Session
from trainwarden.validate.references import CLAIM_TEMPLATE, RESOURCE_CLAIM, Reference, needed_by

_DEVICE_GROUP = "resource.k8s.io"
_DEVICE_KINDS = {"resourceclaims": RESOURCE_CLAIM, "resourceclaimtemplates": CLAIM_TEMPLATE}
# So that a Secret's values never leave the cluster.
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class Dependencies:
    """Each object is asked for once. Its methods raise KubeError if the server does not answer."""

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
