"""The periodic check of the API server: whether it answers, what it serves, and what we may do.

The informers cannot tell us that. An open watch outlives the loss of its permission, and a quiet
watch looks the same as a dead one.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from controller.api.devices import DRA_RESOURCES
from controller.api.job import Kind
from controller.api.job_record import JOB_RECORDS
from controller.cluster import permissions
from controller.cluster.permissions import describe_missing
from controller.kube import access
from controller.kube.client import Client
from controller.kube.discovery import served_resources, served_workloads
from controller.kube.resources import NAMESPACES, NODES, Resource

_FIRST_PAUSE_SECONDS = 5.0
_MAX_PAUSE_SECONDS = 120.0
_KUEUE_DISCOVERY_SECONDS = 30


class _Answer(NamedTuple):
    allowed: bool
    pause: float
    valid_until: float


class AccessReviews:
    """Keeps track of our permissions, with few requests.

    One request shows all that RBAC grants. Each other permission needs a review of its own, which
    a cloud's IAM makes slow, so it is repeated less and less often while its answer stays the same.
    """

    def __init__(
        self, client: Client, namespace: str | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._clock = clock
        self._answers: dict[access.Permission, _Answer] = {}

    def missing(self, wanted: Iterable[access.Permission]) -> set[access.Permission]:
        """Raises KubeError."""
        doubtful = access.not_covered_by_rules(self._client, wanted, self._namespace)
        now = self._clock()
        answers = {each: self._answers[each] for each in doubtful if each in self._answers}
        due = [each for each in doubtful if each not in answers or answers[each].valid_until <= now]
        denied = access.missing_permissions(self._client, due) if due else []
        for permission in due:
            allowed, old = permission not in denied, answers.get(permission)
            pause = _FIRST_PAUSE_SECONDS
            if old and old.allowed == allowed:
                pause = min(2 * old.pause, _MAX_PAUSE_SECONDS)
            answers[permission] = _Answer(allowed, pause, now + pause)
        self._answers = answers
        return {permission for permission, answer in answers.items() if not answer.allowed}


@dataclass(frozen=True)
class Survey:
    # Of the enabled kinds, those whose CRD is installed.
    kinds: list[Kind]
    missing: list[access.Permission]
    # A sentence that names our identity and the missing permissions. None if none is missing.
    lacking: str | None
    # What some jobs need, such as PodGroups, and whether the cluster serves each.
    optional: dict[Resource, bool]
    # What to watch that belongs to no job, such as quotas.
    shared: list[Resource]
    # True if a job could use the signs of a node's removal, and we may not watch nodes.
    lacks_nodes: bool = False
    # False if we looked for the CRD of JobRecord, and it is not installed.
    has_records: bool = True
    # True if the cluster has DRA, and we may not watch its claims and their templates.
    lacks_claims: bool = False


class Surveyor:
    """For one thread. It remembers the answers that are slow to get, or slow to change."""

    def __init__(self, client: Client, enabled: Sequence[Kind], namespace: str | None) -> None:
        self._client = client
        self._enabled = enabled
        self._namespace = namespace
        self._reviews = AccessReviews(client, namespace)
        self._workloads: Resource | None = None
        self._next_discovery = float("-inf")

    def take(self, *, wants_nodes: bool = False, seeks_records: bool = False) -> Survey:
        """With `wants_nodes`, nodes are watched if we may. Raises KubeError."""
        client, namespace = self._client, self._namespace
        served = cache(partial(served_resources, client))
        kinds = _installed(served, self._enabled)
        if time.monotonic() >= self._next_discovery:
            self._workloads = served_workloads(client)
            self._next_discovery = time.monotonic() + _KUEUE_DISCOVERY_SECONDS
        settings = self._enabled[0].settings
        required = permissions.required(kinds, namespace)
        required += permissions.of_settings(settings, self._workloads, namespace)
        of_namespaces = permissions.to_watch([NAMESPACES], None)
        of_nodes = permissions.to_watch([NODES] if wants_nodes else [], None)
        wanted = optional_resources(self._enabled)
        optional = {r: (r.version, r.plural) in served(r.group) for r in wanted}
        of_claims = permissions.to_watch(filter(optional.get, DRA_RESOURCES), namespace)
        denied = self._reviews.missing([*required, *of_namespaces, *of_nodes, *of_claims])

        missing = [each for each in dict.fromkeys(required) if each in denied]
        lacking = describe_missing(access.identity(client), missing) if missing else None
        if lacks_claims := not denied.isdisjoint(of_claims):
            optional |= dict.fromkeys(DRA_RESOURCES, False)
        shared = permissions.shared_resources(settings, self._workloads)
        if denied.intersection(of_namespaces):
            shared.remove(NAMESPACES)
        lacks_nodes = not denied.isdisjoint(of_nodes)
        if wants_nodes and not lacks_nodes and NODES not in shared:
            shared.append(NODES)
        of_records = JOB_RECORDS.version, JOB_RECORDS.plural
        has_records = not seeks_records or of_records in served(JOB_RECORDS.group)
        return Survey(
            kinds, missing, lacking, optional, shared, lacks_nodes, has_records, lacks_claims
        )


def optional_resources(enabled: Sequence[Kind]) -> list[Resource]:
    """What we watch wherever the cluster serves it."""
    each = ((*kind.optional_resources, *kind.referenced_resources) for kind in enabled)
    return list(dict.fromkeys(chain(*each, DRA_RESOURCES)))


def installed_kinds(client: Client, enabled: Sequence[Kind]) -> list[Kind]:
    return _installed(cache(partial(served_resources, client)), enabled)


def _installed(
    served: Callable[[str], set[tuple[str, str]]], enabled: Sequence[Kind]
) -> list[Kind]:
    kinds: dict[str, Kind] = {}
    for kind in enabled:
        # Of two versions under one CRD, every job shows under both. Serve the first.
        if (kind.resource.version, kind.resource.plural) in served(kind.resource.group):
            kinds.setdefault(kind.name, kind)
    return list(kinds.values())
