"""What the controller may need to do, by kind. Both the RBAC and the check at start come of it."""

from collections.abc import Iterable, Iterator

from controller.kube.access import Permission
from controller.kube.resources import BATCH_JOBS, EVENTS, PODS, SERVICES, Resource
from controller.lifecycle import launcher
from controller.model.kind import Kind

_ON_EVERY_CHILD = ("get", "list", "watch", "create", "patch")


def required(kinds: Iterable[Kind], namespace: str | None) -> list[Permission]:
    """Without one of these, some job would get stuck."""
    grants = (grant for kind in kinds for grant in _of_kind(kind))
    permissions = (
        Permission(verb, resource.group, resource.plural, subresource, namespace)
        for resource, subresource, verbs in grants
        for verb in verbs
    )
    return list(dict.fromkeys(permissions))


def granted(kinds: Iterable[Kind]) -> list[Permission]:
    """What the shipped role has."""
    kinds = list(kinds)
    # Setting blockOwnerDeletion takes this, on clusters that enforce it, as OpenShift does.
    owners = [
        Permission("update", k.resource.group, k.resource.plural, "finalizers") for k in kinds
    ]
    return list(dict.fromkeys([*required(kinds, None), *owners]))


def _of_kind(kind: Kind) -> Iterator[tuple[Resource, str, tuple[str, ...]]]:
    # The patch is for the state annotation, and the delete for the TTL.
    yield kind.resource, "", ("list", "watch", "patch")
    if not launcher.is_used_by(kind):
        yield kind.resource, "", ("delete",)
    yield kind.resource, "status", ("update",)
    for resource in kind.child_resources:
        yield resource, "", _ON_EVERY_CHILD
        # The others go with their job, by garbage collection.
        if resource in (PODS, BATCH_JOBS) or (resource == SERVICES and kind.has_replica_services):
            yield resource, "", ("delete",)
    yield EVENTS, "", ("create", "patch", "list")
