"""Turns what the informers report into keys in the workqueue, and paces the jobs that must poll."""

import threading
import time
from collections import defaultdict
from typing import NamedTuple

from controller.api.cause import Block
from controller.api.job import JobObject
from controller.quota.allocation import age_of
from controller.reconcile.demands import Demands, Mark
from controller.reconcile.keys import JobKey, Key, NamespaceKey, Wake
from workqueue import RateLimitingQueue

# However many of a namespace's jobs are polling, together they poll about this often.
_SECONDS_PER_JOB = 2.0
# Long enough for a small job to get its pods from a busy API server.
_NEWCOMER_SECONDS = 1.0


class Polling:
    """Paces the jobs that wait for something no watch reports, such as a webhook's consent.

    It is shared between the workers.
    """

    def __init__(self, wake: Wake) -> None:
        self._wake = wake
        self._lock = threading.Lock()
        # By namespace, the polling jobs, each with the reason if it was refused.
        self._jobs: dict[str, dict[JobKey, Block | None]] = defaultdict(dict)
        self._prompted: set[JobKey] = set()

    def min_pause(self, key: JobKey) -> float:
        with self._lock:
            jobs = self._jobs.get(key.namespace, {})
            return _SECONDS_PER_JOB * (len(jobs) - (key in jobs))

    def begin(self, key: JobKey, reason: Block | None) -> None:
        with self._lock:
            self._jobs[key.namespace][key] = reason

    def end(self, key: JobKey) -> None:
        """What ended one job's refusal has probably ended the next one's, so that is prompted."""
        with self._lock:
            jobs = self._jobs.get(key.namespace, {})
            reason = jobs.pop(key, None)
            self._prompted.discard(key)
            if not jobs:
                self._jobs.pop(key.namespace, None)
        if reason:
            self.prompt(key.namespace, reason)

    def prompt(self, namespace: str, reason: Block) -> None:
        """Lets one job that was refused for this reason try again now."""
        with self._lock:
            jobs = self._jobs.get(namespace, {})
            key = next((key for key, each in jobs.items() if each is reason), None)
            if key is None:
                return
            jobs[key] = jobs.pop(key)  # The next prompt goes to another.
            self._prompted.add(key)
        self._wake(key, low_priority=True)

    def take_prompt(self, key: JobKey) -> bool:
        with self._lock:
            was_prompted = key in self._prompted
            self._prompted.discard(key)
            return was_prompted


class Rest(NamedTuple):
    """Until when, on the monotonic clock, a job's changes gather before its next pass."""

    until: float
    # For a change that only shows pods starting or succeeding. A large job has thousands of those.
    routine_until: float


class Triggers:
    def __init__(self, queue: RateLimitingQueue[Key]) -> None:
        self._queue = queue
        self.demands = Demands(self.wake)
        self.polling = Polling(self.wake)
        self._rests: dict[JobKey, Rest] = {}
        # The job that was submitted last, and until when it counts as new.
        self._newcomer: tuple[JobKey | None, float] = None, 0.0
        # False on a standby, which would collect the key of every job that there ever was.
        self.enabled = False

    def wake(self, key: Key, seconds: float = 0, *, low_priority: bool = False) -> None:
        if not self.enabled:
            return
        if seconds:
            self._queue.add_after(key, seconds, low_priority=low_priority)
        else:
            self._queue.add(key, low_priority=low_priority)

    def changed(self, key: JobKey, *, is_routine: bool = False) -> None:
        """The job or one of its children has changed."""
        rest = self._rests.get(key, Rest(0, 0))
        until = rest.routine_until if is_routine else rest.until
        self.wake(key, max(until - time.monotonic(), 0))

    def begin_rest(self, key: JobKey, rest: Rest) -> None:
        self._rests[key] = rest

    def end_rest(self, key: JobKey) -> None:
        self._rests.pop(key, None)

    def has_backlog(self) -> bool:
        """True if keys wait for a worker."""
        return len(self._queue) > 0

    def has_newcomer(self, besides: JobKey) -> bool:
        """True if the latest job is another one, and was submitted a moment ago."""
        key, until = self._newcomer
        return key != besides and time.monotonic() < until

    def job_found(self, key: JobKey, job: JobObject, is_replay: bool) -> None:
        # A job that has no status yet has someone waiting for it.
        is_new = len(job.status) <= len(b"{}")
        if is_new:
            self._newcomer = key, time.monotonic() + _NEWCOMER_SECONDS
        if self.enabled:
            # A job that has a status may already hold quota, so it is ranked before all others.
            self.demands.mark(key, Mark(age_of(job.metadata)) if is_new else Mark())
        self.wake(key, low_priority=is_replay and not is_new)

    def pod_released_room(self, key: JobKey) -> None:
        """The job may need the freed quota again, so no other job gets it before its next pass."""
        self.demands.mark(key, Mark(), only_if_declared=True)

    def quota_changed(self, namespace: str) -> None:
        self.wake(NamespaceKey(namespace))
        self.polling.prompt(namespace, Block.QUOTA_EXCEEDED)
