"""MPIJob v1, training-operator's: a launcher pod that reaches its workers with `kubectl exec`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import ClassVar

from controller.api import labels
from controller.api.job import Job
from controller.api.roles import AddedContainer, Attachment, ReplicaIndexes, Role, RoleRule
from controller.api.schema import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    Fault,
    Field,
    Integer,
    Json,
    SpecWarning,
    Text,
    did_you_mean,
)
from controller.kinds import pod_groups, warnings
from controller.kinds.fields import LIMITS_AND_CLEANUP
from controller.kinds.kubeflow import GROUP, KubeflowKind
from controller.kinds.mpi import (
    CONFIG_DIRECTORY,
    DISCOVERY_SCRIPT,
    HOSTFILE,
    HOSTFILE_PATH,
    NO_GPUS,
    config_volume,
)
from controller.kinds.pods import append, env_vars, mount, pod_from_template
from controller.kube.resources import (
    CONFIG_MAPS,
    PODS,
    ROLE_BINDINGS,
    ROLES,
    SERVICE_ACCOUNTS,
    Resource,
)

_AGENT = "kubexec.sh"
_AGENT_PATH = f"{CONFIG_DIRECTORY}/{_AGENT}"
_KUBECTL_DIRECTORY = "/opt/kube"
_DELIVERY = "kubectl-delivery"
_DELIVERY_FLAGS = AddedContainer(
    "--mpi-kubectl-delivery-image",
    requests_flag="--mpi-kubectl-delivery-resources",
    limits_flag="--mpi-kubectl-delivery-resources",
)


class MPIJobV1(KubeflowKind):
    resource = Resource(GROUP, "v1", "mpijobs", "MPIJob")
    description = "An MPI program: a launcher that starts processes on workers with kubectl exec."
    framework = "mpi"
    replica_specs_field = "mpiReplicaSpecs"
    ignores_extra_roles = True
    names_services = False
    child_resources = (PODS, CONFIG_MAPS, SERVICE_ACCOUNTS, ROLES, ROLE_BINDINGS)
    # Kubernetes lets us grant a launcher only what we may do ourselves.
    delegated_permissions = ((PODS, "exec", ("create",)),)
    role_rules = (
        RoleRule("Worker", default_replicas=0),
        RoleRule(
            "Launcher", required=True, min_replicas=1, max_replicas=1, numbered=False, launches=True
        ),
    )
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

    def run_policy(self, spec: Json) -> Json:
        older = {"cleanPodPolicy": spec["cleanPodPolicy"]} if "cleanPodPolicy" in spec else {}
        return {**older, **spec["runPolicy"]}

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

    def is_running(self, job: Job, indexes: ReplicaIndexes) -> bool:
        return indexes.up("Launcher")

    def has_succeeded(self, job: Job, indexes: ReplicaIndexes) -> bool:
        return indexes.done("Launcher")

    def attachments(self, job: Job, indexes: ReplicaIndexes) -> Iterable[Attachment]:
        app, name, account = {"app": job.name}, f"{job.name}-launcher", _account(job)
        yield Attachment(SERVICE_ACCOUNTS, account, {}, labels=app, shared=True)
        files = {"data": _files(job, indexes)}
        yield Attachment(CONFIG_MAPS, f"{job.name}-config", files, labels=app)
        yield Attachment(ROLES, name, {"rules": _rules(job, indexes)}, labels=app)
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
            mount(spec, config_volume(job, {_AGENT: 0o555}), CONFIG_DIRECTORY)
        return pod

    def added_containers(self, role: Role) -> Mapping[str, AddedContainer]:
        return {_DELIVERY: _DELIVERY_FLAGS} if role.name == "Launcher" else {}

    def _equip_launcher(self, job: Job, spec: Json) -> None:
        spec["serviceAccountName"] = _account(job)
        files = {_AGENT: 0o555, HOSTFILE: 0o444, DISCOVERY_SCRIPT: 0o555}
        mounts = [
            mount(spec, {"name": "mpi-job-kubectl", "emptyDir": {}}, _KUBECTL_DIRECTORY),
            mount(spec, config_volume(job, files), CONFIG_DIRECTORY),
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
        given = [variable.get("name") for variable in main.get("env", ())]
        intel = {"I_MPI_HYDRA_BOOTSTRAP": "rsh", "I_MPI_HYDRA_BOOTSTRAP_EXEC": _AGENT_PATH}
        values = {
            "OMPI_MCA_plm_rsh_agent": _AGENT_PATH,
            "OMPI_MCA_orte_default_hostfile": HOSTFILE_PATH,
            # The same for Open MPI 5.
            "PRTE_MCA_plm_ssh_agent": _AGENT_PATH,
            "PRTE_MCA_prte_default_hostfile": HOSTFILE_PATH,
            **({} if _launcher_has_gpus(job) else NO_GPUS),
            **{name: value for name, value in intel.items() if name not in given},
        }
        append(main, "env", env_vars(values))


def _account(job: Job) -> str:
    spec = job.roles["Launcher"].template.get("spec", {})
    return str(spec.get("serviceAccountName") or f"{job.name}-launcher")


def _launcher_has_gpus(job: Job) -> bool:
    """If so, it is a host too."""
    containers = job.roles["Launcher"].template["spec"]["containers"]
    limits = (name for each in containers for name in each.get("resources", {}).get("limits", ()))
    return any("gpu" in name for name in limits)


def _rules(job: Job, indexes: ReplicaIndexes) -> list[Json]:
    pods = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}
    # RBAC goes by name, and a job can be named so that a stranger's pod passes for its worker.
    workers = [name for name in job.pod_names("Worker") if name in indexes.pods]
    # An empty list of names would mean every pod in the namespace.
    exec_ = {**pods, "resources": ["pods/exec"], "verbs": ["create"], "resourceNames": workers}
    return [pods, exec_] if workers else [pods]


def _files(job: Job, indexes: ReplicaIndexes) -> dict[str, str]:
    slots = job.spec["slotsPerWorker"]
    launcher = job.pod_names("Launcher") if _launcher_has_gpus(job) else []
    workers = job.pod_names("Worker")
    running = sorted(workers[index] for index in indexes.running.get("Worker", ()))
    container = f" --container {name}" if (name := job.spec.get("mainContainer")) else ""
    return {
        HOSTFILE: "".join(f"{host} slots={slots}\n" for host in launcher + workers),
        DISCOVERY_SCRIPT: "#!/bin/sh"
        + "".join(f"\necho {host}:{slots}\n" for host in launcher)
        + "".join(f"\necho {host}:{slots}" for host in running),
        # Stands in for ssh: its first argument is the host, and the rest a command line.
        _AGENT: "#!/bin/sh\nset -x\npod=$1\nshift\n"
        f'exec {_KUBECTL_DIRECTORY}/kubectl exec "$pod"{container} -- /bin/sh -c "$*"\n',
    }
