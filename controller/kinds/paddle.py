"""PaddleJob: collective training among workers, or parameter servers as masters."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from controller.api.job import Job
from controller.api.roles import RestartPolicy, Role, RoleRule
from controller.api.schema import Field, Json, Object, SpecWarning
from controller.kinds.elastic import SCALING_FIELDS
from controller.kinds.kubeflow import GROUP
from controller.kinds.pods import env_vars, from_field
from controller.kinds.training import TrainingKind
from controller.kube.resources import Resource

_OWN_ADDRESS = "POD_IP_DUMMY"


class PaddleJob(TrainingKind):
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

    def env(self, job: Job, role: Role, index: int) -> list[Json]:
        lead = self.lead_role(job) or role.name
        env = env_vars(
            {"PYTHONUNBUFFERED": 1, "PADDLE_JOB_ID": job.name, "PADDLE_NNODES": job.total_replicas}
        )
        host = job.pod_name(lead, 0)
        if (role.name, index) == (lead, 0):
            # Paddle's launcher knows that it is the master by finding its own IP address here.
            env.append({"name": _OWN_ADDRESS, **from_field("status.podIP")})
            host = f"$({_OWN_ADDRESS})"
        env += env_vars({"PADDLE_MASTER": f"{host}:{self.port(job, lead)}"})
        if lead == "Master":
            env += env_vars({"PADDLE_SERVER_NUM" if role.name == lead else "PADDLE_TRAINER_NUM": 1})
        return env
