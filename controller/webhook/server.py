"""Serves the API server's AdmissionReviews. `judge` decides, and is given the dry run to use."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from http import HTTPStatus
from itertools import islice

import msgspec
from prometheus_client import Gauge

from controller.api.job import Job, JobObject, Kind
from controller.api.objects import Slim
from controller.api.roles import Role
from controller.api.schema import Fault, Json
from controller.api.text import enumerate_within_limit, shorten
from controller.cluster.lookup import live_lookup
from controller.diagnosis.refusals import Severity, classify
from controller.kube.client import Client
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import PODS
from controller.lifecycle.children.pods import sample_pod
from controller.runtime.http_server import BindAddress, HttpServer, Request, Response, refusal
from controller.runtime.metrics import Metrics
from controller.settings import WEBHOOK_SUFFIX, Settings, install_name
from controller.webhook.certificates import Keeper
from controller.webhook.registration import PATH

log = logging.getLogger(__name__)

# An update carries the job twice, and etcd stores none above 1.5 MiB.
_MAX_REVIEW_BYTES = 4 * 1024 * 1024
_THREADS = 8

# For all of a review's dry runs, so that we answer before the API server gives up on us.
_DRY_RUN_SECONDS = 3.0
# Beyond 4 KiB of warnings, the API server cuts each one short and then drops the rest.
_MAX_WARNINGS = 12

DryRun = Callable[[Json], str | None]
"""The server's words if it would refuse the pod for good. A cause that can pass gives None."""


@contextmanager
def serving(
    address: BindAddress,
    client: Client,
    kinds: Sequence[Kind],
    settings: Settings,
    metrics: Metrics,
    leads: Callable[[], bool],
) -> Iterator[None]:
    """Raises ListenError."""
    name = install_name(settings.namespace) + WEBHOOK_SUFFIX
    keeper = Keeper(client, client.credentials.namespace, name, leads)
    Gauge(
        "trainwarden_webhook_certificate_expiry_timestamp_seconds",
        "When the certificate in use expires. Zero without one: every job is then admitted.",
        registry=metrics.registry,
    ).set_function(keeper.expiry)
    reviewer = Reviewer(client, kinds, settings.namespace)

    def handle(request: Request) -> Response:
        # A review makes dry runs in our name, so only the API server may ask for one.
        if not keeper.admits(request.path):
            return refusal(HTTPStatus.NOT_FOUND)
        return reviewer.handle(request)

    server = HttpServer(
        address,
        {PATH: handle},
        threads_per_route=_THREADS,
        max_body_bytes=_MAX_REVIEW_BYTES,
        tls=keeper.tls,
    )
    server.start()
    log.info("Listening", extra={"port": server.port, "paths": PATH})
    keeper.start()
    try:
        yield
    finally:
        keeper.stop()
        server.stop()


class _Type(Slim, frozen=True):
    version: str = ""
    kind: str = ""


class _Request(Slim, frozen=True):
    uid: str
    kind: _Type = _Type()
    object: JobObject | None = None
    old_object: JobObject | None = None


class _Review(Slim, frozen=True):
    request: _Request


@dataclass(frozen=True, slots=True)
class AdmissionResult:
    # Why the job is refused. Empty if it is admitted.
    refusal: str = ""
    warnings: tuple[str, ...] = ()


class Reviewer:
    def __init__(self, client: Client, kinds: Sequence[Kind], namespace: str | None) -> None:
        self._client = client
        self._kinds = {_Type(kind.resource.version, kind.name): kind for kind in kinds}
        self._namespace = namespace

    def handle(self, request: Request) -> Response:
        """If this raises, the server answers 500 and the job is admitted."""
        try:
            asked = msgspec.json.decode(request.body, type=_Review).request
        except (msgspec.DecodeError, RecursionError):
            return Response(HTTPStatus.BAD_REQUEST, b"not an AdmissionReview\n")
        result = self._judge(asked)
        answer: Json = {"uid": asked.uid, "allowed": not result.refusal}
        if result.refusal:
            answer["status"] = {"code": HTTPStatus.BAD_REQUEST.value, "message": result.refusal}
        elif result.warnings:
            answer["warnings"] = result.warnings
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": answer,
        }
        return Response(HTTPStatus.OK, msgspec.json.encode(review), "application/json")

    def _judge(self, asked: _Request) -> AdmissionResult:
        kind = self._kinds.get(asked.kind)
        namespace = asked.object.metadata.namespace if asked.object else ""
        if kind is None or asked.object is None or self._namespace not in (None, namespace):
            return AdmissionResult()
        deadline = time.monotonic() + _DRY_RUN_SECONDS
        lookup = cache(live_lookup(self._client, namespace))
        try:
            job = kind.parse(asked.object, lookup)
            old = kind.parse(asked.old_object, lookup) if asked.old_object else None
        except KubeError:
            return AdmissionResult()
        return judge(job, old, partial(self._dry_run, job.namespace, deadline))

    def _dry_run(self, namespace: str, deadline: float, pod: Json) -> str | None:
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            return None
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        try:
            # `throttled=False` also skips the leader check, so that standbys can make dry runs.
            self._client.request(
                "POST",
                PODS.path(namespace),
                query=query,
                body=pod,
                timeout=remaining,
                throttled=False,
            )
        except KubeError as error:
            if isinstance(error, ApiError) and classify(error)[0] is Severity.PERMANENT:
                return error.message
        return None


def judge(job: Job, old: Job | None, dry_run: DryRun) -> AdmissionResult:
    """An edit is refused only if it makes a valid job invalid."""
    if old is not None:
        suspends = job.policy.suspend and not old.policy.suspend
        if suspends or job.metadata.deletion_timestamp or old.status.finished:
            return AdmissionResult()
    if job.policy.taken_by:
        return AdmissionResult()
    if job.lacks_reference:
        return AdmissionResult(warnings=() if old else (enumerate_within_limit(job.faults),))
    faults = list(job.faults) or _refused_pods(job, _edited_roles(job, old), dry_run)
    if not faults:
        return AdmissionResult(warnings=_new_warnings(job, old))
    # It may take several edits to fix an invalid job, and each must be allowed.
    if old and (old.faults or _refused_pods(old, old.roles.values(), dry_run)):
        return AdmissionResult(warnings=(enumerate_within_limit(faults),))
    return AdmissionResult(refusal=enumerate_within_limit(faults))


def _new_warnings(job: Job, old: Job | None) -> tuple[str, ...]:
    """Kueue and the controller edit jobs too, and would log the same warnings each time."""
    known = set(old.kind.warnings(old)) if old else set()
    new = (each for each in job.kind.warnings(job) if each not in known)
    return tuple(shorten(str(each)) for each in islice(new, _MAX_WARNINGS))


def _edited_roles(job: Job, old: Job | None) -> list[Role]:
    before = {name: role.template for name, role in old.roles.items()} if old else {}
    return [role for role in job.roles.values() if role.template != before.get(role.name)]


def _refused_pods(job: Job, roles: Iterable[Role], dry_run: DryRun) -> list[Fault]:
    if job.policy.runs_elsewhere:
        return []  # They will run in another cluster, under its rules.
    return [
        job.kind.locate(job, Fault(f"{role.path}.template", words))
        for role in roles
        if role.replicas and (words := dry_run(sample_pod(job, role)))
    ]
