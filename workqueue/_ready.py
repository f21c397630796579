"""Decides which ready key goes out next: by priority, and within that by turns among groups."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class FairShare(Generic[K]):
    """Keeps one group of keys, such as a tenant's, from taking every worker."""

    group_of: Callable[[K], Hashable]
    """Must always give the same group for a key. It is called with the queue's lock held."""
    limit: int
    """The most keys of one group that are in progress at once."""

    def __post_init__(self) -> None:
        if self.limit < 1:
            raise ValueError(f"a group needs a limit of at least 1, got {self.limit}")

    def has_room(self, group: Hashable, in_progress: Counter[Hashable]) -> bool:
        """Whether `group` may start another key. Override it for limits that span groups."""
        return in_progress[group] < self.limit


class ReadyKeys(Generic[K]):
    """The keys that wait for a worker. The queue's lock guards it."""

    def __init__(self, share: FairShare[K] | None) -> None:
        self._share = share
        # By low priority and then by group, the group whose turn is next first. None is empty.
        self._lanes: dict[bool, OrderedDict[Hashable, OrderedDict[K, None]]] = {
            False: OrderedDict(),
            True: OrderedDict(),
        }
        self._in_progress: Counter[Hashable] = Counter()

    def put(self, key: K, *, low_priority: bool) -> None:
        self._lanes[low_priority].setdefault(self._group_of(key), OrderedDict())[key] = None

    def discard(self, key: K, *, low_priority: bool) -> None:
        lanes, group = self._lanes[low_priority], self._group_of(key)
        if key in lanes.get(group, ()):
            del lanes[group][key]
            if not lanes[group]:
                del lanes[group]

    def can_take(self) -> bool:
        return self._next() is not None

    def take(self) -> K:
        """Counts the key against its group until it is released. Needs `can_take`."""
        found = self._next()
        assert found is not None
        low_priority, group = found
        lanes = self._lanes[low_priority]
        lanes.move_to_end(group)
        key = next(iter(lanes[group]))
        self.discard(key, low_priority=low_priority)
        self._in_progress[group] += 1
        return key

    def release(self, key: K) -> None:
        group = self._group_of(key)
        self._in_progress[group] -= 1
        if not self._in_progress[group]:
            del self._in_progress[group]

    def depth(self, *, low_priority: bool) -> int:
        return sum(map(len, self._lanes[low_priority].values()))

    def _next(self) -> tuple[bool, Hashable] | None:
        # Only groups that hold workers are skipped, so this is short however many groups wait.
        for low_priority, lanes in self._lanes.items():
            for group in lanes:
                if self._share is None or self._share.has_room(group, self._in_progress):
                    return low_priority, group
        return None

    def _group_of(self, key: K) -> Hashable:
        return self._share.group_of(key) if self._share else None
