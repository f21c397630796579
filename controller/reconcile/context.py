"""What all passes share."""

from concurrent.futures import ThreadPoolExecutor

from controller.api.job import JobObject, Kind
from controller.api.objects import Child
from controller.api.pod import Pod
from controller.kube.client import Client
from controller.kube.resources import Resource
from controller.reconcile.admission import QuotaAdmission
from controller.reconcile.caches import Caches
from controller.reconcile.execute import MAX_BATCH
from controller.reconcile.keys import JobKey, key_of_job
from controller.reconcile.logs.job_logs import JobLogs
from controller.reconcile.memory import Memory
from controller.reconcile.records.recorder import Recorder
from controller.reconcile.triggers import Triggers
from controller.reconcile.usage import UsageCollector
from controller.runtime.events import EventRecorder
from controller.runtime.metrics import Metrics
from controller.settings import Settings
from informers import InformerFactory


class Context:
    def __init__(
        self,
        client: Client,
        informers: InformerFactory,
        settings: Settings,
        triggers: Triggers,
        metrics: Metrics,
    ) -> None:
        self.client = client
        self.triggers = triggers
        self.metrics = metrics
        namespace = settings.namespace
        self.caches = Caches(
            client, informers, namespace, triggers, self._on_job_gone, self._on_child_gone
        )
        self.admission = QuotaAdmission(client, self.caches.features, triggers.demands)
        self.logs = JobLogs(client, triggers.wake)
        self.recorder = EventRecorder(client)
        self.records = Recorder(
            client, informers, settings, self.caches, self.logs.pool, self.recorder, triggers.wake
        )
        self.usage = UsageCollector()
        self.pool = ThreadPoolExecutor(MAX_BATCH, thread_name_prefix="request")
        # The queue gives a key to one worker at a time, so a job's Memory needs no lock.
        self.memories: dict[JobKey, Memory] = {}

    def forget(self, key: JobKey) -> None:
        """Drops all that is kept for a job that has been deleted, or is not ours to run."""
        self.triggers.polling.end(key)
        self.triggers.demands.declare(key, None)
        self.logs.forget(key)
        self.usage.forget(key)

    def _on_job_gone(self, kind: Kind, job: JobObject) -> None:
        memory = self.memories.get(key_of_job(kind, job))
        is_its_own = memory and memory.uid == job.metadata.uid
        self.records.job_deleted(kind, job, memory if is_its_own else None)

    def _on_child_gone(self, key: JobKey, resource: Resource, child: Child) -> None:
        memory = self.memories.get(key)
        if memory and isinstance(child, Pod):
            memory.departures.add(child)
        if memory and memory.uid == child.owner.uid:
            memory.expectations.cancel(resource, child.name)
