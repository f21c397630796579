"""MPIJob in both its versions: a launcher that starts the ranks in its workers' pods.

In v2beta1, which is mpi-operator's, the launcher is a batch Job and logs in over SSH. In v1, which
is training-operator's, it is a plain pod and uses `kubectl exec`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import ClassVar

from controller.api import labels, variables
from controller.api.job import ClusterObjects, Job, JobObject, Lookup, find_nothing
from controller.api.pod import Pod
from controller.api.recovery import Scope
from controller.api.roles import (
    AddedContainer,
    Attachment,
    Conventions,
    Dependency,
    ReplicaIndexes,
    RestartPolicy,
    Role,
    RoleRule,
    RoleType,
)
from controller.api.schema import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    Boolean,
    Fault,
    Field,
    Integer,
    Json,
    SpecWarning,
    Text,
    did_you_mean,
)
from controller.kinds import overrides, pod_groups, ssh, warnings
from controller.kinds.fields import LIMITS_AND_CLEANUP
from controller.kinds.kubeflow import GROUP, KubeflowKind
from controller.kinds.pods import append, env_vars, mount, pod_from_template
from controller.kube.resources import (
    BATCH_JOBS,
    CONFIG_MAPS,
    PODS,
    ROLE_BINDINGS,
    ROLES,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    VOLCANO_POD_GROUPS,
    Resource,
)

CONFIG_DIRECTORY = "/etc/mpi"
HOSTFILE = "hostfile"
HOSTFILE_PATH = f"{CONFIG_DIRECTORY}/{HOSTFILE}"
DISCOVERY_SCRIPT = "discover_hosts.sh"
# Empty, so that a launcher that only coordinates does not see every GPU of its node.
NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}

_LAUNCHER = RoleRule(
    "Launcher", required=True, min_replicas=1, max_replicas=1, numbered=False, launches=True
)

_KUBEXEC = "kubexec.sh"
_KUBEXEC_PATH = f"{CONFIG_DIRECTORY}/{_KUBEXEC}"
_KUBECTL_DIRECTORY = "/opt/kube"
_DELIVERY = "kubectl-delivery"
_DELIVERY_FLAGS = AddedContainer(
    "--mpi-kubectl-delivery-image",
    requests_flag="--mpi-kubectl-delivery-resources",
    limits_flag="--mpi-kubectl-delivery-resources",
)


class _MPIKind(KubeflowKind):
    replica_specs_field = "mpiReplicaSpecs"
    ignores_extra_roles = True

    def is_running(self, job: Job, indexes: ReplicaIndexes) -> bool:
        return indexes.up("Launcher")

    def has_succeeded(self, job: Job, indexes: ReplicaIndexes) -> bool:
        return indexes.done("Launcher")


class MPIJob(_MPIKind):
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
    operator_name = upstream_operator = "mpi-operator"
    event_source = "mpi-job-controller"
    manager = "kubeflow.org/mpi-operator"
    restart_policies = (RestartPolicy.ON_FAILURE, RestartPolicy.NEVER)
    child_resources = (PODS, SERVICES, CONFIG_MAPS, SECRETS, BATCH_JOBS)
    role_rules = (
        replace(_LAUNCHER, restart_policy=RestartPolicy.ON_FAILURE, type=RoleType.LAUNCHER),
        RoleRule("Worker", type=RoleType.MPI_WORKER, default_replicas=0, min_replicas=1),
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

    def own_warnings(self, job: Job) -> Iterable[SpecWarning]:
        yield from pod_groups.fallback_queue_annotation(job)
        as_worker = "set spec.runLauncherAsWorker"
        advice = {"slots": "spec.slotsPerWorker", "launcher_as_worker": as_worker}
        yield from overrides.of_templates(job, advice)

    def is_running(self, job: Job, indexes: ReplicaIndexes) -> bool:
        workers_up = len(indexes.running.get("Worker", ())) == job.replicas("Worker")
        return workers_up and super().is_running(job, indexes)

    def owns_through_job(self, job: Job, pod: Pod) -> bool:
        return pod.owner.name == f"{job.name}-launcher" and not pod.metadata.labels.jobset_name

    def ordered(self, spec: Json, roles: dict[str, Role]) -> dict[str, Role]:
        waits = spec["launcherCreationPolicy"] == "WaitForWorkersReady"
        return _with_launcher_last(roles) if waits else roles

    def parse(self, cached: JobObject, lookup: Lookup = find_nothing) -> Job:
        job = super().parse(cached, lookup)
        # An mpirun that starts before its workers fails, and here that would restart them too.
        if job.recovery.handling.retries_by_cause and job.recovery.handling.scope is Scope.JOB:
            return replace(job, roles=_with_launcher_last(dict(job.roles)))
        return job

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
        variables.add(main, env_vars({"K_MPI_JOB_ROLE": role.name.lower()}))
        mount(spec, _ssh_volume(job), job.spec["sshAuthMountPath"])
        if is_launcher:
            variables.add(main, env_vars(_launcher_env(job)))
            files = {HOSTFILE: 0o444, DISCOVERY_SCRIPT: 0o555}
            mount(spec, _config_volume(job, files), CONFIG_DIRECTORY)
        else:
            if not main.get("command") and not main.get("args"):
                main["command"] = ["/usr/sbin/sshd", "-De"]
            # MPI daemons call each other by their short host names.
            domain = self.settings.cluster_domain or "cluster.local"
            dns = spec.get("dnsConfig", {})
            searches = [*dns.get("searches", ()), f"{job.name}.{job.namespace}.svc.{domain}"]
            spec["dnsConfig"] = {**dns, "searches": searches}
        return pod

    def pod_group(
        self, job: Job, indexes: ReplicaIndexes, cluster: ClusterObjects
    ) -> Attachment | None:
        """As mpi-operator writes it."""
        if (resource := job.pod_group_resource) is None:
            return None
        policy, spec = job.policy.scheduling, pod_groups.size(job, indexes, cluster)
        if resource == VOLCANO_POD_GROUPS:
            of_pods = (r.template["spec"].get("priorityClassName") for r in job.roles.values())
            classes = (policy.get("priorityClass"), *of_pods)
            spec["priorityClassName"] = next(filter(None, classes), None)
            annotated = job.metadata.annotations.get(pod_groups.VOLCANO_QUEUE)
            if queue := policy.get("queue") or annotated:
                spec["queue"] = queue
        else:
            spec["scheduleTimeoutSeconds"] = policy.get("scheduleTimeoutSeconds", 0)
        return Attachment(resource, job.name, {"spec": spec})

    def join_pod_group(self, job: Job, role: Role, pod: Json) -> None:
        if job.pod_group_resource:
            pod["spec"]["schedulerName"] = self.settings.gang_scheduler
            pod_groups.name_group(job, pod, {})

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


class MPIJobV1(_MPIKind):
    resource = Resource(GROUP, "v1", "mpijobs", "MPIJob")
    description = "An MPI program: a launcher that starts processes on workers with kubectl exec."
    framework = "mpi"
    child_resources = (PODS, CONFIG_MAPS, SERVICE_ACCOUNTS, ROLES, ROLE_BINDINGS)
    # Kubernetes lets us grant a launcher only what we may do ourselves.
    delegated_permissions = ((PODS, "exec", ("create",)),)
    role_rules = (RoleRule("Worker", default_replicas=0), _LAUNCHER)
    own_fields: ClassVar[Mapping[str, Field]] = {
        "slotsPerWorker": Integer(description="Slots per host in the hostfile.", default=1),
        "mainContainer": Text(
            description="The workers' container in which processes are started.",
            pattern=f"({DNS_LABEL})?",
            pattern_means="the name of a container",
        ),
        "cleanPodPolicy": replace(
            LIMITS_AND_CLEANUP["cleanPodPolicy"],
            description="The older place of runPolicy.cleanPodPolicy, which overrides it.",
        ),
    }

    def faults(self, job: Job) -> Iterable[Fault]:
        if (launcher := job.roles.get("Launcher")) and not DNS_SUBDOMAIN.fullmatch(_account(job)):
            path = f"{launcher.path}.template.spec.serviceAccountName"
            yield Fault(path, "is not the name of a ServiceAccount")

    def own_warnings(self, job: Job) -> Iterable[SpecWarning]:
        if job.name[0].isdigit():
            problem = "starts with a digit, which works for an MPIJob v1 but not for v2beta1"
            yield SpecWarning("metadata.name", problem)
        if (main := job.spec.get("mainContainer")) and job.replicas("Worker"):
            names = [each["name"] for each in job.roles["Worker"].template["spec"]["containers"]]
            if main not in names:
                problem = "is not a container of the workers, so the launcher cannot reach them"
                yield SpecWarning("spec.mainContainer", problem + did_you_mean(main, names))
        if job.spec.get("cleanPodPolicy") not in (None, job.policy.clean_pod_policy):
            yield SpecWarning(
                "spec.cleanPodPolicy", "is overridden by spec.runPolicy.cleanPodPolicy"
            )
        yield from warnings.never_ending(job.roles["Launcher"])
        yield from pod_groups.unread_queue_annotation(job)
        yield from overrides.of_templates(job, {"launcher_as_worker": "give it a GPU limit"})

    def attachments(self, job: Job, indexes: ReplicaIndexes) -> Iterable[Attachment]:
        app, name, account = {"app": job.name}, f"{job.name}-launcher", _account(job)
        yield Attachment(SERVICE_ACCOUNTS, account, {}, labels=app, shared=True)
        files = {"data": _v1_files(job, indexes)}
        yield Attachment(CONFIG_MAPS, f"{job.name}-config", files, labels=app)
        yield Attachment(ROLES, name, {"rules": _launcher_rules(job, indexes)}, labels=app)
        yield Attachment(
            ROLE_BINDINGS,
            name,
            {"subjects": [{"kind": "ServiceAccount", "name": account, "namespace": job.namespace}]},
            {"roleRef": {"apiGroup": ROLES.group, "kind": "Role", "name": name}},
            labels=app,
        )

    def pod(self, job: Job, role: Role, index: int) -> Json:
        is_launcher = role.name == "Launcher"
        own = {labels.JOB_ROLE: "master"} if is_launcher else {labels.REPLICA_INDEX: str(index)}
        pod = pod_from_template(job, role, index, {labels.REPLICA_TYPE: role.name.lower(), **own})
        spec = pod["spec"]
        if is_launcher:
            self._equip_launcher(job, spec)
        else:
            main = spec["containers"][0]
            if not main.get("command"):
                main["command"], main["args"] = ["sleep"], ["365d"]
            mount(spec, _config_volume(job, {_KUBEXEC: 0o555}), CONFIG_DIRECTORY)
        return pod

    def added_containers(self, role: Role) -> Mapping[str, AddedContainer]:
        return {_DELIVERY: _DELIVERY_FLAGS} if role.name == "Launcher" else {}

    def _equip_launcher(self, job: Job, spec: Json) -> None:
        spec["serviceAccountName"] = _account(job)
        files = {_KUBEXEC: 0o555, HOSTFILE: 0o444, DISCOVERY_SCRIPT: 0o555}
        mounts = [
            mount(spec, {"name": "mpi-job-kubectl", "emptyDir": {}}, _KUBECTL_DIRECTORY),
            mount(spec, _config_volume(job, files), CONFIG_DIRECTORY),
        ]
        delivery = {
            "name": _DELIVERY,
            "image": self.settings.kubectl_delivery_image,
            "imagePullPolicy": "IfNotPresent",
            "env": env_vars({"TARGET_DIR": _KUBECTL_DIRECTORY, "NAMESPACE": job.namespace}),
            "volumeMounts": mounts,
            "resources": dict.fromkeys(
                ("requests", "limits"), self.settings.kubectl_delivery_resources
            ),
        }
        append(spec, "initContainers", [delivery])

        main = spec["containers"][0]
        values = {
            "OMPI_MCA_plm_rsh_agent": _KUBEXEC_PATH,
            "OMPI_MCA_orte_default_hostfile": HOSTFILE_PATH,
            # The same for Open MPI 5.
            "PRTE_MCA_plm_ssh_agent": _KUBEXEC_PATH,
            "PRTE_MCA_prte_default_hostfile": HOSTFILE_PATH,
            **({} if launcher_has_gpus(job) else NO_GPUS),
            "I_MPI_HYDRA_BOOTSTRAP": "rsh",
            "I_MPI_HYDRA_BOOTSTRAP_EXEC": _KUBEXEC_PATH,
        }
        variables.add(main, env_vars(values))


def _config_volume(job: Job, modes: Mapping[str, int]) -> Json:
    items = [{"key": name, "path": name, "mode": mode} for name, mode in modes.items()]
    return {"name": "mpi-job-config", "configMap": {"name": f"{job.name}-config", "items": items}}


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


def _with_launcher_last(roles: dict[str, Role]) -> dict[str, Role]:
    if not roles.keys() >= {"Launcher", "Worker"}:
        return roles
    return roles | {"Launcher": replace(roles["Launcher"], after=(Dependency("Worker"),))}


def _ssh_volume(job: Job) -> Json:
    secret: Json = {"secretName": f"{job.name}-ssh", "items": ssh.key_files()}
    if ssh.is_for_root(job.spec["sshAuthMountPath"]):
        secret["defaultMode"] = 0o600
    return {"name": "ssh-auth", "secret": secret}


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


def _account(job: Job) -> str:
    spec = job.roles["Launcher"].template.get("spec", {})
    return str(spec.get("serviceAccountName") or f"{job.name}-launcher")


def launcher_has_gpus(job: Job) -> bool:
    """A launcher with GPUs runs ranks too, and so is in the hostfile."""
    containers = job.roles["Launcher"].template["spec"]["containers"]
    limits = (name for each in containers for name in each.get("resources", {}).get("limits", ()))
    return any("gpu" in name for name in limits)


def _launcher_rules(job: Job, indexes: ReplicaIndexes) -> list[Json]:
    pods = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}
    # RBAC goes by name, and someone else's pod can have the name that one of our workers would.
    workers = [name for name in job.pod_names("Worker") if name in indexes.pods]
    # An empty list of names would mean every pod in the namespace.
    exec_ = {**pods, "resources": ["pods/exec"], "verbs": ["create"], "resourceNames": workers}
    return [pods, exec_] if workers else [pods]


def _v1_files(job: Job, indexes: ReplicaIndexes) -> dict[str, str]:
    slots = job.spec["slotsPerWorker"]
    launcher = job.pod_names("Launcher") if launcher_has_gpus(job) else []
    workers = job.pod_names("Worker")
    running = sorted(workers[index] for index in indexes.running.get("Worker", ()))
    container = f" --container {name}" if (name := job.spec.get("mainContainer")) else ""
    return {
        HOSTFILE: "".join(f"{host} slots={slots}\n" for host in launcher + workers),
        DISCOVERY_SCRIPT: "#!/bin/sh"
        + "".join(f"\necho {host}:{slots}\n" for host in launcher)
        + "".join(f"\necho {host}:{slots}" for host in running),
        # Stands in for ssh: its first argument is the host, and the rest a command line.
        _KUBEXEC: "#!/bin/sh\nset -x\npod=$1\nshift\n"
        f'exec {_KUBECTL_DIRECTORY}/kubectl exec "$pod"{container} -- /bin/sh -c "$*"\n',
    }
