"""Gives a pass what logs have shown, and starts the reads and writes that its plan asks for."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from controller.api.logs import LogRequest
from controller.api.times import Timer
from controller.kube.client import Client
from controller.lifecycle.facts import Facts
from controller.lifecycle.logs.ends import ends_to_keep
from controller.lifecycle.plan import JobEvent, Plan
from controller.reconcile.keys import JobKey, Wake
from controller.reconcile.logs.keep import Ends, LogKeeper
from controller.reconcile.logs.polls import LogPolls
from controller.reconcile.logs.pool import LogPool, Urgency
from controller.reconcile.logs.tails import LogTails


class JobLogs:
    """Shared between the workers."""

    def __init__(self, client: Client, wake: Wake) -> None:
        pool = LogPool(client)
        self._tails = LogTails(pool, wake)
        self._polls = LogPolls(pool, wake)
        # Writes have threads of their own, because a tenant's webhook can hold them up for long.
        self._keeper = LogKeeper(client)
        self.pools = (pool.workers, self._keeper.workers)

    def added_to(self, facts: Facts, key: JobKey, waiting_since: datetime | None) -> Facts:
        settings = facts.job.kind.settings
        if not settings.read_logs:
            return facts
        run = self._polls.runs.get(key)
        silence, ranks = (run.silence, run.ranks) if run else (None, None)
        readings = self._tails.readings(key).items()
        return replace(
            facts,
            logs={request: reading.report if reading else None for request, reading in readings},
            keeps_logs=settings.keep_logs,
            waiting_for_logs_since=waiting_since,
            activity=silence.findings if silence else None,
            may_add_agent=True,
            ranks=ranks.findings if ranks else None,
        )

    def follow(self, key: JobKey, facts: Facts, plan: Plan, ends: Ends) -> None:
        """Starts the reads that the plan asks for, and those of the logs that are about to go."""
        if not plan.waits_for_logs:
            timer = Timer(facts.now)
            ends.want(ends_to_keep(facts, plan, timer), facts.now)
            plan.wake_by(timer.wake_at)
        self._want(key, plan, ends)
        self._polls.follow(key, plan.progress_watch, plan.rank_watch)

    def keep(
        self,
        key: JobKey,
        facts: Facts,
        plan: Plan,
        ends: Ends,
        notify: Callable[[JobEvent], None],
    ) -> None:
        """Writes the plan's entry, and the ends of logs that have been read since the last pass."""
        readings = self._tails.readings(key).items()
        taken = ends.take({request: each.data if each else b"" for request, each in readings})
        self._want(key, plan, ends)  # Frees what was taken, since this may be the last pass.
        self._keeper.keep(key, facts.job, [*filter(None, [plan.kept_log]), *taken], notify)

    def forget(self, key: JobKey) -> None:
        self._tails.want(key, {})
        self._keeper.forget(key)
        self._polls.follow(key, None, None)

    def _want(self, key: JobKey, plan: Plan, ends: Ends) -> None:
        requests = {request: _urgency_of(request) for request in plan.log_requests}
        self._tails.want(key, requests | dict.fromkeys(ends.requests, Urgency.ENDED_RUN))


def _urgency_of(request: LogRequest) -> Urgency:
    return Urgency.LIVE_RUN if request.exit_code is None else Urgency.ENDED_RUN
