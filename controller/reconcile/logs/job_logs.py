"""Gives a pass what logs have shown, and starts the reads and writes that its plan asks for."""

import random
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Protocol

from controller.api.times import Timer
from controller.kube.client import Client, Query
from controller.lifecycle.facts import Facts
from controller.lifecycle.logs.ends import ends_to_keep
from controller.lifecycle.logs.reporters import reads_after
from controller.lifecycle.logs.stalls import is_news
from controller.lifecycle.plan import JobEvent, Plan
from controller.lifecycle.progress import has_warning
from controller.logs.progress.follower import ProgressFollower
from controller.logs.ranks.detector import RankDetector
from controller.logs.reader import Detector, Fetch, LogReader
from controller.logs.silence import SilenceDetector
from controller.reconcile.keys import JobKey, Wake
from controller.reconcile.logs.keep import Ends, LogKeeper
from controller.reconcile.logs.pool import LogPool, Task, Urgency
from controller.reconcile.logs.progress import UnstoredProgress
from controller.reconcile.logs.tails import LogTails

# The runs of a job's watches. It changes whenever a pod or its main container is replaced.
_RunId = tuple[int | None, ...]


class JobMemory(Protocol):
    """The parts of a job's memory that are about its logs."""

    waiting_for_logs_since: datetime | None
    ends: Ends
    progress: UnstoredProgress
    kept_logs: dict[str, str]


class _Run:
    """The detectors of one run of a job's containers, and the reader that feeds them."""

    def __init__(self, plan: Plan, fetch: Fetch) -> None:
        output, ranks = plan.progress_watch, plan.rank_watch
        self.id = _id_of(plan)
        self.ranks = RankDetector(ranks) if ranks else None
        period = self.ranks.period if self.ranks else 0
        self.silence = SilenceDetector(output, period) if output else None
        self.steps = ProgressFollower(plan.step_watch) if plan.step_watch else None
        detectors: list[Detector] = [e for e in (self.silence, self.ranks, self.steps) if e]
        self.reader = LogReader(detectors, fetch, time.monotonic)


class JobLogs:
    """Shared between the workers."""

    def __init__(self, client: Client, wake: Wake) -> None:
        self.pool = LogPool(client)
        self._wake = wake
        self._tails = LogTails(self.pool, wake)
        # Only the worker that holds a job changes its entry, so this needs no lock.
        self._runs: dict[JobKey, _Run] = {}
        # Writes have threads of their own, because a tenant's webhook can hold them up for long.
        self._keeper = LogKeeper(client)
        self.pools = (self.pool.workers, self._keeper.workers)

    def added_to(self, facts: Facts, key: JobKey, memory: JobMemory) -> Facts:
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
            waiting_for_logs_since=memory.waiting_for_logs_since,
            activity=silence.findings if silence else None,
            may_add_agent=True,
            ranks=ranks.findings if ranks else None,
            followed=[each.findings for each in memory.progress.followers],
            progress_reads=memory.progress.reads.all,
            has_written_trainer_status=memory.progress.has_written_trainer_status,
        )

    def follow(self, key: JobKey, facts: Facts, plan: Plan, memory: JobMemory) -> None:
        """Starts the reads that the plan asks for, and those of the logs that are about to go."""
        if not plan.waits_for_logs:
            timer = Timer(facts.now)
            memory.ends.want(ends_to_keep(facts, plan, timer), facts.now)
            memory.progress.next_reads = reads_after(facts, plan, timer)
            plan.wake_by(timer.wake_at)
        self._want(key, plan, memory)
        self._watch(key, plan)
        run, followers = self._runs.get(key), memory.progress.followers
        if run and run.steps and run.steps not in followers:
            # A pass that waits for logs interrupts the polls, and the same run may then go on.
            if followers and followers[-1].watch.run == run.steps.watch.run:
                run.steps.findings = followers.pop().findings
            followers.append(run.steps)

    def keep(
        self,
        key: JobKey,
        facts: Facts,
        plan: Plan,
        memory: JobMemory,
        notify: Callable[[JobEvent], None],
    ) -> None:
        """Writes the plan's entry, and the ends of logs that have been read since the last pass."""
        readings = self._tails.readings(key).items()
        logs = {request: each.data if each else b"" for request, each in readings}
        entries = [*filter(None, [plan.kept_log]), *memory.ends.take(logs)]
        memory.kept_logs = memory.kept_logs | {each.key: each.text for each in entries}
        self._keeper.keep(key, facts.job, entries, notify)

    def settle(self, key: JobKey, plan: Plan, memory: JobMemory) -> None:
        """Call once the state is stored. It frees what was used, as this may be the last pass."""
        run, progress = self._runs.get(key), memory.progress
        progress.reads = progress.next_reads
        progress.followers = [run.steps] if run and run.steps else []
        self._want(key, plan, memory)

    def forget(self, key: JobKey) -> None:
        self._tails.want(key, {})
        self._keeper.forget(key)
        self._runs.pop(key, None)

    def _want(self, key: JobKey, plan: Plan, memory: JobMemory) -> None:
        live, ended = Urgency.LIVE_RUN, Urgency.ENDED_RUN
        # No decision waits for progress, so it must not use up what the logs of failures need.
        requests = dict.fromkeys(memory.progress.requests, live)
        requests |= {each: live if each.exit_code is None else ended for each in plan.log_requests}
        self._tails.want(key, requests | dict.fromkeys(memory.ends.requests, ended))

    def _watch(self, key: JobKey, plan: Plan) -> None:
        """Polls the logs of a running job, and wakes the job when they show something new."""
        run, run_id = self._runs.get(key), _id_of(plan)
        output, ranks, steps = plan.progress_watch, plan.rank_watch, plan.step_watch
        if run and run.id == run_id:
            # The old watches would keep alive pods that the cache has dropped.
            if run.silence and output:
                run.silence.watch = output
            if run.ranks and ranks:
                run.ranks.watch = ranks
            if run.steps and steps:
                run.steps.watch = steps
        elif output or ranks or steps:
            run = self._runs[key] = _Run(plan, partial(self._fetch, key, run_id))
            task = Task(Urgency.POLL, key.namespace, key, partial(self._poll, key))
            # Jobs that start together, as after our own restart, must not poll together.
            self.pool.schedule(task, run.reader.period * random.uniform(0.1, 1))
        else:
            self._runs.pop(key, None)

    def _fetch(self, key: JobKey, run_id: _RunId, pod: str, query: Query) -> bytes | None:
        if (run := self._runs.get(key)) is None or run.id != run_id:
            return None  # The rest of this poll would spend the budget on a run that is over.
        data = self.pool.fetch(Urgency.POLL, key.namespace, pod, query)
        return data if isinstance(data, bytes) else None

    def _poll(self, key: JobKey) -> float | None:
        if (run := self._runs.get(key)) is None:
            return None
        silence, ranks = run.silence, run.ranks
        activity, findings = silence and silence.findings, ranks and ranks.findings
        published = run.steps.findings.latest if run.steps else None
        pause = run.reader.poll(datetime.now(UTC))
        if steps := run.steps:
            is_new = steps.findings.latest is not published
            if is_new or has_warning(steps.watch.stored, steps.findings):
                self._wake(key)
        has_news = silence and activity and is_news(silence.watch, activity, silence.findings)
        if has_news or (ranks and ranks.findings != findings):
            self._wake(key)
        return pause


def _id_of(plan: Plan) -> _RunId:
    watches = plan.progress_watch, plan.rank_watch, plan.step_watch
    return tuple(each.run if each else None for each in watches)
