"""What an informer needs from its source: objects with an identity, lists, watches, and a stop."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeAlias, TypeVar


class Metadata(Protocol):
    """The identity and version of an object."""

    @property
    def namespace(self) -> str | None:
        """Empty or None for an object that belongs to no namespace."""

    @property
    def name(self) -> str:
        """Unique within the namespace at any one time."""

    @property
    def uid(self) -> str:
        """Tells apart the objects that have had one name."""

    @property
    def resource_version(self) -> str:
        """Opaque; changes whenever the object does."""


class Object(Protocol):
    """Anything that an informer can cache."""

    @property
    def metadata(self) -> Metadata:
        """Its identity and version."""


T = TypeVar("T", bound=Object)
T_co = TypeVar("T_co", bound=Object, covariant=True)


def key_of(obj: Object) -> str:
    """The key of an object in a store: `namespace/name`, or `name` if it has no namespace."""
    metadata = obj.metadata
    return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name


def same_object(one: Object, other: Object) -> bool:
    """Whether both are states of one object."""
    return one.metadata.uid == other.metadata.uid


def same_state(one: Object, other: Object) -> bool:
    """Whether both are the same state of one object."""
    return same_object(one, other) and (
        one.metadata.resource_version == other.metadata.resource_version
    )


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


@dataclass(frozen=True)
class Page(Generic[T_co]):
    """One part of a list. All the parts come from one snapshot."""

    items: Iterable[T_co]
    """Iterated once, after the next page has been asked for. So they may still be on their way,
    and iterating may fail in the ways that `Source.list` does."""
    resource_version: str
    """The version of the snapshot, from which a watch can go on."""
    continue_token: str | None = None
    """Asks for the next page; None on the last."""


@dataclass(frozen=True)
class Changed(Generic[T_co]):
    """An object was added or modified. The store knows which, so the source need not say."""

    object: T_co


@dataclass(frozen=True)
class Deleted(Generic[T_co]):
    """An object was deleted or left the selector. This was its final state."""

    object: T_co


@dataclass(frozen=True)
class Unreadable:
    """Something happened to the object under `key`, but its state could not be decoded."""

    key: str
    resource_version: str


@dataclass(frozen=True)
class Bookmark:
    """Nothing that the watch selects has changed up to this version."""

    resource_version: str


Event: TypeAlias = Changed[T] | Deleted[T] | Unreadable | Bookmark


class ExpiredError(Exception):
    """The resource version or continue token is too old, or too new, for the server.

    The informer lists again. That is routine, so error handlers hear of it only if the list cannot
    be completed either.
    """


class UnavailableError(Exception):
    """The server is unreachable, overloaded or past the deadline, but no event was missed.

    The informer backs off, for at least `retry_after` seconds, and goes on where it was. Raise it
    `from` the underlying error, which is then what error handlers get.
    """

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class DisconnectedError(UnavailableError):
    """The connection of a watch that the server had accepted was closed or reset.

    Load balancers do that to idle connections, so the informer watches again at once and reports
    nothing. Only a watch that is cut as soon as it is open has failed.
    """


class Source(Protocol[T_co]):
    """Lists and watches one collection.

    A request must raise `UnavailableError` once it has lasted `deadline_seconds`, even if bytes
    still arrive, and must end promptly, in any way, once `stop` is set. After any exception other
    than `UnavailableError` the informer backs off and lists again.
    """

    def list(
        self,
        *,
        limit: int | None,
        continue_token: str | None,
        deadline_seconds: float,
        stop: StopSignal,
    ) -> Page[T_co]:
        """Fetch a page of at most `limit` objects (all, if None) of the newest state."""

    def watch(
        self,
        resource_version: str,
        *,
        timeout_seconds: int,
        deadline_seconds: float,
        stop: StopSignal,
    ) -> AbstractContextManager[Iterable[Event[T_co]]]:
        """Stream what happens after `resource_version`, until the server ends the watch.

        Entering the context returns once the server has accepted the watch. The server should be
        asked to end it after `timeout_seconds`.
        """
