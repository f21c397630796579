"""Each job's latest demand on its namespace's quotas, shared between the workers.

None of it is stored: after a restart, the first pass over each job declares its demand again.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from controller.api.cluster import Quota
from controller.api.times import LONG_AGO
from controller.quota.allocation import Age, Demand, Rank, Share, allocate, describe_share
from controller.reconcile.keys import JobKey, NamespaceKey, Wake

# Every change of a quota outdates the message of every job that waits for it. Those messages are
# rewritten in turns: this many at once, and then one per period.
_TURN_BURST = 10
_TURN_PERIOD_SECONDS = 5.0


@dataclass(frozen=True, eq=False, slots=True)
class Mark:
    """Says that a job's demand is out of date. No younger job starts until it is declared."""

    age: Age = (LONG_AGO, 0, "")


@dataclass(slots=True)
class _Namespace:
    # The job that has waited longest for a turn comes first.
    demands: dict[JobKey, Demand] = field(default_factory=dict)
    marks: dict[JobKey, Mark] = field(default_factory=dict)
    turns: set[JobKey] = field(default_factory=set)
    next_turn: float = float("-inf")


class Demands:
    def __init__(self, wake: Wake) -> None:
        self._wake = wake
        self._lock = threading.Lock()
        self._namespaces: dict[str, _Namespace] = defaultdict(_Namespace)

    def of_namespace(self, namespace: str) -> dict[JobKey, Demand]:
        with self._lock:
            found = self._namespaces.get(namespace)
            return dict(found.demands) if found else {}

    def declare(self, key: JobKey, demand: Demand | None) -> None:
        with self._lock:
            demands = self._namespaces[key.namespace].demands
            is_new = demands.get(key) != demand
            if is_new:
                demands.pop(key, None)
                demands |= {key: demand} if demand else {}
            self._tidy(key.namespace)
        if is_new:
            self._wake(NamespaceKey(key.namespace))

    def mark(self, key: JobKey, mark: Mark, *, only_if_declared: bool = False) -> None:
        """Call before the key is put in the queue."""
        with self._lock:
            found = self._namespaces.get(key.namespace)
            if not only_if_declared or (found and key in found.demands):
                self._namespaces[key.namespace].marks[key] = mark

    def mark_of(self, key: JobKey) -> Mark | None:
        with self._lock:
            found = self._namespaces.get(key.namespace)
            return found.marks.get(key) if found else None

    def unmark(self, key: JobKey, mark: Mark | None) -> None:
        """Removes the mark that was read before the pass. A newer mark needs another pass."""
        with self._lock:
            if mark and self._namespaces[key.namespace].marks.get(key) is mark:
                del self._namespaces[key.namespace].marks[key]
            self._tidy(key.namespace)

    def is_behind_a_mark(self, key: JobKey, age: Age) -> bool:
        with self._lock:
            found = self._namespaces.get(key.namespace)
            marks = found.marks.items() if found else ()
            return any(other != key and mark.age < age for other, mark in marks)

    def take_turn(self, key: JobKey) -> bool:
        """True once for each turn that `review` has given the job."""
        with self._lock:
            found = self._namespaces.get(key.namespace)
            if found is None or key not in found.turns:
                return False
            found.turns.remove(key)
            return True

    def review(self, namespace: str, quotas: Sequence[Quota]) -> float | None:
        """Wakes the jobs that now fit. Returns the seconds until the next turn, if one is owed."""
        demands = self.of_namespace(namespace)
        shares = allocate(quotas, demands.values())
        holders = [each for each in demands.values() if each.held or each.rank is not Rank.WAITING]
        again_in = None
        for key, demand in demands.items():
            share = shares.get(demand.job, Share())
            if not share.shortages and (demand.needed or share.extras):
                if demand.rank is not Rank.STARTING or demand.lacks:
                    self._wake(key)
            elif demand.lacks and again_in is None:
                is_unchecked = demand.rank is Rank.WAITING and not demand.checked
                if is_unchecked or demand.lacks != describe_share(share, demand, quotas, holders):
                    again_in = self._give_turn(key)
        return again_in

    def _give_turn(self, key: JobKey) -> float | None:
        """None if the job got its turn, and otherwise the seconds until there is one."""
        now = time.monotonic()
        with self._lock:
            found = self._namespaces.get(key.namespace)
            if found is None or key not in found.demands or key in found.turns:
                return None
            if found.next_turn > now:
                return found.next_turn - now
            saved_up = now - (_TURN_BURST - 1) * _TURN_PERIOD_SECONDS
            found.next_turn = max(found.next_turn, saved_up) + _TURN_PERIOD_SECONDS
            found.turns.add(key)
            found.demands[key] = found.demands.pop(key)
        self._wake(key, low_priority=True)
        return None

    def _tidy(self, namespace: str) -> None:
        found = self._namespaces.get(namespace)
        if found:
            found.turns = {key for key in found.turns if key in found.demands}
            if not found.demands and not found.marks:
                del self._namespaces[namespace]
