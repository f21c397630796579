"""A pod template's fields, and those that every kind of kubeflow.org has."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from controller.api.job import CleanPodPolicy
from controller.api.roles import RestartPolicy, RoleRule
from controller.api.schema import (
    INT64_MAX,
    MAX_REPLICAS,
    Boolean,
    Field,
    Integer,
    Json,
    ListOf,
    MapOf,
    Object,
    Quantity,
    Text,
)

MULTIKUEUE = "kueue.x-k8s.io/multikueue"


@dataclass(frozen=True, kw_only=True)
class Embedded(Object):
    """A type of Kubernetes'. We read the few fields that we build on; the CRD gets them all."""

    schema_file: str = "pod_schema.json"
    # The fields that lead from the type in that file to this one. Lists on the way are entered.
    within: tuple[str, ...] = ()
    open: bool = True

    def _openapi(self) -> Json:
        schema: Json = json.loads(files(__package__).joinpath(self.schema_file).read_bytes())
        for name in self.within:
            schema = schema["properties"][name]
            schema = schema.get("items", schema)
        return schema


def _open(**fields: Field) -> Object:
    return Object(fields=fields, open=True)


OBJECTS = ListOf(items=_open())
STRINGS = MapOf(values=Text())
_SECURITY_CONTEXT = _open(runAsUser=Integer(), runAsNonRoot=Boolean())
RESOURCES = _open(requests=MapOf(values=Quantity()), limits=MapOf(values=Quantity()))
_PORT = _open(
    name=Text(), protocol=Text(), containerPort=Integer(minimum=1, maximum=65535, required=True)
)
_POD_TERMS = _open(requiredDuringSchedulingIgnoredDuringExecution=OBJECTS)
AFFINITY = Embedded(
    within=("affinity",), fields={"podAffinity": _POD_TERMS, "podAntiAffinity": _POD_TERMS}
)
METADATA = Object(
    fields={
        "labels": STRINGS,
        "annotations": STRINGS,
        "finalizers": ListOf(items=Text()),
        **dict.fromkeys(("name", "namespace", "generateName"), Text(description="Not used.")),
        "creationTimestamp": Text(description="Not used. Go clients send it as null."),
    },
    default={},
)


def pod_template(description: str, **of_containers: Field) -> Object:
    """`of_containers` are fields that are read differently in each container, or as well."""
    container = {
        "name": Text(required=True),
        "image": Text(required=True),
        "env": OBJECTS,
        "volumeMounts": OBJECTS,
        "securityContext": _SECURITY_CONTEXT,
        "resources": RESOURCES,
        "ports": ListOf(items=_PORT),
        **of_containers,
    }
    init_container = {"name": Text(required=True), "resources": RESOURCES, **of_containers}
    spec = Embedded(
        required=True,
        fields={
            "containers": ListOf(items=_open(**container), required=True),
            "initContainers": ListOf(items=_open(**init_container)),
            "volumes": OBJECTS,
            "affinity": AFFINITY,
            "dnsConfig": _open(searches=ListOf(items=Text())),
            "dnsPolicy": Text(),
            "hostNetwork": Boolean(),
            "priorityClassName": Text(),
            "restartPolicy": Text(),
            "schedulerName": Text(),
            "securityContext": _SECURITY_CONTEXT,
            "serviceAccountName": Text(),
        },
    )
    fields = {"metadata": METADATA, "spec": spec}
    return Object(description=description, required=True, fields=fields)


_TEMPLATE = pod_template(
    "The pods of this replica type. Edits reach only pods that are created later."
)

LIMITS_AND_CLEANUP: dict[str, Field] = {
    "cleanPodPolicy": Text(
        description="Which pods are deleted when the job ends: None (default), Running or All.",
        choices=tuple(policy.value for policy in CleanPodPolicy),
    ),
    "ttlSecondsAfterFinished": Integer(
        description="Seconds from its end until the job is deleted (for an MPIJob v2beta1, only "
        "its launcher Job). Unset keeps it."
    ),
    "activeDeadlineSeconds": Integer(
        description="Seconds from its start until the job fails. Starts afresh on a resume.",
        maximum=INT64_MAX,
    ),
    "backoffLimit": Integer(
        description="Container restarts and replaced pods allowed, over all replicas. Unset "
        "allows any number. An MPIJob v2beta1 counts only its launcher, and defaults to 6."
    ),
}

SCHEDULING_POLICY = Object(
    description="The job's PodGroup. Has no effect unless the controller does gang scheduling.",
    fields={
        "minAvailable": Integer(description="Pods that must start together. Defaults to all."),
        "queue": Text(
            description="The Volcano queue.",
            rules=(("self == oldSelf", "queue is immutable"),),
        ),
        "minResources": MapOf(
            description="What the gang needs to start. Defaults to the requests of its pods.",
            values=Quantity(),
        ),
        "priorityClass": Text(description="The PriorityClass of a Volcano PodGroup."),
        "scheduleTimeoutSeconds": Integer(description="The timeout for scheduler-plugins."),
    },
)

# Before `runPolicy` existed, these were directly under `spec`. Some kinds still take them there.
OLDER_LAYOUT = {**LIMITS_AND_CLEANUP, "schedulingPolicy": SCHEDULING_POLICY}


def replica_specs(rules: Sequence[RoleRule], restart_policies: Sequence[RestartPolicy]) -> MapOf:
    defaults = ", ".join(f"{rule.restart_policy} for {rule.name}" for rule in rules)
    return MapOf(
        description=f"The replicas, by type: {', '.join(rule.name for rule in rules)}.",
        required=True,
        values=Object(
            fields={
                "replicas": Integer(description="How many pods.", maximum=MAX_REPLICAS),
                "restartPolicy": Text(
                    description=f"What happens when a pod fails. Defaults to {defaults}.",
                    choices=(*(policy.value for policy in restart_policies), ""),
                ),
                "template": _TEMPLATE,
            }
        ),
    )


def run_policy(our_name: str) -> Object:
    manager = f"(has({{0}}.managedBy) ? {{0}}.managedBy : '{our_name}')"
    same_manager = f"{manager.format('self')} == {manager.format('oldSelf')}"
    return Object(
        description="Limits, cleanup and scheduling.",
        # Kubeflow's SDK cannot read a job without this field, nor list jobs beside one.
        default={},
        stored=True,
        rules=((same_manager, "managedBy is immutable"),),
        fields={
            **LIMITS_AND_CLEANUP,
            "suspend": Boolean(
                description="While true, the job has no pods.", default=False, stored=True
            ),
            "managedBy": Text(
                description="Who runs the job. trainwarden leaves MultiKueue's jobs alone.",
                choices=(our_name, MULTIKUEUE),
            ),
            "schedulingPolicy": SCHEDULING_POLICY,
        },
    )
