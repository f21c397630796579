"""List and watch, as a state machine that neither sleeps nor starts a thread.

| State | Outcome                       | Next state | Backs off | Reported |
|-------|-------------------------------|------------|-----------|----------|
| LIST  | complete                      | WATCH      | no        |          |
| LIST  | any error                     | LIST       | yes       | yes      |
| WATCH | ended by the server           | WATCH      | no        |          |
| WATCH | `DisconnectedError` after 1 s | WATCH      | no        | no       |
| WATCH | any other `UnavailableError`  | WATCH      | yes       | yes      |
| WATCH | `ExpiredError`                | LIST       | yes       | no       |
| WATCH | any other error               | LIST       | yes       | yes      |
| any   | `relist` called               | LIST       | no        |          |
"""

import enum
import logging
import math
import random
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, assert_never

from informers._mirror import Mirror
from informers._source import (
    Bookmark,
    Changed,
    Deleted,
    DisconnectedError,
    Event,
    ExpiredError,
    Page,
    Source,
    StopSignal,
    T,
    UnavailableError,
    Unreadable,
    key_of,
)

# Failures further apart than this belong to different outages.
_RESET_AFTER_SECONDS = 120.0
_log = logging.getLogger("informers")

_PAGE_SIZE = 500
# Time for the server's own time-out to arrive, after which the connection is taken for dead.
_DEADLINE_MARGIN_SECONDS = 5.0
# An API server gives up on a list after a minute.
_LIST_DEADLINE_SECONDS = 60.0 + _DEADLINE_MARGIN_SECONDS
# A watch that ends sooner, with no event, has failed. Reopening it at once would be a hot loop.
_SHORTEST_WATCH_SECONDS = 1.0
# An API server sends a bookmark 2 s before a watch's time-out, so a shorter watch gets none.
_SHORTEST_TIMEOUT_SECONDS = 3
# One absurd Retry-After must not freeze the cache for longer than a silent watch could.
_LONGEST_RETRY_AFTER_SECONDS = 300.0


class Backoff:
    """Doubles from `first` up to `cap`, each delay stretched by a random factor below two.

    The jitter keeps the clients of a restarted server from all coming back at once.
    """

    def __init__(self, first: float, cap: float, rng: random.Random) -> None:
        if not 0 < first <= cap:
            raise ValueError(f"backoff needs 0 < first <= cap, got {(first, cap)}")
        self._first = first
        self._cap = cap
        self._rng = rng
        self._step = first
        self._retried_at = -math.inf

    def next_delay(self, now: float) -> float:
        """The seconds to wait after a failure at `now`."""
        if now - self._retried_at > _RESET_AFTER_SECONDS:
            self._step = self._first
        delay = self._step * (1 + self._rng.random())
        self._step = min(2 * self._step, self._cap)
        self._retried_at = now + delay
        return delay


class _State(enum.Enum):
    LIST = enum.auto()
    WATCH = enum.auto()


class _StoppedError(Exception):
    """Abandons a list, so that part of one is never taken for the whole."""


class Reflector(Generic[T]):
    """Feeds a mirror from a source. One thread steps it; any may read its public attributes."""

    def __init__(
        self,
        name: str,
        source: Source[T],
        mirror: Mirror[T],
        *,
        on_error: Callable[[Exception], None],
        stop: StopSignal,
        watch_timeout: tuple[int, int],
        backoff: tuple[float, float],
        now: Callable[[], float] = time.monotonic,
        rng: random.Random | None = None,
    ) -> None:
        if not 1 <= watch_timeout[0] <= watch_timeout[1]:
            raise ValueError(f"watch_timeout needs 1 <= least <= most, got {watch_timeout}")
        self._name = name
        self._source = source
        self._mirror = mirror
        self._on_error = on_error
        self._stop = stop
        self._watch_timeout = watch_timeout
        self._now = now
        self._rng = rng or random.Random()
        self._backoff = Backoff(*backoff, self._rng)
        self._state = _State.LIST
        # Raised to ask for a list. The list that answers puts a new one in its place.
        self._relist = StopSignal()
        self._relisting = False
        # For how long the last watch had been idle, if it was cut.
        self._cut_after: float | None = None

        self.has_listed = False
        # Moves only after the mirror's handlers have returned.
        self.resource_version = ""
        self.last_contact: float | None = None
        self.last_error: Exception | None = None

    def relist(self) -> None:
        """Cut the watch short, and list again. Any thread may call this."""
        self._relist.set()

    def relist_pending(self) -> bool:
        return self._relist.is_set() or self._relisting

    def step(self) -> float:
        """Do one whole list or one whole watch, and return the seconds to wait before the next."""
        if self._relist.is_set():
            self._relisting, self._state = True, _State.LIST
            self._relist = StopSignal()
        try:
            if self._state is _State.LIST:
                self._list()
            else:
                self._watch()
        except Exception as error:
            # An interrupted request may fail in any way, and none of them is news.
            return 0.0 if self._stop.is_set() or self._relist.is_set() else self._recover(error)
        return 0.0

    def _list(self) -> None:
        try:
            self._replace_contents(limit=_PAGE_SIZE)
        except ExpiredError:
            # The snapshot was compacted between two pages, and might be again on every attempt.
            _log.info("List expired; listing without pages", extra={"informer": self._name})
            self._replace_contents(limit=None)
        self.has_listed, self._relisting = True, False
        self._state = _State.WATCH

    def _replace_contents(self, limit: int | None) -> None:
        def fetch(token: str | None) -> Page[T]:
            if self._stop.is_set():
                raise _StoppedError
            page = self._source.list(
                limit=limit,
                continue_token=token,
                deadline_seconds=_LIST_DEADLINE_SECONDS,
                stop=self._stop,
            )
            self.last_contact = self._now()
            return page

        def objects(page: Page[T]) -> Iterator[T]:
            while page.continue_token:
                # One page ahead, as `Page.items` promises to sources that read lazily.
                following = fetch(page.continue_token)
                yield from page.items
                page = following
            yield from page.items

        first = fetch(None)
        snapshot_version, contents = first.resource_version, objects(first)
        del first  # Otherwise this page would stay in memory until the list is complete.
        self._mirror.replace(contents)
        self.resource_version = snapshot_version

    def _watch(self) -> None:
        timeout = self._next_timeout()
        started = self._now()
        ending = StopSignal()
        with (
            self._stop.interrupting(ending.set),
            self._relist.interrupting(ending.set),
            self._source.watch(
                self.resource_version,
                timeout_seconds=timeout,
                deadline_seconds=timeout + _DEADLINE_MARGIN_SECONDS,
                stop=ending,
            ) as events,
        ):
            self._note_watch_accepted()
            self._follow(events, ending, started)

    def _follow(self, events: Iterable[Event[T]], ending: StopSignal, started: float) -> None:
        idle_since = self._now()
        saw_event = False
        try:
            for event in events:
                if ending.is_set():
                    return
                saw_event = True
                self.last_contact = idle_since = self._now()
                self.resource_version = self._apply(event)
        except DisconnectedError as error:
            if self._now() - started < _SHORTEST_WATCH_SECONDS:
                raise
            self._cut_after = self._now() - idle_since
            _log.debug("Watch was cut", extra={"informer": self._name, "cause": str(error)})
        if not saw_event and self._now() - started < _SHORTEST_WATCH_SECONDS:
            raise ConnectionError("the watch ended at once, without an event")

    def _next_timeout(self) -> int:
        # Random, so that watches opened together do not end together for ever.
        timeout = self._rng.randint(*self._watch_timeout)
        cut_after, self._cut_after = self._cut_after, None
        if cut_after is None:
            return timeout
        # This one must reach its closing bookmark before it is cut too. If no quiet watch ever did,
        # our version would grow too old to watch from, and cost a list.
        return min(timeout, max(int(cut_after), _SHORTEST_TIMEOUT_SECONDS))

    def _note_watch_accepted(self) -> None:
        self.last_contact = self._now()
        # A list does not clear the error: if we may list but not watch, it would come and go.
        if self.last_error is not None:
            self.last_error = None
            _log.info("Watching again", extra={"informer": self._name})

    def _apply(self, event: Event[T]) -> str:
        """Return the resource version that the event brings us to."""
        match event:
            case Changed(obj):
                version = obj.metadata.resource_version
                self._mirror.put(obj)
            case Deleted(obj):
                version = obj.metadata.resource_version
                self._mirror.remove(key_of(obj), obj)
            case Unreadable(key, version):
                self._mirror.remove(key)
            case Bookmark(version):
                pass
            case _:
                assert_never(event)
        return version

    def _recover(self, error: Exception) -> float:
        """Choose the next state after a failure, and return the seconds to wait."""
        delay = self._backoff.next_delay(self._now())
        if isinstance(error, UnavailableError):
            delay = max(delay, min(error.retry_after or 0.0, _LONGEST_RETRY_AFTER_SECONDS))
            self._report(_underlying(error), delay)
            return delay
        if not isinstance(error, ExpiredError):
            self._report(error, delay)
        elif self._state is _State.LIST:
            self._report(_underlying(error), delay)
        else:
            _log.info("Watch expired; listing again", extra={"informer": self._name})
        self._state = _State.LIST
        return delay

    def _report(self, error: Exception, delay: float) -> None:
        _log.warning(
            "List failed" if self._state is _State.LIST else "Watch failed",
            extra={"informer": self._name, "error": str(error), "retry_in": round(delay, 1)},
        )
        self.last_error = error
        self._on_error(error)


def _underlying(error: Exception) -> Exception:
    """The source's own error, which says more than the class that it was sorted into."""
    return error.__cause__ if isinstance(error.__cause__, Exception) else error
