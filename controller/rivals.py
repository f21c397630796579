"""Looks for Kubeflow's own operators. Beside one, two controllers would fight over every job."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from controller.elector import IDENTITY_PREFIX
from controller.kube.client import Client
from controller.kube.errors import ApiError
from controller.kube.resources import DEPLOYMENTS, LEASES, Resource
from controller.model.objects import Metadata, Slim
from controller.model.times import LONG_AGO, after

# Listed by name, so that RBAC can allow these and no others.
NAMES: dict[Resource, tuple[str, ...]] = {
    LEASES: ("1ca428e5.training-operator.kubeflow.org", "mpi-operator"),
    DEPLOYMENTS: ("training-operator", "mpi-operator"),
}
# Its clock is not ours.
_SKEW_SECONDS = 30


class _Spec(Slim, frozen=True):
    holder_identity: str = ""
    renew_time: datetime | None = None
    lease_duration_seconds: int = 0


class _Status(Slim, frozen=True):
    ready_replicas: int = 0


class _Sighting(Slim, frozen=True):
    """A Lease or a Deployment."""

    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def is_alive(self, now: datetime) -> bool:
        lease = self.spec
        expiry = after(lease.renew_time or LONG_AGO, lease.lease_duration_seconds + _SKEW_SECONDS)
        # We may have been given a rival's Lease name, to take over from it without overlap.
        held = lease.holder_identity and not lease.holder_identity.startswith(IDENTITY_PREFIX)
        return self.status.ready_replicas > 0 or bool(held and now < expiry)


class _Sightings(Slim, frozen=True):
    items: list[_Sighting] | None = None


def find_rivals(client: Client, now: datetime) -> Iterator[str]:
    """Names each sign of one. What we may not read is passed over. Raises KubeError."""
    for resource, names in NAMES.items():
        for name in names:
            try:
                reply = client.list(resource, None, field_selector=f"metadata.name={name}")
            except ApiError as error:
                if error.code == 403:
                    continue
                raise
            for each in msgspec.json.decode(reply, type=_Sightings).items or ():
                if each.is_alive(now):
                    yield f"{resource.kind} {each.metadata.namespace}/{name}"
