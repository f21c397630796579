"""Carries the ends of logs that a job is to keep from one pass to the next, until they are read."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from controller.api.kept_ends import KeptEnd
from controller.api.logs import LogRequest
from controller.api.timer import Timer
from controller.api.times import after
from controller.lifecycle.logs.ends import WantedEnd
from controller.lifecycle.plan import KeptLog

# How long deletions wait for a log. A read that takes longer still has the pod's grace period.
HOLD_SECONDS = 2


class Ends:
    """One worker uses it. It does no I/O, and reads no clock."""

    def __init__(self) -> None:
        # Those whose logs are being read, each with the time when it was first wanted. They stay
        # even if no plan wants them any more, as when their pods have gone.
        self._unread: dict[WantedEnd, datetime] = {}
        self._wanted: Sequence[WantedEnd] = ()

    def __bool__(self) -> bool:
        return bool(self._unread or self._wanted)

    @property
    def requests(self) -> list[LogRequest]:
        return [each.request for each in self._unread]

    def want(self, wanted: Sequence[WantedEnd], now: datetime) -> None:
        for each in wanted:
            if each not in self._wanted:
                self._unread.setdefault(each, now)
        self._wanted = wanted

    def take(self, logs: Mapping[LogRequest, bytes]) -> list[KeptLog]:
        """The entries to write. `logs` has each read that is over, empty if it was given up."""
        entries: dict[str, str] = {}
        for each in [each for each in self._unread if each.request in logs]:
            if end := _end_of(each, logs[each.request]):
                entries |= end.entries()
                # An older read of the same slot that comes late must not overwrite this one.
                since = self._unread[each]
                older = [o for o, at in self._unread.items() if o.slot is each.slot and at < since]
                for other in older:
                    del self._unread[other]
            del self._unread[each]
        return [KeptLog(key, text) for key, text in entries.items()]

    def holds_up_steps(self, timer: Timer) -> bool:
        waits = (self._unread.get(each) for each in self._wanted if each.is_doomed)
        return any(since and not timer.passed(since, HOLD_SECONDS) for since in waits)


def _end_of(wanted: WantedEnd, data: bytes) -> KeptEnd | None:
    # Imported late: a controller whose jobs all run well need not spend the time or the memory.
    from controller.logs.errors.excerpt import tail_of

    offset = wanted.clock_offset.total_seconds()
    lines = tuple((after(at, offset), text) for at, text in tail_of(data))
    return KeptEnd(wanted.slot, wanted.run, lines) if lines else None
