"""MPIJob, in both versions: the launcher and the workers each become a replicated job."""

from controller.api.commands import words_of
from controller.api.roles import Role
from controller.api.schema import Json
from controller.kinds.mpi import (
    DISCOVERY_SCRIPT,
    NO_GPUS,
    MPIJobV1,
    launcher_has_gpus,
    open_mpi_env,
)
from controller.kinds.pods import env_vars
from controller.kinds.trainjob.names import LAUNCHER, NODE
from trainwarden.convert import pods
from trainwarden.convert.source import Layout, ReplicatedJob, Source

_SSHD = ("/usr/sbin/sshd", "-De")
# The policy sets these on the launcher.
_RESERVED = tuple(open_mpi_env(slots=1))


def layout(source: Source) -> Layout:
    job, roles = source.job, pods.roles_with_pods(source)
    is_v1 = isinstance(job.kind, MPIJobV1)
    if is_v1:
        problem = "is v1, which uses kubectl exec; a TrainJob uses Open MPI over SSH, so the image"
        source.warn("apiVersion", f"{problem} needs ssh and sshd, as one for v2beta1 has")
        # With GPUs the launcher is a host too. Its init container waits for the workers.
        is_host, waits = launcher_has_gpus(job), True
    else:
        problem = "is also the name of the MPIJob's Service; delete the MPIJob before you apply"
        source.warn("metadata.name", f"{problem} the TrainJob, or rename one")
        is_host = bool(source.take("spec.runLauncherAsWorker"))
        waits = source.take("spec.launcherCreationPolicy") == "WaitForWorkersReady"
    if (implementation := source.take("spec.mpiImplementation") or "OpenMPI") != "OpenMPI":
        problem = f"is {implementation}, and a TrainJob runs only Open MPI"
        source.refuse("spec.mpiImplementation", problem)
    if (slots := source.take("spec.slotsPerWorker")) == 0:
        source.refuse("spec.slotsPerWorker", "must be at least 1 in a TrainJob")

    workers = [_workers(source, roles["Worker"], is_v1, waits)] if "Worker" in roles else []
    launcher = _launcher(source, roles["Launcher"], is_v1, is_host, waits and bool(workers))
    if not workers and not is_host:
        problem = "has no workers, so it becomes the one host in the hostfile"
        source.warn(roles["Launcher"].path, problem)
        is_host = True
    if is_host and launcher.waits_for:
        problem = "waits for the workers, so it is now last in the hostfile and loses rank 0"
        source.warn(roles["Launcher"].path, problem)

    policy: Json = {"mpiImplementation": "OpenMPI", "runLauncherAsNode": is_host}
    if ssh_path := source.take("spec.sshAuthMountPath"):
        policy["sshAuthMountPath"] = ssh_path
    # The hostfile follows this order, and `dependsOn` can name only an earlier entry.
    order = [*workers, launcher] if launcher.waits_for else [launcher, *workers]
    # In the runtime, a 1 would mean a slot for each GPU.
    trainer = {"numNodes": job.replicas("Worker") + is_host, "numProcPerNode": slots or 1}
    return Layout("mpi", {"mpi": policy}, order, launcher, trainer)


def _launcher(source: Source, role: Role, is_v1: bool, is_host: bool, waits: bool) -> ReplicatedJob:
    name = role.template["spec"]["containers"][0]["name"]
    template = pods.template_of(source, role, name)
    env = {"K_MPI_JOB_ROLE": "launcher", **({} if is_host else NO_GPUS)}
    main, path = _set_env(source, role, template, env, _RESERVED)
    for key in ("command", "args"):
        if any(DISCOVERY_SCRIPT in word for word in main.get(key, ())):
            problem = f"needs {DISCOVERY_SCRIPT}, which a TrainJob lacks because it is not elastic"
            source.refuse(f"{path}.{key}", f"{problem}; use the hosts in /etc/mpi/hostfile")
    if is_v1 and template["spec"].get("serviceAccountName"):
        problem = "must exist: a TrainJob does not create it, nor give it any permission"
        source.warn(f"{role.path}.template.spec.serviceAccountName", problem)
    return ReplicatedJob(LAUNCHER, [role], template, name, NODE if waits else "")


def _workers(source: Source, role: Role, is_v1: bool, is_waited_for: bool) -> ReplicatedJob:
    names = [each["name"] for each in role.template["spec"]["containers"]]
    name = source.take("spec.mainContainer") or names[0]
    if name not in names:
        source.refuse("spec.mainContainer", "is not a container of the workers")
        name = names[0]
    template = pods.template_of(source, role, name)
    main, path = _set_env(source, role, template, {"K_MPI_JOB_ROLE": "worker"})
    # A worker of v1 only has to stay alive, and by default it sleeps.
    if is_v1 and main.get("command", ["sleep"])[:1] in (["sleep"], []):
        for key in ("command", "args"):
            if main.pop(key, None):
                source.warn(f"{path}.{key}", "is left out: the workers run sshd instead")
    if not words_of(main):
        main["command"] = list(_SSHD)
    elif is_v1 and "sshd" not in " ".join(words_of(main)):
        source.warn(f"{path}.command", "must now start sshd, or the launcher cannot reach it")
    if is_v1 and name != names[0] and not template["spec"]["containers"][0].get("command"):
        template["spec"]["containers"][0] |= {"command": ["sleep"], "args": ["365d"]}
    if "readinessProbe" in main and not is_waited_for:
        problem = "no longer keeps the worker's name out of DNS; to hold the launcher back, set"
        source.warn(
            f"{path}.readinessProbe", f"{problem} launcherCreationPolicy: WaitForWorkersReady"
        )
    return ReplicatedJob(NODE, [role], template, name)


def _set_env(
    source: Source, role: Role, template: Json, env: dict[str, str], reserved: tuple[str, ...] = ()
) -> tuple[Json, str]:
    """Adds `env` to the main container, and returns that with its path."""
    main = pods.main_container(template)
    containers = pods.containers_of(role, template)
    for container, path in containers:
        if container is main:
            pods.set_env(source, container, path, env_vars(env), reserved)
        else:
            pods.set_env(source, container, path)
    return next(each for each in containers if each[0] is main)
