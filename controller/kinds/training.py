"""What training-operator's kinds share: a pod and a headless Service per replica, and a port."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar

from controller.api import labels, variables
from controller.api.commands import main_container
from controller.api.job import Job
from controller.api.roles import ReplicaIndexes, Role
from controller.api.schema import MAX_VARIABLE_BYTES, Fault, Json, SpecWarning
from controller.kinds import overrides, pod_groups, warnings
from controller.kinds.kubeflow import KubeflowKind
from controller.kinds.pods import env_vars, pod_from_template
from controller.kube.resources import PODS, SERVICES, Resource

# Too few to fill a variable, however long their names.
_FEW_REPLICAS = 300


class TrainingKind(KubeflowKind):
    port_name: ClassVar[str]
    default_port: ClassVar[int]
    # The first of these that the job has is the one that it is judged by.
    lead_roles: ClassVar[tuple[str, ...]]
    child_resources: ClassVar[tuple[Resource, ...]] = (PODS, SERVICES)
    has_replica_services = True
    # True if containers beside the main one get the variables too.
    env_in_sidecars: ClassVar[bool] = True

    @abstractmethod
    def env(self, job: Job, role: Role, index: int) -> dict[str, object]:
        """The values for `env_vars`. `api/variables.py` says which of them a user's value beats."""

    def lead_role(self, job: Job) -> str | None:
        """The role that the job is judged by. With none, it is judged by all."""
        return next((name for name in self.lead_roles if job.replicas(name)), None)

    def is_running(self, job: Job, indexes: ReplicaIndexes) -> bool:
        return any(map(indexes.up, self._judged_by(job)))

    def has_succeeded(self, job: Job, indexes: ReplicaIndexes) -> bool:
        roles = self._judged_by(job)
        return bool(roles) and all(map(indexes.done, roles))

    def world_size(self, job: Job) -> int | None:
        return None if self.is_elastic(job) else job.total_replicas

    def is_master(self, job: Job, role: Role, index: int) -> bool:
        """True if the pod is labelled as master. Kubeflow's SDK shows only their logs."""
        return role.name == self._judged_by(job)[0] and (index == 0 or role.name != "Worker")

    def own_warnings(self, job: Job) -> Iterable[SpecWarning]:
        for name in self._judged_by(job):
            yield from warnings.never_ending(job.roles[name])
        yield from pod_groups.unread_queue_annotation(job)
        yield from overrides.of_templates(job, self._advice(job))

    def _advice(self, job: Job) -> Mapping[str, str]:
        policy = job.spec.get("elasticPolicy", {})
        bounds = "spec.elasticPolicy.minReplicas and maxReplicas"
        older = "spec.elasticPolicy.nProcPerNode"
        return {
            "port": self.port_name,
            "nodes": bounds if self.is_elastic(job) else "the replicas of the job's roles",
            "processes": older if "nProcPerNode" in policy else "spec.nprocPerNode",
            "index": f"read the label {labels.REPLICA_INDEX} with a fieldRef",
        }

    def size_faults(self, job: Job) -> Iterable[Fault]:
        """Some kinds list every replica in one variable."""
        if job.total_replicas < _FEW_REPLICAS:
            return
        role = max(job.roles.values(), key=lambda each: each.replicas)
        for variable in env_vars(self.env(job, role, role.replicas - 1)):
            if len(variable["name"]) + len(variable.get("value", "")) + 2 > MAX_VARIABLE_BYTES:
                yield Fault(
                    f"{role.path}.replicas",
                    f"makes {variable['name']} longer than the {MAX_VARIABLE_BYTES} bytes that "
                    "Linux allows; use fewer replicas or a shorter name",
                )

    def pod(self, job: Job, role: Role, index: int) -> Json:
        pod_labels = self._replica_labels(job, role, index)
        if self.is_master(job, role, index):
            pod_labels[labels.JOB_ROLE] = "master"
        pod = pod_from_template(job, role, index, pod_labels)
        if finalizers := role.template["metadata"].get("finalizers"):
            pod["metadata"]["finalizers"] = finalizers
        env = env_vars(self.env(job, role, index))
        for container in pod["spec"]["containers"]:
            is_main = container["name"] == self.main_container
            if is_main:
                container["ports"] = self._ports(job, role)
            if is_main or self.env_in_sidecars:
                variables.add(container, env)
        return pod

    def replica_service(self, job: Job, role: Role, index: int) -> Json:
        selector = self._replica_labels(job, role, index)
        return {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": job.child_metadata(job.pod_name(role.name, index), selector),
            "spec": {
                "clusterIP": "None",
                "selector": selector,
                "ports": _service_ports(self._ports(job, role)),
            },
        }

    def port(self, job: Job, role_name: str) -> int:
        """The port on which the replicas of a role meet."""
        role = job.roles.get(role_name)
        ports = self._ports(job, role) if role else []
        named = (port["containerPort"] for port in ports if port.get("name") == self.port_name)
        return next(named, self.default_port)

    def _judged_by(self, job: Job) -> list[str]:
        lead = self.lead_role(job)
        return [lead] if lead else [name for name in job.roles if job.replicas(name)]

    def _replica_labels(self, job: Job, role: Role, index: int) -> dict[str, str]:
        return {
            **self.labels(job),
            labels.REPLICA_TYPE: role.name.lower(),
            labels.REPLICA_INDEX: str(index),
        }

    def _ports(self, job: Job, role: Role) -> list[Json]:
        """The main container's ports, with the kind's own among them."""
        ports: list[Json] = main_container(job, role).get("ports", [])
        if any(port.get("name") == self.port_name for port in ports):
            return ports
        # Listing one number twice is refused on the host's network.
        for twin in ports:
            if _address(twin) == (self.default_port, "TCP"):
                named = {**twin, "name": twin.get("name") or self.port_name}
                return [named if port is twin else port for port in ports]
        return [*ports, {"name": self.port_name, "containerPort": self.default_port}]


def _address(port: Json) -> tuple[int, str]:
    return port["containerPort"], port.get("protocol") or "TCP"


def _service_ports(container_ports: list[Json]) -> list[Json]:
    """A Service, unlike a container, needs each port to have a name and a number of its own."""
    by_address: dict[tuple[int, str], Json] = {}
    for port in container_ports:
        number, protocol = address = _address(port)
        if port.get("name") or address not in by_address:
            # Too long to be the name of a container's port, so it cannot clash with one.
            name = port.get("name") or f"unnamed-port-{protocol.lower()}-{number}"
            by_address[address] = {"name": name, "port": number, "protocol": protocol}
    return list(by_address.values())
