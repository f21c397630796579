"""The MPI policy: one `launcher` that reaches the pods of `node` over SSH."""

from collections.abc import Iterator

from controller.api.quantities import count_gpus
from controller.api.roles import Attachment
from controller.api.schema import MAX_REPLICAS, Fault, Json
from controller.kinds import ssh
from controller.kinds.mpi import CONFIG_DIRECTORY, HOSTFILE, open_mpi_env
from controller.kinds.pods import env_vars
from controller.kinds.trainjob.jobset import (
    JobSet,
    ReplicatedJob,
    named,
    overlay_resources,
    set_by,
)
from controller.kinds.trainjob.names import LAUNCHER, NODE, TRAINER
from controller.kinds.trainjob.policies import reserved
from controller.kube.resources import CONFIG_MAPS


def apply(jobset: JobSet, trainer: Json) -> Iterator[Fault]:
    policy, given = jobset.ml_policy["mpi"], named(trainer.get("env", ()))
    launcher, node = jobset.jobs.get(LAUNCHER), jobset.jobs.get(NODE)
    hosts = [job for job in jobset.jobs.values() if job is node or job is launcher]
    if not policy["runLauncherAsNode"]:
        hosts = [job for job in hosts if job is node]
    for job in (job for job in jobset.jobs.values() if job.ancestor == TRAINER):
        set_by("name", job.main, "env", given)
    if launcher:
        nodes = trainer.get("numNodes") or _nodes_of_runtime(jobset, node)
        launcher.size, launcher.launches = 1, True
        if node:
            _equip_workers(jobset, node, nodes, trainer)
        elif (nodes or 1) > 1:
            problem = f"is {nodes}, but the runtime has no replicated job {NODE} for the workers"
            yield Fault("spec.trainer.numNodes", problem)

    slots = trainer.get("numProcPerNode") or policy["numProcPerNode"]
    if "numProcPerNode" not in trainer and slots == 1:
        of_hosts = (job.main.get("resources", {}) for job in hosts)
        slots = max(min(map(count_gpus, of_hosts), default=1), 1)
    if sum(job.replicas * job.size for job in hosts) <= MAX_REPLICAS:
        jobset.hostfile = "".join(
            f"{_host(jobset, job, job_index, pod_index)} slots={slots}\n"
            for job in hosts
            for job_index in range(job.replicas)
            for pod_index in range(job.size)
        )
    for job in filter(None, (launcher, node)):
        _mount(job, _key_volume(jobset, job), policy["sshAuthMountPath"])
    variables = open_mpi_env(slots)
    yield from reserved(given, [name for name in variables if name.startswith("OMPI_")])
    if launcher:
        items = [{"key": HOSTFILE, "path": HOSTFILE, "mode": 0o444}]
        source = {"name": _hostfile_name(jobset), "items": items}
        _mount(launcher, {"name": "mpi-hostfile", "configMap": source}, CONFIG_DIRECTORY)
        set_by("name", launcher.main, "env", [*env_vars(variables), *given])


def attachments(jobset: JobSet) -> Iterator[Attachment]:
    yield ssh.secret(_secret_name(jobset), {}, immutable=True)
    yield Attachment(CONFIG_MAPS, _hostfile_name(jobset), {"data": {HOSTFILE: jobset.hostfile}})


def _host(jobset: JobSet, job: ReplicatedJob, job_index: int, pod_index: int) -> str:
    """The launcher goes by its bare host name.

    Its address is not yet in DNS when mpirun starts, which would then take it for another host.
    """
    address = jobset.address(job.name, job_index, pod_index)
    return address.partition(".")[0] if job.launches else address


def _nodes_of_runtime(jobset: JobSet, node: ReplicatedJob | None) -> int | None:
    """None if the workers' own template says how many they are."""
    nodes: int = jobset.ml_policy.get("numNodes", 1)
    return None if nodes == 1 and node and "parallelism" in node.job_spec else nodes


def _equip_workers(jobset: JobSet, node: ReplicatedJob, nodes: int | None, trainer: Json) -> None:
    is_host = jobset.ml_policy["mpi"]["runLauncherAsNode"]
    if nodes is not None:
        node.size = nodes - is_host
    node.serves = NODE not in jobset.spec["successPolicy"]["targetReplicatedJobs"]
    # The ranks run here too, so they need the job's image. The command stays the sshd.
    node.main.update({"image": trainer["image"]} if trainer.get("image") else {})
    set_by("name", node.main, "env", named(trainer.get("env", ())))
    if is_host:
        # Otherwise Kueue, which merges as Trainer does, would not count these.
        overlay_resources(node.main, trainer.get("resourcesPerNode", {}))


def _key_volume(jobset: JobSet, job: ReplicatedJob) -> Json:
    private, *public = ssh.key_files()
    # Without an fsGroup the key's group is root's, and no other user could read it at 0640.
    mode = 0o640 if "fsGroup" in job.pod_spec.get("securityContext", ()) else 0o644
    if ssh.is_for_root(jobset.ml_policy["mpi"]["sshAuthMountPath"]):
        mode = 0o600
    items = [private | {"mode": mode}, *(each | {"mode": 0o644} for each in public)]
    secret = {"secretName": _secret_name(jobset), "defaultMode": 0o400, "items": items}
    return {"name": "mpi-ssh-auth", "secret": secret}


def _mount(job: ReplicatedJob, volume: Json, path: str) -> None:
    set_by("name", job.pod_spec, "volumes", [volume])
    set_by("mountPath", job.main, "volumeMounts", [{"name": volume["name"], "mountPath": path}])


def _secret_name(jobset: JobSet) -> str:
    return f"{jobset.name}-mpi-ssh-auth"


def _hostfile_name(jobset: JobSet) -> str:
    return f"{jobset.name}-mpi-hostfile"
