"""What handlers are told when the store changes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeAlias

from informers._objects import T, same_object, same_state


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
