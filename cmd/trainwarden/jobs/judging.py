"""Reads the events, logs and Workloads by which other operators' jobs are judged.

It uses the user's own rights, and writes nothing. What cannot be read in time is left out.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, TypeVar

from controller.api import labels
from controller.api.cluster import Workload
from controller.api.job import Job
from controller.api.job_record import JOB_RECORDS
from controller.api.logs import LogRequest
from controller.api.pod import Pod
from controller.api.status import Phase
from controller.api.times import LONG_AGO, NEVER, after, parse_time
from controller.kube.client import Query
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import EVENTS, Resource
from controller.logs.errors.report import LogReport
from controller.reconcile.logs.pool import TIMEOUT_SECONDS, Unread, fetch_log
from controller.reconcile.logs.tails import reading_of, tail_of
from controller.views.others.clues import (
    NO_CLUES,
    Clues,
    ObjectEvent,
    Questions,
    with_failed_pods,
    with_lost_pods,
)
from controller.views.others.judgement import Judgement, judge
from controller.views.others.operators import may_be_anothers
from trainwarden.session import Session, suppress_forbidden, with_pods

T = TypeVar("T", ObjectEvent, Workload)

# A job with its own pods, or with None if the user may not list those.
JobAndPods = tuple[Job, Sequence[Pod] | None]

LIST_SECONDS, ONE_JOB_SECONDS = 3.0, 10.0
# Another operator's job becomes Blocked by an event or by time alone, and no watch shows that.
REJUDGE_SECONDS = 5
_PARALLEL = 16
# What may change, such as an object's events, is read again after a pause. The pause doubles while
# the job and its pods stay the same, because a job may be stuck for days.
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 10, 160
# A crash loop leaves new logs without end, so only this many of those that are not asked for stay.
_MAX_EARLIER_LOGS = 64
# This long after its end, no more comes to light about a job.
_SETTLED_SECONDS = 150
# The API server scans all of a namespace's objects for any list, so one list beats many.
_MAX_LISTS = 8


@dataclass(frozen=True, slots=True)
class _Pace:
    """When to read about a job again."""

    # When the oldest of the clues that may change was read.
    read_at: float
    pause: float = _FIRST_PAUSE_SECONDS
    # A read of this many seconds got no answer, as from a dead node. Until the pause is over, only
    # a longer one is worth a try.
    too_short: float = 0

    def slower(self, now: float, too_short: float = 0) -> "_Pace":
        return _Pace(now, min(2 * self.pause, _MAX_PAUSE_SECONDS), too_short)


@dataclass(frozen=True, slots=True)
class _Case:
    """A judgement, and what it was made from."""

    job: Job
    pods: Sequence[Pod] | None
    clues: Clues
    judgement: Judgement
    pace: _Pace


class Judge:
    """It keeps what it has read, so asking again is cheap. It never raises KubeError.

    Any thread may call `known`, also while another is in `read`.
    """

    def __init__(self, session: Session, clock: Callable[[], float] = time.monotonic) -> None:
        """`clock` times the pauses between reads."""
        self._session = session
        self._clock = clock
        self._cases: dict[str, _Case] = {}

    def known(self, job: Job, pods: Sequence[Pod] | None) -> Job:
        """The job as views are to show it, by what has been read so far. It makes no request."""
        return self._case_of(job, pods).judgement.job if may_be_anothers(job) else job

    def one(self, job: Job, pods: Sequence[Pod] | None, seconds: float = ONE_JOB_SECONDS) -> Job:
        """Like `known`, once all is read that is worth reading, or the time is up."""
        self.read([(job, pods)], seconds, doubts_success=True)
        return self.known(job, pods)

    def read(
        self,
        jobs: Iterable[JobAndPods],
        seconds: float = LIST_SECONDS,
        *,
        doubts_success: bool = False,
    ) -> int:
        """Reads for many jobs, the newest first. Returns for how many the time was too short.

        Only with `doubts_success` does it look for a crash in the logs of a job that has succeeded.
        """
        cases = (
            self._case_of(job, pods)
            for job, pods in jobs
            if may_be_anothers(job) and (doubts_success or not job.status.holds(Phase.SUCCEEDED))
        )
        now = self._clock()
        wanting = [case for case in cases if _is_stale(case, now) or _open_in(case)]
        due = [case for case in wanting if _is_stale(case, now) or seconds > case.pace.too_short]
        if not due:
            return len(wanting)
        due.sort(key=lambda case: case.job.metadata.creation_timestamp or LONG_AGO, reverse=True)
        with ThreadPoolExecutor(_PARALLEL) as for_logs, ThreadPoolExecutor(_PARALLEL) as for_jobs:
            reader = _Reader(self._session, for_logs, seconds)
            return len(wanting) - sum(for_jobs.map(partial(self._answer, reader), due))

    def keep_only(self, uids: Set[str]) -> None:
        """Forgets all other jobs. A watch calls this, or its memory would grow without end."""
        self._cases = {uid: case for uid, case in list(self._cases.items()) if uid in uids}

    def _case_of(self, job: Job, pods: Sequence[Pod] | None) -> _Case:
        job, now = job.judged.original if job.judged else job, datetime.now(UTC)
        old = self._cases.get(job.metadata.uid)
        if old is None:
            return self._stored(
                job, pods, with_failed_pods(NO_CLUES, pods or ()), _Pace(self._clock())
            )
        is_same = (old.job, old.pods) == (job, pods)
        if is_same and now < (old.judgement.until or NEVER):
            return old
        pace = old.pace if is_same else _Pace(old.pace.read_at)
        clues = with_lost_pods(old.clues, old.pods or (), pods or (), now)
        return self._stored(job, pods, with_failed_pods(clues, pods or ()), pace)

    def _stored(self, job: Job, pods: Sequence[Pod] | None, clues: Clues, pace: _Pace) -> _Case:
        case = _Case(job, pods, clues, judge(job, pods, datetime.now(UTC), clues), pace)
        self._cases[job.metadata.uid] = case
        return case

    def _answer(self, reader: "_Reader", case: _Case) -> bool:
        """False if the time ran out first."""
        if not reader.has_time:
            return not _open_in(case)
        now, open_before, pace = self._clock(), _open_in(case), case.pace
        if _is_stale(case, now):
            clues = reader.answers(case.job, *_to_read_again(case))
            case = self._stored(case.job, case.pods, clues, pace.slower(now))
        while (questions := _open_in(case)) and reader.has_time:
            clues = reader.answers(case.job, questions, case.clues)
            case = self._stored(case.job, case.pods, clues, case.pace)
        if questions and questions == open_before:
            self._cases[case.job.metadata.uid] = replace(
                case, pace=pace.slower(now, too_short=reader.seconds)
            )
        return not questions


def judged_now(session: Session, jobs: Sequence[Job], seconds: float = LIST_SECONDS) -> list[Job]:
    """For a command that looks once at jobs of one namespace, and does not have their pods."""
    if not any(map(may_be_anothers, jobs)):
        return list(jobs)
    pairs: Sequence[JobAndPods] = [(job, None) for job in jobs]
    with suppress_forbidden():
        pods = session.all_pods(jobs[0].namespace) if jobs[1:] else session.pods_of(jobs[0])
        pairs = with_pods(jobs, pods)
    reader = Judge(session)
    reader.read(pairs, seconds)
    return [reader.known(*pair) for pair in pairs]


def _open_in(case: _Case) -> Questions:
    return case.judgement.questions.beyond(case.clues)


def _to_read_again(case: _Case) -> tuple[Questions, Clues]:
    """The questions whose answers may have changed, and the clues that are worth keeping."""
    asked, old = case.judgement.questions, case.clues
    # The log of a run that has ended stays as it is, and may be gone by now.
    final = [each for each, log in old.logs.items() if log and each.exit_code is not None]
    kept = {*asked.logs, *final[-_MAX_EARLIER_LOGS:]}
    logs = {each: log for each, log in old.logs.items() if each in kept}
    events = old.events and {name: old.events[name] for name in asked.events if name in old.events}
    again = replace(asked, logs=[each for each in asked.logs if each not in final])
    return again, replace(old, events=events, logs=logs)


def _is_stale(case: _Case, now: float) -> bool:
    if not case.judgement.questions or now < case.pace.read_at + case.pace.pause:
        return False
    if _open_in(case):
        return True
    ended_at = parse_time(case.judgement.job.status.completion_time) or NEVER
    return datetime.now(UTC) < after(ended_at, _SETTLED_SECONDS)


class _Reader:
    """The requests of one `Judge.read`, which many threads make."""

    def __init__(self, session: Session, pool: Executor, seconds: float) -> None:
        self.seconds = seconds
        self._session = session
        self._pool = pool
        self._deadline = time.monotonic() + seconds
        self._lock = threading.Lock()
        self._lists: Counter[tuple[Resource, str]] = Counter()
        # By resource and namespace, and then by the object that they are about.
        self._whole_lists: dict[tuple[Resource, str], dict[str, list[Any]]] = {}

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def answers(self, job: Job, questions: Questions, clues: Clues) -> Clues:
        """The clues, with answers to these questions. Only a lack of time leaves one open.

        An earlier answer stays if there is no new one.
        """
        reports = self._pool.map(partial(self._report, job), questions.logs)
        if questions.events:
            clues = self._with_events(job, questions.events, clues)
        if questions.workloads:
            clues = self._with_workloads(job, clues)
        pairs = zip(questions.logs, reports, strict=True)
        logs = {r: report or clues.logs.get(r) for r, report in pairs if report or self.has_time}
        return replace(clues, logs={**clues.logs, **logs})

    def _with_events(self, job: Job, names: Sequence[str], clues: Clues) -> Clues:
        if not job.status.conditions:
            clues = replace(clues, lacks_trainwarden=self._lacks_trainwarden)
        try:
            found = {name: self._events(job.namespace, name) for name in names}
        except TimeoutError:
            return clues
        except KubeError as error:
            if isinstance(error, ApiError) and error.code == 403:
                return replace(clues, events=None)
            found = {name: clues.events_about(name) for name in names}
        return replace(clues, events={**(clues.events or {}), **found})

    @cached_property
    def _lacks_trainwarden(self) -> bool:
        with suppress(KubeError):
            return not self._session.serves(JOB_RECORDS)
        return False

    def _events(self, namespace: str, name: str) -> Sequence[ObjectEvent]:
        selector = {"fieldSelector": f"involvedObject.name={name}"}
        return self._about(name, EVENTS, ObjectEvent, namespace, selector)

    def _with_workloads(self, job: Job, clues: Clues) -> Clues:
        uid, found = job.metadata.uid, clues.workloads
        try:
            if resource := self._session.workloads:
                selector = {"labelSelector": f"{labels.KUEUE_JOB_UID}={uid}"}
                found = self._about(uid, resource, Workload, job.namespace, selector)
        except TimeoutError:
            return clues
        except KubeError:
            pass
        return replace(clues, workloads=found, has_asked_kueue=True)

    def _about(
        self, key: str, resource: Resource, item: type[T], namespace: str, selector: dict[str, str]
    ) -> Sequence[T]:
        """Raises KubeError, and TimeoutError once the time is up."""
        with self._lock:
            self._lists[resource, namespace] += 1
            if self._lists[resource, namespace] > _MAX_LISTS:
                if (resource, namespace) not in self._whole_lists:
                    whole = defaultdict(list)
                    for each in self._in_time(self._session.each(resource, item, namespace)):
                        whole[_subject_of(each)].append(each)
                    self._whole_lists[resource, namespace] = whole
                return self._whole_lists[resource, namespace].get(key, ())
        return list(self._in_time(self._session.each(resource, item, namespace, **selector)))

    def _in_time(self, items: Iterator[T]) -> Iterator[T]:
        while self.has_time:
            if (item := next(items, None)) is None:
                return
            yield item
        raise TimeoutError

    def _report(self, job: Job, request: LogRequest) -> LogReport | None:
        def fetch(query: Query) -> bytes | Unread:
            if (left := min(self._deadline - time.monotonic(), TIMEOUT_SECONDS)) <= 0:
                return Unread.FAILED
            return fetch_log(self._session.client, job.namespace, request.pod, query, left)

        data = tail_of(request, fetch)
        return reading_of(data, request).report if isinstance(data, bytes) else None


def _subject_of(item: ObjectEvent | Workload) -> str:
    """The name of an event's object, or the UID of a Workload's job."""
    return item.involved_object.name if isinstance(item, ObjectEvent) else item.owner.uid
