"""Decodes list pages and watch lines straight into structs, whatever users put in their objects.

One pass of msgspec does the usual case. Only when it fails is the reply taken apart, so that one
odd object costs nothing but itself.
"""

import logging
import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import msgspec

from controller.kube.errors import ApiError
from informers import Bookmark, Changed, Deleted, Event, Object, Page, Unreadable, key_of

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)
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
