"""Reads the logs of a job's pods, and prints their lines."""

import sqlite3
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from http import HTTPStatus
from itertools import accumulate, chain, islice
from math import ceil, inf
from typing import NamedTuple

import click

from controller.api.history import RunState
from controller.api.job import Job
from controller.api.logs import KeptEnd
from controller.api.pod import ContainerStatus, Pod
from controller.api.status import Phase
from controller.api.times import format_time, parse_time
from controller.kube.client import Query
from controller.kube.errors import ApiError
from controller.kube.resources import PODS
from controller.logs.records import without_records
from controller.masking import without_escape_codes
from controller.views.pods import main_container, names_of, short_name
from controller.views.summary import summarize
from trainwarden.jobs.kept import Kept
from trainwarden.logs.choosing import Choice, Source, latest_runs, previous_runs
from trainwarden.session import Session
from trainwarden.terminal import Exit, NoAnswerError, clock, replica_prefix, safe, styled, warn

_BATCH = 1000
_PARALLEL_READS = 16
_DAY = 86400.0


class Line(NamedTuple):
    # On the API server's clock, in seconds since 1970.
    time: float
    # Empty for a remark of ours.
    replica: str
    text: str


class Merger:
    """Sorts lines by time, on disk, since logs can be larger than memory. Any thread may add."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # The empty name makes a temporary file.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE lines (time, replica, text)")

    def add(self, lines: Iterable[Line]) -> None:
        remaining = iter(lines)
        while batch := list(islice(remaining, _BATCH)):
            with self._lock:
                self._database.executemany("INSERT INTO lines VALUES (?, ?, ?)", batch)

    def earliest(self) -> float | None:
        time: float | None = self._database.execute("SELECT min(time) FROM lines").fetchone()[0]
        return time

    def __iter__(self) -> Iterator[Line]:
        """Lines of the same time keep the order in which they were added."""
        return map(Line._make, self._database.execute("SELECT * FROM lines ORDER BY time, rowid"))

    def close(self) -> None:
        self._database.close()


@dataclass(frozen=True)
class Options:
    container: str | None = None
    replicas: Set[str] = frozenset()
    # As with kubectl, -1 means all lines.
    tail: int = -1
    since: float | None = None
    timestamps: bool = False
    previous: bool = False

    @property
    def query(self) -> Query:
        since = None if self.since is None else max(ceil(self.since), 1)
        return {"tailLines": None if self.tail < 0 else self.tail, "sinceSeconds": since}


class Logs:
    """Any thread may read and write through it."""

    def __init__(self, session: Session, job: Job, options: Options) -> None:
        self._session = session
        self.job = job
        self.options = options
        self.output = threading.Lock()
        self.last_output = time.monotonic()
        self._incomplete = False
        # The UIDs of the pods whose missing log has been reported.
        self._reported: set[str] = set()

    @cached_property
    def _kept(self) -> Kept:
        return Kept(self._session, self.job)

    def print(self) -> None:
        pods = self._session.pods_of(self.job, self.options.replicas)
        if choice := self.choose(pods):
            self.print_merged(choice)
            if not self.options.previous:
                self._miss_launcher(pods, choice)
        elif not self._print_traceback():
            raise NoAnswerError(self._why_nothing())

    def choose(self, pods: Sequence[Pod]) -> Choice:
        container = self.options.container
        ends = [
            end
            for end in self._kept.ends
            if container in (None, end.run.container)
            if self._is_asked_for(end.run.replica, end.run.pod)
        ]
        choose = previous_runs if self.options.previous else latest_runs
        return choose(self.job, pods, ends, self.status)

    def print_merged(self, choice: Choice) -> dict[str, str]:
        """Returns the timestamp of each pod's last line, by its UID."""
        positions: dict[str, str] = {}
        failures: list[tuple[Pod, ApiError]] = []

        def lines_of(source: Source) -> Iterator[Line]:
            pod, query = source.pod, {**self.options.query, "previous": source.previous or None}
            try:
                for stamp, line in self.read(pod, query):
                    positions[pod.uid] = max(positions.get(pod.uid, ""), stamp)
                    yield line
            except ApiError as error:
                if source.stand_in:
                    self._reported.add(pod.uid)
                    yield from self._lines_of_end(source.stand_in)
                else:
                    failures.append((pod, error))

        with_pods = {short_name(self.job, source.pod) for source in choice.sources}
        with closing(Merger()) as merger:
            for end in choice.ends:
                merger.add(self._lines_of_end(end, is_followed=end.run.replica in with_pods))
            pool = ThreadPoolExecutor(_PARALLEL_READS)
            try:
                list(pool.map(lambda source: merger.add(lines_of(source)), choice.sources))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
            if not self.options.previous and (earliest := merger.earliest()) is not None:
                merger.add(_marks_from(restart_marks(self.job), earliest))
            for line in merger:
                self.write(line)
        for pod, error in failures:
            if not self._print_traceback(short_name(self.job, pod)):
                self.report(pod, error)
        return positions

    def read(self, pod: Pod, query: Query, after: str = "") -> Iterator[tuple[str, Line]]:
        """The lines after the timestamp `after`, each with its own. Raises KubeError."""
        name, path = short_name(self.job, pod), PODS.path(self.job.namespace, pod.name, "log")
        query = {**query, "container": self._container_of(pod), "timestamps": True}
        latest = 0.0
        with self._session.client.stream(path, query=query, deadline_seconds=_DAY) as lines:
            rows = _stamped(line.decode(errors="replace") for line in lines)
            for stamp, text in without_records(rows):
                if (at := parse_time(stamp)) is None:
                    # These are the kubelet's own words, which it sends with code 200.
                    if not (latest or after):
                        raise ApiError(HTTPStatus.GONE, message=text)
                    self.write(Line(0, "", f"The kubelet of {name} says: {text}"))
                elif stamp > after:
                    # A pod's two streams are stamped apart, but their lines keep their order.
                    latest = max(latest, pod.cluster_time(at).timestamp())
                    yield stamp, Line(latest, name, last_redraw(text))

    def write(self, line: Line) -> None:
        """Our own remarks go to stderr, so that stdout has only the replicas' lines."""
        if not line.replica:
            text = styled(f"--- {line.text}", bold=True)
        elif self.options.timestamps:
            stamp = datetime.fromtimestamp(line.time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            text = f"{replica_prefix(line.replica)} {stamp} {safe(line.text)}"
        else:
            text = f"{replica_prefix(line.replica)} {safe(line.text)}"
        with self.output:
            click.echo(text, err=not line.replica)
            self.last_output = time.monotonic()

    def report(self, pod: Pod, error: ApiError) -> None:
        if pod.uid not in self._reported:
            self._reported.add(pod.uid)
            self._miss(short_name(self.job, pod), error.message)

    def exit_if_incomplete(self) -> None:
        if self._incomplete:
            sys.exit(Exit.NO_ANSWER)

    def status(self, pod: Pod) -> ContainerStatus:
        name = self._container_of(pod)
        return next((status for status in pod.statuses if status.name == name), ContainerStatus())

    def _container_of(self, pod: Pod) -> str:
        return self.options.container or main_container(self.job, pod)

    def _is_asked_for(self, replica: str, pod_name: str) -> bool:
        asked = self.options.replicas
        return not asked or bool(asked & names_of(self.job, replica, pod_name))

    def _lines_of_end(self, end: KeptEnd, *, is_followed: bool = False) -> Iterator[Line]:
        """If the replica's own log follows, a mark keeps that from passing for the same run."""
        options, run, now = self.options, end.run, datetime.now(UTC)
        lines = end.lines if options.tail < 0 else end.lines[::-1][: options.tail][::-1]
        since = -inf if options.since is None else now.timestamp() - options.since
        times = accumulate((at.timestamp() for at, _ in lines), max)
        shown = [Line(t, run.replica, text) for t, (_, text) in zip(times, lines, strict=True)]
        if shown := [line for line in shown if line.time >= since]:
            how = "was stopped" if run.exit_code is None else f"exited with code {run.exit_code}"
            what = f"a run of {run.replica} that {how}, up to {clock(end.ended_at, now)}"
            yield Line(shown[0].time, "", f"The kept end of the log of {what}. Secrets are masked.")
            yield from shown
            if is_followed:
                yield Line(shown[-1].time, "", f"The kept log of {run.replica} ends here.")

    def _print_traceback(self, replica: str | None = None) -> bool:
        """Stands in for a failed run whose end was not kept. False if there is none to show."""
        job, cause = self.job, self.job.state.run.root_cause
        if cause is None or not (self.options.previous or job.status.holds(Phase.FAILED)):
            return False
        if replica not in (None, cause.replica) or not self._is_asked_for(cause.replica, cause.pod):
            return False
        if self.options.container not in (None, job.kind.main_container):
            return False
        if lines := self._kept.traceback():
            self.write(Line(0, "", "The log has gone. This was kept of the latest error."))
        for text in lines:
            self.write(Line(cause.at.timestamp(), cause.replica, text))
        return bool(lines)

    def _miss_launcher(self, pods: Sequence[Pod], choice: Choice) -> None:
        """Reports a failed launcher whose pod is gone, since only its log shows the training."""
        job, role = self.job, self.job.launcher_role
        if role is None or not job.status.holds(Phase.FAILED):
            return
        name = job.pod_name(role.name, 0).removeprefix(f"{job.name}-")
        shown = {short_name(job, pod) for pod in pods} | {end.run.replica for end in choice.ends}
        is_missing = job.state.lifetime.ran and name not in shown and self._is_asked_for(name, "")
        if is_missing and not self._print_traceback():
            self._miss(name, "its pod was deleted")

    def _miss(self, replica: str, why: str) -> None:
        with self.output:
            self._kept.warn_if_refused()
            warn(f"no log of {replica}: {why}")
        self._incomplete = True

    def _why_nothing(self) -> str:
        job, replicas = self.job, self.options.replicas
        self._kept.warn_if_refused()
        if not self.options.previous:
            summary = summarize(job)
            which = f" named {', '.join(sorted(replicas))}" if replicas else ""
            state = ", ".join(filter(None, (summary.state, summary.cause)))
            return f"{job.name} has no pods{which}. It is {state}"
        if not job.state.lifetime.restart_count:
            return f"{job.name} has not restarted, so it has no previous log"
        return (
            f"no pod that was asked for has a previous log: {job.name}'s replaced pods took "
            "theirs with them"
        )


def last_redraw(text: str) -> str:
    """A progress bar redraws itself after each carriage return, and moves the cursor by codes."""
    text = text.rstrip()
    return without_escape_codes(text).rstrip().rpartition("\r")[2] if "\r" in text else text


def _stamped(lines: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Each line's timestamp, or "" if the kubelet gave it none, and its text.

    A reply from a given time on may begin in the middle of a long line, such as a progress bar's.
    That part has no timestamp, so it takes the next line's, or else the present time.
    """
    parts = ((*line.partition(" ")[::2], line) for line in lines)
    rows = ((stamp, text) if parse_time(stamp) else ("", line) for stamp, text, line in parts)
    head = list(islice(rows, 1))
    if head and not head[0][0]:
        head += islice(rows, 1)
        now = format_time(datetime.now(UTC)) if "\r" in head[0][1] else ""
        head[0] = head[-1][0] or now, head[0][1]
    return chain(head, rows)


def restart_marks(job: Job) -> Iterator[Line]:
    now = datetime.now(UTC)
    for period in job.state.lifetime.history.periods:
        if period.state is RunState.RESTARTING:
            yield Line(period.at.timestamp(), "", f"{clock(period.at, now)} Restart: {period.note}")


def _marks_from(marks: Iterable[Line], earliest: float) -> list[Line]:
    """Of the restarts before the first line, only the last says anything about the log."""
    every = sorted(marks)
    early = [mark for mark in every if mark.time < earliest]
    return early[-1:] + every[len(early) :]
