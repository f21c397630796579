"""Turns what the informers report into keys in the workqueue."""

from controller.api.job import JobObject
from controller.api.reasons import Block
from controller.quota.demand import age_of
from controller.reconcile.demands import Demands, Mark
from controller.reconcile.keys import JobKey, Key, NamespaceKey
from controller.reconcile.polling import Polling
from workqueue import RateLimitingQueue


class Triggers:
    def __init__(self, queue: RateLimitingQueue[Key]) -> None:
        self._queue = queue
        self.demands = Demands(self.wake)
        self.polling = Polling(self.wake)
        # False on a standby, which would collect the key of every job that there ever was.
        self.enabled = False

    def wake(self, key: Key, seconds: float = 0, *, low_priority: bool = False) -> None:
        if not self.enabled:
            return
        if seconds:
            self._queue.add_after(key, seconds, low_priority=low_priority)
        else:
            self._queue.add(key, low_priority=low_priority)

    def has_backlog(self) -> bool:
        """True if keys wait for a worker."""
        return len(self._queue) > 0

    def job_found(self, key: JobKey, job: JobObject, is_replay: bool) -> None:
        # A job that has no status yet has someone waiting for it.
        is_new = len(job.status) <= len(b"{}")
        if self.enabled:
            # An old job may have room to keep, and so comes before all that wait.
            self.demands.mark(key, Mark(age_of(job.metadata)) if is_new else Mark())
        self.wake(key, low_priority=is_replay and not is_new)

    def pod_released_room(self, key: JobKey) -> None:
        """The job may need that room back, and must be able to say so before it is given away."""
        self.demands.mark(key, Mark(), only_if_declared=True)

    def quota_changed(self, namespace: str) -> None:
        self.wake(NamespaceKey(namespace))
        self.polling.prompt(namespace, Block.QUOTA_EXCEEDED)
