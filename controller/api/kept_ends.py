"""The ends of two runs' logs, which a job's ConfigMap of errors keeps once the logs are gone.

Each takes two keys: `<slot>.log` has its lines, each after its time on the API server's clock,
and `<slot>.json` says whose they are.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import msgspec

from controller.api.stored import Stored
from controller.api.times import AwareTime, parse_time


class Slot(StrEnum):
    """Each holds its latest run. Where the lead replica is the culprit, it takes that slot."""

    CULPRIT = "end-of-culprit"
    LEAD = "end-of-lead"


class Run(Stored, frozen=True):
    """One run of one container."""

    # As in "worker-1" or "launcher".
    replica: str
    pod: str
    uid: str
    container: str
    # On the node's clock, as the pod's status has it. It tells the container's runs apart.
    started_at: AwareTime | None = None
    # None if it did not end by itself, but was stopped.
    exit_code: int | None = None

    @property
    def identity(self) -> tuple[str, str, datetime | None]:
        return self.uid, self.container, self.started_at


class KeptEnd(NamedTuple):
    slot: Slot
    run: Run
    # Masked and printable, and never empty.
    lines: tuple[tuple[datetime, str], ...]

    @property
    def ended_at(self) -> datetime:
        return self.lines[-1][0]

    def entries(self) -> dict[str, str]:
        text = "".join(f"{at.isoformat()} {line}\n" for at, line in self.lines)
        run = msgspec.json.encode(self.run).decode()
        return {f"{self.slot}.log": text, f"{self.slot}.json": run}


def kept_ends_in(data: Mapping[str, str]) -> Iterator[KeptEnd]:
    """Anyone who may edit the ConfigMap can damage an entry, which is then left out."""
    found = set[object]()
    for slot in Slot:
        try:
            run = msgspec.json.decode(data.get(f"{slot}.json", ""), type=Run)
        except (msgspec.DecodeError, RecursionError):
            continue
        rows = (row.partition(" ") for row in data.get(f"{slot}.log", "").split("\n"))
        lines = tuple((at, text) for stamp, _, text in rows if (at := parse_time(stamp)))
        # A run may have been kept as the lead's before or after it was known to be the culprit.
        if lines and run.identity not in found:
            found.add(run.identity)
            yield KeptEnd(slot, run, lines)
