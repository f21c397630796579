"""What a page shows beyond the catalog: logs, events and kept errors, read as pages ask for them.

Only logs are read again as time passes, since they cannot be watched. All else is read again when
the watches show a change.
"""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from controller.api.pod import Pod
from controller.api.status import Phase
from controller.logs.lines import RawLine, lines_of
from controller.logs.progress.merging import merged
from controller.logs.progress.reading import MAX_POINTS, LogProgress
from controller.logs.reader import Depth
from controller.views.days import Day, days_of
from controller.views.job_view import JobView, job_view
from controller.views.others.operators import may_be_anothers
from controller.views.pods import main_container, short_name
from controller.views.progress import has_unstored_progress, is_under_way, read_running, with_live
from controller.views.ranks import Heard, heard_in
from controller.views.records import end_of
from controller.views.scope import Scope
from controller.views.usage import Usage, usage_of
from trainwarden.jobs.investigation import investigate
from trainwarden.jobs.progress import MAX_JOBS, LiveLogs
from trainwarden.session import Session
from trainwarden.ui.catalog import Catalog, Entry, Snapshot
from trainwarden.ui.readings import Readings

# How old a job's steps may be on its own page, among other jobs, and in the sums of GPU time.
ALONE_SECONDS, AMONG_OTHERS_SECONDS, _IN_SUMS_SECONDS = 2, 8, 60
_LOG_SECONDS, _SUMS_SECONDS = 10, 10
# Some facts appear a while after a change, such as that no controller has acted on it. So all is
# read once more this long after one.
_AFTERMATH_SECONDS = 12
# The ranks' logs are read at this many a second on average, and never more often than this.
_RANK_LOGS_PER_SECOND, _RANKS_SECONDS = 20, 4
_RANKS_DEPTH = Depth(200, 1024 * 1024)
_PARALLEL = 16


class Steps(NamedTuple):
    live: LogProgress | None
    # Tells the runs of the job's containers apart.
    run: Hashable
    # True if the whole log of this run has been read once, so that its end suffices from now on.
    has_depth: bool


class GpuTime(NamedTuple):
    usage: Usage
    days: list[Day]
    # Those from which it was added up, by UID.
    entries: Mapping[str, Entry]


class Details:
    """No method waits. Each returns what is known, and `on_change` is called once more is."""

    def __init__(
        self, session: Session, scope: Scope, catalog: Catalog, on_change: Callable[[], None]
    ) -> None:
        self._session, self._scope, self._catalog = session, scope, catalog
        self._steps = Readings[Steps](on_change, threads=8, pause=0.5)
        self._views = Readings[JobView](on_change, threads=4, pause=1)
        self._heard = Readings[list[Heard]](on_change, threads=2, pause=1)
        self._clues = Readings[int](on_change, threads=2, pause=0.5)
        self._sums = Readings[GpuTime](on_change, threads=1, pause=0.5)

    def close(self) -> None:
        readings: Sequence[Readings[Any]]
        readings = self._steps, self._views, self._heard, self._clues, self._sums
        for each in readings:
            each.close()

    def steps(self, entry: Entry, max_age: float, *, in_depth: bool = False) -> Steps | None:
        """None while the first read is under way. `in_depth` is for a curve of the loss."""
        job, pods = entry.job, entry.pods
        if not (pods and has_unstored_progress(job)):
            return Steps(None, None, has_depth=True)
        run = _run_of(pods), is_under_way(job)
        max_age = max_age if is_under_way(job) else math.inf

        def read(old: Steps | None) -> Steps:
            old = old if old and old.run == run else Steps(None, run, has_depth=False)
            logs = LiveLogs(self._session.client, _LOG_SECONDS)
            new = read_running(job, pods, logs.fetch, in_depth=in_depth and not old.has_depth)
            if new and old.live:
                new = replace(new, seen=merged(old.live.seen, new.seen, MAX_POINTS))
            return Steps(new or old.live, run, old.has_depth or (in_depth and new is not None))

        found = self._steps.get((entry.row.uid, in_depth), read, run, max_age)
        return found if found and found.run == run else None

    def live(self, entry: Entry, max_age: float, *, in_depth: bool = False) -> LogProgress | None:
        found = self.steps(entry, max_age, in_depth=in_depth)
        return found.live if found else None

    def view(self, entry: Entry, now: datetime, *, anew: bool) -> JobView:
        """What the watches show now, with what `explain` would add as of its latest look."""
        job, pods, uid = entry.job, entry.pods, entry.row.uid
        if anew:
            self._views.outdate(uid)
        self.judge([entry], alone=True)
        own = None if pods is None else list(pods)
        found = self._views.get(
            uid, lambda _: investigate(self._session, job, own, self._scope), _version(entry)
        )
        live = self.live(entry, ALONE_SECONDS, in_depth=True)
        view = job_view(job, pods, now, live=live, scope=self._scope)
        if found is None or (found.state, found.reason) != (view.state, view.reason):
            # Its log has yet to be read, unless it came with the judgement.
            return replace(view, log=view.log if view.log and view.log.lines else None)
        return replace(
            view,
            log=found.log,
            stacks=found.stacks,
            warnings=tuple(dict.fromkeys((*view.warnings, *found.warnings))),
            no_controller=found.no_controller,
            idle_jobs=found.idle_jobs,
            next_step=found.next_step if found.no_controller or found.idle_jobs else view.next_step,
        )

    def judge(self, entries: Sequence[Entry], *, alone: bool = False) -> None:
        """Reads the logs and events of other operators' jobs. The catalog then shows the result."""
        others = [each for each in entries if may_be_anothers(each.job)]
        others = [each for each in others if alone or each.row.state != Phase.SUCCEEDED]
        subject = tuple(each.row.uid for each in others)

        def read(_: int | None) -> int:
            pairs = [(each.job, each.pods) for each in others]
            left = self._catalog.judge.read(pairs, doubts_success=alone)
            self._catalog.rejudge(others)
            return left

        if others:
            # While jobs are left for which the time was too short, it goes on.
            max_age = 0 if self._clues.peek(subject) else math.inf
            self._clues.get(subject, read, tuple(map(_version, others)), max_age)

    def heard(self, entry: Entry) -> list[Heard] | None:
        """The ranks' latest records. None while they are first read."""
        job = entry.job
        pods = {short_name(job, pod): pod for pod in with_agent(entry)}
        if not pods:
            return []

        def read(_: list[Heard] | None) -> list[Heard]:
            logs = LiveLogs(self._session.client, max(_LOG_SECONDS, len(pods) / _PARALLEL))

            def end_of_log(pod: Pod) -> list[RawLine]:
                query = {**_RANKS_DEPTH.query, "container": main_container(job, pod)}
                return lines_of(logs.fetch(pod, query) or b"")

            with ThreadPoolExecutor(_PARALLEL) as pool:
                return heard_in(
                    dict(zip(pods, pool.map(end_of_log, pods.values()), strict=True)), pods
                )

        max_age = max(_RANKS_SECONDS, len(pods) / _RANK_LOGS_PER_SECOND)
        subject = entry.row.uid, _run_of(pods.values())
        return self._heard.get(subject, read, (entry.row.state, entry.row.message), max_age)

    def gpu_time(self, snapshot: Snapshot, namespace: str, days: int) -> GpuTime | None:
        """Of the jobs that ran in the last days. None until it has been added up."""

        def read(_: GpuTime | None) -> GpuTime:
            now, pairs, logs_left = datetime.now(UTC), [], MAX_JOBS
            since = now - timedelta(days=days)
            for entry in snapshot.entries.values():
                job, is_asked_for = entry.job, namespace in ("", entry.row.namespace)
                if is_asked_for and (entry.row.gpus or (end_of(job) or now) >= since):
                    if entry.row.gpus and (logs_left := logs_left - 1) >= 0:
                        job = with_live(job, self.live(entry, _IN_SUMS_SECONDS, in_depth=True))
                    pairs.append((job, entry.pods or ()))
            return GpuTime(
                usage_of(pairs, now), days_of(pairs, now, max(days, 2)), snapshot.entries
            )

        return self._sums.get((namespace, days), read, snapshot.serial, _SUMS_SECONDS)


def with_agent(entry: Entry) -> list[Pod]:
    """The job's running pods that have the agent."""
    job, pods = entry.job, entry.pods or ()
    running = (pod for pod in pods if pod.main_status(main_container(job, pod)).state.running)
    return [pod for pod in running if pod.metadata.annotations.agent]


def _run_of(pods: Iterable[Pod]) -> int:
    return hash(tuple((pod.uid, *(s.restart_count for s in pod.statuses)) for pod in pods))


def _version(entry: Entry) -> Hashable:
    is_settled = time.monotonic() > entry.changed_at + _AFTERMATH_SECONDS
    return entry.changed_at, entry.row.state, entry.row.reason, is_settled
