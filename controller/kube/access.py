"""Asks the API server who we are and what we may do. Any authenticated user may ask."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import msgspec

from controller.kube.client import Client
from controller.kube.errors import KubeError

_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_OTHERS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_RULES_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
_SUBJECT_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
# Enough to hide a distant server's latency; each costs a TLS handshake.
_PARALLEL_REVIEWS = 8
_TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Permission:
    """One verb on one resource, in one namespace or, with None, in all of them."""

    verb: str
    group: str
    resource: str
    subresource: str = ""
    namespace: str | None = None

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}" if self.group else self.resource
        subresource = f"/{self.subresource}" if self.subresource else ""
        scope = f" in namespace {self.namespace}" if self.namespace else ""
        return f"{self.verb} {resource}{subresource}{scope}"


class _UserInfo(msgspec.Struct, frozen=True):
    username: str = ""


class _Rule(msgspec.Struct, rename="camel"):
    verbs: list[str] = []
    api_groups: list[str] = []
    resources: list[str] = []
    resource_names: list[str] = []

    def grants(self, wanted: Permission) -> bool:
        resource = "/".join(filter(None, (wanted.resource, wanted.subresource)))
        pairs = (
            (self.verbs, wanted.verb),
            (self.api_groups, wanted.group),
            (self.resources, resource),
        )
        matches = all(value in listed or "*" in listed for listed, value in pairs)
        return matches and not self.resource_names


class _ReviewStatus(msgspec.Struct, rename="camel"):
    resource_rules: list[_Rule] | None = None
    allowed: bool = False
    user_info: _UserInfo = _UserInfo()


class _Review(msgspec.Struct):
    status: _ReviewStatus


def missing_permissions(
    client: Client, permissions: Iterable[Permission], account: tuple[str, str] | None = None
) -> list[Permission]:
    """The permissions that we lack, each once, in the order given. Raises KubeError.

    Given a ServiceAccount's namespace and name, it asks for that account, as not every user may.
    """
    wanted = list(dict.fromkeys(permissions))
    with ThreadPoolExecutor(_PARALLEL_REVIEWS, thread_name_prefix="access-review") as pool:
        # On the first failure, `map` cancels the reviews that have not started.
        allowed = list(
            pool.map(lambda permission: _is_allowed(client, permission, account), wanted)
        )
    return [permission for permission, ok in zip(wanted, allowed, strict=True) if not ok]


def not_covered_by_rules(
    client: Client, permissions: Iterable[Permission], namespace: str | None
) -> list[Permission]:
    """Those that our RBAC rules do not grant, in one request. Another authorizer still might."""
    # The review needs a namespace. In one that does not exist, only cluster-wide rules apply.
    body = {"spec": {"namespace": namespace or "no.such.namespace"}}
    rules = _review(client, _RULES_REVIEWS, body).resource_rules or []
    return [wanted for wanted in permissions if not any(rule.grants(wanted) for rule in rules)]


def identity(client: Client) -> str:
    """Our user name, or, if the server will not tell (before 1.28, or on a 401), its source."""
    try:
        username = _review(client, _SUBJECT_REVIEWS, {}).user_info.username
    except (KubeError, msgspec.DecodeError):
        username = ""
    return username or f"the user of the {client.credentials.source}"


def _is_allowed(client: Client, permission: Permission, account: tuple[str, str] | None) -> bool:
    spec: dict[str, object] = {"resourceAttributes": permission}
    if account is None:
        return _review(client, _ACCESS_REVIEWS, {"spec": spec}).allowed
    everyone = "system:serviceaccounts"
    spec["user"] = "system:serviceaccount:" + ":".join(account)
    spec["groups"] = [everyone, f"{everyone}:{account[0]}", "system:authenticated"]
    return _review(client, _OTHERS_REVIEWS, {"spec": spec}).allowed


def _review(client: Client, path: str, body: object) -> _ReviewStatus:
    # Unthrottled: under a low --kube-api-qps, a missing permission must still show in seconds.
    reply = client.request("POST", path, body=body, timeout=_TIMEOUT_SECONDS, throttled=False)
    return msgspec.json.decode(reply, type=_Review).status
