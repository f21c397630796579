"""TFJob: the cluster that `TF_CONFIG` describes."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from controller.api.job import Job
from controller.api.roles import ReplicaIndexes, Role, RoleRule
from controller.api.schema import Boolean, Fault, Field, Json, SpecWarning, Text
from controller.kinds.kubeflow import GROUP
from controller.kinds.pods import compact_json, env_vars
from controller.kinds.training import TrainingKind
from controller.kube.resources import Resource


class TFJob(TrainingKind):
    resource = Resource(GROUP, "v1", "tfjobs", "TFJob")
    description = "Distributed TensorFlow training."
    framework = "tensorflow"
    replica_specs_field = "tfReplicaSpecs"
    main_container = "tensorflow"
    port_name = "tfjob-port"
    default_port = 2222
    env_in_sidecars = False
    takes_any_role = True
    role_rules = (
        *map(RoleRule, ("Chief", "Master", "PS", "Worker")),
        RoleRule("Evaluator", works_alone=True),
    )
    lead_roles = ("Chief", "Master", "Worker")
    own_fields: ClassVar[Mapping[str, Field]] = {
        "successPolicy": Text(
            description="Without a Chief or Master, the job succeeds with worker 0, or, with "
            "AllWorkers, only with all workers.",
            choices=("", "AllWorkers"),
        ),
        "enableDynamicWorker": Boolean(
            description="Workers may come, go and fail. Each knows only itself and the PS."
        ),
    }

    def faults(self, job: Job) -> Iterable[Fault]:
        if job.replicas("Chief") and job.replicas("Master"):
            yield Fault(job.roles["Master"].path, "must not be given together with a Chief")

    def own_warnings(self, job: Job) -> Iterable[SpecWarning]:
        yield from super().own_warnings(job)
        if job.spec.get("successPolicy") and (lead := self.lead_role(job)) in ("Chief", "Master"):
            problem = f"has no effect: a job that has a {lead} succeeds when its {lead} does"
            yield SpecWarning("spec.successPolicy", problem)

    def has_succeeded(self, job: Job, indexes: ReplicaIndexes) -> bool:
        by_worker_0 = self.lead_role(job) == "Worker" and not job.spec.get("successPolicy")
        first_is_done = 0 in indexes.succeeded.get("Worker", ())
        return (by_worker_0 and first_is_done) or super().has_succeeded(job, indexes)

    def is_elastic(self, job: Job) -> bool:
        return bool(job.spec.get("enableDynamicWorker"))

    def min_replicas(self, job: Job, role: Role) -> int:
        is_dynamic = role.name == "Worker" and self.is_elastic(job)
        return min(role.replicas, 1) if is_dynamic else role.replicas

    def survives_failure_of(self, job: Job, role: Role) -> bool:
        dynamic = role.name == "Worker" and self.is_elastic(job)
        return dynamic or role.rule not in self.role_rules

    def outlives_loss_of(self, job: Job, role: Role) -> bool:
        # Training with parameter servers is asynchronous, and their clients reconnect.
        return job.replicas("PS") > 0 and role.name in ("PS", "Worker")

    def env(self, job: Job, role: Role, index: int) -> list[Json]:
        if sum(job.replicas(rule.name) for rule in self.role_rules) == 1:
            return []  # Not distributed.
        task = {"type": role.name.lower(), "index": index}
        if job.spec.get("enableDynamicWorker"):
            config: Json = {"cluster": self._sparse_cluster(job, role, index), "task": task}
        else:
            names = sorted(job.roles, key=str.lower)
            cluster = {name.lower(): self._addresses(job, name) for name in names}
            config = {"cluster": cluster, "task": task, "environment": "cloud"}
        return env_vars({"TF_CONFIG": compact_json(config)})

    def _sparse_cluster(self, job: Job, role: Role, index: int) -> Json:
        own = self._addresses(job, role.name, [index])
        if role.name == "Worker":
            servers = self._addresses(job, "PS") if "PS" in job.roles else None
            return {"worker": {str(index): own[0]}, "ps": servers}
        return {"worker": {}, "ps": own if role.name == "PS" else []}

    def _addresses(self, job: Job, role_name: str, only: list[int] | None = None) -> list[str]:
        domain = f"{job.namespace}.svc.{self.settings.cluster_domain}".rstrip(".")
        port = self.port(job, role_name)
        indexes = only or range(job.replicas(role_name))
        return [f"{job.pod_name(role_name, index)}.{domain}:{port}" for index in indexes]
