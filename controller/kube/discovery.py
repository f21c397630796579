"""Asks the API server what it serves."""

from urllib.parse import quote

import msgspec

from controller.kube.client import Client
from controller.kube.errors import ApiError

# Discovery doubles as the check that the server is there, and a shutdown may be waiting for it.
_TIMEOUT_SECONDS = 10.0


class _Version(msgspec.Struct):
    version: str


class _ApiResource(msgspec.Struct):
    name: str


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


def _read(client: Client, path: str) -> _Document:
    try:
        # Unthrottled, or a backlog under a low --kube-api-qps would pass for an outage.
        reply = client.request("GET", path, timeout=_TIMEOUT_SECONDS, throttled=False)
        return msgspec.json.decode(reply, type=_Document)
    except ApiError as error:
        if error.code == 404:  # Of a version too, if its last CRD goes between two requests.
            return _Document()
        raise
    except msgspec.DecodeError:
        # Discovery is our first request, so this is where a wrong `server` shows.
        raise ApiError(
            502, message=f"{client.credentials.server} does not answer like a Kubernetes API server"
        ) from None
