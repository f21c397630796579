"""Cancellation that reaches a thread blocked in I/O."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class StopSignal:
    """A flag, set once, that can also interrupt blocking calls. Safe to use from any thread."""

    def __init__(self) -> None:
        self._flag = threading.Event()
        # Held while interrupting, so that nothing is interrupted after its block has ended.
        self._lock = threading.Lock()
        self._interrupts: list[Callable[[], None]] = []

    def set(self) -> None:
        """Raise the flag, and interrupt whatever is in progress."""
        with self._lock:
            if not self._flag.is_set():
                self._flag.set()
                for interrupt in self._interrupts:
                    interrupt()

    def is_set(self) -> bool:
        """Whether the flag is raised."""
        return self._flag.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        """Sleep until the flag is raised or `timeout` seconds pass; return whether it is raised."""
        return self._flag.wait(timeout)

    @contextmanager
    def interrupting(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Call `interrupt` if the flag is raised before or during the block. It must not block."""
        with self._lock:
            if self._flag.is_set():
                interrupt()
            self._interrupts.append(interrupt)
        try:
            yield
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)
