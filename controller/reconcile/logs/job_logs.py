"""All that a pass has to do with logs."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial

from controller.api.logs import Activity, LogRequest, ProgressWatch, RankReading
from controller.api.ranks import RankFindings, RankWatch
from controller.api.timer import Timer
from controller.kube.client import Client
from controller.lifecycle.logs.ends import ends_to_keep
from controller.lifecycle.logs.stalls import is_news
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Notice, Plan
from controller.logs.ranks.tracker import RankTracker
from controller.logs.silence import ProgressTracker
from controller.reconcile.keys import JobKey, Wake
from controller.reconcile.logs.budget import LogBudget, Urgency
from controller.reconcile.logs.ends import Ends
from controller.reconcile.logs.failure_logs import FailureLogs
from controller.reconcile.logs.keep import LogKeeper
from controller.reconcile.logs.monitor import LogMonitor


class JobLogs:
    """Shared between the workers."""

    def __init__(self, client: Client, wake: Wake) -> None:
        budget = LogBudget()
        self._failures = FailureLogs(client, budget, wake)
        self._keeper = LogKeeper(client)
        rank_tracker = partial(RankTracker, clock=time.monotonic)
        self._progress: LogMonitor[ProgressWatch, Activity] = LogMonitor(
            "progress", client, budget, wake, ProgressTracker, is_news
        )
        self._ranks: LogMonitor[RankWatch, RankFindings] = LogMonitor(
            "ranks", client, budget, wake, rank_tracker, lambda _, before, now: now != before
        )
        self.pools = tuple(
            each.workers for each in (self._failures, self._keeper, self._progress, self._ranks)
        )

    def added_to(
        self, seen: Observation, key: JobKey, waiting_since: datetime | None
    ) -> Observation:
        settings = seen.job.kind.settings
        if not settings.read_logs:
            return seen
        progress, ranks = self._progress.tracker(key), self._ranks.tracker(key)
        readings = self._failures.readings(key).items()
        return replace(
            seen,
            logs={request: reading.report if reading else None for request, reading in readings},
            keeps_logs=settings.keep_logs,
            waiting_for_logs_since=waiting_since,
            activity=progress.findings if progress else None,
            may_add_agent=True,
            ranks=RankReading(ranks.watch.run, ranks.findings) if ranks else None,
        )

    def follow(self, key: JobKey, seen: Observation, plan: Plan, ends: Ends) -> None:
        """Starts the reads that the plan asks for, and those of the logs that are about to go."""
        if not plan.waits_for_logs:
            timer = Timer(seen.now)
            ends.want(ends_to_keep(seen, plan, timer), seen.now)
            plan.wake_by(timer.wake_at)
        self._want(key, plan, ends)
        self._progress.follow(key, plan.progress_watch)
        self._ranks.follow(key, plan.rank_watch)

    def keep(
        self,
        key: JobKey,
        seen: Observation,
        plan: Plan,
        ends: Ends,
        notify: Callable[[Notice], None],
    ) -> None:
        """Has the plan's entry written, and the ends that have been read since the last pass."""
        readings = self._failures.readings(key).items()
        taken = ends.take({request: each.data if each else b"" for request, each in readings})
        self._want(key, plan, ends)  # No other pass may come to release what was taken.
        self._keeper.keep(key, seen.job, [*filter(None, [plan.kept_log]), *taken], notify)

    def forget(self, key: JobKey) -> None:
        self._failures.want(key, {})
        self._keeper.forget(key)
        self._progress.follow(key, None)
        self._ranks.follow(key, None)

    def _want(self, key: JobKey, plan: Plan, ends: Ends) -> None:
        requests = {request: _urgency_of(request) for request in plan.log_requests}
        self._failures.want(key, requests | dict.fromkeys(ends.requests, Urgency.ENDED_RUN))


def _urgency_of(request: LogRequest) -> Urgency:
    return Urgency.LIVE_RUN if request.exit_code is None else Urgency.ENDED_RUN
