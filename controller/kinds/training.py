"""What training-operator's kinds share: a pod and a headless Service per replica, and a port."""

from abc import abstractmethod
from typing import ClassVar

from controller.kinds.pods import append, pod_from_template
from controller.kube.resources import PODS, SERVICES, Resource
from controller.model import labels
from controller.model.job import Job, Role
from controller.model.kind import Kind, Progress
from controller.model.schema import Json


class TrainingKind(Kind):
    port_name: ClassVar[str]
    default_port: ClassVar[int]
    child_resources: ClassVar[tuple[Resource, ...]] = (PODS, SERVICES)
    has_replica_services = True
    # Whether containers beside the main one get the variables too.
    env_in_sidecars: ClassVar[bool] = True

    @abstractmethod
    def env(self, job: Job, role: Role, index: int) -> list[Json]:
        """Appended to the user's variables, so these win."""

    @abstractmethod
    def lead_role(self, job: Job) -> str:
        """The role that the job is judged by."""

    def is_running(self, job: Job, progress: Progress) -> bool:
        return progress.up(self.lead_role(job))

    def has_succeeded(self, job: Job, progress: Progress) -> bool:
        return progress.done(self.lead_role(job))

    def is_master(self, job: Job, role: Role, index: int) -> bool:
        """Whether the pod is labelled as master. Kubeflow's SDK shows only their logs."""
        return role.name == self.lead_role(job) and (index == 0 or role.name != "Worker")

    def pod(self, job: Job, role: Role, index: int) -> Json:
        pod_labels = self._replica_labels(job, role, index)
        if self.is_master(job, role, index):
            pod_labels[labels.JOB_ROLE] = "master"
        pod = pod_from_template(job, role, index, pod_labels)
        if finalizers := role.template["metadata"].get("finalizers"):
            pod["metadata"]["finalizers"] = finalizers
        env = self.env(job, role, index)
        for container in pod["spec"]["containers"]:
            is_main = container["name"] == self.main_container
            if is_main:
                container["ports"] = self._ports(role)
            if is_main or self.env_in_sidecars:
                append(container, "env", env)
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
                "ports": _service_ports(self._ports(role)),
            },
        }

    def port(self, job: Job, role_name: str) -> int:
        """The port on which the replicas of a role meet."""
        role = job.roles.get(role_name)
        ports = self._ports(role) if role else []
        named = (port["containerPort"] for port in ports if port.get("name") == self.port_name)
        return next(named, self.default_port)

    def main_container_of(self, role: Role) -> Json:
        containers: list[Json] = role.template["spec"]["containers"]
        return next(entry for entry in containers if entry["name"] == self.main_container)

    def _replica_labels(self, job: Job, role: Role, index: int) -> dict[str, str]:
        return {
            **self.labels(job),
            labels.REPLICA_TYPE: role.name.lower(),
            labels.REPLICA_INDEX: str(index),
        }

    def _ports(self, role: Role) -> list[Json]:
        """The main container's ports, with the kind's own among them."""
        ports: list[Json] = self.main_container_of(role).get("ports", [])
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
