"""Applies what a source reports: transforms it, stores it, and tells the handlers what changed."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeAlias

from informers._source import T, key_of, same_object, same_state
from informers._store import IndexedStore, Indexes

_log = logging.getLogger("informers")


@dataclass(frozen=True, kw_only=True)
class Handler(Generic[T]):
    """Callbacks for changes to a store. They hold up the informer, so they should only enqueue."""

    on_add: Callable[[T, bool], object] | None = None
    """Gets the object, and whether it was already there when this handler began to listen."""
    on_update: Callable[[T, T], object] | None = None
    """Gets the old and the new state of one object."""
    on_delete: Callable[[T], object] | None = None
    """Gets the last known state, which is stale if the deletion itself was not seen."""


# Old and new: an add has no old state, and a delete no new one.
Change: TypeAlias = tuple[None, T] | tuple[T, T] | tuple[T, None]


def changes_of_put(old: T | None, new: T) -> Iterator[Change[T]]:
    """What it means that `new` is stored where `old` was."""
    if old is None:
        yield None, new
    elif not same_object(old, new):
        yield old, None
        yield None, new
    elif not same_state(old, new):
        yield old, new


def changes_of_replace(before: Mapping[str, T], after: Mapping[str, T]) -> Iterator[Change[T]]:
    """What it means that `after` is stored in place of `before`: deletes first, then the rest."""
    for key, old in before.items():
        if key not in after or not same_object(old, after[key]):
            yield old, None
    for key, new in after.items():
        if key not in before or not same_object(before[key], new):
            yield None, new
        elif not same_state(before[key], new):
            yield before[key], new


def deliver(handler: Handler[T], change: Change[T], *, initial: bool) -> None:
    """Call the handler's callback for this kind of change, if it has one."""
    old, new = change
    if old is not None and new is not None:
        if handler.on_update is not None:
            handler.on_update(old, new)
    elif new is not None:
        if handler.on_add is not None:
            handler.on_add(new, initial)
    elif old is not None and handler.on_delete is not None:
        handler.on_delete(old)


class Mirror(Generic[T]):
    """A store and its handlers, kept in step.

    An object whose transform fails is treated as absent. The contents then depend only on the
    source's present state, not on whether an earlier, usable state happened to be seen.
    """

    def __init__(self, name: str, transform: Callable[[T], T] | None, indexes: Indexes[T]) -> None:
        self.store = IndexedStore(name, indexes)
        self._name = name
        self._transform = transform
        # Held from a change to the store until all handlers know of it, so that a handler which
        # joins neither misses a change nor hears it twice. Reentrant: a handler may add another.
        self._lock = threading.RLock()
        self._handlers: tuple[Handler[T], ...] = ()
        self._listed = False

    def add_handler(self, handler: Handler[T]) -> None:
        """Replay the store to `handler`, and tell it of every change from then on."""
        with self._lock:
            self._handlers += (handler,)
            self._notify((handler,), [(None, obj) for obj in self.store.list()], initial=True)

    def replace(self, objects: Iterable[T]) -> None:
        """Make `objects` the whole contents. If iterating over them raises, nothing changes.

        Each is transformed as it arrives, so a lazy iterable is never held in full.
        """
        after: dict[str, T] = {}
        for obj in objects:
            key = key_of(obj)
            cached = self.store.get(key)
            # Reusing what is unchanged keeps a relist from doubling the memory.
            kept = cached if cached is not None and same_state(cached, obj) else self._slim(obj)
            if kept is not None:
                after[key] = kept
        with self._lock:
            before = self.store.replace(after)
            self._notify(
                self._handlers, changes_of_replace(before, after), initial=not self._listed
            )
            self._listed = True

    def put(self, obj: T) -> None:
        """Add or update one object."""
        key, new = key_of(obj), self._slim(obj)
        if new is None:
            self.remove(key)
            return
        with self._lock:
            self._notify(self._handlers, changes_of_put(self.store.put(key, new), new))

    def remove(self, key: str, final_state: T | None = None) -> None:
        """Remove one object. Handlers get its final state, or failing that the cached one."""
        last = None if final_state is None else self._slim(final_state)
        with self._lock:
            cached = self.store.remove(key)
            if cached is None:
                return
            if last is None or not same_object(cached, last):
                last = cached
            self._notify(self._handlers, [(last, None)])

    def _slim(self, obj: T) -> T | None:
        if self._transform is None:
            return obj
        try:
            return self._transform(obj)
        except Exception:
            _log.exception(
                "Transform failed; leaving the object out of the cache",
                extra={"informer": self._name, "key": key_of(obj)},
            )
            return None

    def _notify(
        self,
        handlers: tuple[Handler[T], ...],
        changes: Iterable[Change[T]],
        *,
        initial: bool = False,
    ) -> None:
        for change in changes:
            for handler in handlers:
                try:
                    deliver(handler, change, initial=initial)
                except Exception:
                    key = next(key_of(obj) for obj in change if obj is not None)
                    _log.exception("Handler failed", extra={"informer": self._name, "key": key})
