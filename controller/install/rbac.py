"""The controller's identity and permissions, and the roles that let users work with jobs."""

from collections.abc import Iterable, Sequence

from controller.api.job import Kind
from controller.api.job_record import JOB_RECORDS
from controller.api.schema import Json
from controller.cluster import other_operators, permissions
from controller.install.options import Install
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES, RUNTIMES
from controller.kube.access import Permission
from controller.kube.resources import (
    NAMESPACES,
    NODES,
    PRIORITY_CLASSES,
    SECRETS,
    VALIDATING_WEBHOOKS,
    Resource,
)
from controller.settings import WEBHOOK_SUFFIX

_RBAC = "rbac.authorization.k8s.io"
_READ = ("get", "list", "watch")
_WRITE = ("create", "update", "patch", "delete")


def of_controller(install: Install) -> list[Json]:
    for_jobs = rules_for_jobs(install.kinds)
    rivals = other_operators.names(trainjob=install.serves_trainjob)
    cluster_wide = [
        _rule(PRIORITY_CLASSES, ("list", "watch")),
        _rule(NODES, ("list", "watch")),
        _rule(NAMESPACES, ("list", "watch")),
        *(_rule(resource, ("list",), names) for resource, names in rivals.items()),
        *([_rule(CLUSTER_RUNTIMES, _READ)] if install.serves_trainjob else []),
    ]
    at_home = rules(permissions.of_lease(install.namespace))
    if install.webhook:
        own = [install.name + WEBHOOK_SUFFIX]
        cluster_wide.append(_rule(VALIDATING_WEBHOOKS, ("get", "update"), own))
        at_home.append(_rule(SECRETS, ("get", "update"), own))
    return [
        install.object("v1", "ServiceAccount", install.namespace),
        *_bound(install, install.watch_namespace, "", for_jobs),
        *_bound(install, None, "-cluster", cluster_wide),
        *_bound(install, install.namespace, "-self", at_home),
    ]


def rules_for_jobs(kinds: Sequence[Kind]) -> list[Json]:
    """These can be a Role's."""
    return rules(p for p in permissions.granted(kinds) if p.resource != CLUSTER_RUNTIMES.plural)


def of_users(install: Install) -> list[Json]:
    """They add to Kubernetes' view, edit and admin roles, and to Kubeflow's."""
    view, writable = [], []
    for group, kinds in install.kinds_by_group.items():
        plurals = sorted({kind.resource.plural for kind in kinds})
        statuses = [f"{plural}/status" for plural in plurals]
        plurals += [RUNTIMES.plural] if group == RUNTIMES.group else []
        scales = sorted(f"{kind.resource.plural}/scale" for kind in kinds if kind.scalable)
        resources = plurals + statuses + scales
        view.append({"apiGroups": [group], "resources": resources, "verbs": list(_READ)})
        writable.append({"apiGroups": [group], "resources": plurals + scales})
    view.append(_rule(JOB_RECORDS, _READ))
    roles = []
    for level, verbs in (("view", ()), ("edit", _WRITE), ("admin", (*_WRITE, "deletecollection"))):
        granted = [*view, *({**each, "verbs": list(verbs)} for each in writable if verbs)]
        # A record may be deleted, as when it holds a secret, but only the controller writes one.
        granted += [_rule(JOB_RECORDS, ("delete", "deletecollection"))] if verbs else []
        role = install.object(f"{_RBAC}/v1", "ClusterRole", None, f"-{level}", rules=granted)
        role["metadata"]["labels"] |= {
            f"{_RBAC}/aggregate-to-{level}": "true",
            f"rbac.authorization.kubeflow.org/aggregate-to-kubeflow-{level}": "true",
        }
        roles.append(role)
    if install.serves_trainjob:
        # The SDK reads a runtime before it trains, and no RoleBinding can grant a cluster-wide one.
        everyone = {"apiGroup": _RBAC, "kind": "Group", "name": "system:authenticated"}
        roles += _bound(install, None, "-runtimes", [_rule(CLUSTER_RUNTIMES, _READ)], everyone)
    return roles


def rules(granted: Iterable[Permission]) -> list[Json]:
    """One rule for each set of verbs in each API group."""
    verbs: dict[tuple[str, str], set[str]] = {}
    for each in granted:
        resource = "/".join(filter(None, (each.resource, each.subresource)))
        verbs.setdefault((each.group, resource), set()).add(each.verb)
    resources: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for (group, resource), allowed in sorted(verbs.items()):
        resources.setdefault((group, tuple(sorted(allowed))), []).append(resource)
    return [
        {"apiGroups": [group], "resources": names, "verbs": list(allowed)}
        for (group, allowed), names in resources.items()
    ]


def _rule(resource: Resource, verbs: Iterable[str], names: Iterable[str] = ()) -> Json:
    only = {"resourceNames": list(names)} if names else {}
    return {
        "apiGroups": [resource.group],
        "resources": [resource.plural],
        **only,
        "verbs": list(verbs),
    }


def _bound(
    install: Install,
    namespace: str | None,
    suffix: str,
    granted: list[Json],
    subject: Json | None = None,
) -> list[Json]:
    """A role, bound to the controller unless a `subject` is given."""
    account = {"kind": "ServiceAccount", "name": install.name, "namespace": install.namespace}
    kind = "Role" if namespace else "ClusterRole"
    return [
        install.object(f"{_RBAC}/v1", kind, namespace, suffix, rules=granted),
        install.object(
            f"{_RBAC}/v1",
            f"{kind}Binding",
            namespace,
            suffix,
            roleRef={"apiGroup": _RBAC, "kind": kind, "name": install.name + suffix},
            subjects=[subject or account],
        ),
    ]
