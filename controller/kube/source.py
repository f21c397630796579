"""Lists and watches a collection on the API server for an informer, and decodes it into structs.

One pass of msgspec decodes the usual reply. Only when that fails is the reply taken apart, so that
one odd object costs nothing but itself.

The informer's error handlers, and its `last_error`, get the client's own errors unwrapped:
ApiError, TransportError or CredentialsError.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import msgspec

from controller.kube.client import Client, Query, Stream
from controller.kube.errors import ApiError, KubeError
from controller.kube.protobuf import MAGIC, MEDIA_TYPE, FieldNumbers, ProtobufDecoder
from controller.kube.resources import Resource
from controller.kube.transport import BrokenConnectionError
from informers import (
    Bookmark,
    Changed,
    Deleted,
    DisconnectedError,
    Event,
    ExpiredError,
    Object,
    Page,
    StopSignal,
    UnavailableError,
    Unreadable,
    key_of,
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


log = logging.getLogger(__name__)

_Item = TypeVar("_Item")

# The API server stores JSON 10,000 levels deep, but msgspec recurses, even over what it skips, and
# stops at Python's limit of about 1,000. No meaningful field lies anywhere near this depth.
_MAX_DEPTH = 200
_DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(?P<open>[\[{])|(?P<close>[\]}])')
_ESCAPE = re.compile(
    rb"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<lone_surrogate>\\ud[89a-f][0-9a-f]{2})|\\.",
    re.IGNORECASE,
)


class _Metadata(msgspec.Struct, frozen=True, rename="camel"):
    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = ""


class _Identity(msgspec.Struct, frozen=True):
    """What every object has, since the API server itself checks it."""

    metadata: _Metadata


class _ListMetadata(msgspec.Struct, rename="camel"):
    """The version of a list, and where its next page begins."""

    resource_version: str
    continue_token: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct, Generic[_Item]):
    metadata: _ListMetadata
    items: list[_Item] | None


class _Line(msgspec.Struct, Generic[_Item]):
    type: str
    object: _Item


_RAW_PAGE = msgspec.json.Decoder(_List[msgspec.Raw])
_RAW_LINE = msgspec.json.Decoder(_Line[msgspec.Raw])
_IDENTITY = msgspec.json.Decoder(_Identity)


class SourceDecoder(Generic[T]):
    """Decodes the replies about one resource. A reply of the wrong shape raises DecodeError."""

    def __init__(self, item_type: type[T], resource: str) -> None:
        self._resource = resource
        # mypy cannot follow a generic class that is subscripted at run time.
        list_of: Any = _List
        line_of: Any = _Line
        self._item = msgspec.json.Decoder(item_type)
        self._page: msgspec.json.Decoder[_List[T]] = msgspec.json.Decoder(list_of[item_type])
        self._line: msgspec.json.Decoder[_Line[T]] = msgspec.json.Decoder(line_of[item_type])

    def page(self, body: bytes) -> Page[T]:
        """Decode a list, leaving out the items that do not fit."""
        try:
            page = self._page.decode(body)
            metadata, items = page.metadata, page.items or []
        except _DECODING_ERRORS:
            parts = decode_leniently(_RAW_PAGE, body)
            decoded = (self._decode_item(raw) for raw in parts.items or [])
            metadata = parts.metadata
            items = [item for item in decoded if not isinstance(item, Unreadable)]
        return Page(items, metadata.resource_version, metadata.continue_token or None)

    def event(self, line: bytes) -> Event[T]:
        """Decode one line of a watch. An ERROR event is raised as an ApiError."""
        try:
            event = self._line.decode(line)
        except _DECODING_ERRORS:
            return self._unusual_event(line)
        return _object_event(event.type, event.object) or self._unusual_event(line)

    def _unusual_event(self, line: bytes) -> Event[T]:
        event = decode_leniently(_RAW_LINE, line)
        if event.type == "ERROR":
            raise _stream_error(event.object)
        if event.type == "BOOKMARK":
            return Bookmark(_IDENTITY.decode(event.object).metadata.resource_version)
        item = self._decode_item(event.object)
        if isinstance(item, Unreadable):
            return item
        if known := _object_event(event.type, item):
            return known
        raise msgspec.DecodeError(f"unknown type of watch event: {event.type!r}")

    def _decode_item(self, raw: msgspec.Raw) -> T | Unreadable:
        try:
            return decode_leniently(self._item, raw)
        except _DECODING_ERRORS as error:
            identity = decode_leniently(_IDENTITY, raw)
            log.error(
                "Ignoring an object that cannot be decoded",
                extra={"resource": self._resource, "key": key_of(identity), "error": str(error)},
            )
            return Unreadable(key_of(identity), identity.metadata.resource_version)


def _object_event(event_type: str, item: T) -> Changed[T] | Deleted[T] | None:
    if event_type in ("MODIFIED", "ADDED"):
        return Changed(item)
    return Deleted(item) if event_type == "DELETED" else None


class _StatusCode(msgspec.Struct):
    code: int = HTTPStatus.INTERNAL_SERVER_ERROR.value


def _stream_error(status: msgspec.Raw) -> ApiError:
    return ApiError.from_response(msgspec.json.decode(status, type=_StatusCode).code, bytes(status))


def decode_leniently(decoder: msgspec.json.Decoder[_Item], document: bytes | msgspec.Raw) -> _Item:
    """Decode, if need be after fixing what is legal JSON to Go but not to msgspec."""
    try:
        return decoder.decode(document)
    except msgspec.ValidationError:
        raise
    except RecursionError:
        log.warning("Dropping JSON that is nested too deeply", extra={"max_depth": _MAX_DEPTH})
    except _DECODING_ERRORS:
        pass
    return decoder.decode(b"".join(_shallow_parts(_valid_unicode(bytes(document)))))


def _valid_unicode(document: bytes) -> bytes:
    """Put U+FFFD for invalid UTF-8 and for half a surrogate pair, as Go does."""
    document = document.decode(errors="replace").encode()
    return _ESCAPE.sub(lambda match: b"\\ufffd" if match["lone_surrogate"] else match[0], document)


def _shallow_parts(document: bytes) -> Iterator[bytes]:
    """The document in pieces, with null for each array or object that lies too deep."""
    depth = kept_from = 0
    for token in _STRING_OR_BRACKET.finditer(document):
        if token.lastgroup == "open":
            depth += 1
            if depth == _MAX_DEPTH + 1:
                yield document[kept_from : token.start()] + b"null"
        elif token.lastgroup == "close":
            if depth == _MAX_DEPTH + 1:
                kept_from = token.end()
            depth -= 1
    if depth <= _MAX_DEPTH:
        yield document[kept_from:]
