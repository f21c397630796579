"""What the controller may need to do, by kind. Both the RBAC and the check at start come of it."""

from collections.abc import Iterable, Iterator, Sequence

from controller.api.features import AGENT, KEPT_LOGS, LOGS, QUOTA, kueue
from controller.api.job import Kind
from controller.kube.access import Permission
from controller.kube.resources import (
    BATCH_JOBS,
    EVENTS,
    HPAS,
    LEASES,
    POD_GROUPS,
    PODS,
    PRIORITY_CLASSES,
    ROLES,
    SERVICES,
    Resource,
)

# A resource, a subresource, and verbs.
_Grant = tuple[Resource, str, tuple[str, ...]]

_ON_EVERY_CHILD = ("get", "list", "watch", "create", "patch")
_ON_POD_GROUPS = (*_ON_EVERY_CHILD, "delete")


def required(kinds: Iterable[Kind], namespace: str | None) -> list[Permission]:
    """Without one of these, some job would get stuck."""
    return _expand((grant for kind in kinds for grant in _of_kind(kind)), namespace)


def of_lease(namespace: str) -> list[Permission]:
    return _expand([(LEASES, "", ("get", "create", "update"))], namespace)


def of_gangs(pod_groups: Resource, namespace: str | None) -> list[Permission]:
    ranks = _expand([(PRIORITY_CLASSES, "", ("list", "watch"))], None)
    return _expand([(pod_groups, "", _ON_POD_GROUPS)], namespace) + ranks


def granted(kinds: Sequence[Kind]) -> list[Permission]:
    """What we are granted where jobs are. Gang scheduling then needs only its flag."""
    extras: list[_Grant] = [
        # Setting blockOwnerDeletion takes this, on clusters that enforce it, as OpenShift does.
        *((kind.resource, "finalizers", ("update",)) for kind in kinds),
        *((resource, "", _ON_POD_GROUPS) for resource in POD_GROUPS),
    ]
    features = (QUOTA, kueue(), LOGS, KEPT_LOGS, AGENT)
    optional = (each for feature in features for each in feature.permissions(None))
    return [*required(kinds, None), *_expand(extras, None), *optional]


def _expand(grants: Iterable[_Grant], namespace: str | None) -> list[Permission]:
    permissions = (
        Permission(verb, resource.group, resource.plural, subresource, scope)
        for resource, subresource, verbs in grants
        for scope in [namespace if resource.namespaced else None]
        for verb in verbs
    )
    return list(dict.fromkeys(permissions))


def _of_kind(kind: Kind) -> Iterator[_Grant]:
    # The patch is for the state annotation, and the delete for the TTL.
    yield kind.resource, "", ("list", "watch", "patch")
    if kind.conventions.ttl_deletes_job:
        yield kind.resource, "", ("delete",)
    yield kind.resource, "status", ("update",)
    for resource in kind.child_resources:
        yield resource, "", _ON_EVERY_CHILD
        # The others go with their job, by garbage collection.
        if resource in (PODS, BATCH_JOBS, HPAS, ROLES) or (
            resource == SERVICES and kind.has_replica_services
        ):
            yield resource, "", ("delete",)
    yield from ((resource, "", ("delete",)) for resource in kind.conventions.ttl_deletes)
    yield from ((resource, "", ("get", "list", "watch")) for resource in kind.referent_resources)
    yield from kind.delegated_permissions
    yield EVENTS, "", ("create", "patch", "list")
