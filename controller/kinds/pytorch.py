"""PyTorchJob: a master and workers, with the variables that torchrun and `env://` read.

An `elasticPolicy` adds torchrun's rendezvous, and an autoscaler if it has metrics.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import ClassVar

from controller.api.commands import invocation, main_container
from controller.api.job import Job
from controller.api.roles import (
    AddedContainer,
    Attachment,
    MasterWait,
    ReplicaIndexes,
    RestartPolicy,
    Role,
    RoleRule,
)
from controller.api.schema import (
    MAX_REPLICAS,
    Boolean,
    Fault,
    Field,
    Integer,
    Json,
    ListOf,
    Object,
    SpecWarning,
    Text,
)
from controller.api.text import count
from controller.kinds import master_wait
from controller.kinds.fields import LIMITS_AND_CLEANUP, OLDER_LAYOUT, Embedded
from controller.kinds.kubeflow import GROUP
from controller.kinds.pods import append
from controller.kinds.training import TrainingKind
from controller.kube.resources import HPAS, PODS, SERVICES, Resource

# A variable or flag that gives the ranks an address, unless it only passes on one of ours.
_OWN_ADDRESS = re.compile(
    r"(?<![$({])(master[-_]addr|rdzv[-_]endpoint)[= ](?![\"']?\$[({]?(PET_|MASTER_ADDR))",
    re.IGNORECASE,
)

_ELASTIC = "spec.elasticPolicy"
SCALING_FIELDS: dict[str, Field] = {
    "minReplicas": Integer(description="The fewest workers.", minimum=1, maximum=MAX_REPLICAS),
    "maxReplicas": Integer(description="The most workers.", minimum=1, maximum=MAX_REPLICAS),
    "maxRestarts": Integer(description="How often the launcher restarts its processes."),
    "metrics": ListOf(
        description="The metrics of an autoscaling/v2 HorizontalPodAutoscaler for the workers.",
        items=Embedded(schema_file="metric_schema.json", fields={"type": Text(required=True)}),
    ),
}

_ELASTIC_POLICY = Object(
    description="Lets workers come and go. If one bound is unset it is the other; if both are, "
    "they are the Worker replicas.",
    fields={
        **SCALING_FIELDS,
        "rdzvBackend": Text(description="The rendezvous backend: c10d (default), etcd, etcd-v2."),
        "rdzvHost": Text(description="The rendezvous host. Defaults to worker 0."),
        "rdzvPort": Integer(
            description="Its port. Defaults to the Worker's.", minimum=1, maximum=65535
        ),
        "rdzvId": Text(description="The rendezvous ID."),
        "rdzvConf": ListOf(
            description="More settings of the rendezvous.",
            items=Object(fields={"key": Text(required=True), "value": Text()}),
        ),
        "standalone": Boolean(description="Each pod has a rendezvous of its own."),
        "nProcPerNode": Integer(description="Deprecated: use spec.nprocPerNode.", minimum=1),
    },
)


class PyTorchJob(TrainingKind):
    resource = Resource(GROUP, "v1", "pytorchjobs", "PyTorchJob")
    description = "Distributed PyTorch training."
    framework = "pytorch"
    replica_specs_field = "pytorchReplicaSpecs"
    main_container = "pytorch"
    port_name = "pytorchjob-port"
    default_port = 23456
    child_resources = (PODS, SERVICES, HPAS)
    role_rules = (
        RoleRule("Master", RestartPolicy.ON_FAILURE, min_replicas=1, max_replicas=1),
        RoleRule("Worker", RestartPolicy.ON_FAILURE),
    )
    lead_roles = ("Master", "Worker")
    scalable = True
    own_fields: ClassVar[Mapping[str, Field]] = {
        "nprocPerNode": Text(
            description="Processes per pod for torchrun: a number, auto (default), cpu or gpu.",
            pattern="[1-9][0-9]{0,5}|[a-z]{0,16}",
            pattern_means="a positive number, or a word such as auto, cpu or gpu",
        ),
        "elasticPolicy": _ELASTIC_POLICY,
        **{
            name: replace(field, description=f"The older place of runPolicy.{name}.")
            for name, field in OLDER_LAYOUT.items()
        },
    }
    spec_rules = tuple(
        (
            f"!has(self.{name}) || !has(self.runPolicy.{name}) "
            f"|| self.{name} == self.runPolicy.{name}",
            f"spec.{name} conflicts with spec.runPolicy.{name}",
        )
        for name in LIMITS_AND_CLEANUP
    )

    def faults(self, job: Job) -> Iterable[Fault]:
        for name in OLDER_LAYOUT:
            if name in job.spec and job.spec[name] != job.policy.own[name]:
                yield Fault(f"spec.{name}", f"conflicts with spec.runPolicy.{name}")
        if self.is_elastic(job):
            yield from _elastic_faults(job)

    def own_warnings(self, job: Job) -> Iterable[SpecWarning]:
        yield from super().own_warnings(job)
        if not job.replicas("Worker"):
            return
        started_with = invocation(main_container(job, job.roles["Worker"]))
        if self.is_elastic(job):
            # torchrun's flag wins over the bounds that we pass in a variable.
            yield from _elastic_warnings(job) if "--nnodes" not in started_with else ()
        elif (
            job.total_replicas > 1
            and "Master" not in job.roles
            and not _OWN_ADDRESS.search(started_with)
        ):
            yield SpecWarning(
                f"spec.{self.replica_specs_field}",
                "has no Master and the job has no elasticPolicy, so the workers get no address "
                "or rank and cannot find each other; add one of the two",
            )

    def is_elastic(self, job: Job) -> bool:
        return "elasticPolicy" in job.spec

    def min_replicas(self, job: Job, role: Role) -> int:
        if role.name == "Worker" and self.is_elastic(job):
            return min(role.replicas, _bounds(job)[0])
        return role.replicas

    def why_too_few(self, job: Job) -> str:
        if not self.is_elastic(job) or job.total_replicas >= (least := _bounds(job)[0]):
            return ""
        return (
            f"The rendezvous waits for the {least} replicas of elasticPolicy.minReplicas, and the "
            f"job has {job.total_replicas}"
        )

    def has_succeeded(self, job: Job, indexes: ReplicaIndexes) -> bool:
        if self.is_elastic(job) and "Master" not in job.roles:
            # Those that joined too late, or stood by, may never finish.
            return bool(indexes.succeeded.get("Worker"))
        return super().has_succeeded(job, indexes)

    def env(self, job: Job, role: Role, index: int) -> dict[str, object]:
        processes = job.spec.get("nprocPerNode") or "auto"
        values: dict[str, object] = {"PYTHONUNBUFFERED": 1}
        if "Master" in job.roles:
            port, address = self.port(job, "Master"), job.pod_name("Master", 0)
            rank = 0 if role.name == "Master" else index + 1
            values |= {
                "MASTER_PORT": port,
                "PET_MASTER_PORT": port,
                "MASTER_ADDR": address,
                "PET_MASTER_ADDR": address,
                "WORLD_SIZE": job.total_replicas * (int(processes) if processes.isdigit() else 1),
                "RANK": rank,
                "PET_NODE_RANK": rank,
            }
        if "nProcPerNode" not in job.spec.get("elasticPolicy", ()):
            values["PET_NPROC_PER_NODE"] = processes
        if not self.is_elastic(job):
            return values | {"PET_NNODES": job.total_replicas}
        rendezvous = _rendezvous_env(job, self.port(job, "Worker"))
        return values | {name: value for name, value in rendezvous.items() if value is not None}

    def pod(self, job: Job, role: Role, index: int) -> Json:
        pod = super().pod(job, role, index)
        if role.name == "Worker" and (wait := self.master_wait(job)):
            spec, main = pod["spec"], main_container(job, role)
            containers = master_wait.init_containers(self.settings, wait.master_pod, spec, main)
            append(spec, "initContainers", containers)
        return pod

    def added_containers(self, role: Role) -> Mapping[str, AddedContainer]:
        return master_wait.flags_by_container(self.settings) if role.name == "Worker" else {}

    def attachments(self, job: Job, indexes: ReplicaIndexes) -> Iterable[Attachment]:
        if metrics := job.spec.get("elasticPolicy", {}).get("metrics"):
            least, most = _bounds(job)
            target = {"apiVersion": self.resource.api_version, "kind": self.name, "name": job.name}
            spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
            yield Attachment(HPAS, job.name, {"spec": spec | {"metrics": metrics}})

    def master_wait(self, job: Job) -> MasterWait | None:
        if "Master" not in job.roles:
            return None
        # The default name is always included, since a pod may be older than the template.
        names = {master_wait.CONTAINER_NAME, *master_wait.flags_by_container(self.settings)}
        return MasterWait(frozenset(names), job.pod_name("Master", 0))


def _elastic_faults(job: Job) -> Iterable[Fault]:
    policy = job.spec["elasticPolicy"]
    if "Worker" not in job.roles:
        yield Fault(_ELASTIC, "needs a Worker replica type")
    if "nProcPerNode" in policy and job.spec.get("nprocPerNode"):
        yield Fault(f"{_ELASTIC}.nProcPerNode", "must not be given together with spec.nprocPerNode")
    least, most = _bounds(job)
    if least > most:
        yield Fault(f"{_ELASTIC}.minReplicas", f"must be at most maxReplicas ({most}), not {least}")


def _elastic_warnings(job: Job) -> Iterable[SpecWarning]:
    """torchrun counts a Master as a node, while the bounds default to the workers alone."""
    policy, pods = job.spec["elasticPolicy"], job.total_replicas
    least, most = _bounds(job)
    # An autoscaler brings the workers within the bounds.
    if policy.get("standalone") or (policy.get("metrics") and "Master" not in job.roles):
        return
    if pods > most:
        has_master = "Master" in job.roles
        yield SpecWarning(
            f"{_ELASTIC}.maxReplicas" if "maxReplicas" in policy else _ELASTIC,
            f"allows {count(most, 'node')}, so {pods - most} of the {pods} pods cannot join"
            + " (the Master is a node too)" * has_master
            + f"; set maxReplicas to {pods}",
        )
    elif pods < least and not policy.get("metrics"):
        yield SpecWarning(
            f"{_ELASTIC}.minReplicas" if "minReplicas" in policy else _ELASTIC,
            f"needs {least} nodes and the job has {count(pods, 'pod')}, so training cannot start; "
            f"add workers, or set minReplicas to {pods}",
        )


def _bounds(job: Job) -> tuple[int, int]:
    policy = job.spec["elasticPolicy"]
    either = policy.get("minReplicas") or policy.get("maxReplicas") or job.replicas("Worker")
    return policy.get("minReplicas", either), policy.get("maxReplicas", either)


def _rendezvous_env(job: Job, worker_port: int) -> dict[str, object]:
    policy = job.spec["elasticPolicy"]
    host = policy.get("rdzvHost") or job.pod_name("Worker", 0)
    settings = (f"{each['key']}={each.get('value', '')}" for each in policy.get("rdzvConf", ()))
    least, most = _bounds(job)
    return {
        "PET_RDZV_ENDPOINT": f"{host}:{policy.get('rdzvPort', worker_port)}",
        "PET_RDZV_BACKEND": policy.get("rdzvBackend") or "c10d",
        "PET_NNODES": f"{least}:{most}",
        "PET_MAX_RESTARTS": policy.get("maxRestarts"),
        "PET_NPROC_PER_NODE": policy.get("nProcPerNode"),
        "PET_RDZV_ID": policy.get("rdzvId"),
        "PET_RDZV_CONF": ",".join(settings) or None,
        # torchrun parses it as an integer.
        "PET_STANDALONE": 1 if policy.get("standalone") else None,
    }
