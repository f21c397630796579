"""Threads that take keys from a queue, and the retry policy between them and a handler."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic

from workqueue._delaying import RateLimitingQueue
from workqueue._queue import K, ShutDownError

_log = logging.getLogger("workqueue")


class PermanentError(Exception):
    """Raised by a handler when trying again cannot help. A new add still gets a new pass."""


class Workers(Generic[K]):
    """Runs `handle` over the keys of a queue, on `count` threads.

    What `handle` does decides when it sees the key again, other adds aside:

    - returns None: never;
    - returns a number: after that many seconds;
    - raises `PermanentError`: never;
    - raises any other exception: when the queue's limiter allows.

    All but the last zero the key's retries. Exceptions of both kinds go to `on_error`, on the
    worker's thread while it still holds the key; without `on_error` they are logged.
    """

    def __init__(
        self,
        queue: RateLimitingQueue[K],
        handle: Callable[[K], float | None],
        *,
        count: int,
        name: str,
        on_error: Callable[[K, Exception], None] | None = None,
    ) -> None:
        if count < 1:
            raise ValueError(f"need at least one worker, got {count}")
        self._queue = queue
        self._handle = handle
        self._count = count
        self._name = name
        self._on_error = self._log_error if on_error is None else on_error
        self._lifecycle_lock = threading.Lock()
        # Only threads that have been started, so one that is not alive has ended.
        self._threads: list[threading.Thread] = []
        self._stopping = False

    def start(self) -> None:
        """Start the threads. Does nothing a second time, or after `stop`."""
        with self._lifecycle_lock:
            if self._threads or self._stopping:
                return
            for number in range(self._count):
                # A daemon, so that a wedged handler cannot keep the process from exiting.
                thread = threading.Thread(
                    target=self._run, name=f"{self._name}-worker-{number}", daemon=True
                )
                thread.start()
                self._threads.append(thread)

    def stop(self, timeout: float | None = None) -> bool:
        """Shut the queue down, finish the keys in progress and abandon the rest.

        Return whether every thread ended within `timeout` seconds.
        """
        with self._lifecycle_lock:
            self._stopping = True
        self._queue.shut_down()
        deadline = None if timeout is None else time.monotonic() + timeout
        for thread in self._threads:
            thread.join(None if deadline is None else deadline - time.monotonic())
        return not any(thread.is_alive() for thread in self._threads)

    def alive(self) -> bool:
        """Whether no worker, nor the queue's timer, has ended. True before `start`."""
        return self._queue.alive() and all(thread.is_alive() for thread in self._threads)

    def longest_running(self) -> float:
        """Seconds spent so far on the oldest key in progress; 0 when idle."""
        return self._queue.stats().longest_running_seconds

    def _run(self) -> None:
        while True:
            try:
                key = self._queue.get()
            except ShutDownError:
                return
            try:
                if self._stopping:
                    return
                self._process(key)
            finally:
                self._queue.done(key)

    def _process(self, key: K) -> None:
        try:
            again_in = self._handle(key)
            if again_in is not None:
                self._queue.add_after(key, again_in)
        except PermanentError as error:
            self._queue.forget(key)
            self._report(key, error)
        except Exception as error:
            self._queue.add_rate_limited(key)
            self._report(key, error)
        else:
            self._queue.forget(key)

    def _report(self, key: K, error: Exception) -> None:
        try:
            self._on_error(key, error)
        except Exception:
            _log.exception("Error handler failed", extra={"workers": self._name, "key": key})

    def _log_error(self, key: K, error: Exception) -> None:
        _log.error(
            "Handler failed",
            exc_info=error,
            extra={"workers": self._name, "key": key, "retries": self._queue.retries(key)},
        )
