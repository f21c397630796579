"""Reads the logs of a job's pods, and prints their lines."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from math import ceil

import click

from controller.api.history import RunState
from controller.api.job import Job
from controller.api.pod import ContainerStatus, Pod
from controller.api.ranks import MARK
from controller.api.times import parse_time
from controller.kube.client import Query
from controller.kube.errors import ApiError
from controller.kube.resources import PODS
from trainwarden.exits import Exit, NoAnswerError
from trainwarden.jobs.evidence import kept_log
from trainwarden.jobs.pods import chosen, main_container, selector_of, short_name
from trainwarden.jobs.summary import summarize
from trainwarden.logs.merging import Line, Merger
from trainwarden.session import Session
from trainwarden.terminal import clock, replica_prefix, safe, styled, warn

_PARALLEL_READS = 16
_DAY = 86400.0


@dataclass(frozen=True)
class Options:
    container: str | None = None
    replicas: Set[str] = frozenset()
    tail: int | None = None
    since: float | None = None
    timestamps: bool = False
    previous: bool = False

    @property
    def query(self) -> Query:
        since = None if self.since is None else max(ceil(self.since), 1)
        return {"tailLines": self.tail, "sinceSeconds": since}


class Logs:
    """Any thread may read and write through it."""

    def __init__(self, session: Session, job: Job, options: Options) -> None:
        self._session = session
        self.job = job
        self.options = options
        self.output = threading.Lock()
        self.last_output = time.monotonic()
        self._incomplete = False

    def print(self) -> None:
        job, options = self.job, self.options
        labelled = self._session.each(PODS, Pod, job.namespace, labelSelector=selector_of(job))
        pods = chosen(job, labelled, options.replicas)
        if options.previous:
            pods = [pod for pod in pods if self.status(pod).last_state.terminated]
        if pods:
            self.print_merged(pods)
        elif options.previous:
            self._print_kept()
        else:
            summary = summarize(job)
            which = f" named {', '.join(sorted(options.replicas))}" if options.replicas else ""
            state = ", ".join(filter(None, (summary.state, summary.cause)))
            raise NoAnswerError(f"{job.name} has no pods{which}. It is {state}")

    def print_merged(self, pods: Iterable[Pod]) -> dict[str, str]:
        """Returns the timestamp of each pod's last line, by its UID."""
        positions: dict[str, str] = {}

        def lines_of(pod: Pod) -> Iterator[Line]:
            query = {**self.options.query, "previous": self._is_previous(pod) or None}
            try:
                for stamp, line in self.read(pod, query):
                    positions[pod.uid] = max(positions.get(pod.uid, ""), stamp)
                    yield line
            except ApiError as error:
                self.report(pod, error)

        with closing(Merger()) as merger:
            pool = ThreadPoolExecutor(_PARALLEL_READS)
            try:
                list(pool.map(lambda pod: merger.add(lines_of(pod)), pods))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
            merger.add(() if self.options.previous else restart_marks(self.job))
            for line in _without_early_marks(merger):
                self.write(line)
        return positions

    def read(self, pod: Pod, query: Query, after: str = "") -> Iterator[tuple[str, Line]]:
        """The lines after the timestamp `after`, each with its own. Raises KubeError."""
        name, path = short_name(self.job, pod), PODS.path(self.job.namespace, pod.name, "log")
        query = {**query, "container": self._container_of(pod), "timestamps": True}
        latest = 0.0
        with self._session.client.stream(path, query=query, deadline_seconds=_DAY) as lines:
            for line in lines:
                stamp, _, text = (whole := line.decode(errors="replace")).partition(" ")
                if (at := parse_time(stamp)) is None:
                    # These are the kubelet's own words, as when the log has been removed.
                    yield after, Line(latest or time.time(), name, whole)
                elif stamp > after and MARK not in text:
                    # A pod's two streams are stamped apart, but their lines keep their order.
                    latest = max(latest, pod.cluster_time(at).timestamp())
                    # A progress bar redraws itself after each carriage return.
                    yield stamp, Line(latest, name, text.rstrip().rpartition("\r")[2])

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
        with self.output:
            warn(f"no log of {short_name(self.job, pod)}: {error.message}")
        self._incomplete = True

    def exit_if_incomplete(self) -> None:
        if self._incomplete:
            sys.exit(Exit.NO_ANSWER)

    def status(self, pod: Pod) -> ContainerStatus:
        name = self._container_of(pod)
        return next((status for status in pod.statuses if status.name == name), ContainerStatus())

    def _is_previous(self, pod: Pod) -> bool:
        """In a pod that restarts in place, the present container may have run no attempt yet."""
        run = pod.attempt_run
        is_waiting = run is not None and self.status(pod).restart_count > run and not pod.ended
        return self.options.previous or (is_waiting and not self.options.container)

    def _container_of(self, pod: Pod) -> str:
        return self.options.container or main_container(self.job, pod)

    def _print_kept(self) -> None:
        """A pod that was replaced took its log with it."""
        job, cause, replicas = self.job, self.job.state.root_cause, self.options.replicas
        if not job.state.restart_count:
            raise NoAnswerError(f"{job.name} has not restarted, so it has no previous log")
        names = {cause.pod, cause.replica, cause.replica.rpartition("-")[0]} if cause else set()
        kept = kept_log(self._session, job) if not replicas or replicas & names else None
        if not (kept and cause):
            raise NoAnswerError(
                f"no pod that was asked for has a previous log: {job.name}'s replaced pods took "
                "theirs with them"
            )
        self.write(Line(0, "", "The pods were replaced. This was kept of the latest error."))
        for text in kept.lines:
            self.write(Line(cause.at.timestamp(), cause.replica, text))


def restart_marks(job: Job) -> Iterator[Line]:
    now = datetime.now(UTC)
    for period in job.state.history.periods:
        if period.state is RunState.RESTARTING:
            yield Line(period.at.timestamp(), "", f"{clock(period.at, now)} Restart: {period.note}")


def _without_early_marks(lines: Iterable[Line]) -> Iterator[Line]:
    """Of the restarts before the first line, only the last says anything about the log."""
    remaining, early = iter(lines), list[Line]()
    for line in remaining:
        if line.replica:
            yield from (*early, line)
            break
        early = [line]
    yield from remaining
