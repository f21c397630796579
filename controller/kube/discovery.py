"""Asks the API server what it serves, and whether it is OpenShift."""

from urllib.parse import quote

import msgspec

from controller.kube.client import Client
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import WORKLOADS, Resource

# Discovery doubles as the check that the server is there, and a shutdown may be waiting for it.
_TIMEOUT_SECONDS = 10.0
# The API server sends this plain text, not a Status, for a group that it does not serve.
_UNKNOWN_PATH = "404 page not found"
_SECURITY_API = "/apis/security.openshift.io"
# OpenShift puts this beside every pod's token.
_SERVICE_CA = "service-ca.crt"
# Short, because the controller asks before it serves its probes.
_OPENSHIFT_TIMEOUT_SECONDS = 3.0


class _Version(msgspec.Struct):
    version: str


class _ApiResource(msgspec.Struct):
    name: str
    kind: str = ""
    namespaced: bool = True


class _Document(msgspec.Struct):
    """An APIGroup or an APIResourceList."""

    versions: list[_Version] | None = None
    resources: list[_ApiResource] | None = None


def served_resources(client: Client, group: str) -> set[tuple[str, str]]:
    """The (version, plural) pairs of a group, without subresources. Empty if it is absent."""
    if group:
        root = f"/apis/{quote(group, safe='')}"
        versions = [entry.version for entry in _read(client, root).versions or ()]
    else:
        root, versions = "/api", ["v1"]
    return {
        (version, resource.name)
        for version in versions
        for resource in _read(client, f"{root}/{version}").resources or ()
        if "/" not in resource.name
    }


def served_workloads(client: Client) -> Resource | None:
    """The version of Kueue's Workload that we read in this cluster. None without Kueue."""
    served = served_resources(client, WORKLOADS[0].group)
    return next((each for each in WORKLOADS if (each.version, each.plural) in served), None)


def _get(client: Client, path: str) -> bytes:
    # Not throttled, because a backlog under a low --kube-api-qps would look like an outage.
    return client.request("GET", path, timeout=_TIMEOUT_SECONDS, throttled=False)


def _read(client: Client, path: str) -> _Document:
    try:
        return msgspec.json.decode(_get(client, path), type=_Document)
    except ApiError as error:
        # A version can be absent too, if its last CRD goes between two requests.
        if error.is_not_found:
            return _Document()
        if (error.code, error.message) == (404, _UNKNOWN_PATH):
            # A proxy written in Go sends the same text when it has no route to the API server.
            # It then fails this request too, which every API server answers.
            _get(client, "/api")
            return _Document()
        raise
    except msgspec.DecodeError:
        # Discovery is our first request, so this is where a wrong `server` shows.
        message = f"{client.credentials.server} does not answer like a Kubernetes API server"
        raise ApiError(502, message=message, is_status=False) from None


def resource_of_kind(client: Client, api_version: str, kind: str) -> Resource | None:
    """None if the server has no such kind."""
    group, _, version = api_version.rpartition("/")
    root = f"/apis/{quote(group, safe='')}" if group else "/api"
    for each in _read(client, f"{root}/{quote(version, safe='')}").resources or ():
        if each.kind == kind and "/" not in each.name:
            return Resource(group, version, each.name, kind, each.namespaced)
    return None


def is_openshift(client: Client) -> bool:
    """OpenShift chooses the users that containers run as. False also if we cannot find out.

    Inside a pod a file tells us, even while the API server is down.
    """
    own = client.credentials.service_account_directory
    if own and (own / _SERVICE_CA).exists():
        return True
    try:
        client.request("GET", _SECURITY_API, timeout=_OPENSHIFT_TIMEOUT_SECONDS, throttled=False)
    except KubeError:
        return False
    return True
