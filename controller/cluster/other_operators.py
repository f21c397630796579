"""Looks for Kubeflow's own operators. Beside one, two controllers would fight over every job."""

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from controller.api.objects import Listing, Metadata, Slim
from controller.api.times import LONG_AGO, after
from controller.kube.client import Client
from controller.kube.errors import ApiError
from controller.kube.resources import DEPLOYMENTS, LEASES, Resource
from controller.runtime.elector import IDENTITY_PREFIX

# A Lease's times come from its holder's clock, which may differ from ours.
_SKEW_SECONDS = 30


class _Spec(Slim, frozen=True):
    holder_identity: str = ""
    renew_time: datetime | None = None
    lease_duration_seconds: int = 0


class _Status(Slim, frozen=True):
    ready_replicas: int = 0


class Sighting(Slim, frozen=True):
    """A Lease or a Deployment."""

    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def holder(self, now: datetime) -> str:
        """Who holds the Lease. Empty once it has run out."""
        lease = self.spec
        expiry = after(lease.renew_time or LONG_AGO, lease.lease_duration_seconds + _SKEW_SECONDS)
        return lease.holder_identity if now < expiry else ""

    def shows_other_operator(self, now: datetime) -> bool:
        # We may have been given the other operator's Lease name, to take over without overlap.
        held = (holder := self.holder(now)) and not holder.startswith(IDENTITY_PREFIX)
        return self.status.ready_replicas > 0 or bool(held)


def names(*, trainjob: bool) -> dict[Resource, tuple[str, ...]]:
    """We list by name, so that RBAC can allow these and no others.

    Trainer is a rival only of a controller that serves TrainJob.
    """
    leases = ("1ca428e5.training-operator.kubeflow.org", "mpi-operator")
    deployments = ("training-operator", "mpi-operator")
    return {
        LEASES: leases + ("trainer.kubeflow.org",) * trainjob,
        DEPLOYMENTS: deployments + ("kubeflow-trainer-controller-manager",) * trainjob,
    }


def find_other_operators(
    client: Client, *, trainjob: bool = False, strict: bool = False
) -> Iterator[str]:
    """Names each Lease and Deployment of one. Raises KubeError, but for a 403 only if `strict`."""
    for resource, wanted in names(trainjob=trainjob).items():
        for name in wanted:
            try:
                reply = client.list(resource, None, field_selector=f"metadata.name={name}")
            except ApiError as error:
                if error.code == 403 and not strict:
                    continue
                raise
            for each in msgspec.json.decode(reply, type=Listing[Sighting]).items or ():
                if each.shows_other_operator(datetime.now(UTC)):
                    yield f"{resource.kind} {each.metadata.namespace}/{name}"
