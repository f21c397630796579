"""A source over the official `kubernetes` client."""

import json
import logging
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, Generic

from informers._source import (
    Bookmark,
    Changed,
    Deleted,
    DisconnectedError,
    Event,
    ExpiredError,
    Page,
    StopSignal,
    T,
    UnavailableError,
    Unreadable,
)

_log = logging.getLogger("informers")


class KubernetesSource(Generic[T]):
    """Lists and watches with one of the client's `list_*` methods.

    Bind a namespace or a selector with `functools.partial`. `decode` turns an object's JSON into
    what is cached, as a model's `from_dict` does. An object for which it raises is left out.
    """

    def __init__(
        self, list_objects: Callable[..., Any], decode: Callable[[dict[str, Any]], T]
    ) -> None:
        self._list_objects = list_objects
        self._decode = decode

    def list(
        self,
        *,
        limit: int | None,
        continue_token: str | None,
        deadline_seconds: float,
        stop: StopSignal,
    ) -> Page[T]:
        """Fetch one page of the newest state."""
        with self._get(deadline_seconds, stop, limit=limit, _continue=continue_token) as reply:
            page = json.loads(b"".join(reply))
        decoded = map(self._decoded, page["items"] or ())
        items = [item for item in decoded if not isinstance(item, Unreadable)]
        metadata = page["metadata"]
        return Page(items, metadata["resourceVersion"], metadata.get("continue") or None)

    @contextmanager
    def watch(
        self,
        resource_version: str,
        *,
        timeout_seconds: int,
        deadline_seconds: float,
        stop: StopSignal,
    ) -> Iterator[Iterator[Event[T]]]:
        """Stream the events after `resource_version`."""
        with self._get(
            deadline_seconds,
            stop,
            watch=True,
            allow_watch_bookmarks=True,
            resource_version=resource_version,
            timeout_seconds=timeout_seconds,
        ) as lines:
            yield (self._event(json.loads(line)) for line in lines)

    def _event(self, line: dict[str, Any]) -> Event[T]:
        type_, found = line["type"], line["object"]
        if type_ == "ERROR":
            expired = _is_expired(found["code"], found["message"])
            raise (ExpiredError if expired else RuntimeError)(found["message"])
        if type_ == "BOOKMARK":
            return Bookmark(found["metadata"]["resourceVersion"])
        item = self._decoded(found)
        if isinstance(item, Unreadable):
            return item
        return Deleted(item) if type_ == "DELETED" else Changed(item)

    def _decoded(self, found: dict[str, Any]) -> T | Unreadable:
        metadata = found["metadata"]
        key = "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
        try:
            return self._decode(found)
        except Exception:
            _log.exception("Ignoring an object that cannot be decoded", extra={"key": key})
            return Unreadable(key, metadata["resourceVersion"])

    @contextmanager
    def _get(self, seconds: float, stop: StopSignal, **query: object) -> Iterator[Iterable[bytes]]:
        """The lines of a reply. The client's own time-out is for each read, so a timer ends it."""
        over = StopSignal()
        timer = threading.Timer(seconds, over.set)
        timer.daemon = True
        timer.start()
        try:
            with stop.interrupting(over.set):
                reply = self._send(over, _request_timeout=seconds, **query)
                with reply, over.interrupting(lambda: _shut_down(reply)):
                    yield _lines_of(reply, over)
        finally:
            timer.cancel()

    def _send(self, over: StopSignal, **arguments: object) -> Any:
        """On a thread that we can leave behind: nothing interrupts the client before a reply."""
        # Late, since the client takes a second to import, and other sources do without it.
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        outcomes: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def send() -> None:
            try:
                outcomes.put(self._list_objects(_preload_content=False, **arguments))
            except Exception as error:
                outcomes.put(error)

        threading.Thread(target=send, name="informer-request", daemon=True).start()
        with over.interrupting(lambda: outcomes.put(TimeoutError("the server did not answer"))):
            outcome = outcomes.get()
        if isinstance(outcome, ApiException) and _is_expired(outcome.status, str(outcome.body)):
            raise ExpiredError(str(outcome)) from outcome
        if isinstance(outcome, HTTPError | TimeoutError) or (
            isinstance(outcome, ApiException) and outcome.status == HTTPStatus.TOO_MANY_REQUESTS
        ):
            raise UnavailableError(str(outcome)) from outcome
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def _lines_of(reply: Any, over: StopSignal) -> Iterator[bytes]:
    from urllib3.exceptions import HTTPError

    try:
        yield from reply
    except HTTPError as error:
        if over.is_set():
            raise UnavailableError("the reply did not end in time") from TimeoutError(str(error))
        raise DisconnectedError(str(error)) from error


def _shut_down(reply: Any) -> None:
    with suppress(OSError, RuntimeError, ValueError):  # It has ended already.
        reply.shutdown()


def _is_expired(code: object, message: str) -> bool:
    return code == HTTPStatus.GONE or "Too large resource version" in message
