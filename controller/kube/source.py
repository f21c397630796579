"""Lists and watches a collection on the API server, for an informer.

The informer's error handlers, and its `last_error`, get the client's own errors unwrapped:
ApiError, TransportError or CredentialsError.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from http import HTTPStatus
from typing import Any, Generic, TypeVar

from controller.kube.client import Client, Query, Stream
from controller.kube.errors import ApiError, KubeError
from controller.kube.protobuf import MAGIC, MEDIA_TYPE, FieldNumbers, ProtobufDecoder
from controller.kube.resources import Resource
from controller.kube.source_decoder import SourceDecoder
from controller.kube.transport import BrokenConnectionError
from informers import (
    DisconnectedError,
    Event,
    ExpiredError,
    Object,
    Page,
    StopSignal,
    UnavailableError,
)

T = TypeVar("T", bound=Object)

# A page is in memory a few times over while it is read, and one object may take 1.5 MiB. The server
# can only limit a page's count, so a short first page shows how large the objects are.
_PAGE_BYTES = 2 * 1024 * 1024
_FIRST_PAGE_ITEMS = 50


class ApiSource(Generic[T]):
    """An `informers.Source` of the msgspec Struct `item_type`.

    With `field_numbers`, lists are asked for as protobuf.
    A `msgspec.Raw` field keeps the whole reply alive, so copy it in the informer's transform.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        item_type: type[T],
        *,
        namespace: str | None = None,
        label_selector: str | None = None,
        field_selector: str | None = None,
        field_numbers: FieldNumbers | None = None,
    ) -> None:
        self._client = client
        self._path = resource.path(namespace)
        self._selectors = {"labelSelector": label_selector, "fieldSelector": field_selector}
        self._decoder = SourceDecoder(item_type, str(resource))
        self._protobuf = ProtobufDecoder(item_type, field_numbers) if field_numbers else None
        self._items_that_fit = _FIRST_PAGE_ITEMS

    def list(
        self,
        *,
        limit: int | None,
        continue_token: str | None,
        deadline_seconds: float,
        stop: StopSignal,
    ) -> Page[T]:
        """Fetch one page of the newest state."""
        fitting = self._items_that_fit if continue_token else _FIRST_PAGE_ITEMS
        # No resourceVersion: with one the answer may be stale, and a new leader would act on it.
        query = {"limit": limit and min(limit, fitting), "continue": continue_token}
        # To compress protobuf would take the server longer than to write it.
        form = {"prefer": MEDIA_TYPE} if self._protobuf else {"gzip": True}
        with self._get(query, deadline_seconds, stop, **form) as stream:
            body = stream.read()
        decoder = self._protobuf if self._protobuf and body.startswith(MAGIC) else self._decoder
        page = decoder.page(body)
        items = [*page.items]
        self._items_that_fit = max(1, _PAGE_BYTES * len(items) // len(body))
        return replace(page, items=items)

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
        query: Query = {
            "watch": True,
            "allowWatchBookmarks": True,
            "resourceVersion": resource_version,
            "timeoutSeconds": timeout_seconds,
        }
        with self._get(query, deadline_seconds, stop) as lines:
            yield self._events_of(lines)

    def _events_of(self, lines: Stream) -> Iterator[Event[T]]:
        try:
            yield from (self._decoder.event(line) for line in lines if line)
        except BrokenConnectionError as error:
            raise DisconnectedError(str(error)) from error

    @contextmanager
    def _get(
        self, query: Query, deadline_seconds: float, stop: StopSignal, **options: Any
    ) -> Iterator[Stream]:
        """A stream, even for a list, since only a stream can be interrupted on its own."""
        stream = self._client.stream(
            self._path,
            query={**self._selectors, **query},
            deadline_seconds=deadline_seconds,
            **options,
        )
        try:
            with stop.interrupting(stream.close), stream:
                yield stream
        except ApiError as error:
            if _is_expired(error):
                raise ExpiredError(str(error)) from error
            if error.code == HTTPStatus.TOO_MANY_REQUESTS:
                raise UnavailableError(str(error), retry_after=error.retry_after) from error
            raise
        except KubeError as error:
            raise UnavailableError(str(error)) from error


def _is_expired(error: ApiError) -> bool:
    return error.code == HTTPStatus.GONE or any(
        cause.reason == "ResourceVersionTooLarge" for cause in error.details.causes
    )
