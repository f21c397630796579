"""The CustomResourceDefinitions of each kind."""

from collections.abc import Sequence

from controller.api.job import Kind
from controller.api.schema import Json, Object
from controller.install.options import KEEP
from controller.kinds.kubeflow import KubeflowKind
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES, RUNTIMES
from controller.kinds.trainjob.schema import RUNTIME_SPEC
from controller.kube.resources import Resource

_GENERATOR = "controller-gen.kubebuilder.io/version"
_STRING = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}


def _count(description: str) -> Json:
    return {"type": "integer", "format": "int32", "description": description}


# It has every field of Kubeflow's, so that nothing is pruned from what their operators wrote.
_STATUS = {
    "type": "object",
    "description": "What the controller last saw.",
    "properties": {
        "conditions": {
            "type": "array",
            "description": "The last entry is the job's present state.",
            "items": {
                "type": "object",
                "required": ["type", "status"],
                "properties": {
                    "type": _STRING,
                    "status": _STRING,
                    "reason": _STRING,
                    "message": _STRING,
                    "lastUpdateTime": _TIME,
                    "lastTransitionTime": _TIME,
                },
            },
        },
        "replicaStatuses": {
            "type": "object",
            "description": "Counts of pods, by replica type.",
            "additionalProperties": {
                "type": "object",
                "properties": {
                    "active": _count("Running; while suspended, not yet ended or gone."),
                    "succeeded": _count("Replicas that succeeded."),
                    "failed": _count("Pods that failed and are still there."),
                    "selector": {**_STRING, "description": "Selects these pods by label."},
                    "labelSelector": {
                        "type": "object",
                        "description": "Not used.",
                        "x-kubernetes-preserve-unknown-fields": True,
                    },
                },
            },
        },
        "startTime": {**_TIME, "description": "When the job was started, or last resumed."},
        "completionTime": {**_TIME, "description": "When the job succeeded or failed."},
        "lastReconcileTime": {**_TIME, "description": "Not used."},
    },
}

_COLUMNS: list[Json] = [
    {"name": "State", "type": "string", "jsonPath": ".status.conditions[-1:].type"},
    {"name": "Reason", "type": "string", "jsonPath": ".status.conditions[-1:].reason"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {
        "name": "Message",
        "type": "string",
        "jsonPath": ".status.conditions[-1:].message",
        "priority": 1,  # Shown by `-o wide`.
    },
]

_CONDITION = {
    "type": "object",
    "required": ["type", "status", "reason", "message", "lastTransitionTime"],
    "properties": {
        **dict.fromkeys(("type", "status", "reason", "message"), _STRING),
        "lastTransitionTime": _TIME,
        "observedGeneration": {"type": "integer", "format": "int64"},
    },
}
_COUNTS_OF_JOBS = {
    "ready": _count("All of whose pods are Ready or have succeeded."),
    "active": _count("That have a pod which has not ended or gone."),
    "suspended": _count("That are suspended."),
    "succeeded": _count("That have succeeded, and will not run again."),
    "failed": _count("That failed the TrainJob."),
}
_TRAINJOB_STATUS = {
    "type": "object",
    "description": "What the controller last saw.",
    "properties": {
        "conditions": {
            "type": "array",
            "description": "Blocked, Suspended, Complete or Failed. A healthy run has none.",
            "items": _CONDITION,
        },
        "jobsStatus": {
            "type": "array",
            "description": "For each replicated job, counts of the Jobs that it stands for.",
            "items": {
                "type": "object",
                "required": ["name", *_COUNTS_OF_JOBS],
                "properties": {"name": _STRING, **_COUNTS_OF_JOBS},
            },
        },
        "trainerStatus": {
            "type": "object",
            "description": "Not written by trainwarden, and left as it is.",
            "x-kubernetes-preserve-unknown-fields": True,
        },
    },
}


def crds_of(kind: Kind) -> list[Json]:
    """The kind's own, and those of what it refers to."""
    if isinstance(kind, KubeflowKind):
        return [_of_kubeflow(kind)]
    status: Json = {"additionalPrinterColumns": _COLUMNS, "subresources": {"status": {}}}
    return [
        _crd(kind.resource, kind.description, kind.spec_schema, _TRAINJOB_STATUS, status),
        _crd(RUNTIMES, "A runtime for the TrainJobs of one namespace.", RUNTIME_SPEC),
        _crd(CLUSTER_RUNTIMES, "A runtime for TrainJobs in any namespace.", RUNTIME_SPEC),
    ]


def writable(found: Sequence[Json | None]) -> list[bool]:
    """For what the cluster has of each of `crds_of`, whether it is missing or ours.

    A job's CRD is known by its columns. A label would not do, since it stays when Kubeflow's CRD
    is applied over ours. A runtime's CRD has no columns, and is ours if the job's is and Trainer's
    generator has not marked it.
    """
    own, *of_runtimes = found
    versions = own["spec"]["versions"] if own else []
    paths = {c["jsonPath"] for each in versions for c in each.get("additionalPrinterColumns", ())}
    is_ours = len(versions) == 1 and all(column["jsonPath"] in paths for column in _COLUMNS)
    return [
        own is None or is_ours,
        *(
            each is None or (is_ours and _GENERATOR not in each["metadata"].get("annotations", {}))
            for each in of_runtimes
        ),
    ]


def _of_kubeflow(kind: KubeflowKind) -> Json:
    subresources: Json = {"status": {}}
    if kind.scalable:
        subresources["scale"] = {
            "specReplicasPath": f".spec.{kind.replica_specs_field}.Worker.replicas",
            "statusReplicasPath": ".status.replicaStatuses.Worker.active",
            "labelSelectorPath": ".status.replicaStatuses.Worker.selector",
        }
    of_version = {"additionalPrinterColumns": _COLUMNS, "subresources": subresources}
    return _crd(kind.resource, kind.description, kind.spec_schema, _STATUS, of_version)


def _crd(
    resource: Resource,
    description: str,
    spec: Object,
    status: Json | None = None,
    of_version: Json | None = None,
) -> Json:
    schema = {
        "type": "object",
        "description": description,
        "required": ["spec"],
        "properties": {
            "apiVersion": _STRING,
            "kind": _STRING,
            "metadata": {"type": "object"},
            "spec": spec.openapi(),
            **({"status": status} if status else {}),
        },
    }
    version = {
        "name": resource.version,
        "served": True,
        "storage": True,
        **(of_version or {}),
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": str(resource), "annotations": dict(KEEP)},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {
                "kind": resource.kind,
                "listKind": f"{resource.kind}List",
                "plural": resource.plural,
                "singular": resource.kind.lower(),
            },
            "versions": [version],
        },
    }
