"""All that a pass has to do with logs."""

from dataclasses import replace

from controller.api.features import AGENT, KEPT_LOGS, LOGS
from controller.api.logs import Activity, ProgressWatch, RankReading
from controller.api.ranks import RankFindings, RankWatch
from controller.diagnosis.logs.progress import ProgressTracker
from controller.diagnosis.ranks.tracker import RankTracker
from controller.kube.client import Client
from controller.lifecycle.logs.hangs import is_news
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Plan
from controller.reconcile.feature_caches import FeatureCaches
from controller.reconcile.keys import JobKey, Wake
from controller.reconcile.logs.failure_logs import FailureLogs
from controller.reconcile.logs.monitor import LogMonitor
from controller.reconcile.memory import Memory


class JobLogs:
    """Shared between the workers."""

    def __init__(self, client: Client, features: FeatureCaches, wake: Wake) -> None:
        self._features = features
        self._failures = FailureLogs(client, wake)
        self._progress: LogMonitor[ProgressWatch, Activity] = LogMonitor(
            "progress", client, wake, ProgressTracker, is_news
        )
        self._ranks: LogMonitor[RankWatch, RankFindings] = LogMonitor(
            "ranks", client, wake, RankTracker, lambda _, before, now: now != before
        )
        self.pools = (self._failures.workers, self._progress.workers, self._ranks.workers)

    def added_to(self, seen: Observation, key: JobKey, memory: Memory) -> Observation:
        if LOGS not in self._features.enabled:
            return seen
        progress, ranks = self._progress.tracker(key), self._ranks.tracker(key)
        return replace(
            seen,
            logs=self._failures.reports(key),
            keeps_logs=KEPT_LOGS in self._features.enabled,
            waiting_for_logs_since=memory.waiting_for_logs_since,
            activity=progress.findings if progress else None,
            may_add_agent=AGENT in self._features.enabled,
            ranks=RankReading(ranks.watch.run, ranks.findings) if ranks else None,
        )

    def follow(self, key: JobKey, plan: Plan | None) -> None:
        """Without a plan, the job is forgotten."""
        self._failures.want(key, plan.log_requests if plan else ())
        self._progress.follow(key, plan.progress_watch if plan else None)
        self._ranks.follow(key, plan.rank_watch if plan else None)
