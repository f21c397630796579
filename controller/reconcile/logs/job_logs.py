"""Gives a pass what logs have shown, and starts the reads and writes that its plan asks for."""

import random
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from controller.api.logs import ProgressWatch, RankWatch
from controller.api.times import Timer
from controller.kube.client import Client, Query
from controller.lifecycle.facts import Facts
from controller.lifecycle.logs.ends import ends_to_keep
from controller.lifecycle.logs.stalls import is_news
from controller.lifecycle.plan import JobEvent, Plan
from controller.logs.ranks.detector import RankDetector
from controller.logs.reader import Detector, Fetch, LogReader
from controller.logs.silence import SilenceDetector
from controller.reconcile.keys import JobKey, Wake
from controller.reconcile.logs.keep import Ends, LogKeeper
from controller.reconcile.logs.pool import LogPool, Task, Urgency
from controller.reconcile.logs.tails import LogTails

# The runs of a job's two watches. It changes whenever a pod or its main container is replaced.
_RunId = tuple[int | None, int | None]


class _Run:
    """The detectors of one run of a job's containers, and the reader that feeds them."""

    def __init__(self, output: ProgressWatch | None, ranks: RankWatch | None, fetch: Fetch) -> None:
        self.id = _id_of(output, ranks)
        self.ranks = RankDetector(ranks) if ranks else None
        period = self.ranks.period if self.ranks else 0
        self.silence = SilenceDetector(output, period) if output else None
        detectors: list[Detector] = [each for each in (self.silence, self.ranks) if each]
        self.reader = LogReader(detectors, fetch, time.monotonic)


class JobLogs:
    """Shared between the workers."""

    def __init__(self, client: Client, wake: Wake) -> None:
        self._pool = LogPool(client)
        self._wake = wake
        self._tails = LogTails(self._pool, wake)
        # Only the worker that holds a job changes its entry, so this needs no lock.
        self._runs: dict[JobKey, _Run] = {}
        # Writes have threads of their own, because a tenant's webhook can hold them up for long.
        self._keeper = LogKeeper(client)
        self.pools = (self._pool.workers, self._keeper.workers)

    def added_to(self, facts: Facts, key: JobKey, waiting_since: datetime | None) -> Facts:
        settings = facts.job.kind.settings
        if not settings.read_logs:
            return facts
        run = self._runs.get(key)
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
        self._watch(key, plan.progress_watch, plan.rank_watch)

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
        self._watch(key, None, None)

    def _want(self, key: JobKey, plan: Plan, ends: Ends) -> None:
        live, ended = Urgency.LIVE_RUN, Urgency.ENDED_RUN
        requests = {each: live if each.exit_code is None else ended for each in plan.log_requests}
        self._tails.want(key, requests | dict.fromkeys(ends.requests, ended))

    def _watch(self, key: JobKey, output: ProgressWatch | None, ranks: RankWatch | None) -> None:
        """Polls the logs of a running job, and wakes the job when they show something new."""
        run, run_id = self._runs.get(key), _id_of(output, ranks)
        if run and run.id == run_id:
            # The old watches would keep alive pods that the cache has dropped.
            if run.silence and output:
                run.silence.watch = output
            if run.ranks and ranks:
                run.ranks.watch = ranks
        elif output or ranks:
            run = self._runs[key] = _Run(output, ranks, partial(self._fetch, key, run_id))
            task = Task(Urgency.POLL, key.namespace, key, partial(self._poll, key))
            # Jobs that start together, as after our own restart, must not poll together.
            self._pool.schedule(task, run.reader.period * random.uniform(0.1, 1))
        else:
            self._runs.pop(key, None)

    def _fetch(self, key: JobKey, run_id: _RunId, pod: str, query: Query) -> bytes | None:
        if (run := self._runs.get(key)) is None or run.id != run_id:
            return None  # The rest of this poll would spend the budget on a run that is over.
        data = self._pool.fetch(Urgency.POLL, key.namespace, pod, query)
        return data if isinstance(data, bytes) else None

    def _poll(self, key: JobKey) -> float | None:
        if (run := self._runs.get(key)) is None:
            return None
        silence, ranks = run.silence, run.ranks
        activity, findings = silence and silence.findings, ranks and ranks.findings
        pause = run.reader.poll(datetime.now(UTC))
        has_news = silence and activity and is_news(silence.watch, activity, silence.findings)
        if has_news or (ranks and ranks.findings != findings):
            self._wake(key)
        return pause


def _id_of(output: ProgressWatch | None, ranks: RankWatch | None) -> _RunId:
    return output.run if output else None, ranks.run if ranks else None
