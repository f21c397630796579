"""A PyTorchJob's `elasticPolicy`: torchrun's rendezvous, and the autoscaler."""

from collections.abc import Iterator

from controller.api.job import Job
from controller.api.roles import Attachment
from controller.api.schema import (
    MAX_REPLICAS,
    Boolean,
    Fault,
    Field,
    Integer,
    ListOf,
    Object,
    SpecWarning,
    Text,
)
from controller.api.text import count
from controller.kinds.fields import Embedded
from controller.kube.resources import HPAS

_PATH = "spec.elasticPolicy"

SCALING_FIELDS: dict[str, Field] = {
    "minReplicas": Integer(description="The fewest workers.", minimum=1, maximum=MAX_REPLICAS),
    "maxReplicas": Integer(description="The most workers.", minimum=1, maximum=MAX_REPLICAS),
    "maxRestarts": Integer(description="How often the launcher restarts its processes."),
    "metrics": ListOf(
        description="The metrics of an autoscaling/v2 HorizontalPodAutoscaler for the workers.",
        items=Embedded(schema_file="metric_schema.json", fields={"type": Text(required=True)}),
    ),
}

POLICY = Object(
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


def faults(job: Job) -> Iterator[Fault]:
    policy = job.spec["elasticPolicy"]
    if "Worker" not in job.roles:
        yield Fault(_PATH, "needs a Worker replica type")
    if "nProcPerNode" in policy and job.spec.get("nprocPerNode"):
        yield Fault(f"{_PATH}.nProcPerNode", "must not be given together with spec.nprocPerNode")
    least, most = bounds(job)
    if least > most:
        yield Fault(f"{_PATH}.minReplicas", f"must be at most maxReplicas ({most}), not {least}")


def warnings(job: Job) -> Iterator[SpecWarning]:
    """torchrun counts a Master as a node, while the bounds default to the workers alone."""
    policy, pods = job.spec["elasticPolicy"], job.total_replicas
    least, most = bounds(job)
    # An autoscaler brings the workers within the bounds.
    if policy.get("standalone") or (policy.get("metrics") and "Master" not in job.roles):
        return
    if pods > most:
        has_master = "Master" in job.roles
        yield SpecWarning(
            f"{_PATH}.maxReplicas" if "maxReplicas" in policy else _PATH,
            f"allows {count(most, 'node')}, so {pods - most} of the {pods} pods cannot join"
            + " (the Master is a node too)" * has_master
            + f"; set maxReplicas to {pods}",
        )
    elif pods < least and not policy.get("metrics"):
        yield SpecWarning(
            f"{_PATH}.minReplicas" if "minReplicas" in policy else _PATH,
            f"needs {least} nodes and the job has {count(pods, 'pod')}, so training cannot start; "
            f"add workers, or set minReplicas to {pods}",
        )


def bounds(job: Job) -> tuple[int, int]:
    policy = job.spec["elasticPolicy"]
    either = policy.get("minReplicas") or policy.get("maxReplicas") or job.replicas("Worker")
    return policy.get("minReplicas", either), policy.get("maxReplicas", either)


def variables(job: Job, worker_port: int) -> dict[str, object]:
    policy = job.spec["elasticPolicy"]
    host = policy.get("rdzvHost") or job.pod_name("Worker", 0)
    settings = (f"{each['key']}={each.get('value', '')}" for each in policy.get("rdzvConf", ()))
    least, most = bounds(job)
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


def autoscaler(job: Job) -> Attachment:
    resource = job.kind.resource
    least, most = bounds(job)
    target = {"apiVersion": resource.api_version, "kind": resource.kind, "name": job.name}
    spec = {
        "scaleTargetRef": target,
        "minReplicas": least,
        "maxReplicas": most,
        "metrics": job.spec["elasticPolicy"]["metrics"],
    }
    return Attachment(HPAS, job.name, {"spec": spec})
