"""The secret in the webhook's registered path, by which we know that a caller is the API server.

An API server sends no credentials to a webhook unless its own configuration files say so, which
most managed clusters do not allow. It does call the path in the `clientConfig`, and tenants cannot
read that. The manifests name no path, so applying them again leaves the secret in place.
"""

import hmac
import re
import secrets
from urllib.parse import urlsplit

from controller.api.schema import Json

PATH = "/validate"
# How long the API server waits for a review before it admits the job.
TIMEOUT_SECONDS = 5
# In hex, because each segment of a Service's path must be a DNS name.
_TOKEN_BYTES = 24
_TOKEN = re.compile(f"[0-9a-f]{{{2 * _TOKEN_BYTES}}}")


def new_token() -> str:
    return secrets.token_hex(_TOKEN_BYTES)


def is_token(text: str) -> bool:
    return _TOKEN.fullmatch(text) is not None


def has_token(path: str, token: str) -> bool:
    """Takes the same time however much of the token the path has right."""
    return hmac.compare_digest(path.encode(errors="replace"), f"{PATH}/{token}".encode())


def without_tokens(text: str) -> str:
    """For an error that may quote the path."""
    return _TOKEN.sub("***", text)


def registered(endpoint: Json, token: str, ca_bundle: str) -> Json:
    """A `clientConfig` as it should be."""
    path = f"{PATH}/{token}"
    if service := endpoint.get("service"):
        return {"service": service | {"path": path}, "caBundle": ca_bundle}
    return {"url": urlsplit(endpoint["url"])._replace(path=path).geturl(), "caBundle": ca_bundle}


def is_complete(endpoint: Json) -> bool:
    """Whether a leader has filled in this `clientConfig`."""
    target = endpoint.get("url") or endpoint["service"].get("path", "")
    return bool(endpoint.get("caBundle")) and is_token(target.rpartition("/")[2])


def host_of(endpoint: Json) -> str:
    if service := endpoint.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return urlsplit(str(endpoint["url"])).hostname or ""
