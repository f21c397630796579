"""What all passes share."""

from concurrent.futures import Executor
from dataclasses import dataclass

from controller.kube.client import Client
from controller.reconcile.admission import QuotaAdmission
from controller.reconcile.caches import Caches
from controller.reconcile.keys import JobKey
from controller.reconcile.logs.job_logs import JobLogs
from controller.reconcile.triggers import Triggers
from controller.reconcile.usage import UsageCollector
from controller.runtime.events import EventRecorder
from controller.runtime.metrics import Metrics


@dataclass(frozen=True)
class Context:
    client: Client
    caches: Caches
    recorder: EventRecorder
    metrics: Metrics
    pool: Executor
    triggers: Triggers
    admission: QuotaAdmission
    logs: JobLogs
    usage: UsageCollector

    def forget(self, key: JobKey) -> None:
        """Drops all that is kept for a job that has been deleted, or is not ours to run."""
        self.triggers.polling.end(key)
        self.triggers.demands.declare(key, None)
        self.logs.forget(key)
        self.usage.forget(key)
