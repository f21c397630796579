"""The I/O around quota decisions: what a pass sees of its quotas, and the check before a start."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from controller.api.cluster import Quota
from controller.api.job import Job
from controller.api.objects import Listing
from controller.kube.client import Client
from controller.kube.resources import QUOTAS
from controller.quota.allocation import Demand, QuotaView, Rank
from controller.reconcile.demands import Demands
from controller.reconcile.feature_caches import FeatureCaches
from controller.reconcile.keys import JobKey
from controller.reconcile.memory import Memory

_decode_quotas = msgspec.json.Decoder(Listing[Quota]).decode
# Namespaces share these by hash, so that no lock has to be kept for each.
_LOCKS = 64


class QuotaAdmission:
    """Shared between the workers."""

    def __init__(self, client: Client, caches: FeatureCaches, demands: Demands) -> None:
        self._client = client
        self._caches = caches
        self._demands = demands
        self._locks = [threading.Lock() for _ in range(_LOCKS)]

    def view(self, key: JobKey, job: Job, memory: Memory) -> QuotaView | None:
        quotas = self._caches.quotas(key.namespace)
        if not quotas:
            return None
        limit_ranges = self._caches.limit_ranges(key.namespace)
        versions = job.metadata.generation, [r.metadata.resource_version for r in limit_ranges]
        if versions != memory.measured_under:
            memory.measured, memory.measured_under = {}, versions
        others = self._demands.of_namespace(key.namespace)
        previous = others.pop(key, None)
        may_check = self._demands.take_turn(key)
        return QuotaView(
            quotas, limit_ranges, list(others.values()), previous, memory.measured, may_check
        )

    @contextmanager
    def confirming(
        self, key: JobKey, view: QuotaView, demand: Demand
    ) -> Iterator[QuotaView | None]:
        """Yields a view that is certain to be current, and lets no other job start meanwhile.

        It is None if a job that may come first has yet to declare its demand. Raises KubeError.
        """
        with self._locks[hash(key.namespace) % _LOCKS]:
            if not demand.has_started and self._demands.is_behind_a_mark(key, demand.age):
                yield None
                return
            # Read the demands before the quotas, so that `used` includes every pod that a demand
            # counts as created.
            others = self._demands.of_namespace(key.namespace)
            others.pop(key, None)
            quotas = _decode_quotas(self._client.list(QUOTAS, key.namespace)).items or ()
            yield replace(view, quotas=quotas, others=list(others.values()))


def begins_to_start(view: QuotaView, demand: Demand) -> bool:
    was_starting = view.previous is not None and view.previous.rank is Rank.STARTING
    return demand.rank is Rank.STARTING and not was_starting
