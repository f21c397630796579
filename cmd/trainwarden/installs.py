"""The installs of trainwarden in a cluster, as their Deployments describe them."""

from dataclasses import dataclass
from datetime import UTC, datetime

import click
import msgspec

from controller.api.objects import Metadata, ObservedCondition, Slim, find_condition
from controller.cluster.other_operators import Sighting
from controller.install.options import PRODUCT
from controller.kube.resources import DEPLOYMENTS, LEASES
from controller.settings import JobSettings, Settings
from trainwarden.run.command import run
from trainwarden.session import Session


class _Variable(Slim, frozen=True):
    name: str
    value: str = ""


class _Container(Slim, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()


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
    ready_replicas: int = 0
    conditions: tuple[ObservedCondition, ...] = ()


class _Deployment(Slim, frozen=True):
    metadata: Metadata
    spec: _Spec
    status: _Status = _Status()


@dataclass(frozen=True)
class Installed:
    namespace: str
    name: str
    account: str
    ready_replicas: int
    # Only what `doctor` reads of them is filled in.
    settings: Settings
    replicas: int
    pod_selector: str
    # Why its pods cannot be created, if they cannot.
    refusal: str


def find_installs(session: Session, namespace: str | None) -> list[Installed]:
    selector = f"app.kubernetes.io/name={PRODUCT}"
    return [
        Installed(
            each.metadata.namespace,
            each.metadata.name,
            each.spec.template.spec.service_account_name,
            each.status.ready_replicas,
            _settings_of(each.spec.template.spec.containers[0]),
            each.spec.replicas,
            ",".join(map("=".join, each.spec.selector.match_labels.items())),
            find_condition(each.status.conditions, "ReplicaFailure").message,
        )
        for each in session.each(DEPLOYMENTS, _Deployment, namespace, labelSelector=selector)
    ]


def leader_of(session: Session, install: Installed) -> str:
    """Empty if nobody holds its Lease."""
    namespace, name = install.settings.lease(install.namespace) or ("", "")
    found = session.each(LEASES, Sighting, namespace, fieldSelector=f"metadata.name={name}")
    return next(filter(None, (each.holder(datetime.now(UTC)) for each in found)), "")


def _settings_of(container: _Container) -> Settings:
    words = [*container.command, *container.args]
    arguments = words[words.index("run") + 1 :] if "run" in words else []
    with run.make_context("run", arguments, resilient_parsing=True) as context:
        flags = context.params
        is_given = (
            context.get_parameter_source("namespace") is click.core.ParameterSource.COMMANDLINE
        )
    of_pod = (each.value for each in container.env if each.name == "KUBEFLOW_NAMESPACE")
    return Settings(
        jobs=JobSettings(gang_scheduler=flags["gang_scheduler_name"] or ""),
        trainjob=bool(flags["trainjob"]),
        schemes=flags["enable_scheme"] or (),
        namespace=(flags["namespace"] if is_given else next(of_pod, None)) or None,
        leader_elect=bool(flags["leader_elect"]),
        lease_name=flags["leader_election_id"] or "",
        lease_namespace=flags["leader_election_namespace"] or "",
    )
