"""PyTorchJob: a master and workers, with the variables that torchrun and `env://` read."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import ClassVar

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
from controller.api.schema import Fault, Field, Json, SpecWarning, Text
from controller.kinds import elastic, master_wait
from controller.kinds.fields import LIMITS_AND_CLEANUP, SCHEDULING_POLICY
from controller.kinds.kubeflow import GROUP
from controller.kinds.pods import append, env_vars, invocation
from controller.kinds.training import TrainingKind
from controller.kube.resources import HPAS, PODS, SERVICES, Resource

# pytorch-operator, which came before training-operator, had these directly under `spec`.
_OLD_LAYOUT = {**LIMITS_AND_CLEANUP, "schedulingPolicy": SCHEDULING_POLICY}
# A variable or flag that gives the ranks an address, unless it only passes on one of ours.
_OWN_ADDRESS = re.compile(
    r"(?<![$({])(master[-_]addr|rdzv[-_]endpoint)[= ](?![\"']?\$[({]?(PET_|MASTER_ADDR))",
    re.IGNORECASE,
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
        "elasticPolicy": elastic.POLICY,
        **{
            name: replace(field, description=f"The older place of runPolicy.{name}.")
            for name, field in _OLD_LAYOUT.items()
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

    def run_policy(self, spec: Json) -> Json:
        return {**{name: spec[name] for name in _OLD_LAYOUT if name in spec}, **spec["runPolicy"]}

    def faults(self, job: Job) -> Iterable[Fault]:
        for name in _OLD_LAYOUT:
            if name in job.spec and job.spec[name] != self.run_policy(job.spec)[name]:
                yield Fault(f"spec.{name}", f"conflicts with spec.runPolicy.{name}")
        if "elasticPolicy" in job.spec:
            yield from elastic.faults(job)

    def own_warnings(self, job: Job) -> Iterable[SpecWarning]:
        yield from super().own_warnings(job)
        if not job.replicas("Worker"):
            return
        started_with = invocation(self.main_container_of(job.roles["Worker"]))
        if self.is_elastic(job):
            # torchrun's flag wins over the bounds that we pass in a variable.
            yield from elastic.warnings(job) if "--nnodes" not in started_with else ()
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
            return min(role.replicas, elastic.bounds(job)[0])
        return role.replicas

    def why_too_few(self, job: Job) -> str:
        if not self.is_elastic(job) or job.total_replicas >= (least := elastic.bounds(job)[0]):
            return ""
        return (
            f"The rendezvous waits for the {least} replicas of elasticPolicy.minReplicas, and the "
            f"job has {job.total_replicas}"
        )

    def has_succeeded(self, job: Job, indexes: ReplicaIndexes) -> bool:
        if "elasticPolicy" in job.spec and "Master" not in job.roles:
            # Those that joined too late, or stood by, may never finish.
            return bool(indexes.succeeded.get("Worker"))
        return super().has_succeeded(job, indexes)

    def env(self, job: Job, role: Role, index: int) -> list[Json]:
        policy = job.spec.get("elasticPolicy")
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
        if "nProcPerNode" not in (policy or {}):
            values["PET_NPROC_PER_NODE"] = processes
        if policy is None:
            return env_vars({**values, "PET_NNODES": job.total_replicas})
        return env_vars(values) + env_vars(elastic.variables(job, self.port(job, "Worker")))

    def pod(self, job: Job, role: Role, index: int) -> Json:
        pod = super().pod(job, role, index)
        if role.name == "Worker" and (wait := self.master_wait(job)):
            spec, main = pod["spec"], self.main_container_of(role)
            containers = master_wait.init_containers(self.settings, wait.master_pod, spec, main)
            append(spec, "initContainers", containers)
        return pod

    def added_containers(self, role: Role) -> Mapping[str, AddedContainer]:
        return master_wait.flags_by_container(self.settings) if role.name == "Worker" else {}

    def attachments(self, job: Job, indexes: ReplicaIndexes) -> Iterable[Attachment]:
        if job.spec.get("elasticPolicy", {}).get("metrics"):
            yield elastic.autoscaler(job)

    def master_wait(self, job: Job) -> MasterWait | None:
        if "Master" not in job.roles:
            return None
        return MasterWait(master_wait.container_names(self.settings), job.pod_name("Master", 0))
