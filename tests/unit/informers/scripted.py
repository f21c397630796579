"""Objects, a source that follows a script, and a handler that keeps a record."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass

from informers import Handler, Page


@dataclass(frozen=True)
class Metadata:
    namespace: str | None
    name: str
    uid: str
    resource_version: str


@dataclass(frozen=True)
class Thing:
    metadata: Metadata
    tags: tuple[str, ...] = ()


def thing(name, version=1, *, uid="first", tags=(), namespace=None):
    return Thing(Metadata(namespace, name, uid, str(version)), tuple(tags))


def page(*items, version=1, more=None):
    return Page(items, str(version), more)


class ScriptedSource:
    """Answers each request with the next reply; after the last, blocks until stopped.

    A reply is an exception, a page, or the events of a watch. Among those, an exception is raised
    and a function is called.
    """

    def __init__(self, *replies):
        self.replies = list(replies)
        self.requests = []
        self.limits = []
        self.exhausted = threading.Event()

    def list(self, *, limit, continue_token, deadline_seconds, stop):
        self.requests.append(("list", continue_token))
        self.limits.append((limit, deadline_seconds))
        return self._next_reply(stop)

    @contextmanager
    def watch(self, resource_version, *, timeout_seconds, deadline_seconds, stop):
        self.requests.append(("watch", resource_version))
        self.limits.append((timeout_seconds, deadline_seconds))
        yield _play(self._next_reply(stop))

    def _next_reply(self, stop):
        if not self.replies:
            interrupted = threading.Event()
            with stop.interrupting(interrupted.set):
                self.exhausted.set()
                interrupted.wait()
            raise ConnectionAbortedError
        reply = self.replies.pop(0)
        if isinstance(reply, BaseException):
            raise reply
        return reply


def _play(events):
    for event in events:
        if isinstance(event, Exception):
            raise event
        if callable(event):
            event()
        else:
            yield event


def recorder(record):
    """A handler that appends what it hears to `record`."""
    return Handler[Thing](
        on_add=lambda obj, initial: record.append(("initial" if initial else "add", obj)),
        on_update=lambda old, new: record.append(("update", old, new)),
        on_delete=lambda obj: record.append(("delete", obj)),
    )
