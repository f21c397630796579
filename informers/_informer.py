"""One list and watch, on a thread of its own, shared by any number of readers and handlers."""

import logging
import threading
from collections.abc import Callable
from typing import Generic

from informers._mirror import Handler, Mirror
from informers._reflector import Reflector
from informers._source import Source, StopSignal, T
from informers._store import Indexes, Store

_log = logging.getLogger("informers")

# Both as in client-go.
DEFAULT_WATCH_TIMEOUT = (300, 600)
DEFAULT_BACKOFF = (0.8, 30.0)
# Stopping takes milliseconds, unless a handler or the source ignores its contract.
DEFAULT_STOP_TIMEOUT = 5.0


class Informer(Generic[T]):
    """Keeps `store` equal to `source`, and tells handlers of each change.

    `transform` slims an object before anything else sees it, and must keep its namespace, name,
    UID and resource version. Each of the `indexes` maps an object to the values to find it under.

    Each watch lasts a random number of seconds within `watch_timeout`, and is given up 5 s after
    that; one that follows a cut watch can be shorter. After a failure the informer waits
    `backoff[0]` seconds, doubling up to `backoff[1]`, times a random factor between one and two.
    """

    def __init__(
        self,
        name: str,
        source: Source[T],
        *,
        transform: Callable[[T], T] | None = None,
        indexes: Indexes[T] | None = None,
        watch_timeout: tuple[int, int] = DEFAULT_WATCH_TIMEOUT,
        backoff: tuple[float, float] = DEFAULT_BACKOFF,
    ) -> None:
        self._name = name
        self._stop = StopSignal()
        self._mirror = Mirror(name, transform, indexes or {})
        self._reflector = Reflector(
            name,
            source,
            self._mirror,
            on_error=self._call_error_handlers,
            stop=self._stop,
            watch_timeout=watch_timeout,
            backoff=backoff,
        )
        self._error_handlers: list[Callable[[Exception], object]] = []
        self._synced_or_ended = threading.Event()
        self._lifecycle_lock = threading.Lock()
        self._thread: threading.Thread | None = None

    @property
    def name(self) -> str:
        """What it is called in logs and in its factory."""
        return self._name

    @property
    def store(self) -> Store[T]:
        """The cached objects. Empty until the first list is complete."""
        return self._mirror.store

    @property
    def last_error(self) -> Exception | None:
        """The latest failure to list or watch; None again once a watch has been accepted."""
        return self._reflector.last_error

    @property
    def last_contact(self) -> float | None:
        """`time.monotonic()` at the last page, event or accepted watch; None before the first.

        On a quiet collection it can rightly be as old as the longest `watch_timeout`.
        """
        return self._reflector.last_contact

    @property
    def last_resource_version(self) -> str:
        """The version that the store and the handlers have caught up with; empty until synced."""
        return self._reflector.resource_version

    def add_handler(self, handler: Handler[T]) -> None:
        """Tell `handler` of every object in the store, and of every change from now on.

        The replay runs inside this call, so hold no lock that any handler takes.
        """
        self._mirror.add_handler(handler)

    def add_error_handler(self, handler: Callable[[Exception], object]) -> None:
        """Call `handler`, on the informer's thread, with each failure to list or watch.

        It is for reporting: the informer retries whatever the handler does.
        """
        self._error_handlers.append(handler)

    def start(self) -> None:
        """Begin to list and watch. Does nothing a second time, or after `stop`."""
        with self._lifecycle_lock:
            if self._thread is None and not self._stop.is_set():
                thread = threading.Thread(
                    target=self._run, name=f"informer-{self._name}", daemon=True
                )
                thread.start()
                self._thread = thread

    def stop(self, timeout: float = DEFAULT_STOP_TIMEOUT) -> bool:
        """Stop for good, and return whether the thread ended within `timeout` seconds.

        The store stays readable. A handler may call this too, and is not made to wait for itself.
        """
        with self._lifecycle_lock:
            self._stop.set()
        self._synced_or_ended.set()
        if self._thread is None:
            return True
        if self._thread is not threading.current_thread():
            self._thread.join(timeout)
        return not self._thread.is_alive()

    def has_synced(self) -> bool:
        """Whether the first list is stored, and the handlers have returned from all of it."""
        return self._reflector.has_listed

    def wait_for_sync(self, timeout: float | None = None) -> bool:
        """Wait until synced, stopped or `timeout` seconds have passed; return `has_synced()`."""
        self._synced_or_ended.wait(timeout)
        return self.has_synced()

    def relist(self) -> None:
        """List again, as a new leader must: no watch can tell that it is not behind."""
        self._reflector.relist()

    def relist_pending(self) -> bool:
        """False once the handlers have seen a list that began after the last `relist`."""
        return self._reflector.relist_pending()

    def alive(self) -> bool:
        """Whether it has neither been stopped nor lost its thread. True before `start`."""
        return not self._stop.is_set() and (self._thread is None or self._thread.is_alive())

    def _run(self) -> None:
        try:
            delay = 0.0
            while not self._stop.wait(delay):
                delay = self._reflector.step()
                if self.has_synced():
                    self._synced_or_ended.set()
        finally:
            self._synced_or_ended.set()

    def _call_error_handlers(self, error: Exception) -> None:
        for handler in tuple(self._error_handlers):
            try:
                handler(error)
            except Exception:
                _log.exception("Error handler failed", extra={"informer": self._name})
