"""Reads the events, logs and Workloads by which other operators' jobs are judged.

It uses the user's own rights, and writes nothing. What cannot be read in time is left out.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial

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
from controller.kube.resources import EVENTS
from controller.logs.errors.report import LogReport
from controller.reconcile.logs.pool import TIMEOUT_SECONDS, Unread, fetch_log
from controller.reconcile.logs.tails import reading_of, tail_of
from controller.views.others.clues import NO_CLUES, Clues, ObjectEvent, Questions, with_failed_pods
from controller.views.others.judgement import Judgement, judge
from controller.views.others.operators import may_be_anothers
from trainwarden.session import Session, suppress_forbidden, with_pods

# A job with its own pods, or with None if the user may not list those.
JobAndPods = tuple[Job, Sequence[Pod] | None]

LIST_SECONDS, ONE_JOB_SECONDS = 3.0, 10.0
_PARALLEL = 16
# What may change, such as an object's events, is read again after this long.
_FRESH_SECONDS = 10
# This long after its end, no more comes to light about a job.
_SETTLED_SECONDS = 150
# The API server scans all of a namespace's events for any list, so one list beats many.
_MAX_LISTS = 8


@dataclass(frozen=True, slots=True)
class _Case:
    """A judgement, and what it was made from."""

    job: Job
    pods: Sequence[Pod] | None
    clues: Clues
    judgement: Judgement
    # When the oldest of the clues that may change was read, on the monotonic clock.
    read_at: float


class Judge:
    """It keeps what it has read, so asking again is cheap. It never raises KubeError.

    Any thread may call `known`, also while another is in `read`.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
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
        if not (due := [case for case in cases if _is_stale(case) or _open_in(case)]):
            return 0
        due.sort(key=lambda case: case.job.metadata.creation_timestamp or LONG_AGO, reverse=True)
        with ThreadPoolExecutor(_PARALLEL) as for_logs, ThreadPoolExecutor(_PARALLEL) as for_jobs:
            reader = _Reader(self._session, for_logs, time.monotonic() + seconds)
            return sum(not is_done for is_done in for_jobs.map(partial(self._answer, reader), due))

    def keep_only(self, uids: Set[str]) -> None:
        """Forgets all other jobs. A watch calls this, or its memory would grow without end."""
        self._cases = {uid: case for uid, case in list(self._cases.items()) if uid in uids}

    def _case_of(self, job: Job, pods: Sequence[Pod] | None) -> _Case:
        job, now = job.judged.original if job.judged else job, datetime.now(UTC)
        old = self._cases.get(job.metadata.uid)
        if old and (old.job, old.pods) == (job, pods) and now < (old.judgement.until or NEVER):
            return old
        clues = with_failed_pods(old.clues if old else NO_CLUES, pods or ())
        return self._stored(job, pods, clues, old.read_at if old else time.monotonic())

    def _stored(self, job: Job, pods: Sequence[Pod] | None, clues: Clues, read_at: float) -> _Case:
        case = _Case(job, pods, clues, judge(job, pods, datetime.now(UTC), clues), read_at)
        self._cases[job.metadata.uid] = case
        return case

    def _answer(self, reader: "_Reader", case: _Case) -> bool:
        """False if the time ran out first."""
        if _is_stale(case) and reader.has_time:
            asked, old = case.judgement.questions, case.clues
            # The log of a run that has ended stays as it is, and may be gone by now.
            final = {r: log for r, log in old.logs.items() if log and r.exit_code is not None}
            again = replace(asked, logs=[each for each in asked.logs if each not in final])
            clues = reader.answers(case.job, again, replace(old, events={}, logs=final))
            case = self._stored(case.job, case.pods, clues, time.monotonic())
        while (questions := _open_in(case)) and reader.has_time:
            clues = reader.answers(case.job, questions, case.clues)
            case = self._stored(case.job, case.pods, clues, case.read_at)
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


def _is_stale(case: _Case) -> bool:
    if not case.judgement.questions or time.monotonic() < case.read_at + _FRESH_SECONDS:
        return False
    ended_at = parse_time(case.judgement.job.status.completion_time) or NEVER
    return datetime.now(UTC) < after(ended_at, _SETTLED_SECONDS)


class _Reader:
    """The requests of one `Judge.read`, which many threads make."""

    def __init__(self, session: Session, pool: Executor, deadline: float) -> None:
        self._session = session
        self._pool = pool
        self._deadline = deadline
        self._lock = threading.Lock()
        self._lists: Counter[str] = Counter()
        # By namespace, and then by the name of their object.
        self._all_events: dict[str, dict[str, list[ObjectEvent]]] = {}

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def answers(self, job: Job, questions: Questions, clues: Clues) -> Clues:
        """The clues, with answers to these questions. Only a lack of time leaves one open."""
        reports = self._pool.map(partial(self._report, job), questions.logs)
        if questions.events:
            clues = self._with_events(job, questions.events, clues)
        if questions.workloads:
            clues = replace(clues, workloads=self._workloads(job), has_asked_kueue=True)
        pairs = zip(questions.logs, reports, strict=True)
        logs = {request: report for request, report in pairs if report or self.has_time}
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
            found = dict.fromkeys(names, ())
        return replace(clues, events={**(clues.events or {}), **found})

    @cached_property
    def _lacks_trainwarden(self) -> bool:
        with suppress(KubeError):
            return not self._session.serves(JOB_RECORDS)
        return False

    def _events(self, namespace: str, name: str) -> Sequence[ObjectEvent]:
        """Raises KubeError, and TimeoutError once the time is up."""
        with self._lock:
            self._lists[namespace] += 1
            if self._lists[namespace] > _MAX_LISTS:
                if namespace not in self._all_events:
                    self._all_events[namespace] = self._list_events(namespace)
                return self._all_events[namespace].get(name, ())
        return self._list_events(namespace, fieldSelector=f"involvedObject.name={name}")[name]

    def _list_events(self, namespace: str, **selectors: str) -> dict[str, list[ObjectEvent]]:
        found: dict[str, list[ObjectEvent]] = defaultdict(list)
        events = self._session.each(EVENTS, ObjectEvent, namespace, **selectors)
        while self.has_time:
            if (event := next(events, None)) is None:
                return found
            found[event.involved_object.name].append(event)
        raise TimeoutError

    def _workloads(self, job: Job) -> list[Workload] | None:
        with suppress(KubeError):
            if resource := self._session.workloads:
                own = f"{labels.KUEUE_JOB_UID}={job.metadata.uid}"
                return list(
                    self._session.each(resource, Workload, job.namespace, labelSelector=own)
                )
        return None

    def _report(self, job: Job, request: LogRequest) -> LogReport | None:
        def fetch(query: Query) -> bytes | Unread:
            if (left := min(self._deadline - time.monotonic(), TIMEOUT_SECONDS)) <= 0:
                return Unread.FAILED
            return fetch_log(self._session.client, job.namespace, request.pod, query, left)

        data = tail_of(request, fetch)
        return reading_of(data, request).report if isinstance(data, bytes) else None
