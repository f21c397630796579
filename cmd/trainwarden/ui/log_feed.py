"""Follows a job's logs for one open page, as `trainwarden logs -f` does for a terminal."""

import threading
from collections import deque
from contextlib import suppress
from datetime import datetime

import click

from controller.api.job import Job
from controller.kube.errors import KubeError
from trainwarden.logs.following import Follower
from trainwarden.logs.output import Line, Output
from trainwarden.logs.printing import Logs, Options
from trainwarden.session import Session
from trainwarden.terminal import safe

# In a page's address. No replica can have this name.
ALL_REPLICAS = "*"
_TAIL = 500
# If a job writes faster than the page reads, the oldest lines are dropped.
_MOST_WAITING, _MOST_CHARACTERS = 2000, 4000


class LogFeed(Output):
    def __init__(self, session: Session, job: Job, replica: str) -> None:
        super().__init__()
        self._names_replicas = replica == ALL_REPLICAS
        # Each has a time, a replica and a text. Our own remarks have no time.
        self._lines = deque[tuple[str, str, str]](maxlen=_MOST_WAITING)
        self.is_over = False
        # Closing a connection of its own is what ends its streams.
        self._session = session.with_new_client(job.namespace)
        replicas = frozenset(() if self._names_replicas else (replica,))
        self._logs = Logs(self._session, job, Options(replicas=replicas, tail=_TAIL), self)
        self._follower = Follower(self._session, [self._logs], self)
        threading.Thread(target=self._follow, name="log-feed", daemon=True).start()

    def take(self) -> list[tuple[str, str, str]]:
        return [self._lines.popleft() for _ in range(len(self._lines))]

    def close(self) -> None:
        self._follower.stop()

    def end(self) -> None:
        """The process goes on, so no thread may be left waiting for the lock."""

    def write(self, job: str, line: Line) -> None:
        text, time = safe(line.text[:_MOST_CHARACTERS]), ""
        if line.replica:
            time = "?"
            with suppress(ValueError, OverflowError, OSError):  # A kept log can be edited.
                time = datetime.fromtimestamp(line.time).astimezone().strftime("%H:%M:%S")
        self._lines.append((time, safe(line.replica) * self._names_replicas, text))
        self.mark_written()

    def report_missing(self, job: str, replica: str, why: str) -> None:
        self._remark(f"No log of {replica}: {why}")

    def _remark(self, text: str) -> None:
        self.write("", Line(0, "", text))

    def _follow(self) -> None:
        try:
            self._follower.run()
        except (KubeError, click.ClickException) as error:
            self._remark(f"The log cannot be followed: {error}")
        finally:
            self.is_over = True
            self._session.close()
