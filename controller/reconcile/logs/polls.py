"""Polls the logs of running jobs, and wakes a job when they show something new."""

import random
import time
from datetime import UTC, datetime
from functools import partial

from controller.api.logs import ProgressWatch, RankWatch
from controller.kube.client import Query
from controller.lifecycle.logs.stalls import is_news
from controller.logs.ranks.detector import RankDetector
from controller.logs.reader import Detector, Fetch, LogReader
from controller.logs.silence import SilenceDetector
from controller.reconcile.keys import JobKey, Wake
from controller.reconcile.logs.pool import LogPool, Task, Urgency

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


class LogPolls:
    """Only the worker that holds a job changes its entry in `runs`, so that needs no lock."""

    def __init__(self, pool: LogPool, wake: Wake) -> None:
        self._pool = pool
        self._wake = wake
        self.runs: dict[JobKey, _Run] = {}

    def follow(self, key: JobKey, output: ProgressWatch | None, ranks: RankWatch | None) -> None:
        run, run_id = self.runs.get(key), _id_of(output, ranks)
        if run and run.id == run_id:
            # The old watches would keep alive pods that the cache has dropped.
            if run.silence and output:
                run.silence.watch = output
            if run.ranks and ranks:
                run.ranks.watch = ranks
        elif output or ranks:
            run = self.runs[key] = _Run(output, ranks, partial(self._fetch, key, run_id))
            task = Task(Urgency.POLL, key.namespace, key, partial(self._poll, key))
            # Jobs that start together, as after our own restart, must not poll together.
            self._pool.schedule(task, run.reader.period * random.uniform(0.1, 1))
        else:
            self.runs.pop(key, None)

    def _fetch(self, key: JobKey, run_id: _RunId, pod: str, query: Query) -> bytes | None:
        if (run := self.runs.get(key)) is None or run.id != run_id:
            return None  # The rest of this poll would spend the budget on a run that is over.
        data = self._pool.fetch(Urgency.POLL, key.namespace, pod, query)
        return data if isinstance(data, bytes) else None

    def _poll(self, key: JobKey) -> float | None:
        if (run := self.runs.get(key)) is None:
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
