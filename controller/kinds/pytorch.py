"""PyTorchJob: a master and workers, with the variables that torchrun and `env://` read."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from controller.kinds import master_wait
from controller.kinds.pods import append, env_vars
from controller.kinds.training import TrainingKind
from controller.kube.resources import Resource
from controller.model.job import Job, RestartPolicy, Role, RoleRule
from controller.model.kind import GROUP, MasterWait
from controller.model.schema import Fault, Field, Json, Text


class PyTorchJob(TrainingKind):
    resource = Resource(GROUP, "v1", "pytorchjobs", "PyTorchJob")
    description = "Distributed PyTorch training."
    framework = "pytorch"
    replica_specs_field = "pytorchReplicaSpecs"
    main_container = "pytorch"
    port_name = "pytorchjob-port"
    default_port = 23456
    role_rules = (
        RoleRule("Master", RestartPolicy.ON_FAILURE, min_replicas=1, max_replicas=1),
        RoleRule("Worker", RestartPolicy.ON_FAILURE),
    )
    own_fields: ClassVar[Mapping[str, Field]] = {
        "nprocPerNode": Text(
            description="Processes per pod for torchrun: a number, auto (default), cpu or gpu.",
            pattern="[1-9][0-9]{0,5}|[a-z]{0,16}",
            pattern_means="a positive number, or a word such as auto, cpu or gpu",
        ),
    }

    def lead_role(self, job: Job) -> str:
        return "Master" if "Master" in job.roles else "Worker"

    def faults(self, job: Job) -> Iterable[Fault]:
        return ()

    def env(self, job: Job, role: Role, index: int) -> list[Json]:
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
        values["PET_NPROC_PER_NODE"] = processes
        values["PET_NNODES"] = job.total_replicas
        return env_vars(values)

    def pod(self, job: Job, role: Role, index: int) -> Json:
        pod = super().pod(job, role, index)
        if role.name == "Worker" and (wait := self.master_wait(job)):
            spec, main = pod["spec"], self.main_container_of(role)
            containers = master_wait.init_containers(self.settings, wait.master_pod, spec, main)
            append(spec, "initContainers", containers)
        return pod

    def master_wait(self, job: Job) -> MasterWait | None:
        if "Master" not in job.roles:
            return None
        return MasterWait((master_wait.CONTAINER_NAME,), job.pod_name("Master", 0))
