"""The objects of an install, in two parts.

Deleting a CRD deletes every job of its kind, so the CRDs are kept apart from the controller's own
objects. Neither part has a Namespace, because deleting that deletes everything in it.
"""

from dataclasses import replace
from typing import Any

import yaml

from controller.api.schema import Json
from controller.install import rbac
from controller.install.crds import crd_of_records, crds_of
from controller.install.options import PRODUCT, Install
from controller.kube.resources import VALIDATING_WEBHOOKS
from controller.settings import WEBHOOK_SUFFIX
from controller.webhook import registration

_PORTS = {"metrics": 8080, "health": 8081, "webhook": 9443}

SHIPPED_ARGUMENTS = ("--leader-elect", "--log-format=json")


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def crds(install: Install) -> list[Json]:
    return [*(crd for kind in install.kinds for crd in crds_of(kind)), crd_of_records()]


def controller_objects(install: Install) -> list[Json]:
    """All of these can be deleted while jobs run."""
    return [*rbac.of_controller(install), *rbac.of_users(install), *_workload(install)]


def possible_objects(install: Install) -> list[Json]:
    """Those that the install has under any flags, to find what an earlier run applied."""
    return controller_objects(replace(install, replicas=2, webhook=True, trainjob=True))


def render(*, crds_only: bool = False, **options: Any) -> str:
    """Both parts as YAML, for a local cluster. `options` are those of `Install`."""
    install = Install(**options)
    return to_yaml(crds(install) + ([] if crds_only else controller_objects(install)))


def to_yaml(objects: list[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=100)


def _workload(install: Install) -> list[Json]:
    """The Deployment, and what leads to it: Services and the webhook's configuration."""
    namespace, selector = install.namespace, {"matchLabels": install.labels}
    metrics = {
        "selector": install.labels,
        # An unready controller is the one whose metrics are wanted most.
        "publishNotReadyAddresses": True,
        "ports": [{"name": "metrics", "port": _PORTS["metrics"], "targetPort": "metrics"}],
    }
    deployment = {
        "replicas": install.replicas,
        "selector": selector,
        # A new pod is ready as a standby, so the old leader stops only when one can take over.
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0},
        },
        "template": {"metadata": {"labels": install.labels}, "spec": _pod(install)},
    }
    objects = [
        install.object("v1", "Service", namespace, spec=metrics),
        install.object("apps/v1", "Deployment", namespace, spec=deployment),
    ]
    if install.replicas > 1:
        budget = {
            "selector": selector,
            "maxUnavailable": 1,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        }
        objects.append(install.object("policy/v1", "PodDisruptionBudget", namespace, spec=budget))
    return objects + (_webhook(install) if install.webhook else [])


def arguments_of(install: Install) -> list[str]:
    arguments = list(SHIPPED_ARGUMENTS)
    arguments += (f"--enable-scheme={scheme}" for scheme in install.schemes)
    if install.trainjob:
        arguments.append("--trainjob")
    if install.watch_namespace:
        arguments.append(f"--namespace={install.watch_namespace}")
    if install.webhook:
        arguments.append(f"--webhook-bind-address=:{_PORTS['webhook']}")
    return [*arguments, *install.more_arguments]


def _pod(install: Install) -> Json:
    def probe(path: str, **timing: int) -> Json:
        return {"httpGet": {"path": path, "port": "health"}, "timeoutSeconds": 5, **timing}

    container = {
        "name": PRODUCT,
        "image": install.image_reference,
        "command": [PRODUCT, "run"],
        "args": arguments_of(install),
        "ports": [{"name": name, "containerPort": port} for name, port in _PORTS.items()],
        "startupProbe": probe("/livez", periodSeconds=2, failureThreshold=60),
        "livenessProbe": probe("/livez"),
        "readinessProbe": probe("/readyz", periodSeconds=5, failureThreshold=2),
        # No memory limit: the right one depends on the jobs, and a wrong one is a crash loop.
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi", **install.requests}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    apart = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": install.labels},
    }
    return {
        "serviceAccountName": install.name,
        # No user or group: OpenShift refuses those that it did not assign, and the image has one.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [apart],
        "containers": [container],
    }


def _webhook(install: Install) -> list[Json]:
    https = {
        "selector": install.labels,
        "ports": [{"name": "https", "port": 443, "targetPort": "webhook"}],
    }
    return [
        # Empty. The controller fills it, and so needs no right to create Secrets here.
        install.object("v1", "Secret", install.namespace, WEBHOOK_SUFFIX),
        install.object("v1", "Service", install.namespace, WEBHOOK_SUFFIX, spec=https),
        webhook_configuration(install),
    ]


def webhook_configuration(install: Install) -> Json:
    """It has no path and no `caBundle`. The leader adds both, and no later apply undoes that."""
    namespace = install.namespace
    service = {"name": install.name + WEBHOOK_SUFFIX, "namespace": namespace}
    account = f"system:serviceaccount:{namespace}:{install.name}"
    hook: Json = {
        "name": "jobs.trainwarden.io",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": service},
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "timeoutSeconds": registration.TIMEOUT_SECONDS,
        "rules": [
            {
                "apiGroups": [group],
                "apiVersions": ["*"],
                "operations": ["CREATE", "UPDATE"],
                "resources": sorted({kind.resource.plural for kind in kinds}),
            }
            for group, kinds in install.kinds_by_group.items()
        ],
        "matchConditions": [
            {"name": "not-our-own", "expression": f"request.userInfo.username != '{account}'"}
        ],
    }
    if watched := install.watch_namespace:
        hook["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": watched}}
    return install.object(
        VALIDATING_WEBHOOKS.api_version,
        VALIDATING_WEBHOOKS.kind,
        None,
        WEBHOOK_SUFFIX,
        webhooks=[hook],
    )
