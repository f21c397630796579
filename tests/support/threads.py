"""A check that a test leaves no thread behind."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def no_leaked_threads() -> Iterator[None]:
    """Fail if a thread that started inside the block is still running after it."""
    before = set(threading.enumerate())
    yield
    leaked = [thread.name for thread in threading.enumerate() if thread not in before]
    assert not leaked, f"threads left running: {leaked}"
