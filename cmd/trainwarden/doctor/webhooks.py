"""Finds admission webhooks for jobs that nothing serves, such as the one Kubeflow leaves behind."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from msgspec import field

from controller.api.objects import Metadata, Slim
from controller.kinds import KINDS
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES, RUNTIMES, TRAIN_JOBS
from controller.kube.resources import VALIDATING_WEBHOOKS, Resource
from trainwarden.session import Session

_MUTATING_WEBHOOKS = replace(
    VALIDATING_WEBHOOKS, plural="mutatingwebhookconfigurations", kind="MutatingWebhookConfiguration"
)
_ENDPOINT_SLICES = Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice")
_GUARDED = (*(kind.resource for kind in KINDS), TRAIN_JOBS, RUNTIMES, CLUSTER_RUNTIMES)
_GROUPS = {"*", *(resource.group for resource in _GUARDED)}
_JOBS = {"*", "*/*", *(resource.plural for resource in _GUARDED)}


class _Rule(Slim, frozen=True):
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()


class _ClientConfig(Slim, frozen=True):
    service: Metadata | None = None


class _Webhook(Slim, frozen=True):
    client_config: _ClientConfig
    failure_policy: str = "Fail"
    rules: tuple[_Rule, ...] = ()

    @property
    def sees_jobs(self) -> bool:
        return any(_GROUPS & {*r.api_groups} and _JOBS & {*r.resources} for r in self.rules)


class _Configuration(Slim, frozen=True):
    metadata: Metadata
    webhooks: tuple[_Webhook, ...] = ()


class _Endpoint(Slim, frozen=True):
    conditions: dict[str, bool] = field(default_factory=dict)


class _Slice(Slim, frozen=True):
    metadata: Metadata
    endpoints: tuple[_Endpoint, ...] | None = None


@dataclass(frozen=True)
class Unserved:
    kind: str
    name: str
    service: str
    refuses_jobs: bool


def find_unserved(session: Session) -> Iterator[Unserved]:
    for resource in (VALIDATING_WEBHOOKS, _MUTATING_WEBHOOKS):
        for configuration in session.each(resource, _Configuration, None):
            dead = [
                (hook.failure_policy == "Fail", f"{service.namespace}/{service.name}")
                for hook in configuration.webhooks
                if hook.sees_jobs and (service := hook.client_config.service)
                if not _is_served(session, service)
            ]
            if dead:
                refuses, name = max(dead)
                yield Unserved(resource.kind, configuration.metadata.name, name, refuses)


def _is_served(session: Session, service: Metadata) -> bool:
    selector = f"kubernetes.io/service-name={service.name}"
    slices = session.each(_ENDPOINT_SLICES, _Slice, service.namespace, labelSelector=selector)
    return any(e.conditions.get("ready", True) for each in slices for e in each.endpoints or ())
