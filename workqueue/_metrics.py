"""What a queue reports about itself, whatever system collects it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueStats:
    """One queue at one moment."""

    normal_depth: int
    """Normal keys ready to be handed out."""
    low_priority_depth: int
    """Low-priority keys ready to be handed out."""
    unfinished_seconds: float
    """Time spent so far on all the keys in progress, together."""
    longest_running_seconds: float
    """Time spent so far on the oldest key in progress."""


class QueueMetrics(Protocol):
    """Receives one queue's measurements. It is called under the queue's lock: be quick."""

    def attach(self, stats: Callable[[], QueueStats]) -> None:
        """Called once, with a function to call whenever the gauges are read."""

    def added(self) -> None:
        """A key that was not already waiting was added."""

    def delayed(self) -> None:
        """A key was added with a delay or a rate limit."""

    def started(self, waited_seconds: float) -> None:
        """A key was handed to a worker."""

    def finished(self, worked_seconds: float) -> None:
        """A worker was done with a key."""


class NoMetrics:
    """Discards everything."""

    def attach(self, stats: Callable[[], QueueStats]) -> None: ...
    def added(self) -> None: ...
    def delayed(self) -> None: ...
    def started(self, waited_seconds: float) -> None: ...
    def finished(self, worked_seconds: float) -> None: ...
