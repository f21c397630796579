"""Reads the logs of jobs' pods, and prints their lines."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from http import HTTPStatus
from itertools import accumulate, chain, islice
from math import ceil, inf

from controller.api.history import RunState
from controller.api.job import Job
from controller.api.logs import KeptEnd
from controller.api.pod import ContainerStatus, Pod
from controller.api.status import Phase
from controller.api.text import enumerate_within_limit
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
from trainwarden.logs.output import Line, Merger, Output
from trainwarden.session import Session
from trainwarden.terminal import NoAnswerError, clock, warn

_PARALLEL_READS = 16
_DAY = 86400.0


@dataclass(frozen=True)
class Options:
    container: str | None = None
    replicas: Set[str] = frozenset()
    # As with kubectl, -1 means all lines.
    tail: int = -1
    since: float | None = None
    previous: bool = False

    @property
    def query(self) -> Query:
        since = None if self.since is None else max(ceil(self.since), 1)
        return {"tailLines": None if self.tail < 0 else self.tail, "sinceSeconds": since}


class Logs:
    """The logs of one job. Any thread may read and write through it."""

    def __init__(
        self, session: Session, job: Job, options: Options, output: Output, name: str = ""
    ) -> None:
        self._session = session
        self._output = output
        self.job = job
        self.options = options
        # What its lines are marked with, among those of other jobs.
        self.name = name or job.name
        # By a pod's UID, the timestamp of its last line that was merged.
        self.positions: dict[str, str] = {}
        self._failures: list[tuple[Pod, ApiError]] = []
        # The UIDs of the pods whose missing log has been reported.
        self._reported: set[str] = set()

    @cached_property
    def _kept(self) -> Kept:
        return Kept(self._session, self.job)

    def pods(self) -> list[Pod]:
        return self._session.pods_of(self.job, self.options.replicas)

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

    def kept_lines(self, choice: Choice) -> Iterator[Line]:
        with_pods = {short_name(self.job, source.pod) for source in choice.sources}
        for end in choice.ends:
            yield from self._lines_of_end(end, is_followed=end.run.replica in with_pods)

    def lines_of(self, source: Source) -> Iterator[Line]:
        """If the log cannot be had and none was kept, `report_failures` will say so."""
        pod, query = source.pod, {**self.options.query, "previous": source.previous or None}
        try:
            for stamp, line in self.read(pod, query):
                self.positions[pod.uid] = max(self.positions.get(pod.uid, ""), stamp)
                yield line
        except ApiError as error:
            if source.stand_in:
                self._reported.add(pod.uid)
                yield from self._lines_of_end(source.stand_in)
            else:
                self._failures.append((pod, error))

    def report_failures(self) -> None:
        for pod, error in self._failures:
            if not self.print_traceback(short_name(self.job, pod)):
                self.report(pod, error)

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
        self._output.write(self.name, line)

    def report(self, pod: Pod, error: ApiError) -> None:
        if pod.uid not in self._reported:
            self._reported.add(pod.uid)
            self._miss(short_name(self.job, pod), error.message)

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

    def print_traceback(self, replica: str | None = None) -> bool:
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

    def report_missing_launcher(self, pods: Sequence[Pod], choice: Choice) -> None:
        """Reports a failed launcher whose pod is gone, since only its log shows the training."""
        job, role = self.job, self.job.launcher_role
        if role is None or self.options.previous or not job.status.holds(Phase.FAILED):
            return
        name = job.pod_name(role.name, 0).removeprefix(f"{job.name}-")
        shown = {short_name(job, pod) for pod in pods} | {end.run.replica for end in choice.ends}
        has_run = job.state.lifetime.ran or (job.judged and job.judged.lacks_pods)
        is_missing = has_run and name not in shown and self._is_asked_for(name, "")
        if is_missing and not self.print_traceback():
            self._miss(name, "its pod was deleted")

    def _miss(self, replica: str, why: str) -> None:
        with self._output.lock:
            self._kept.warn_if_refused()
        self._output.report_missing(self.name, replica, why)

    def why_nothing(self) -> str:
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


def print_logs(readers: Sequence[Logs], output: Output) -> None:
    """Raises NoAnswerError if none of the jobs has anything to show."""
    pods = {logs: logs.pods() for logs in readers}
    choices = {logs: logs.choose(pods[logs]) for logs in readers}
    print_merged(choices, output)
    silent = []
    for logs, choice in choices.items():
        if choice:
            logs.report_missing_launcher(pods[logs], choice)
        elif not logs.print_traceback():
            silent.append(logs.why_nothing())
    if len(silent) == len(readers):
        raise NoAnswerError(enumerate_within_limit(silent) if silent[1:] else silent[0])
    for why in silent:
        warn(why)


def print_merged(choices: Mapping[Logs, Choice], output: Output) -> None:
    with closing(Merger()) as merger:

        def add(logs: Logs, source: Source) -> None:
            merger.add(logs.name, logs.lines_of(source))

        for logs, choice in choices.items():
            merger.add(logs.name, logs.kept_lines(choice))
        sources = [(logs, source) for logs, choice in choices.items() for source in choice.sources]
        pool = ThreadPoolExecutor(_PARALLEL_READS)
        try:
            list(pool.map(lambda pair: add(*pair), sources))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        earliest = merger.earliest()
        for logs in choices:
            if logs.name in earliest and not logs.options.previous:
                merger.add(logs.name, _marks_from(restart_marks(logs.job), earliest[logs.name]))
        for name, line in merger:
            output.write(name, line)
    for logs in choices:
        logs.report_failures()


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
