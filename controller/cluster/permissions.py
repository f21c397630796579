"""The permissions that the controller needs. The shipped roles and its own check both use them."""

from collections.abc import Iterable, Iterator, Sequence

from controller.api.devices import DRA_RESOURCES
from controller.api.job import Kind
from controller.api.job_record import JOB_RECORDS
from controller.kube.access import Permission
from controller.kube.resources import (
    BATCH_JOBS,
    CONFIG_MAPS,
    EVENTS,
    HPAS,
    LEASES,
    LIMIT_RANGES,
    NAMESPACES,
    NODES,
    POD_GROUPS,
    PODS,
    PRIORITY_CLASSES,
    QUOTAS,
    ROLES,
    SERVICES,
    WORKLOADS,
    Resource,
)
from controller.settings import HistorySettings, JobSettings

# A resource, a subresource, and verbs.
_Grant = tuple[Resource, str, tuple[str, ...]]

_ON_EVERY_CHILD = ("get", "list", "watch", "create", "patch")
_ON_POD_GROUPS = (*_ON_EVERY_CHILD, "delete")


def required(kinds: Iterable[Kind], namespace: str | None) -> list[Permission]:
    """What the controller needs to run jobs of these kinds."""
    return _expand((grant for kind in kinds for grant in _of_kind(kind)), namespace)


def shared_resources(settings: JobSettings, workloads: Resource | None) -> list[Resource]:
    """What the controller watches that belongs to no job. `workloads` is None without Kueue."""
    nodes = NODES if settings.unhealthy_node_signals else None
    return list(filter(None, (QUOTAS, LIMIT_RANGES, NAMESPACES, workloads, nodes)))


def of_settings(
    settings: JobSettings, workloads: Resource | None, namespace: str | None
) -> list[Permission]:
    """What the controller needs whichever kinds it serves."""
    # A controller for one namespace can run with only a Role, which cannot grant Namespaces.
    watched = [
        each
        for each in shared_resources(settings, workloads)
        if not (namespace and each == NAMESPACES)
    ]
    grants: list[_Grant] = []
    if settings.read_logs:
        # ConfigMaps hold the agent's files and the logs that are kept.
        grants += [(PODS, "log", ("get",)), (CONFIG_MAPS, "", ("get", "create"))]
        grants += [(CONFIG_MAPS, "", ("patch",))] if settings.keep_logs else []
    return to_watch(watched, namespace) + _expand(grants, namespace)


def of_history(history: HistorySettings, namespace: str | None) -> list[Permission]:
    """Jobs run without these, so the controller does not check them at its start."""
    verbs = ("list", "watch", "create", "patch", "delete") if history.enabled else ()
    return _expand([(JOB_RECORDS, "", verbs)], namespace)


def of_devices(namespace: str | None) -> list[Permission]:
    """Without these, jobs run with their claims' devices uncounted. The webhook uses `get`."""
    return _expand(((each, "", ("get", "list", "watch")) for each in DRA_RESOURCES), namespace)


def to_watch(resources: Iterable[Resource], namespace: str | None) -> list[Permission]:
    return _expand(((each, "", ("list", "watch")) for each in resources), namespace)


def of_lease(namespace: str) -> list[Permission]:
    return _expand([(LEASES, "", ("get", "create", "update"))], namespace)


def of_gangs(pod_groups: Resource, namespace: str | None) -> list[Permission]:
    ranks = to_watch([PRIORITY_CLASSES], None)
    return _expand([(pod_groups, "", _ON_POD_GROUPS)], namespace) + ranks


def granted(kinds: Sequence[Kind]) -> list[Permission]:
    """The shipped role for jobs. It covers PodGroups, so gang scheduling needs only its flag."""
    extras: list[_Grant] = [
        # Setting blockOwnerDeletion takes this, on clusters that enforce it, as OpenShift does.
        *((kind.resource, "finalizers", ("update",)) for kind in kinds),
        *((resource, "", _ON_POD_GROUPS) for resource in POD_GROUPS),
    ]
    # Namespaces are granted by the cluster-wide role, since these rules may go into a Role.
    shared = of_settings(JobSettings(), WORKLOADS[0], None)
    shared = [each for each in shared if each.resource != NAMESPACES.plural]
    return [
        *required(kinds, None),
        *_expand(extras, None),
        *shared,
        *of_devices(None),
        *of_history(HistorySettings(), None),
    ]


def describe_missing(identity: str, missing: Sequence[Permission]) -> str:
    listing = list_missing(missing)
    return f"{identity} lacks these permissions: {listing}. `trainwarden install` grants them"


def list_missing(missing: Sequence[Permission]) -> str:
    """Grouped by resource, to fit the 4 KiB of a termination log."""
    verbs: dict[str, list[str]] = {}
    for permission in missing:
        verb, _, target = str(permission).partition(" ")
        verbs.setdefault(target, []).append(verb)
    return "; ".join(f"{', '.join(each)} on {target}" for target, each in verbs.items())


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
        # We delete only these. The garbage collector deletes the other children with their job.
        if resource in (PODS, BATCH_JOBS, HPAS, ROLES) or (
            resource == SERVICES and kind.has_replica_services
        ):
            yield resource, "", ("delete",)
    yield from ((resource, "", ("delete",)) for resource in kind.conventions.ttl_deletes)
    yield from ((resource, "", ("get", "list", "watch")) for resource in kind.referenced_resources)
    yield from kind.delegated_permissions
    yield EVENTS, "", ("create", "patch", "list")
