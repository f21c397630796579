"""Lines of logs on their way to the terminal: merged by time, and marked with their source."""

import sqlite3
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

import click

from trainwarden.terminal import Exit, replica_prefix, safe, styled, warn

_BATCH = 1000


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
        self._database.execute("CREATE TABLE lines (job, time, replica, text)")

    def add(self, job: str, lines: Iterable[Line]) -> None:
        rows = ((job, *line) for line in lines)
        while batch := list(islice(rows, _BATCH)):
            with self._lock:
                self._database.executemany("INSERT INTO lines VALUES (?, ?, ?, ?)", batch)

    def earliest(self) -> dict[str, float]:
        """The time of each job's first line."""
        return dict(self._database.execute("SELECT job, min(time) FROM lines GROUP BY job"))

    def __iter__(self) -> Iterator[tuple[str, Line]]:
        """Each line with its job. Lines of the same time stay in the order of their adding."""
        rows = self._database.execute("SELECT * FROM lines ORDER BY time, rowid")
        return ((job, Line(*line)) for job, *line in rows)

    def close(self) -> None:
        self._database.close()


class Output:
    """Any thread may write through it. With `names_jobs`, each line says which job it is from."""

    def __init__(self, *, timestamps: bool = False, names_jobs: bool = False) -> None:
        self._timestamps = timestamps
        self.names_jobs = names_jobs
        self.lock = threading.Lock()
        self.last_written = time.monotonic()
        self._is_incomplete = False

    def write(self, job: str, line: Line) -> None:
        """Our own remarks go to stderr, so that stdout has only the replicas' lines."""
        if not line.replica:
            text = styled(f"--- {f'{job}: ' * self.names_jobs}{line.text}", bold=True)
        else:
            words = [replica_prefix(self._source(job, line.replica)), safe(line.text)]
            if self._timestamps:
                at = datetime.fromtimestamp(line.time, UTC)
                words.insert(1, at.strftime("%Y-%m-%dT%H:%M:%S.%fZ"))
            text = " ".join(words)
        with self.lock:
            click.echo(text, err=not line.replica)
            self.mark_written()

    def end(self) -> None:
        # Never released, so that no thread is half-way through a line when the process ends.
        self.lock.acquire()

    def mark_written(self) -> None:
        self.last_written = time.monotonic()

    def report_missing(self, job: str, replica: str, why: str) -> None:
        with self.lock:
            warn(f"no log of {self._source(job, replica)}: {why}")
        self._is_incomplete = True

    def exit_if_incomplete(self) -> None:
        if self._is_incomplete:
            sys.exit(Exit.NO_ANSWER)

    def _source(self, job: str, replica: str) -> str:
        return f"{job}/{replica}" if self.names_jobs else replica
