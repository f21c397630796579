"""The light, periodic look at the API server: is it there, what does it serve, what may we do.

A watch that is open outlives the loss of its permission, and a quiet one looks like a dead one,
so the informers alone cannot tell.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

from controller.api.features import Feature
from controller.api.job import Kind
from controller.cluster import permissions
from controller.cluster.access_reviews import AccessReviews
from controller.cluster.features import applicable_features
from controller.kube import access
from controller.kube.client import Client
from controller.kube.discovery import served_resources
from controller.kube.resources import Resource

_FEATURE_DISCOVERY_SECONDS = 30


@dataclass(frozen=True)
class Survey:
    # Of the enabled kinds, those whose CRD is installed.
    kinds: list[Kind]
    missing: list[access.Permission]
    # Those in words, with who we are; None if we lack none.
    lacking: str | None
    # What the enabled features watch, and whether the cluster serves each.
    optional: dict[Resource, bool]
    # The features that apply to this cluster, each with the permissions that we lack for it.
    features: dict[Feature, list[access.Permission]]


class Surveyor:
    """For one thread. It remembers the answers that are slow to get, or slow to change."""

    def __init__(self, client: Client, enabled: Sequence[Kind], namespace: str | None) -> None:
        self._client = client
        self._enabled = enabled
        self._namespace = namespace
        self._reviews = AccessReviews(client, namespace)
        self._features: list[Feature] = []
        self._next_discovery = float("-inf")

    def take(self) -> Survey:
        """Raises KubeError."""
        client, namespace = self._client, self._namespace
        served = cache(partial(served_resources, client))
        kinds = _installed(served, self._enabled)
        if time.monotonic() >= self._next_discovery:
            self._features = applicable_features(client, self._enabled[0].settings)
            self._next_discovery = time.monotonic() + _FEATURE_DISCOVERY_SECONDS
        required = permissions.required(kinds, namespace)
        of_features = {feature: feature.permissions(namespace) for feature in self._features}
        denied = self._reviews.missing([*required, *chain(*of_features.values())])

        missing = [each for each in required if each in denied]
        lacking = describe_missing(access.identity(client), missing) if missing else None
        wanted = optional_resources(self._enabled)
        optional = {r: (r.version, r.plural) in served(r.group) for r in wanted}
        features = {f: [p for p in needed if p in denied] for f, needed in of_features.items()}
        return Survey(kinds, missing, lacking, optional, features)


def optional_resources(enabled: Sequence[Kind]) -> list[Resource]:
    """What we watch wherever the cluster serves it."""
    each = ((*kind.optional_resources, *kind.referent_resources) for kind in enabled)
    return list(dict.fromkeys(chain(*each)))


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


def describe_missing(identity: str, missing: Sequence[access.Permission]) -> str:
    listing = list_missing(missing)
    return f"{identity} lacks these permissions: {listing}. `trainwarden install` grants them"


def list_missing(missing: Sequence[access.Permission]) -> str:
    """Grouped by resource, to fit the 4 KiB of a termination log."""
    verbs: dict[str, list[str]] = {}
    for permission in missing:
        verb, _, target = str(permission).partition(" ")
        verbs.setdefault(target, []).append(verb)
    return "; ".join(f"{', '.join(each)} on {target}" for target, each in verbs.items())
