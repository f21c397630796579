"""The installs of trainwarden in a cluster, as their Deployments describe them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import click
import msgspec

from controller.api.cluster import USUAL_SIGNALS
from controller.api.objects import ObservedCondition, Slim, find_condition
from controller.cluster.other_operators import Sighting
from controller.install.options import PRODUCT
from controller.kube.resources import DEPLOYMENTS, LEASES
from controller.settings import JobSettings, Settings
from trainwarden.run.command import run
from trainwarden.session import Session


class _Variable(Slim, frozen=True):
    name: str
    value: str = ""


class _Resources(Slim, frozen=True):
    requests: dict[str, str] = msgspec.field(default_factory=dict)


class _Container(Slim, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    resources: _Resources = _Resources()


class _PodSpec(Slim, frozen=True):
    containers: tuple[_Container, ...]
    service_account_name: str = "default"


class _Template(Slim, frozen=True):
    spec: _PodSpec


class _Selector(Slim, frozen=True):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)


class _Spec(Slim, frozen=True):
    template: _Template
    selector: _Selector = _Selector()
    replicas: int = 1


class _Status(Slim, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0
    conditions: tuple[ObservedCondition, ...] = ()


class _Annotations(Slim, frozen=True):
    helm_release: str = msgspec.field(default="", name="meta.helm.sh/release-name")


class _Metadata(Slim, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    annotations: _Annotations = _Annotations()


class _Deployment(Slim, frozen=True):
    metadata: _Metadata
    spec: _Spec
    status: _Status = _Status()


@dataclass(frozen=True)
class Installed:
    namespace: str
    name: str
    account: str
    ready_replicas: int
    # Only what `doctor` and `install` read of them is filled in.
    settings: Settings
    replicas: int
    pod_selector: str
    # Why its pods cannot be created, if they cannot.
    refusal: str
    # True if all its pods are ready and have the present template.
    is_rolled_out: bool
    image: str
    arguments: tuple[str, ...]
    requests: dict[str, str]
    has_webhook: bool
    # Empty unless Helm installed it.
    helm_release: str


def find_installs(session: Session, namespace: str | None) -> list[Installed]:
    selector = f"app.kubernetes.io/name={PRODUCT}"
    found = session.each(DEPLOYMENTS, _Deployment, namespace, labelSelector=selector)
    return list(map(_installed, found))


def _installed(deployment: _Deployment) -> Installed:
    metadata, spec, status = deployment.metadata, deployment.spec, deployment.status
    containers = spec.template.spec.containers
    # A sidecar that was added later may come first.
    container = next((each for each in containers if each.name == PRODUCT), containers[0])
    flags = _flags_of(container)
    counts = {spec.replicas, status.replicas, status.updated_replicas, status.ready_replicas}
    return Installed(
        namespace=metadata.namespace,
        name=metadata.name,
        account=spec.template.spec.service_account_name,
        ready_replicas=status.ready_replicas,
        settings=_settings_of(flags),
        replicas=spec.replicas,
        pod_selector=",".join(map("=".join, spec.selector.match_labels.items())),
        refusal=find_condition(status.conditions, "ReplicaFailure").message,
        is_rolled_out=status.observed_generation >= metadata.generation and len(counts) == 1,
        image=container.image,
        arguments=container.args,
        requests=container.resources.requests,
        has_webhook=bool(flags["webhook_bind_address"]),
        helm_release=metadata.annotations.helm_release,
    )


def leader_of(session: Session, install: Installed) -> str:
    """Empty if nobody holds its Lease."""
    namespace, name = install.settings.lease(install.namespace) or ("", "")
    found = session.each(LEASES, Sighting, namespace, fieldSelector=f"metadata.name={name}")
    return next(filter(None, (each.holder(datetime.now(UTC)) for each in found)), "")


def _flags_of(container: _Container) -> dict[str, Any]:
    words = [*container.command, *container.args]
    arguments = words[words.index("run") + 1 :] if "run" in words else []
    with run.make_context("run", arguments, resilient_parsing=True) as context:
        flags = context.params
        is_given = (
            context.get_parameter_source("namespace") is click.core.ParameterSource.COMMANDLINE
        )
    of_pod = (each.value for each in container.env if each.name == "KUBEFLOW_NAMESPACE")
    return flags if is_given else flags | {"namespace": next(of_pod, None)}


def _settings_of(flags: dict[str, Any]) -> Settings:
    jobs = JobSettings(
        gang_scheduler=flags["gang_scheduler_name"] or "",
        read_logs=not flags["no_read_logs"],
        keep_logs=not flags["no_keep_logs"],
        unhealthy_node_signals=USUAL_SIGNALS if flags["read_node_health"] else (),
    )
    return Settings(
        jobs=jobs,
        trainjob=bool(flags["trainjob"]),
        schemes=flags["enable_scheme"] or (),
        namespace=flags["namespace"] or None,
        leader_elect=bool(flags["leader_elect"]),
        lease_name=flags["leader_election_id"] or "",
        lease_namespace=flags["leader_election_namespace"] or "",
    )
