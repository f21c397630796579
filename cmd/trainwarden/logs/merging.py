"""Sorts the lines of many logs by time. They wait on disk, since they may not fit in memory."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

_BATCH = 1000


class Line(NamedTuple):
    # On the API server's clock, in seconds since 1970.
    time: float
    # Empty for a remark of ours.
    replica: str
    text: str


class Merger:
    """Any thread may add. Lines of the same time keep the order in which they were added."""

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
        return map(Line._make, self._database.execute("SELECT * FROM lines ORDER BY time, rowid"))

    def close(self) -> None:
        self._database.close()
