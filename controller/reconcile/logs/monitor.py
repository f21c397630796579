"""Polls the logs of running jobs, and wakes a job when they show something new."""

import random
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Generic, Protocol, TypeVar

from controller.api.logs import ProgressWatch
from controller.api.pod import Pod
from controller.api.ranks import RankWatch
from controller.diagnosis.logs.last_lines import Query, Read
from controller.kube.client import Client
from controller.reconcile.keys import JobKey, Wake
from controller.reconcile.logs.fetch import fetch_log
from workqueue import RateLimitingQueue, TokenBucketLimiter, Workers

_THREADS = 8
# For all jobs together, but for those that asked for a hang timeout.
_REQUESTS_PER_SECOND = 15

_Watch = TypeVar("_Watch", ProgressWatch, RankWatch)
_Findings = TypeVar("_Findings")
_Found_co = TypeVar("_Found_co", covariant=True)


class Tracker(Protocol[_Watch, _Found_co]):
    watch: _Watch
    period: float

    @property
    def findings(self) -> _Found_co: ...

    def poll(self, read: Read, monotonic: float, now: datetime) -> float:
        """Returns the seconds until the next poll."""


class LogMonitor(Generic[_Watch, _Findings]):
    """Each step on `_trackers` is one dict operation, which needs no lock."""

    def __init__(
        self,
        name: str,
        client: Client,
        wake: Wake,
        new_tracker: Callable[[_Watch], Tracker[_Watch, _Findings]],
        is_news: Callable[[_Watch, _Findings, _Findings], bool],
    ) -> None:
        self._client = client
        self._wake = wake
        self._new_tracker: Callable[[_Watch], Tracker[_Watch, _Findings]] = new_tracker
        self._is_news: Callable[[_Watch, _Findings, _Findings], bool] = is_news
        self._trackers: dict[JobKey, Tracker[_Watch, _Findings]] = {}
        self._limiter = TokenBucketLimiter(_REQUESTS_PER_SECOND, burst=_REQUESTS_PER_SECOND)
        self._queue = RateLimitingQueue[JobKey]()
        self.workers = Workers(self._queue, self._poll, count=_THREADS, name=name)

    def tracker(self, key: JobKey) -> Tracker[_Watch, _Findings] | None:
        return self._trackers.get(key)

    def follow(self, key: JobKey, watch: _Watch | None) -> None:
        tracker = self._trackers.get(key)
        if watch is None:
            self._trackers.pop(key, None)
        elif tracker and tracker.watch.run == watch.run:
            tracker.watch = watch  # So that it holds no pod that the cache has dropped.
        else:
            tracker = self._trackers[key] = self._new_tracker(watch)
            # Jobs that start together, as after our own restart, must not poll together.
            self._schedule(key, watch, tracker.period * random.uniform(0.1, 1))

    def _poll(self, key: JobKey) -> None:
        tracker = self._trackers.get(key)
        if tracker is None:
            return
        watch, before = tracker.watch, tracker.findings

        def read(pod: Pod, query: Query) -> bytes | None:
            if not watch.hang_timeout:
                time.sleep(self._limiter.next_delay(key))
            return fetch_log(self._client, key.namespace, pod.name, query)

        self._schedule(key, watch, tracker.poll(read, time.monotonic(), datetime.now(UTC)))
        if self._is_news(watch, before, tracker.findings):
            self._wake(key)

    def _schedule(self, key: JobKey, watch: _Watch, seconds: float) -> None:
        self._queue.add_after(key, seconds, low_priority=not watch.hang_timeout)
