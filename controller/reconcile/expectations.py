"""Our writes that the caches do not show yet. Deciding before they do would repeat them."""

import time
from collections.abc import Callable

from controller.api.job import Lookup
from controller.kube.resources import Resource

# Children's names are deterministic, so a create that is repeated too early only gets a 409.
EXPIRY_SECONDS = 60.0


class Expectations:
    """One job's writes. They are checked against the cache, so a missed event cannot block a job.

    One worker and its helpers write; informers only call `cancel`. Each step is one dict
    operation, which needs no lock.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        # The resourceVersion that we wrote over, or None for a child that we created.
        self._pending: dict[tuple[Resource, str], str | None] = {}
        self._expires_at = 0.0

    def __bool__(self) -> bool:
        return bool(self._pending)

    def expect(self, resource: Resource, name: str, *, replacing: str | None = None) -> None:
        """Call before the request: its event can arrive before its reply."""
        self._pending[resource, name] = replacing
        self._expires_at = self._clock() + EXPIRY_SECONDS

    def cancel(self, resource: Resource, name: str) -> None:
        """The request failed or changed nothing, or the child has come and gone."""
        self._pending.pop((resource, name), None)

    def outstanding_for(self, lookup: Lookup, owner_uid: str) -> float:
        """Zero if all are met or expired; otherwise the seconds until they expire."""
        for (resource, name), replaced in self._pending.copy().items():
            child = lookup(resource, name)
            if replaced is None:
                met = child is not None and child.owner.uid == owner_uid
            else:
                met = child is None or child.metadata.resource_version != replaced
            if met:
                self.cancel(resource, name)
            elif (remaining := self._expires_at - self._clock()) > 0:
                return remaining
        self._pending.clear()
        return 0.0
