"""MPIJob v2beta1: a launcher Job that reaches its workers over SSH."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import ClassVar

from controller.api import labels
from controller.api.job import Job
from controller.api.roles import (
    Attachment,
    Conventions,
    Dependency,
    ReplicaIndexes,
    RestartPolicy,
    Role,
    RoleRule,
    RoleType,
)
from controller.api.schema import Boolean, Field, Integer, Json, SpecWarning, Text
from controller.kinds import pod_groups, ssh
from controller.kinds.kubeflow import GROUP, KubeflowKind
from controller.kinds.pods import append, env_vars, mount, pod_from_template
from controller.kube.resources import BATCH_JOBS, CONFIG_MAPS, PODS, SECRETS, SERVICES, Resource

CONFIG_VOLUME = "mpi-job-config"
CONFIG_DIRECTORY = "/etc/mpi"
HOSTFILE = "hostfile"
HOSTFILE_PATH = f"{CONFIG_DIRECTORY}/{HOSTFILE}"
DISCOVERY_SCRIPT = "discover_hosts.sh"
# Empty, so that a launcher that only coordinates does not see every GPU of its node.
NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}

_SSH_VOLUME = "ssh-auth"


class MPIJob(KubeflowKind):
    resource = Resource(GROUP, "v2beta1", "mpijobs", "MPIJob")
    description = "An MPI program: a launcher that starts processes on workers over SSH."
    framework = None
    conventions = Conventions(
        # This is a batch Job's own default, which mpi-operator leaves to the launcher Job.
        default_backoff_limit=6,
        ttl_deletes_job=False,
        always_reports_running=True,
        prepares_while_suspended=True,
        events_mirror_conditions=True,
        counts_running_as_succeeded=False,
        waits_for_volcano=False,
    )
    pod_group_style = pod_groups.MPIOperatorStyle()
    manager = "kubeflow.org/mpi-operator"
    replica_specs_field = "mpiReplicaSpecs"
    ignores_extra_roles = True
    restart_policies = (RestartPolicy.ON_FAILURE, RestartPolicy.NEVER)
    child_resources = (PODS, SERVICES, CONFIG_MAPS, SECRETS, BATCH_JOBS)
    role_rules = (
        RoleRule(
            "Launcher",
            RestartPolicy.ON_FAILURE,
            RoleType.LAUNCHER,
            required=True,
            min_replicas=1,
            max_replicas=1,
            numbered=False,
            launches=True,
        ),
        RoleRule(
            "Worker", RestartPolicy.NEVER, RoleType.MPI_WORKER, default_replicas=0, min_replicas=1
        ),
    )
    own_fields: ClassVar[Mapping[str, Field]] = {
        "slotsPerWorker": Integer(
            description="Slots per host in the hostfile.", default=1, stored=True
        ),
        "runLauncherAsWorker": Boolean(
            description="Whether the launcher is the first host too.", default=False, stored=True
        ),
        "sshAuthMountPath": Text(
            description="Where the SSH keys are mounted: the .ssh directory of the image's user.",
            default=ssh.ROOT_DIRECTORY,
            stored=True,
        ),
        "mpiImplementation": Text(
            description="Decides the hostfile's format and the launcher's variables.",
            choices=("OpenMPI", "Intel", "MPICH"),
            default="OpenMPI",
            stored=True,
        ),
        "launcherCreationPolicy": Text(
            description="Whether the launcher starts with the workers, or once all are Ready.",
            choices=("AtStartup", "WaitForWorkersReady", ""),
            default="AtStartup",
            stored=True,
        ),
    }

    @property
    def operator_name(self) -> str:
        return "mpi-operator"

    @property
    def event_source(self) -> str:
        return "mpi-job-controller"

    def own_warnings(self, job: Job) -> Iterable[SpecWarning]:
        return pod_groups.fallback_queue_annotation(job)

    def is_running(self, job: Job, indexes: ReplicaIndexes) -> bool:
        workers_up = len(indexes.running.get("Worker", ())) == job.replicas("Worker")
        return indexes.up("Launcher") and workers_up

    def has_succeeded(self, job: Job, indexes: ReplicaIndexes) -> bool:
        return indexes.done("Launcher")

    def ordered(self, spec: Json, roles: dict[str, Role]) -> dict[str, Role]:
        waits = spec["launcherCreationPolicy"] == "WaitForWorkersReady"
        if not (waits and roles.keys() >= {"Launcher", "Worker"}):
            return roles
        return roles | {"Launcher": replace(roles["Launcher"], after=(Dependency("Worker"),))}

    def attachments(self, job: Job, indexes: ReplicaIndexes) -> Iterable[Attachment]:
        service = {
            "selector": self.labels(job),
            # A launcher that is also a host must resolve its own name before it is Ready.
            "publishNotReadyAddresses": job.spec["runLauncherAsWorker"],
        }
        app = {"app": job.name}
        headless = {"spec": {"clusterIP": "None"}}
        yield Attachment(SERVICES, job.name, {"spec": service}, headless, labels=app)
        files = {"data": self._files(job, indexes)}
        yield Attachment(CONFIG_MAPS, f"{job.name}-config", files, labels=app)
        yield ssh.secret(f"{job.name}-ssh", app)

    def pod(self, job: Job, role: Role, index: int) -> Json:
        is_launcher = role.name == "Launcher"
        pod_labels = {labels.JOB_ROLE: role.name.lower()}
        if job.spec["runLauncherAsWorker"]:
            pod_labels[labels.REPLICA_INDEX] = str(0 if is_launcher else index + 1)
        elif not is_launcher:
            pod_labels[labels.REPLICA_INDEX] = str(index)
        pod = pod_from_template(job, role, index, pod_labels)
        spec = pod["spec"]
        spec["hostname"], spec["subdomain"] = pod["metadata"]["name"], job.name
        main = spec["containers"][0]
        append(main, "env", env_vars({"K_MPI_JOB_ROLE": role.name.lower()}))
        mount(spec, _ssh_volume(job), job.spec["sshAuthMountPath"])
        if is_launcher:
            append(main, "env", env_vars(_launcher_env(job)))
            files = {HOSTFILE: 0o444, DISCOVERY_SCRIPT: 0o555}
            mount(spec, config_volume(job, files), CONFIG_DIRECTORY)
        else:
            if not main.get("command") and not main.get("args"):
                main["command"] = ["/usr/sbin/sshd", "-De"]
            # MPI daemons call each other by their short host names.
            domain = self.settings.cluster_domain or "cluster.local"
            dns = spec.get("dnsConfig", {})
            searches = [*dns.get("searches", ()), f"{job.name}.{job.namespace}.svc.{domain}"]
            spec["dnsConfig"] = {**dns, "searches": searches}
        return pod

    def _files(self, job: Job, indexes: ReplicaIndexes) -> dict[str, str]:
        domain = f"{job.name}.{job.namespace}.svc.{self.settings.cluster_domain}".rstrip(".")
        launcher = job.pod_names("Launcher") if job.spec["runLauncherAsWorker"] else []
        workers = job.pod_names("Worker")
        running = sorted(workers[index] for index in indexes.running.get("Worker", ()))
        separator = " slots=" if job.spec["mpiImplementation"] == "OpenMPI" else ":"
        slots = f"{separator}{job.spec['slotsPerWorker']}"
        return {
            HOSTFILE: "".join(f"{host}.{domain}{slots}\n" for host in launcher + workers),
            DISCOVERY_SCRIPT: "#!/bin/sh\n"
            + "".join(f"echo {host}.{domain}\n" for host in launcher + running),
        }


def config_volume(job: Job, modes: Mapping[str, int]) -> Json:
    items = [{"key": name, "path": name, "mode": mode} for name, mode in modes.items()]
    return {"name": CONFIG_VOLUME, "configMap": {"name": f"{job.name}-config", "items": items}}


def open_mpi_env(slots: int) -> dict[str, object]:
    return {
        "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        "OMPI_MCA_orte_default_hostfile": HOSTFILE_PATH,
        "OMPI_MCA_plm_rsh_args": ssh.ARGUMENTS,
        "OMPI_MCA_orte_set_default_slots": slots,
        # Open MPI 5 reads these instead. Without them it quietly runs every rank here.
        "PRTE_MCA_prte_default_hostfile": HOSTFILE_PATH,
        "PRTE_MCA_plm_ssh_args": ssh.ARGUMENTS,
    }


def _ssh_volume(job: Job) -> Json:
    secret: Json = {"secretName": f"{job.name}-ssh", "items": ssh.key_files()}
    if ssh.is_for_root(job.spec["sshAuthMountPath"]):
        secret["defaultMode"] = 0o600
    return {"name": _SSH_VOLUME, "secret": secret}


def _launcher_env(job: Job) -> dict[str, object]:
    slots = job.spec["slotsPerWorker"]
    by_implementation: dict[str, dict[str, object]] = {
        "OpenMPI": open_mpi_env(slots),
        "Intel": {
            "I_MPI_HYDRA_HOST_FILE": HOSTFILE_PATH,
            "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": ssh.ARGUMENTS,
            "I_MPI_PERHOST": slots,
        },
        "MPICH": {"HYDRA_HOST_FILE": HOSTFILE_PATH, "HYDRA_LAUNCH_EXTRA_ARGS": ssh.ARGUMENTS},
    }
    values = by_implementation[job.spec["mpiImplementation"]]
    return values if job.spec["runLauncherAsWorker"] else {**values, **NO_GPUS}
