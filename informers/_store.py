"""The cache: objects by key, and by the values of index functions."""

import builtins
import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, Protocol, TypeAlias

from informers._source import T

_log = logging.getLogger("informers")

Indexes: TypeAlias = Mapping[str, Callable[[T], Iterable[str]]]


class Store(Protocol[T]):
    """The readers' view of a cache. Safe from any thread; results come in no set order."""

    def get(self, key: str) -> T | None:
        """The object under `namespace/name`, or under `name` if it has no namespace."""

    def list(self) -> builtins.list[T]:
        """All the objects."""

    def by_index(self, index: str, value: str) -> builtins.list[T]:
        """The objects for which `index` gave `value`. An unknown index raises KeyError."""

    def __len__(self) -> int:
        """The number of objects."""


class _Index(Generic[T]):
    def __init__(self) -> None:
        # No bucket is empty, so values that come and go leave nothing behind.
        self.buckets: dict[str, dict[str, T]] = {}
        # Remembered, so that removal does not rely on the function giving the same answer twice.
        self._values: dict[str, tuple[str, ...]] = {}

    def put(self, key: str, obj: T, values: tuple[str, ...]) -> None:
        if values != self._values.get(key, ()):
            self.remove(key)
            if values:
                self._values[key] = values
        for value in values:
            self.buckets.setdefault(value, {})[key] = obj

    def remove(self, key: str) -> None:
        for value in self._values.pop(key, ()):
            bucket = self.buckets[value]
            del bucket[key]
            if not bucket:
                del self.buckets[value]


class IndexedStore(Generic[T]):
    """A `Store` with the methods for its one writer.

    Index functions run outside the lock, so a slow one holds up no reader.
    """

    def __init__(self, name: str, indexes: Indexes[T]) -> None:
        self._name = name
        self._functions = dict(indexes)
        self._lock = threading.Lock()
        self._objects: dict[str, T] = {}
        self._indexes: dict[str, _Index[T]] = {index: _Index() for index in indexes}

    def get(self, key: str) -> T | None:
        with self._lock:
            return self._objects.get(key)

    def list(self) -> builtins.list[T]:
        with self._lock:
            return list(self._objects.values())

    def by_index(self, index: str, value: str) -> builtins.list[T]:
        with self._lock:
            return list(self._indexes[index].buckets.get(value, {}).values())

    def __len__(self) -> int:
        with self._lock:
            return len(self._objects)

    def put(self, key: str, obj: T) -> T | None:
        """Store `obj`, and return the object that it replaces."""
        values = {index: self._index_values(index, key, obj) for index in self._functions}
        with self._lock:
            previous = self._objects.get(key)
            self._objects[key] = obj
            for name, index in self._indexes.items():
                index.put(key, obj, values[name])
            return previous

    def remove(self, key: str) -> T | None:
        """Remove and return the object under `key`, if there is one."""
        with self._lock:
            for index in self._indexes.values():
                index.remove(key)
            return self._objects.pop(key, None)

    def replace(self, objects: Mapping[str, T]) -> dict[str, T]:
        """Swap in new contents at one stroke, and return the old."""
        contents = dict(objects)
        indexes: dict[str, _Index[T]] = {name: _Index() for name in self._functions}
        for name, index in indexes.items():
            for key, obj in contents.items():
                index.put(key, obj, self._index_values(name, key, obj))
        with self._lock:
            previous = self._objects
            self._objects, self._indexes = contents, indexes
            return previous

    def _index_values(self, index: str, key: str, obj: T) -> tuple[str, ...]:
        try:
            values = self._functions[index](obj)
            # A bare string passes for an Iterable[str], but nobody means its characters.
            return (values,) if isinstance(values, str) else tuple(dict.fromkeys(values))
        except Exception:
            _log.exception(
                "Index function failed; leaving the object out of that index",
                extra={"informer": self._name, "index": index, "key": key},
            )
            return ()
