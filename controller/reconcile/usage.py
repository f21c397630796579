"""GPU time and failures as metrics by namespace, so that they outlive their jobs."""

import threading
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from cachetools import TTLCache
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from controller.api.history import GpuTime, History, Period, RunState, StepLoss
from controller.api.progress import Progress
from controller.api.state import Lifetime
from controller.diagnosis.causes import as_label
from controller.lifecycle import history
from controller.lifecycle.goodput import Split, Timeline
from controller.reconcile.keys import JobKey
from controller.runtime.metrics import Labels, Total, gauge

# Long enough for any scrape and rule to see a failure, even of a job that its TTL has deleted.
_FAILURE_SHOWN_SECONDS = 900
_MAX_FAILURES = 1000
# These stand for a job's total among its causes, and for the time of its kept steps.
_ALL, _KEPT = "", "Kept"
_BY_NAMESPACE, _BY_CAUSE = ("job_namespace",), ("job_namespace", "cause")
_BY_JOB = ("kind", "job_namespace", "job_name", "cause")


class _Meter:
    """One job that holds GPUs."""

    def __init__(self, history: History, counted: GpuTime) -> None:
        self.period: Period = history.periods[-1]
        self.time = history.gpu_time
        self._counted = _amounts(counted)

    def take_increase(self, now: datetime, *, is_last: bool = False) -> Counter[str]:
        """A counter cannot fall, so what was counted too early is made up for by counting less."""
        time = history.counted_up_to(self.time, self.period, now, ())
        amounts = _amounts(history.decided(time, was_busy=False) if is_last else time)
        increase = amounts - self._counted
        self._counted |= amounts
        return increase


def _amounts(time: GpuTime) -> Counter[str]:
    return Counter({**time.lost, _ALL: time.total})


def _split(history: History, progress: Progress) -> Split:
    """As far as the history has been counted, so that one state always gives the same result."""
    if not (history.periods and history.gpu_time.until):
        return Split(0, 0, history.gpu_time.useful, {})
    return Timeline(history, progress, history.gpu_time.until).of_gpus()


def _known_from_steps(lifetime: Lifetime) -> Counter[str]:
    history = lifetime.history
    split = _split(history, lifetime.progress)
    # A restart can discard any step, so none is sure to be kept before the job has ended.
    has_ended = any(period.state is RunState.ENDED for period in history.periods[-1:])
    lost = {cause.value: split.lost.get(cause, 0) for cause in StepLoss}
    return Counter({**lost, _KEPT: split.kept * has_ended})


class UsageCollector(Collector):
    """Workers and scrapes call it from their own threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._began = datetime.now(UTC).replace(microsecond=0)
        self._meters: dict[JobKey, _Meter] = {}
        self._seconds = Total("gpu_seconds", "GPU time that jobs held.", _BY_NAMESPACE)
        self._lost = Total("gpu_lost_seconds", "The part that did no work.", _BY_CAUSE)
        self._kept = Total(
            "gpu_kept_seconds", "The part known to be in kept steps of ended jobs.", _BY_NAMESPACE
        )
        self._in_failed_jobs = Total(
            "gpu_failed_seconds", "The part that ran in jobs which then failed.", _BY_CAUSE
        )
        self._failures: TTLCache[JobKey, str] = TTLCache(_MAX_FAILURES, _FAILURE_SHOWN_SECONDS)

    def follow(self, key: JobKey, stored: GpuTime, history: History) -> None:
        with self._lock:
            if meter := self._meters.get(key):
                meter.period, meter.time = history.periods[-1], history.gpu_time
                if not meter.time.held:
                    self._close(key)
            elif history.gpu_time.held:
                # What a job spent before this process began was an earlier one's to count.
                is_ours = not stored.held and history.periods[-1].at >= self._began
                self._meters[key] = _Meter(history, stored if is_ours else history.gpu_time)

    def count_steps(self, key: JobKey, old: Lifetime, new: Lifetime) -> None:
        """Adds what a write of the job's state has revealed about time that was counted as held.

        It compares two stored states, so a controller that takes over counts nothing again.
        """
        if (old.history, old.progress) == (new.history, new.progress) or not new.progress.stretches:
            return
        increase = _known_from_steps(new) - _known_from_steps(old)
        self._kept.add((key.namespace,), increase.pop(_KEPT, 0))
        for cause, seconds in increase.items():
            self._lost.add((key.namespace, cause), seconds)

    def job_failed(self, key: JobKey, cause: str, history: History, progress: Progress) -> None:
        with self._lock:
            self._make_room_for_a_failure()
            self._failures[key] = as_label(cause)
            if useful := _split(history, progress).useful:
                self._in_failed_jobs.add((key.namespace, as_label(cause)), useful)

    def forget(self, key: JobKey) -> None:
        with self._lock:
            self._close(key)

    def collect(self) -> Iterator[Metric]:
        held, idle = Counter[Labels](), Counter[Labels]()
        with self._lock:
            now = datetime.now(UTC)
            for key, meter in self._meters.items():
                self._add(key.namespace, meter.take_increase(now))
                held[key.namespace,] += meter.time.held
                if cause := meter.period.idle_cause:
                    idle[key.namespace, as_label(cause)] += meter.time.held
            failures: dict[Labels, int] = {
                (*key, cause): 1 for key, cause in self._failures.items()
            }
            metrics = [
                *self._seconds.collect(),
                *self._lost.collect(),
                *self._kept.collect(),
                *self._in_failed_jobs.collect(),
                gauge("gpus_held", "GPUs that jobs hold now.", _BY_NAMESPACE, held),
                gauge("gpus_idle", "GPUs that are held and do no work now.", _BY_CAUSE, idle),
                gauge("job_failed", "Jobs that failed in the last 15 minutes.", _BY_JOB, failures),
            ]
        yield from metrics

    def _make_room_for_a_failure(self) -> None:
        """The namespace with the most gives one up, so that no tenant can hide another's."""
        if len(self._failures) >= _MAX_FAILURES and (shown := list(self._failures)):
            [(largest, _)] = Counter(key.namespace for key in shown).most_common(1)
            self._failures.pop(next(key for key in shown if key.namespace == largest), None)

    def _close(self, key: JobKey) -> None:
        if meter := self._meters.pop(key, None):
            self._add(key.namespace, meter.take_increase(datetime.now(UTC), is_last=True))

    def _add(self, namespace: str, increase: Counter[str]) -> None:
        self._seconds.add((namespace,), increase.pop(_ALL, 0))
        self._kept.add((namespace,), 0)
        for cause, seconds in increase.items():
            self._lost.add((namespace, as_label(cause)), seconds)
