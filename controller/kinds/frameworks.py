"""The kinds that only name their roles, and tell each replica in variables where its peers are."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from controller.api.job import Job
from controller.api.roles import ReplicaIndexes, RestartPolicy, Role, RoleRule
from controller.api.schema import Boolean, Fault, Field, Json, Object, SpecWarning, Text
from controller.kinds.kubeflow import GROUP
from controller.kinds.pods import compact_json, from_field
from controller.kinds.pytorch import SCALING_FIELDS
from controller.kinds.training import TrainingKind
from controller.kube.resources import Resource


class TFJob(TrainingKind):
    """The cluster that `TF_CONFIG` describes."""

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

    def env(self, job: Job, role: Role, index: int) -> dict[str, object]:
        if sum(job.replicas(rule.name) for rule in self.role_rules) == 1:
            return {}  # Not distributed.
        task = {"type": role.name.lower(), "index": index}
        if self.is_elastic(job):
            config: Json = {"cluster": self._sparse_cluster(job, role, index), "task": task}
        else:
            names = sorted(job.roles, key=str.lower)
            cluster = {name.lower(): self._addresses(job, name) for name in names}
            config = {"cluster": cluster, "task": task, "environment": "cloud"}
        return {"TF_CONFIG": compact_json(config)}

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


class XGBoostJob(TrainingKind):
    """A master that runs the tracker, and workers."""

    resource = Resource(GROUP, "v1", "xgboostjobs", "XGBoostJob")
    description = "Distributed XGBoost or LightGBM training."
    framework = "xgboost"
    replica_specs_field = "xgbReplicaSpecs"
    main_container = "xgboost"
    port_name = "xgboostjob-port"
    default_port = 9999
    role_rules = (
        RoleRule("Master", required=True, min_replicas=1, max_replicas=1),
        RoleRule("Worker"),
    )
    lead_roles = ("Master",)

    def env(self, job: Job, role: Role, index: int) -> dict[str, object]:
        workers = job.pod_names("Worker")
        return {
            "MASTER_PORT": self.port(job, "Master"),
            "MASTER_ADDR": job.pod_name("Master", 0),
            "WORLD_SIZE": job.total_replicas,
            "RANK": 0 if role.name == "Master" else index + 1,
            "PYTHONUNBUFFERED": 1,
            "WORKER_PORT": self.port(job, "Worker") if workers else None,
            "WORKER_ADDRS": ",".join(workers) or None,
        }


class JAXJob(TrainingKind):
    """Equal workers, the first of which coordinates."""

    resource = Resource(GROUP, "v1", "jaxjobs", "JAXJob")
    description = "Multi-process JAX training."
    framework = "jax"
    replica_specs_field = "jaxReplicaSpecs"
    main_container = "jax"
    port_name = "jaxjob-port"
    default_port = 6666
    role_rules = (RoleRule("Worker", required=True),)
    lead_roles = ("Worker",)
    scalable = True

    def env(self, job: Job, role: Role, index: int) -> dict[str, object]:
        return {
            "PYTHONUNBUFFERED": 1,
            "COORDINATOR_PORT": self.port(job, "Worker"),
            "COORDINATOR_ADDRESS": job.pod_name("Worker", 0),
            "NUM_PROCESSES": job.total_replicas,
            "PROCESS_ID": index,
        }


class PaddleJob(TrainingKind):
    """Collective training among workers, or with parameter servers as masters."""

    resource = Resource(GROUP, "v1", "paddlejobs", "PaddleJob")
    description = "Distributed PaddlePaddle training."
    framework = "paddle"
    replica_specs_field = "paddleReplicaSpecs"
    main_container = "paddle"
    port_name = "master"
    default_port = 36543
    role_rules = (
        RoleRule("Master", RestartPolicy.ON_FAILURE),
        RoleRule("Worker", RestartPolicy.ON_FAILURE),
    )
    lead_roles = ("Master", "Worker")
    scalable = True
    own_fields: ClassVar[Mapping[str, Field]] = {
        "elasticPolicy": Object(description="Accepted, and without effect.", fields=SCALING_FIELDS)
    }

    def own_warnings(self, job: Job) -> Iterable[SpecWarning]:
        yield from super().own_warnings(job)
        if job.spec.get("elasticPolicy"):
            problem = "has no effect on a PaddleJob, whose size is that of its replicas"
            yield SpecWarning("spec.elasticPolicy", problem)

    def env(self, job: Job, role: Role, index: int) -> dict[str, object]:
        lead = self.lead_role(job) or role.name
        # Paddle's launcher knows that it is the master by finding its own IP in PADDLE_MASTER.
        is_first = (role.name, index) == (lead, 0)
        host = "$(POD_IP_DUMMY)" if is_first else job.pod_name(lead, 0)
        count = "PADDLE_SERVER_NUM" if role.name == lead else "PADDLE_TRAINER_NUM"
        return {
            "PYTHONUNBUFFERED": 1,
            "PADDLE_JOB_ID": job.name,
            "PADDLE_NNODES": job.total_replicas,
            "POD_IP_DUMMY": from_field("status.podIP") if is_first else None,
            "PADDLE_MASTER": f"{host}:{self.port(job, lead)}",
            count: 1 if lead == "Master" else None,
        }


class MXJob(TrainingKind):
    """A scheduler, servers and workers, or the three parts of a TVM tuning run."""

    resource = Resource(GROUP, "v1", "mxjobs", "MXJob")
    description = "Distributed MXNet training, or tuning with TVM."
    framework = "mxnet"
    replica_specs_field = "mxReplicaSpecs"
    main_container = "mxnet"
    port_name = "mxjob-port"
    default_port = 9091
    takes_any_role = True
    role_rules = tuple(
        map(RoleRule, ("Scheduler", "Server", "Worker", "TunerTracker", "TunerServer", "Tuner"))
    )
    lead_roles = ("Scheduler", "Tuner", "Worker")
    own_fields: ClassVar[Mapping[str, Field]] = {
        "jobMode": Text(
            description="MXTrain ends with its Scheduler, and MXTune with its Tuner.",
            choices=("MXTrain", "MXTune", ""),
        )
    }

    def lead_role(self, job: Job) -> str | None:
        tunes = job.spec.get("jobMode") == "MXTune" and job.replicas("Tuner")
        return "Tuner" if tunes else super().lead_role(job)

    def own_warnings(self, job: Job) -> Iterable[SpecWarning]:
        yield from super().own_warnings(job)
        if job.replicas("Server") + job.replicas("Worker") > 1 and not job.replicas("Scheduler"):
            yield SpecWarning(
                f"spec.{self.replica_specs_field}",
                "has no Scheduler, so DMLC_PS_ROOT_URI is empty and the replicas cannot find each "
                "other; add a Scheduler",
            )

    def is_master(self, job: Job, role: Role, index: int) -> bool:
        if job.replicas("Server"):
            return role.name == "Server"
        return super().is_master(job, role, index)

    def env(self, job: Job, role: Role, index: int) -> dict[str, object]:
        roles = sorted(job.roles.values(), key=lambda each: each.name.lower())
        config = {
            "cluster": {each.name.lower(): self._addresses(job, each.name) for each in roles},
            "labels": {each.name.lower(): _tuner_server_key(each) for each in roles},
            "task": {"type": role.name.lower(), "index": index},
        }
        has_scheduler = job.replicas("Scheduler") > 0
        return {
            "MX_CONFIG": compact_json(config),
            "DMLC_PS_ROOT_PORT": self.port(job, "Scheduler") if has_scheduler else 0,
            "DMLC_PS_ROOT_URI": job.pod_name("Scheduler", 0) if has_scheduler else "",
            "DMLC_NUM_SERVER": job.replicas("Server"),
            "DMLC_NUM_WORKER": job.replicas("Worker"),
            "DMLC_ROLE": role.name.lower(),
            "DMLC_USE_KUBERNETES": 1,
            "DMLC_WORKER_ID": index if role.name == "Worker" else None,
        }

    def _addresses(self, job: Job, role_name: str) -> list[Json]:
        port = self.port(job, role_name)
        return [{"url": name, "port": port} for name in job.pod_names(role_name)]


def _tuner_server_key(role: Role) -> str:
    return str(role.template["metadata"].get("annotations", {}).get("tuner-server-key", ""))
