"""Makes the real API server refuse requests, in one namespace only."""

import json
import ssl
import tempfile
import threading
import uuid
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from controller.kube.errors import ApiError
from controller.kube.resources import Resource
from localcluster.pki import Authority
from tests.support.jobs import IMAGE
from tests.support.waiting import eventually

_GROUP = "admissionregistration.k8s.io"
_LOOPBACK = "127.0.0.1"
# A rule takes effect a moment after it is stored. Each also refuses these, which nobody else
# creates, so that we can tell when.
_CANARY = {
    "apiVersion": "v1",
    "kind": "PodTemplate",
    "template": {"spec": {"containers": [{"name": "canary", "image": IMAGE}]}},
}


def pod(name="bystander", container=None, **spec):
    """A pod that belongs to no job."""
    containers = [{"name": "main", "image": IMAGE, **(container or {})}]
    return {**named("Pod", name), "spec": {"containers": containers, **spec}}


def named(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def refusal_of(api, document, **options):
    """What a dry run is refused with, or None."""
    try:
        api.create(document, dry_run=True, **options)
    except ApiError as error:
        return error
    return None


def wait_until_refused(api, document, words):
    """Admission works from caches, which hear of a new rule a moment late."""
    eventually(lambda: words in str(refusal_of(api, document)))


def limit_pods(api, hard, name="quota", **spec):
    """Creates a ResourceQuota, and waits until its usage has been computed."""
    quota = api.create(named("ResourceQuota", name, spec={"hard": hard, **spec}))
    eventually(lambda: api.refresh(quota)["status"].get("used"))
    return quota


@contextmanager
def cluster_scoped(api, plural, document):
    """An object that would outlive the test's namespace."""
    group, version = document["apiVersion"].split("/")
    resource = Resource(group, version, plural, document["kind"], namespaced=False)
    api.client.create(resource, None, document)
    try:
        yield
    finally:
        api.client.delete(resource, None, document["metadata"]["name"])


@contextmanager
def policy(api, refuse_if, message, *, on=("CREATE pods",), reason=None):
    """A ValidatingAdmissionPolicy that refuses the requests for which a CEL expression holds."""
    name = _new_name()
    is_canary = "request.resource.resource == 'podtemplates'"
    validations = [
        {"expression": f"{is_canary} || !({refuse_if})", "message": message, "reason": reason},
        {"expression": f"!({is_canary}) || request.name != '{name}'"},
    ]
    constraints = {"resourceRules": _rules(on), "namespaceSelector": _selector(api)}
    spec = {"matchConstraints": constraints, "validations": validations}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    with (
        _registered(api, "ValidatingAdmissionPolicy", "policies", name, spec=spec),
        _registered(api, "ValidatingAdmissionPolicyBinding", "policybindings", name, spec=binding),
    ):
        _wait_for_effect(api, name)
        yield


def deny(message, **status):
    return {"allowed": False, "status": {"message": message, **status}}


def amend(*operations):
    patch = b64encode(json.dumps(operations).encode()).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": patch}


@contextmanager
def webhook(api, review, *, on=("CREATE pods",), mutating=False):
    """Serves `review(request)`, which returns `deny(...)`, `amend(...)` or None to allow.

    Yields a function that takes the server down and leaves its configuration in place.
    """
    name, authority = _new_name(), Authority()

    def answer(request):
        if request["resource"]["resource"] == "podtemplates":
            return deny("canary") if request["name"] == name else None
        return review(request)

    server = _Server(answer, authority)
    hook = {
        "name": f"{name}.example.test",
        "clientConfig": {
            "url": f"https://{_LOOPBACK}:{server.server_port}",
            "caBundle": b64encode(authority.certificate).decode(),
        },
        "rules": _rules(on),
        "namespaceSelector": _selector(api),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 30,
    }
    kind = f"{'Mutating' if mutating else 'Validating'}WebhookConfiguration"
    try:
        with cluster_scoped(
            api, f"{kind.lower()}s", named(kind, name, f"{_GROUP}/v1", webhooks=[hook])
        ):
            _wait_for_effect(api, name)
            yield server.stop
    finally:
        server.stop()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer, authority):
        super().__init__((_LOOPBACK, 0), _Handler)
        self.answer = answer
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.TemporaryDirectory() as folder:
            authority.issue("webhook", addresses=[_LOOPBACK]).write(Path(folder), "tls")
            context.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
        self.socket = context.wrap_socket(
            self.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        response = self.server.answer(request) or {"allowed": True}
        body = json.dumps({**review, "response": {"uid": request["uid"], **response}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _new_name():
    return f"rule-{uuid.uuid4().hex[:8]}"


def _registered(api, kind, plural_ending, name, **fields):
    document = named(kind, name, f"{_GROUP}/v1", **fields)
    return cluster_scoped(api, f"validatingadmission{plural_ending}", document)


def _selector(api):
    return {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}}


def _rules(requests):
    """Each request is like "UPDATE pytorchjobs/status"."""
    return [
        {"operations": [verb], "resources": [resource], "apiGroups": ["*"], "apiVersions": ["*"]}
        for verb, resource in map(str.split, (*requests, "CREATE podtemplates"))
    ]


def _wait_for_effect(api, name):
    canary = {**_CANARY, "metadata": {"name": name}}
    eventually(lambda: "denied" in str(refusal_of(api, canary)))
