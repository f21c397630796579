"""The controller's own namespace, identity, permissions and Deployment."""

from collections.abc import Iterable, Sequence

from controller import permissions, rivals
from controller.kube.access import Permission
from controller.model.kind import Kind
from controller.model.schema import Json

NAME = "trainwarden"
_LABELS = {"app.kubernetes.io/name": NAME}
_RBAC = "rbac.authorization.k8s.io"
_HEALTH_PORT = 8081
_METRICS_PORT = 8080


def workload(
    kinds: Sequence[Kind], namespace: str, image: str, arguments: Sequence[str]
) -> list[Json]:
    lookouts = [
        {
            "apiGroups": [r.group],
            "resources": [r.plural],
            "resourceNames": list(names),
            "verbs": ["list"],
        }
        for r, names in rivals.NAMES.items()
    ]
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
        _object("v1", "ServiceAccount", namespace),
        _object(
            f"{_RBAC}/v1", "ClusterRole", None, rules=rules(permissions.granted(kinds)) + lookouts
        ),
        _object(
            f"{_RBAC}/v1",
            "ClusterRoleBinding",
            None,
            roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": NAME},
            subjects=[{"kind": "ServiceAccount", "name": NAME, "namespace": namespace}],
        ),
        _object(
            "v1",
            "Service",
            namespace,
            spec={
                "selector": _LABELS,
                # An unready controller is the one whose metrics are wanted most.
                "publishNotReadyAddresses": True,
                "ports": [{"name": "metrics", "port": _METRICS_PORT, "targetPort": "metrics"}],
            },
        ),
        _object("apps/v1", "Deployment", namespace, spec=_deployment(image, arguments)),
    ]


def rules(granted: Iterable[Permission]) -> list[Json]:
    """One rule for each set of verbs in each API group."""
    verbs: dict[tuple[str, str], list[str]] = {}
    for each in granted:
        resource = "/".join(filter(None, (each.resource, each.subresource)))
        verbs.setdefault((each.group, resource), []).append(each.verb)
    resources: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for (group, resource), allowed in sorted(verbs.items()):
        resources.setdefault((group, tuple(sorted(allowed))), []).append(resource)
    return [
        {"apiGroups": [group], "resources": names, "verbs": list(allowed)}
        for (group, allowed), names in resources.items()
    ]


def _object(api_version: str, kind: str, namespace: str | None, **content: object) -> Json:
    metadata = {"name": NAME, **({"namespace": namespace} if namespace else {}), "labels": _LABELS}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **content}


def _deployment(image: str, arguments: Sequence[str]) -> Json:
    def probe(path: str) -> Json:
        return {"httpGet": {"path": path, "port": "health"}, "timeoutSeconds": 5}

    container = {
        "name": NAME,
        "image": image,
        "command": ["trainwarden", "run"],
        "args": ["--log-format=json", *arguments],
        "ports": [
            {"name": "metrics", "containerPort": _METRICS_PORT},
            {"name": "health", "containerPort": _HEALTH_PORT},
        ],
        "livenessProbe": probe("/livez"),
        "readinessProbe": probe("/readyz"),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        # There is no leader election, so two must never run at once.
        "replicas": 1,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": _LABELS},
        "template": {
            "metadata": {"labels": _LABELS},
            "spec": {
                "serviceAccountName": NAME,
                "securityContext": {
                    "runAsNonRoot": True,
                    "runAsUser": 65532,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [container],
            },
        },
    }
