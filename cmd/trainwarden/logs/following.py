"""Follows the logs of jobs until they end, with one thread for each container that runs."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import click

from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.status import Phase
from controller.kube.client import Query
from controller.kube.errors import ApiError, KubeError
from controller.views.pods import chosen
from controller.views.summary import UNSEEN, summarize
from trainwarden.jobs.judging import Judge
from trainwarden.jobs.live import Live, follow
from trainwarden.jobs.waiting import Gist, gist_of
from trainwarden.logs.output import Line, Output
from trainwarden.logs.printing import Logs, print_merged, restart_marks
from trainwarden.session import Session, with_pods

# Each is a thread here, and a connection to the API server and from there to a kubelet.
MAX_FOLLOWED = 256
# After the jobs' end, this much silence shows that a pod which still runs has no more to say.
_QUIET_SECONDS = 2.0
_LINGER_SECONDS = 30.0
_UNSEEN_SECONDS = 5.0
# A container that starts meanwhile is followed only afterwards.
_JUDGING_SECONDS = 1.0
# These explain why a job has no output. Among several jobs, one's ending is worth a remark too.
_WAITING = (Phase.BLOCKED, Phase.SUSPENDED, UNSEEN)

# A pod's UID, and its container's restart count.
_Run = tuple[str, int]
_Runs = Mapping[_Run, tuple[Logs, Pod]]


class Follower:
    """The jobs must be in one namespace."""

    def __init__(self, session: Session, readers: Sequence[Logs], output: Output) -> None:
        self._session = session
        self._readers = readers
        self._output = output
        self._began = time.monotonic()
        self._over = threading.Event()
        self._threads: dict[_Run, threading.Thread] = {}
        # The runs that had ended before we began, and so need no thread.
        self._complete: set[_Run] = set()
        # Replaced, not modified: the threads look at it.
        self._running: frozenset[_Run] = frozenset()
        self._marked = {(logs, mark.time) for logs in readers for mark in restart_marks(logs.job)}
        self._states: dict[Logs, Gist] = {}

    def run(self) -> list[Job] | None:
        """Returns the jobs' last versions, or None after Ctrl-C or a closed pipe."""
        jobs, last, ended_at = [logs.job for logs in self._readers], None, None
        judge = Judge(self._session)
        with Live(self._session, jobs[0].namespace) as live, suppress(KeyboardInterrupt):
            followed, pods = follow(live, jobs), live.watch_pods_of(jobs)
            live.sync()
            self._catch_up(self._with_output(pods.list()))
            while not self._over.is_set():
                if all(each.gone or each.job.status.finished for each in followed):
                    ended_at = ended_at or time.monotonic()
                self._start_threads(self._with_output(pods.list()), from_start=True)
                pairs = pods.of([each.job for each in followed])
                judge.read(pairs, _JUDGING_SECONDS)
                for logs, pair in zip(self._readers, pairs, strict=True):
                    self._remark_on(logs, judge.known(*pair))
                if ended_at and self._is_drained(ended_at):
                    last = [each.job for each in followed]
                    break
                live.wait_for_change(0.2)
        self._over.set()
        self._output.end()
        return last

    def stop(self) -> None:
        """Makes `run` return. Any thread may call it."""
        self._over.set()

    def _catch_up(self, runs: _Runs) -> None:
        """Prints what has been written so far, merged by time, and follows from there."""
        pods: dict[Logs, list[Pod]] = {logs: [] for logs in self._readers}
        for logs, pod in runs.values():
            pods[logs].append(pod)
        print_merged({logs: logs.choose(own) for logs, own in pods.items()}, self._output)
        self._complete = {run for run, (_, pod) in runs.items() if pod.ended}
        self._start_threads(runs, from_start=False)

    def _remark_on(self, logs: Logs, job: Job) -> None:
        """Marks each restart, and says why a job has no output to give."""
        for mark in restart_marks(job):
            if (logs, mark.time) not in self._marked:
                self._marked.add((logs, mark.time))
                logs.write(mark)
        summary = summarize(job)
        if summary.state == UNSEEN and time.monotonic() < self._began + _UNSEEN_SECONDS:
            return
        before, self._states[logs] = self._states.get(logs), gist_of(summary)
        has_ended = self._output.names_jobs and job.status.finished
        if before != self._states[logs] and (summary.state in _WAITING or has_ended):
            logs.write(Line(0, "", ", ".join(filter(None, (summary.state, summary.cause)))))

    def _is_drained(self, ended_at: float) -> bool:
        now = time.monotonic()
        quiet = now - max(self._output.last_written, ended_at) > _QUIET_SECONDS
        waiting = any(thread.is_alive() for thread in self._threads.values())
        return not waiting or bool(self._running and (quiet or now > ended_at + _LINGER_SECONDS))

    def _with_output(self, labelled: Iterable[Pod]) -> _Runs:
        by_job = with_pods((logs.job for logs in self._readers), labelled)
        pods = [
            (logs, pod)
            for logs, (job, own) in zip(self._readers, by_job, strict=True)
            for pod in chosen(job, own, logs.options.replicas)
        ]
        if sum(not pod.ended for _, pod in pods) > MAX_FOLLOWED:
            flags = "--replica or -l" if self._output.names_jobs else "--replica"
            raise click.UsageError(f"-f follows up to {MAX_FOLLOWED} pods; choose with {flags}")
        return {
            (pod.uid, status.restart_count): (logs, pod)
            for logs, pod in pods
            if (status := logs.status(pod)).state.running or status.last_exit
        }

    def _start_threads(self, runs: _Runs, *, from_start: bool) -> None:
        """With `from_start`, a new run is shown whole, whatever --tail and --since say."""
        self._running = frozenset(
            run for run, (logs, pod) in runs.items() if logs.status(pod).state.running
        )
        for run, (logs, pod) in runs.items():
            if run not in self._threads and run not in self._complete:
                arguments = (logs, pod, run, {} if from_start else logs.options.query)
                self._threads[run] = threading.Thread(
                    target=self._read, args=arguments, daemon=True
                )
                self._threads[run].start()

    def _read(self, logs: Logs, pod: Pod, run: _Run, start: Query) -> None:
        """Proxies cut long streams, so it resumes where it was."""
        position = logs.positions.get(pod.uid, "")
        while True:
            query = {"follow": True, **({"sinceTime": position} if position else start)}
            try:
                for stamp, line in logs.read(pod, query, position):
                    position = max(position, stamp)
                    logs.write(line)
            except BrokenPipeError:
                self._over.set()
            except KubeError as error:
                if isinstance(error, ApiError):
                    if not error.is_not_found:
                        logs.report(pod, error)
                    return
            # The pod's status lags behind the end of its stream.
            if run not in self._running or self._over.wait(1) or run not in self._running:
                return
