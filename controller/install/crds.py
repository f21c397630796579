"""The CustomResourceDefinitions of each kind, and of the records that outlive jobs."""

from collections.abc import Sequence
from typing import Any

from controller.api.job import Kind
from controller.api.job_record import JOB_RECORDS
from controller.api.schema import Json
from controller.install.options import KEEP
from controller.kinds.kubeflow import KubeflowKind
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES, RUNTIMES
from controller.kinds.trainjob.schema import RUNTIME_SPEC
from controller.kube.resources import Resource

_GENERATOR = "controller-gen.kubebuilder.io/version"
_RUNTIMES = {
    RUNTIMES: "A runtime for the TrainJobs of one namespace.",
    CLUSTER_RUNTIMES: "A runtime for TrainJobs in any namespace.",
}
_STRING = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}


def _count(description: str) -> Json:
    return {"type": "integer", "format": "int32", "description": description}


def _object(description: str = "", required: Sequence[str] = (), **properties: Any) -> Json:
    keywords = {"description": description, "required": list(required), "properties": properties}
    return {"type": "object"} | {keyword: value for keyword, value in keywords.items() if value}


def _untyped(description: str) -> Json:
    return _object(description) | {"x-kubernetes-preserve-unknown-fields": True}


def _array(description: str, items: Json) -> Json:
    return {"type": "array", "description": description, "items": items}


_OF_CONDITION: Json = dict.fromkeys(("type", "status", "reason", "message"), _STRING)
_CONDITION = _object(
    required=("type", "status"), **_OF_CONDITION, lastUpdateTime=_TIME, lastTransitionTime=_TIME
)
_REPLICA_STATUS = _object(
    active=_count("Running; while suspended, not yet ended or gone."),
    succeeded=_count("Replicas that succeeded."),
    failed=_count("Pods that failed and are still there."),
    selector={**_STRING, "description": "Selects these pods by label."},
    labelSelector=_untyped("Not used."),
)
# It has every field of Kubeflow's, so that nothing is pruned from what their operators wrote.
_STATUS = _object(
    "What the controller last saw.",
    conditions=_array("The last entry is the job's present state.", _CONDITION),
    replicaStatuses={
        **_object("Counts of pods, by replica type."),
        "additionalProperties": _REPLICA_STATUS,
    },
    startTime={**_TIME, "description": "When the job was started, or last resumed."},
    completionTime={**_TIME, "description": "When the job succeeded or failed."},
    lastReconcileTime={**_TIME, "description": "Not used."},
)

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

_TRAINJOB_CONDITION = _object(
    required=(*_OF_CONDITION, "lastTransitionTime"),
    **_OF_CONDITION,
    lastTransitionTime=_TIME,
    observedGeneration={"type": "integer", "format": "int64"},
)
_COUNTS_OF_JOBS: Json = {
    "ready": _count("All of whose pods are Ready or have succeeded."),
    "active": _count("That have a pod which has not ended or gone."),
    "suspended": _count("That are suspended."),
    "succeeded": _count("That have succeeded, and will not run again."),
    "failed": _count("That failed the TrainJob."),
}
_TRAINJOB_STATUS = _object(
    "What the controller last saw.",
    conditions=_array(
        "Blocked, Suspended, Complete or Failed. A healthy run has none.", _TRAINJOB_CONDITION
    ),
    jobsStatus=_array(
        "For each replicated job, counts of the Jobs that it stands for.",
        _object(required=("name", *_COUNTS_OF_JOBS), name=_STRING, **_COUNTS_OF_JOBS),
    ),
    trainerStatus=_untyped("Its progress, with the annotation trainwarden.io/trainer-status."),
)


# Later releases add fields, which must survive under this schema. Being atomic keeps the API server
# from listing every field once more under managedFields.
_RECORD_SPEC = _object(
    "What is kept of the job. `trainwarden explain` takes this record's name.",
    required=("format",),
    format=_count("The version of these fields."),
    job=_object("Its identity.", apiVersion=_STRING, kind=_STRING, name=_STRING, uid=_STRING),
    created={**_TIME, "description": "When the job was submitted."},
    ended={**_TIME, "description": "When it succeeded or failed, or else when it was deleted."},
    deletion=_untyped("When and why it was deleted, if a controller saw that."),
    outcome={**_STRING, "description": "Succeeded, Failed, or Deleted before it ended."},
    cause={**_STRING, "description": "The class of the error that failed it, or else the reason."},
    digest={**_STRING, "description": "Tells the controller whether this record is up to date."},
) | {"x-kubernetes-preserve-unknown-fields": True, "x-kubernetes-map-type": "atomic"}
_RECORD_COLUMNS: list[Json] = [
    {"name": "Kind", "type": "string", "jsonPath": ".spec.job.kind"},
    {"name": "Outcome", "type": "string", "jsonPath": ".spec.outcome"},
    {"name": "Cause", "type": "string", "jsonPath": ".spec.cause"},
    {"name": "Ended", "type": "date", "jsonPath": ".spec.ended"},
]


def crd_of_records() -> Json:
    description = "What trainwarden keeps of a job that has ended or was deleted."
    fields = {"spec": _RECORD_SPEC}
    return _crd(JOB_RECORDS, description, fields, additionalPrinterColumns=_RECORD_COLUMNS)


def crds_of(kind: Kind) -> list[Json]:
    """The kind's own, and those of what it refers to."""
    subresources: Json = {"status": {}}
    if isinstance(kind, KubeflowKind) and kind.scalable:
        subresources["scale"] = {
            "specReplicasPath": f".spec.{kind.replica_specs_field}.Worker.replicas",
            "statusReplicasPath": ".status.replicaStatuses.Worker.active",
            "labelSelectorPath": ".status.replicaStatuses.Worker.selector",
        }
    status = _STATUS if isinstance(kind, KubeflowKind) else _TRAINJOB_STATUS
    fields = {"spec": kind.spec_schema.openapi(), "status": status}
    of_version = {"additionalPrinterColumns": _COLUMNS, "subresources": subresources}
    return [_crd(kind.resource, kind.description, fields, **of_version)] + [
        _crd(resource, description, {"spec": RUNTIME_SPEC.openapi()})
        for resource, description in _RUNTIMES.items()
        if resource in kind.referenced_resources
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


def _crd(resource: Resource, description: str, fields: Json, **of_version: object) -> Json:
    schema = _object(
        description, ["spec"], apiVersion=_STRING, kind=_STRING, metadata=_object(), **fields
    )
    version = {
        "name": resource.version,
        "served": True,
        "storage": True,
        **of_version,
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
