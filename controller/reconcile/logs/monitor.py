"""Polls the logs of running jobs, and wakes a job when they show something new."""

import random
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Generic, Protocol, TypeVar

from controller.api.logs import ProgressWatch
from controller.api.pod import Pod
from controller.api.ranks import RankWatch
from controller.kube.client import Client
from controller.logs.last_lines import Query, Read
from controller.reconcile.keys import JobKey, Wake
from controller.reconcile.logs.budget import LogBudget, Urgency
from controller.reconcile.logs.fetch import fetch_log
from workqueue import FairShare, RateLimitingQueue, Workers

# A poll of a big job holds its thread for as long as the budget takes to reach all its pods.
_THREADS, _THREADS_PER_NAMESPACE = 12, 4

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
        budget: LogBudget,
        wake: Wake,
        new_tracker: Callable[[_Watch], Tracker[_Watch, _Findings]],
        is_news: Callable[[_Watch, _Findings, _Findings], bool],
    ) -> None:
        self._client = client
        self._budget = budget
        self._wake = wake
        self._new_tracker: Callable[[_Watch], Tracker[_Watch, _Findings]] = new_tracker
        self._is_news: Callable[[_Watch, _Findings, _Findings], bool] = is_news
        self._trackers: dict[JobKey, Tracker[_Watch, _Findings]] = {}
        share = FairShare[JobKey](lambda key: key.namespace, _THREADS_PER_NAMESPACE)
        self._queue = RateLimitingQueue[JobKey](share=share)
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
            self._queue.add_after(key, tracker.period * random.uniform(0.1, 1))

    def _poll(self, key: JobKey) -> None:
        tracker = self._trackers.get(key)
        if tracker is None:
            return
        watch, before = tracker.watch, tracker.findings

        def read(pod: Pod, query: Query) -> bytes | None:
            if self._trackers.get(key) is not tracker:
                return None  # The rest of this poll would spend the budget on a run that is over.
            self._budget.spend(Urgency.POLL, key.namespace)
            data = fetch_log(self._client, key.namespace, pod.name, query)
            return data if isinstance(data, bytes) else None

        self._queue.add_after(key, tracker.poll(read, time.monotonic(), datetime.now(UTC)))
        if self._is_news(watch, before, tracker.findings):
            self._wake(key)
