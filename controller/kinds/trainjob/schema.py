"""The fields of a TrainJob, and of the two kinds of runtime."""

from dataclasses import dataclass, replace
from typing import Any

from controller.api.schema import (
    DNS_LABEL,
    INT64_MAX,
    MAX_REPLICAS,
    Boolean,
    Field,
    Integer,
    Json,
    ListOf,
    Object,
    Text,
)
from controller.kinds import ssh
from controller.kinds.fields import (
    AFFINITY,
    METADATA,
    MULTIKUEUE,
    OBJECTS,
    RESOURCES,
    STRINGS,
    Embedded,
    pod_template,
)
from controller.kinds.trainjob.names import (
    CLUSTER_RUNTIMES,
    GROUP,
    INITIALIZERS,
    KUEUE_MANAGER,
    MANAGER,
    RUNTIMES_BY_KIND,
)
from controller.kinds.trainjob.patches import OF_JOBSET, OVERRIDES

# A TrainJob's status has room for this many replicated jobs.
MAX_REPLICATED_JOBS = 100
# An edit can neither add nor remove one of these.
FIXED_FIELDS = ("trainer", "initializer", "activeDeadlineSeconds")
POLICIES = ("torch", "mpi", "jax", "xgboost", "flux")

_FIXED = (("self == oldSelf", "field is immutable"),)
_NAME = Text(required=True)
_LABEL = Text(required=True, pattern=DNS_LABEL, pattern_means="lower-case letters, digits and '-'")
_WORDS = ListOf(items=Text())
_SECONDS = Integer(minimum=1, maximum=INT64_MAX)

_RANGE = "[0-9]{1,9}(-[0-9]{1,9})?"
_PROCESS_WORDS = ("auto", "cpu", "gpu")


@dataclass(frozen=True, kw_only=True)
class _Processes(Integer):
    """A number, or one of the words that Trainer 2.1 takes too."""

    minimum: int = 1

    def _problem(self, value: Any) -> str | None:
        if not isinstance(value, str):
            return super()._problem(value)
        words = ", ".join(_PROCESS_WORDS)
        return None if value in _PROCESS_WORDS else f"must be a number or one of {words}"

    def _openapi(self) -> Json:
        bounds = {"minimum": self.minimum, "maximum": self.maximum}
        pattern = f"^({'|'.join(_PROCESS_WORDS)})$"
        return {"x-kubernetes-int-or-string": True, "pattern": pattern, **bounds}


# Trainer 2.4's native gangs. The CRD stores the field, so that a job is refused by its name.
_SCHEDULING = Object(description="Not served.", fields={}, open=True)


def _fixed(**empty_by_field: str) -> tuple[tuple[str, str], ...]:
    """Kueue's updates drop empty values, so an absent field counts as an empty one."""
    value = "(has({0}.{1}) ? {0}.{1} : {2})"
    return tuple(
        (
            f"{value.format('self', name, empty)} == {value.format('oldSelf', name, empty)}",
            f"{name} is immutable",
        )
        for name, empty in empty_by_field.items()
    )


def _object(description: str = "", /, **fields: Field) -> Object:
    return Object(description=description, fields=fields)


def _always(description: str = "", /, **fields: Field) -> Object:
    """It reads as empty where it is absent."""
    return Object(description=description, fields=fields, default={})


def _list(items: Field, max_items: int | None = None) -> ListOf:
    return ListOf(items=items, max_items=max_items, default=[])


def _of_pod(*within: str, **fields: Field) -> Embedded:
    """The type at that place in a pod's spec, of which we read only `fields`."""
    return Embedded(within=within, fields=fields)


_ENV = ListOf(items=_of_pod("containers", "env", name=_NAME))
_MOUNTS = ListOf(items=_of_pod("containers", "volumeMounts", name=_NAME, mountPath=_NAME))
_RESOURCES = _of_pod("containers", "resources", **RESOURCES.fields, claims=OBJECTS)
_CONTAINER_PATCHES = ListOf(
    items=_object(
        name=_NAME,
        env=_ENV,
        volumeMounts=_MOUNTS,
        securityContext=_of_pod("containers", "securityContext"),
        resources=_RESOURCES,
    )
)
_POD_PATCH = _always(
    nodeSelector=STRINGS,
    affinity=AFFINITY,
    tolerations=ListOf(items=_of_pod("tolerations")),
    schedulingGates=ListOf(items=_of_pod("schedulingGates", name=_NAME)),
    serviceAccountName=Text(),
    schedulerName=Text(),
    terminationGracePeriodSeconds=Integer(maximum=INT64_MAX),
    securityContext=_of_pod("securityContext"),
    volumes=ListOf(items=_of_pod("volumes", name=_NAME)),
    imagePullSecrets=ListOf(items=_of_pod("imagePullSecrets", name=_NAME)),
    resourceClaims=ListOf(items=_of_pod("resourceClaims", name=_NAME)),
    containers=_CONTAINER_PATCHES,
    initContainers=_CONTAINER_PATCHES,
)
_JOB_PATCH = _object(
    name=_NAME,
    template=_always(
        metadata=METADATA, spec=_always(template=_always(metadata=METADATA, spec=_POD_PATCH))
    ),
)
_PATCH = _object(
    manager=Text(
        description="Who owns this entry.",
        required=True,
        pattern="[^/]+/.+",
        pattern_means="a domain and a path, as in example.com/team",
    ),
    time=Text(description="Not used."),
    trainingRuntimeSpec=_always(
        template=_always(
            metadata=METADATA, spec=_always(replicatedJobs=_list(_JOB_PATCH, MAX_REPLICATED_JOBS))
        )
    ),
)
_OVERRIDE = _object(
    targetJobs=ListOf(items=_object(name=_NAME), required=True),
    metadata=METADATA,
    spec=_POD_PATCH,
)
_INITIALIZER = _object(
    storageUri=Text(
        description="Passed on as STORAGE_URI.",
        pattern="([A-Za-z][A-Za-z0-9+.-]*://.+)?",
        pattern_means="a URI such as hf://owner/name",
    ),
    env=_ENV,
    secretRef=_object("A Secret whose keys become variables.", name=Text()),
)

_KUEUES = (
    f"(has({{0}}.runtimePatches) && {{0}}.runtimePatches.exists(p, p.manager == '{KUEUE_MANAGER}'))"
)

JOB_SPEC = Object(
    description="What to run.",
    required=True,
    default={},
    rules=(
        *(
            (f"has(self.{name}) == has(oldSelf.{name})", f"{name} cannot be added or removed")
            for name in FIXED_FIELDS
        ),
        (
            f"self.suspend || oldSelf.suspend || !{_KUEUES.format('oldSelf')} "
            f"|| {_KUEUES.format('self')}",
            "Kueue's entry in runtimePatches must stay while the job runs; "
            "kubectl apply would remove it, so use kubectl edit",
        ),
    ),
    fields={
        "runtimeRef": Object(
            description="The runtime, which is copied when the job is first seen.",
            required=True,
            rules=_FIXED,
            fields={
                "name": _NAME,
                "kind": Text(
                    choices=tuple(RUNTIMES_BY_KIND), default=CLUSTER_RUNTIMES.kind, stored=True
                ),
                "apiGroup": Text(choices=(GROUP,), default=GROUP, stored=True),
            },
        ),
        "trainer": Object(
            description="Each field that is given replaces the runtime's.",
            # Kueue also rewrites `env` and quantities, in ways that no rule can tell from an edit.
            rules=_fixed(image="''", command="[]", args="[]", numNodes="0", numProcPerNode="0"),
            fields={
                "image": Text(),
                "command": _WORDS,
                "args": _WORDS,
                "env": _ENV,
                "numNodes": Integer(minimum=1, maximum=MAX_REPLICAS),
                "numProcPerNode": _Processes(
                    rules=(
                        (
                            "type(self) == int",
                            "must be a number, or Kueue and the SDK could list no TrainJob; "
                            "leave it out for one process per GPU, or run trainwarden convert",
                        ),
                    )
                ),
                "resourcesPerNode": replace(
                    _RESOURCES, description="Laid over the runtime's, key by key."
                ),
                "resourceClaimsPerNode": ListOf(
                    description="DRA claims, of which each node gets its own.",
                    items=_object(name=_LABEL, resourceClaimTemplateName=_NAME),
                    max_items=32,
                    key="name",
                ),
            },
        ),
        "initializer": Object(
            description="What the runtime's initializers download.",
            fields=dict.fromkeys(
                INITIALIZERS, replace(_INITIALIZER, rules=_fixed(storageUri="''"))
            ),
        ),
        "runtimePatches": ListOf(
            description="Applied in order. Edits reach only pods that are created later.",
            items=_PATCH,
            max_items=16,
            key="manager",
            default=[],
        ),
        OVERRIDES: ListOf(
            description="Trainer 2.1's form of runtimePatches, applied before those.",
            items=_OVERRIDE,
            max_items=MAX_REPLICATED_JOBS,
        ),
        **dict.fromkeys(
            OF_JOBSET, replace(STRINGS, description="Trainer 2.1's patch of the JobSet's metadata.")
        ),
        "suspend": Boolean(
            description="While true, the job runs no pod.", default=False, stored=True
        ),
        "activeDeadlineSeconds": replace(
            _SECONDS,
            description="Seconds from its creation, or its last resume, until the job fails.",
            rules=_FIXED,
        ),
        "managedBy": Text(
            description="Who runs the job. trainwarden leaves MultiKueue's jobs alone.",
            choices=(MANAGER, MULTIKUEUE),
            default=MANAGER,
            stored=True,
            rules=_FIXED,
        ),
    },
)

_ML_POLICY = Object(
    description="How the nodes find each other.",
    rules=(
        (
            f"[{', '.join(f'has(self.{name})' for name in POLICIES)}].filter(x, x).size() <= 1",
            "only one policy can be set",
        ),
    ),
    fields={
        "numNodes": Integer(minimum=1, maximum=MAX_REPLICAS),
        "torch": _object(
            numProcPerNode=_Processes(description="Trainer 2.1's default for a job's."),
            envInjection=_always(
                "Other containers that get the PET_ variables.",
                targets=_list(_object(jobName=_NAME, containerNames=_list(Text()))),
            ),
        ),
        "mpi": _object(
            numProcPerNode=Integer(minimum=1, default=1, stored=True),
            mpiImplementation=Text(choices=("OpenMPI", ""), default="OpenMPI", stored=True),
            sshAuthMountPath=Text(default=ssh.ROOT_DIRECTORY, stored=True),
            runLauncherAsNode=Boolean(default=False, stored=True),
        ),
        "jax": _object(),
        "xgboost": _object(),
        "flux": _object(numProcPerNode=Integer(minimum=1, default=1, stored=True)),
    },
)
_POD_GROUP_POLICY = _always(
    "Gives the training pods a PodGroup.",
    coscheduling=_object(scheduleTimeoutSeconds=Integer(default=60, stored=True)),
    volcano=_object(
        networkTopology=_object(
            mode=Text(choices=("hard", "soft"), default="hard", stored=True),
            highestTierAllowed=Integer(default=1, stored=True),
        )
    ),
)
_SELECTOR = _object(
    matchLabels=STRINGS,
    matchExpressions=ListOf(items=_object(key=_NAME, operator=_NAME, values=_WORDS)),
)
_POD_FAILURE_RULE = _object(
    action=Text(required=True, choices=("FailJob", "Ignore", "Count", "FailIndex")),
    onExitCodes=_object(
        containerName=Text(),
        operator=Text(required=True, choices=("In", "NotIn")),
        values=ListOf(items=Integer(), required=True),
    ),
    onPodConditions=ListOf(items=_object(type=_NAME, status=Text(default="True"))),
)
_SUCCESS_RULE = _object(
    succeededCount=Integer(minimum=1),
    succeededIndexes=Text(pattern=f"{_RANGE}(,{_RANGE})*", pattern_means="indexes, as in 0,2-5"),
)
_BATCH_JOB = Object(
    required=True,
    fields={
        "template": pod_template(
            "The pods.",
            image=Text(),
            command=_WORDS,
            env=_ENV,
            envFrom=OBJECTS,
            volumeMounts=_MOUNTS,
        ),
        "parallelism": Integer(description="How many pods.", maximum=MAX_REPLICAS),
        "backoffLimit": Integer(description="Restarts and replaced pods allowed."),
        "podFailurePolicy": _always(rules=_list(_POD_FAILURE_RULE, 20)),
        "activeDeadlineSeconds": _SECONDS,
        "completionMode": Text(choices=("Indexed", "NonIndexed")),
        "completions": Integer(),
        "podReplacementPolicy": Text(),
        "suspend": Boolean(),
        "ttlSecondsAfterFinished": Integer(),
        "manualSelector": Boolean(),
        "scheduling": _SCHEDULING,
        "selector": _SELECTOR,
        "managedBy": Text(),
        "backoffLimitPerIndex": Integer(description="Replaced pods allowed for each index."),
        "maxFailedIndexes": Integer(description="How many indexes may fail while others go on."),
        "successPolicy": _always(rules=_list(_SUCCESS_RULE, 20)),
    },
)
_REPLICATED_JOB = _object(
    name=_LABEL,
    replicas=Integer(description="How many Jobs.", default=1, stored=True),
    groupName=Text(default="default", stored=True),
    dependsOn=_list(
        _object(name=_NAME, status=Text(required=True, choices=("Ready", "Complete"))), 5
    ),
    template=Object(required=True, fields={"metadata": METADATA, "spec": _BATCH_JOB}),
)
_JOB_FAILURE_REASONS = (
    *("BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy"),
    *("FailedIndexes", "MaxFailedIndexesExceeded"),
)
_FAILURE_ACTIONS = (
    *("FailJobSet", "RestartJobSet", "RestartJobSetAndIgnoreMaxRestarts"),
    *("RestartJob", "RestartJobAndIgnoreMaxRestarts"),
)
_FAILURE_POLICY = _object(
    "What the failure of a Job leads to. Without it, the TrainJob fails.",
    maxRestarts=Integer(default=0),
    restartStrategy=Text(choices=("Recreate", "BlockingRecreate", "InPlaceRestart")),
    rules=_list(
        _object(
            name=_NAME,
            action=Text(required=True, choices=_FAILURE_ACTIONS),
            targetReplicatedJobs=_list(Text()),
            onJobFailureReasons=_list(Text(choices=_JOB_FAILURE_REASONS)),
            onJobFailureMessagePatterns=_list(Text(), 20),
        ),
        100,
    ),
)
_SOURCE = _object(apiGroup=Text(), kind=_NAME, name=_NAME, namespace=Text())
_CLAIM = _object(
    apiVersion=Text(),
    kind=Text(),
    metadata=Object(required=True, fields={**METADATA.fields, "name": _LABEL}),
    spec=Object(
        required=True,
        open=True,
        fields={
            "accessModes": _WORDS,
            "resources": Object(fields=RESOURCES.fields),
            "selector": _SELECTOR,
            "dataSource": _SOURCE,
            "dataSourceRef": _SOURCE,
            **dict.fromkeys(
                ("storageClassName", "volumeAttributesClassName", "volumeMode", "volumeName"),
                Text(),
            ),
        },
    ),
    status=Object(description="Not used.", fields={}, open=True),
)
_JOB_SET = Object(
    required=True,
    fields={
        "replicatedJobs": ListOf(
            items=_REPLICATED_JOB, required=True, max_items=MAX_REPLICATED_JOBS, key="name"
        ),
        "network": _always(
            enableDNSHostnames=Boolean(default=True),
            publishNotReadyAddresses=Boolean(default=True),
            subdomain=Text(
                pattern="([a-z]([-a-z0-9]{0,61}[a-z0-9])?)?", pattern_means="the name of a Service"
            ),
        ),
        "successPolicy": _always(
            operator=Text(choices=("All", "Any"), default="All"),
            targetReplicatedJobs=_list(Text()),
        ),
        "failurePolicy": _FAILURE_POLICY,
        "startupPolicy": _always(startupPolicyOrder=Text(choices=("AnyOrder", "InOrder"))),
        "coordinator": _object(
            replicatedJob=_NAME, jobIndex=Integer(default=0), podIndex=Integer(default=0)
        ),
        "volumeClaimPolicies": _list(
            _object(
                templates=_list(_CLAIM, 50),
                retentionPolicy=_always(
                    whenDeleted=Text(choices=("Delete", "Retain"), default="Delete")
                ),
            ),
            50,
        ),
        "ttlSecondsAfterFinished": Integer(
            description="Seconds from the end until the pods, Service and claims are deleted."
        ),
        "scheduling": _SCHEDULING,
        "suspend": Boolean(description="Not used."),
        "managedBy": Text(),
    },
)
RUNTIME_SPEC = Object(
    description="A template for TrainJobs.",
    required=True,
    default={},
    fields={
        "mlPolicy": _ML_POLICY,
        "podGroupPolicy": _POD_GROUP_POLICY,
        "scheduling": _SCHEDULING,
        "template": Object(
            description="A JobSet.", required=True, fields={"metadata": METADATA, "spec": _JOB_SET}
        ),
    },
)
