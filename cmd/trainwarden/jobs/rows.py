"""The rows of `trainwarden jobs`, and their table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import click

from controller.api.durations import format_duration
from controller.api.text import shorten
from controller.api.times import LONG_AGO
from controller.views.summary import JobSummary
from trainwarden.terminal import age, line_of, natural, room_for_last, safe, widths_of

# On a narrow screen these go, in this order, until the cause has its room.
_EXPENDABLE = ("AGE", "KIND", "RESTARTS", "READY")
_CAUSE_ROOM, _MIN_CAUSE_WIDTH = 44, 12
_WIDE_ONLY = ("QUEUE", "NODES", "LABELS")
_LONGEST_STATE = len("Restarting")


class Row(JobSummary, frozen=True):
    # These two are None if the user may not list pods.
    ready: int | None = None
    gpus: int | None = None
    replicas: int = 0
    queue: str = ""
    nodes: tuple[str, ...] = ()

    @property
    def duration(self) -> float | None:
        until = self.ended or datetime.now(UTC)
        return max((until - self.started).total_seconds(), 0) if self.started else None


# As with kubectl, the smallest comes first.
SORT_KEYS: Mapping[str, Callable[[Row], Any]] = {
    "name": lambda row: 0,
    "created": lambda row: row.created or LONG_AGO,
    "state": lambda row: (row.state, row.failure, row.reason),
    "duration": lambda row: row.duration or 0,
    "gpus": lambda row: row.gpus or 0,
    "restarts": lambda row: row.restarts,
}


def sort_key(by: str) -> Callable[[Row], Any]:
    return lambda row: (SORT_KEYS[by](row), row.namespace, natural(row.name), row.kind)


class Table:
    def __init__(self, rows: Iterable[Row], *, everywhere: bool, wide: bool, watch: bool) -> None:
        self._wide = wide
        cells = [self._cells(row) for row in (*rows, Row("", "", "", "-" * _LONGEST_STATE * watch))]
        hidden = (*(() if wide else _WIDE_ONLY), *(() if everywhere else ("NAMESPACE",)))
        names = [name for name in cells[0] if name not in hidden]
        widths = widths_of([names, *([each[name] for name in names] for each in cells)])
        self._widths = dict(zip(names, widths, strict=True))
        for name in () if wide else _EXPENDABLE:
            if self._room is not None and self._room < min(_CAUSE_ROOM, widths[-1]):
                del self._widths[name]

    @property
    def _room(self) -> int | None:
        return room_for_last(list(self._widths.values()))

    def print_header(self) -> None:
        self._print(list(self._widths))

    def print(self, row: Row) -> None:
        cells = self._cells(row)
        self._print([cells[name] for name in self._widths])

    def _print(self, cells: Sequence[str]) -> None:
        *fixed, cause = cells
        if self._room is not None and not self._wide:
            cause = shorten(safe(cause), max(self._room, _MIN_CAUSE_WIDTH))
        click.echo(line_of([*fixed, cause], list(self._widths.values())))

    def _cells(self, row: Row) -> dict[str, str]:
        nodes = f"{len(row.nodes)}-nodes" if len(row.nodes) > 3 else ",".join(row.nodes)
        return {
            "NAMESPACE": row.namespace,
            "NAME": row.name,
            "KIND": row.kind,
            "STATE": row.state,
            "READY": f"{'?' if row.ready is None else row.ready}/{row.replicas}",
            "RESTARTS": str(row.restarts),
            "GPUS": "?" if row.gpus is None else str(row.gpus),
            "DURATION": "-" if row.duration is None else format_duration(row.duration),
            "AGE": age(row.created, datetime.now(UTC)),
            "QUEUE": row.queue or "<none>",
            "NODES": nodes or "<none>",
            "LABELS": ",".join(map("=".join, row.labels.items())) or "<none>",
            "CAUSE": row.cause if self._wide else row.headline,
        }
