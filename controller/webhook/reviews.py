"""Answers the API server's AdmissionReviews."""

import logging
import time
from collections.abc import Sequence
from functools import cache, partial
from http import HTTPStatus

import msgspec

from controller.api.job import JobObject, Kind
from controller.api.objects import Slim
from controller.api.schema import Json
from controller.cluster.lookup import live_lookup
from controller.diagnosis.refusals import Severity, classify
from controller.kube.client import Client
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import PODS
from controller.runtime.routes import Request, Response
from controller.webhook.verdict import Verdict, judge

log = logging.getLogger(__name__)

PATH = "/validate"
TIMEOUT_SECONDS = 5
# For all of a review's dry runs, so that we answer before the API server gives up on us.
_DRY_RUN_SECONDS = 3.0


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
        verdict = self._judge(asked)
        answer: Json = {"uid": asked.uid, "allowed": verdict.allowed}
        if not verdict.allowed:
            answer["status"] = {"code": HTTPStatus.BAD_REQUEST.value, "message": verdict.message}
        elif verdict.message or verdict.warnings:
            answer["warnings"] = verdict.warnings or [verdict.message]
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": answer,
        }
        return Response(HTTPStatus.OK, msgspec.json.encode(review), "application/json")

    def _judge(self, asked: _Request) -> Verdict:
        kind = self._kinds.get(asked.kind)
        if kind is None or asked.object is None:
            return Verdict(allowed=True)
        namespace = asked.object.metadata.namespace
        if self._namespace not in (None, namespace):
            return Verdict(allowed=True)
        deadline = time.monotonic() + _DRY_RUN_SECONDS
        lookup = cache(live_lookup(self._client, namespace))
        try:
            job = kind.parse(asked.object, lookup)
            old = kind.parse(asked.old_object, lookup) if asked.old_object else None
        except KubeError:
            return Verdict(allowed=True)
        return judge(job, old, partial(self._dry_run, job.namespace, deadline))

    def _dry_run(self, namespace: str, deadline: float, pod: Json) -> str | None:
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            return None
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        try:
            # Unthrottled, and so unfenced: it changes nothing, and standbys must do it too.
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
