"""All the informers of a process: shared by name, started, awaited and stopped together."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from informers._informer import (
    DEFAULT_BACKOFF,
    DEFAULT_STOP_TIMEOUT,
    DEFAULT_WATCH_TIMEOUT,
    Informer,
)
from informers._source import Source, T
from informers._store import Indexes


class InformerFactory:
    """Keeps one informer per name. Informers may come and go at any time, from any thread.

    Every informer gets `on_error` as an error handler, so that none can fail unheard.
    `watch_timeout` and `backoff` are those of `Informer`.
    """

    def __init__(
        self,
        *,
        on_error: Callable[[Informer[Any], Exception], object] | None = None,
        watch_timeout: tuple[int, int] = DEFAULT_WATCH_TIMEOUT,
        backoff: tuple[float, float] = DEFAULT_BACKOFF,
    ) -> None:
        self._on_error = on_error
        self._watch_timeout = watch_timeout
        self._backoff = backoff
        self._lock = threading.Lock()
        self._informers: dict[str, Informer[Any]] = {}
        self._stopped = False

    def informer(
        self,
        name: str,
        source: Source[T],
        *,
        transform: Callable[[T], T] | None = None,
        indexes: Indexes[T] | None = None,
    ) -> Informer[T]:
        """The informer called `name`. A new one waits for the next `start`.

        The first call for a name decides its source, transform and indexes.
        """
        with self._lock:
            if name in self._informers:
                return self._informers[name]
            informer = self._informers[name] = Informer(
                name,
                source,
                transform=transform,
                indexes=indexes,
                watch_timeout=self._watch_timeout,
                backoff=self._backoff,
            )
            if self._on_error is not None:
                informer.add_error_handler(functools.partial(self._on_error, informer))
            if self._stopped:
                informer.stop()
            return informer

    def __iter__(self) -> Iterator[Informer[Any]]:
        """The informers there are now, oldest first."""
        with self._lock:
            return iter(list(self._informers.values()))

    def start(self) -> None:
        """Start the informers that have not been started. Does nothing after `stop`."""
        for informer in self:
            informer.start()

    def wait_for_sync(self, timeout: float | None = None) -> list[str]:
        """Wait up to `timeout` seconds for the informers to sync; name those that have not.

        One that is stopped or removed meanwhile is not waited for.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        for informer in self:
            informer.wait_for_sync(None if deadline is None else deadline - time.monotonic())
        return [informer.name for informer in self if not informer.has_synced()]

    def remove(self, name: str) -> None:
        """Stop and forget the informer called `name`, if any. Its handlers get no deletes."""
        with self._lock:
            informer = self._informers.pop(name, None)
        if informer is not None:
            informer.stop()

    def stop(self, timeout: float = DEFAULT_STOP_TIMEOUT) -> bool:
        """Stop every informer for good; return whether all ended within `timeout` seconds."""
        with self._lock:
            self._stopped = True
        deadline = time.monotonic() + timeout
        # Tell all before waiting for any, so that a slow one does not keep the others running.
        for informer in self:
            informer.stop(timeout=0)
        return all(informer.stop(deadline - time.monotonic()) for informer in self)
