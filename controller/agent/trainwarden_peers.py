"""Lets the ranks agree, through the key-value store of their process group.

It issues no collective. So it cannot mismatch the program's own, never waits for a GPU, and is
right however far a rank's CPU runs ahead. Each decision is one key that is written once: the
first writer wins, and every rank reads the same value. Every wait has a limit, and a rank that
reaches it ends the wait for all.
"""

from __future__ import annotations

import json
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

GO_ON, SAVE, INCOMPLETE = "go-on", "save", "incomplete"
# Checks are this many times their own cost apart, within these seconds.
_COST_FACTOR, _SHORTEST_INTERVAL, _LONGEST_INTERVAL = 400, 0.1, 2
_COSTS_AVERAGED, _CHECKS_KEPT = 20, 1000
_ABANDONED = "null"


class LocalStore:
    """The calls of PyTorch's Store that we use, for a process that trains alone."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def set(self, key: str, value: str) -> None:
        self._values[key] = value.encode()

    def add(self, key: str, amount: int) -> int:
        with self._lock:
            self.set(key, str(total := int(self._values.get(key, 0)) + amount))
            return total

    def compare_set(self, key: str, expected: str, desired: str) -> bytes:
        with self._lock:
            if self._values.get(key, b"") == expected.encode():
                self.set(key, desired)
            return self._values[key]

    def delete_key(self, key: str) -> None:
        self._values.pop(key, None)


def store_for(world: int) -> Any:
    """Raises LookupError if the ranks have none."""
    if world == 1:
        return LocalStore()
    with suppress(Exception):
        c10d = sys.modules["torch.distributed.distributed_c10d"]
        if c10d.get_world_size() == world and c10d.get_backend() != "mpi":
            return c10d._get_default_store()
    raise LookupError("the ranks are not one process group of torch.distributed, with a store")


class Peers:
    """One rank's side of one training. Only `wish` may be called from another thread."""

    def __init__(self, store: Any, rank: int, world: int, greeting: str = "") -> None:
        """Rank 0's greeting is there for all to read once they have all joined."""
        self.rank, self._world = rank, world
        self._store, self._own_greeting = store, greeting
        self.generation: str | None = None
        self._prefix = ""
        self.checks = self.saves = 0
        self._steps_left = self._span = 1
        self._checked_at = time.monotonic()
        # The mean seconds of a check, of late.
        self._cost = 0.0
        self._wished = -1

    def join(self) -> bool:
        """Joins the newest generation of keys. True if that is not the one that it was in.

        A store outlives a training, and under torchrun even the processes. So a rank that finds
        itself in a generation already begins the next. One that had never joined can still land in
        the old generation, and so every rank calls this again until training begins.
        """
        before, name = self.generation, f"trainwarden/{self._world}"
        while (newest := self._settle_key(name, "0")) != self.generation:
            self._prefix = f"{name}/{newest}/"
            if self._add(f"member/{self.rank}", 1) > 1:
                self._store.compare_set(name, newest, str(int(newest) + 1))
                continue
            self.generation = newest
            if self.rank == 0:
                self._store.set(self._prefix + "greeting", self._own_greeting)
            self._add("members", 1)
        return self.generation != before

    def leave(self) -> None:
        self._add("members", -1)

    def are_complete(self) -> bool:
        return self._add("members", 0) == self._world

    def greeting(self) -> str:
        return self._read("greeting")

    def wish(self) -> None:
        """Asks that all ranks save at their next check."""
        if self._wished != (saves := self.saves):
            self._wished = saves
            self._add(f"wish/{saves}", 1)

    def check(self, now: float) -> str:
        """Call it between any two steps. All ranks get the same answer, and none waits for another.

        The first rank to reach a check decides for all: what to do, and in how many steps to check
        again. Between checks the store is left alone, which bounds the cost for short steps, and
        the answer is empty.
        """
        self._steps_left -= 1
        if self._steps_left > 0:
            return ""
        key, began = f"check/{self.checks}", time.monotonic()
        action, span = (self._read(key) or self._settle(key, self._proposal(now))).split()
        if self.rank == 0 and self.checks >= _CHECKS_KEPT:
            self._delete(f"check/{self.checks - _CHECKS_KEPT}")
        self._cost += (time.monotonic() - began - self._cost) / min(
            self.checks + 1, _COSTS_AVERAGED
        )
        self._steps_left = self._span = int(span)
        self._checked_at = now
        self.checks += 1
        self.saves += action == SAVE
        return action

    def _proposal(self, now: float) -> str:
        is_wished = self._add(f"wish/{self.saves}", 0) > 0
        action = INCOMPLETE if not self.are_complete() else SAVE if is_wished else GO_ON
        return f"{action} {steps_to_next_check(self._cost, self._span, now - self._checked_at)}"

    def gather(
        self,
        name: str,
        value: object,
        merge: Callable[[list[Any]], object],
        seconds: float,
        is_futile: Callable[[], bool],
    ) -> Any:
        """Returns the merged values of all ranks, in order, or else None on every rank."""
        self._store.set(f"{self._prefix}{name}/{self.rank}", json.dumps(value))
        if self.arrive(name):
            keys = [f"{name}/{rank}" for rank in range(self._world)]
            values = [json.loads(self._read(key)) for key in keys]
            outcome = self._settle(name, json.dumps(merge(values)))
            for key in keys:
                self._delete(key)
            return json.loads(outcome)
        prefix = self._prefix
        wait_until(lambda: bool(self._read(name)) or is_futile(), seconds)
        return json.loads(self._settle_key(prefix + name, _ABANDONED))

    def abandon(self, name: str) -> None:
        """Tells the ranks that gather under that name not to wait for this one."""
        self._settle(name, _ABANDONED)

    def arrive(self, name: str) -> bool:
        """True for the last rank to arrive."""
        return self._add(f"{name}/count", 1) == self._world

    def have_arrived(self, name: str) -> bool:
        return self._add(f"{name}/count", 0) == self._world

    def _add(self, key: str, amount: int) -> int:
        return int(self._store.add(self._prefix + key, amount))

    def _read(self, key: str) -> str:
        """Empty for a key that is not set, for which the store's `get` would wait."""
        return self._settle(key, "")

    def _settle(self, key: str, value: str) -> str:
        return self._settle_key(self._prefix + key, value)

    def _settle_key(self, key: str, value: str) -> str:
        """Sets the key unless it is set. Returns what it then holds."""
        return str(self._store.compare_set(key, "", value).decode())

    def _delete(self, key: str) -> None:
        # Not every kind of store can delete.
        with suppress(RuntimeError):
            self._store.delete_key(self._prefix + key)


def steps_to_next_check(cost: float, steps: int, seconds: float) -> int:
    """From the cost of a check, and the steps and seconds since the last one."""
    interval = min(max(_COST_FACTOR * cost, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
    # A burst of short steps must not put the next check far off.
    return max(min(int(steps * interval / max(seconds, 1e-6)), 2 * steps), 1)


def wait_until(is_done: Callable[[], bool], seconds: float) -> bool:
    """Polls, since a wait inside the store would keep Python from handling signals."""
    began = time.monotonic()
    while not is_done():
        if (waited := time.monotonic() - began) >= seconds:
            return False
        time.sleep(min(0.001 + waited / 20, 0.25))
    return True
