"""`trainwarden logs`. With -f, it has one thread for each container that runs."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import click

from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.status import Phase
from controller.kube.client import Query
from controller.kube.errors import ApiError, KubeError
from controller.views.pods import chosen, selector_of
from controller.views.summary import UNSEEN, summarize
from trainwarden.jobs.live import Live, follow
from trainwarden.jobs.ranks import replica_names
from trainwarden.jobs.waiting import gist_of
from trainwarden.logs.printing import Line, Logs, Options, restart_marks
from trainwarden.options import job_argument, replica_option, with_cluster
from trainwarden.parameters import DURATION
from trainwarden.session import Session

# Each is a thread here, and a connection to the API server and from there to a kubelet.
MAX_FOLLOWED = 256
# After the job's end, this much silence shows that a pod which still runs has no more to say.
_QUIET_SECONDS = 2.0
_LINGER_SECONDS = 30.0
_UNSEEN_SECONDS = 5.0

# A pod's UID, and its container's restart count.
_Run = tuple[str, int]


@click.command()
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Through restarts, until the job ends.")
@click.option("-c", "--container", help="Without it: the main one.")
@replica_option
@click.option("--tail", type=click.IntRange(min=-1), default=-1, help="The last lines of each.")
@click.option("--since", type=DURATION, help="Only lines newer than this, as in 10m.")
@click.option("--timestamps", is_flag=True, help="Print each line's time.")
@click.option("-p", "--previous", is_flag=True, help="The run before the latest restart.")
@with_cluster
def logs(session: Session, name: str, follow: bool, replica: Sequence[str], **flags: Any) -> None:
    """Print the logs of a job's replicas, merged by time. A pod's name gives only its replica."""
    if follow and flags["previous"]:
        raise click.UsageError("--previous cannot be followed")
    job, of_pod = session.locate(name)
    reader = Logs(session, job, Options(replicas=replica_names(job, (of_pod, *replica)), **flags))
    if follow:
        Follower(session, reader).run()
    else:
        reader.print()
    reader.exit_if_incomplete()


class Follower:
    def __init__(self, session: Session, logs: Logs) -> None:
        self._session = session
        self._logs = logs
        self._began = time.monotonic()
        self._over = threading.Event()
        self._readers: dict[_Run, threading.Thread] = {}
        # Replaced, not modified: the readers' threads look at it.
        self._running: frozenset[_Run] = frozenset()
        self._marked: set[float] = set()
        self._state = ("", "")

    def run(self) -> Job | None:
        """Returns the job's last version, or None after Ctrl-C or a closed pipe."""
        logs, last = self._logs, None
        with Live(self._session, logs.job.namespace) as live, suppress(KeyboardInterrupt):
            [followed], pods = follow(live, [logs.job]), live.watch_pods(selector_of(logs.job))
            live.sync()
            self._marked = {mark.time for mark in restart_marks(logs.job)}
            present = self._with_output(pods.store.list())
            positions, ended_at = logs.print_merged(logs.choose(list(present.values()))), None
            self._start_readers(present, positions, logs.options.query)
            while not self._over.is_set():
                if followed.gone or followed.job.status.finished:
                    ended_at = ended_at or time.monotonic()
                self._remark_on(followed.job)
                # What starts later is shown whole.
                self._start_readers(self._with_output(pods.store.list()), positions, {})
                if ended_at and self._is_drained(ended_at):
                    last = followed.job
                    break
                live.wait_for_change(0.2)
        self._over.set()
        # Never released, so that no reader is half-way through a line when the process ends.
        logs.output.acquire()
        return last

    def _remark_on(self, job: Job) -> None:
        """Marks each restart, and says why a job has no output to give."""
        for mark in restart_marks(job):
            if mark.time not in self._marked:
                self._marked.add(mark.time)
                self._logs.write(mark)
        summary = summarize(job)
        if summary.state == UNSEEN and time.monotonic() < self._began + _UNSEEN_SECONDS:
            return
        before, self._state = self._state, gist_of(summary)
        if before != self._state and summary.state in (Phase.BLOCKED, Phase.SUSPENDED, UNSEEN):
            words = ", ".join(filter(None, (summary.state, summary.cause)))
            self._logs.write(Line(0, "", words))

    def _is_drained(self, ended_at: float) -> bool:
        now = time.monotonic()
        quiet = now - max(self._logs.last_output, ended_at) > _QUIET_SECONDS
        waiting = any(reader.is_alive() for reader in self._readers.values())
        return not waiting or bool(self._running and (quiet or now > ended_at + _LINGER_SECONDS))

    def _with_output(self, labelled: list[Pod]) -> dict[_Run, Pod]:
        pods = chosen(self._logs.job, labelled, self._logs.options.replicas)
        if len(pods) > MAX_FOLLOWED:
            raise click.UsageError(f"-f follows up to {MAX_FOLLOWED} pods; choose with --replica")
        statuses = ((pod, self._logs.status(pod)) for pod in pods)
        return {(p.uid, s.restart_count): p for p, s in statuses if s.state.running or s.last_exit}

    def _start_readers(
        self, runs: Mapping[_Run, Pod], positions: Mapping[str, str], start: Query
    ) -> None:
        self._running = frozenset(r for r, p in runs.items() if self._logs.status(p).state.running)
        for run, pod in runs.items():
            if run not in self._readers:
                arguments = (pod, run, positions.get(pod.uid, ""), start)
                self._readers[run] = threading.Thread(
                    target=self._read, args=arguments, daemon=True
                )
                self._readers[run].start()

    def _read(self, pod: Pod, run: _Run, position: str, start: Query) -> None:
        """Proxies cut long streams, so it resumes where it was."""
        while True:
            query = {"follow": True, **({"sinceTime": position} if position else start)}
            try:
                for stamp, line in self._logs.read(pod, query, position):
                    position = max(position, stamp)
                    self._logs.write(line)
            except BrokenPipeError:
                self._over.set()
            except KubeError as error:
                if isinstance(error, ApiError):
                    if not error.is_not_found:
                        self._logs.report(pod, error)
                    return
            # The pod's status lags behind the end of its stream.
            if run not in self._running or self._over.wait(1) or run not in self._running:
                return
