"""The API client: raw bytes in and out, so that callers decode only the fields they need.

A request is sent again, always within its deadline, only when:
- the server answered 429 or 5xx with Retry-After, having done nothing;
- it answered 401, and reloading gave other credentials (once);
- it was a GET and its connection broke. A write whose reply was lost may have happened.
"""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Self
from urllib.parse import urlencode

import msgspec

from controller.kube.credentials import Credentials
from controller.kube.errors import ApiError, KubeError, ServerWarnings, TransportError
from controller.kube.resources import Resource
from controller.kube.transport import BrokenConnectionError, Call, Response, Transport
from workqueue import TokenBucketLimiter

FIELD_MANAGER = "trainwarden"
# Longer than an admission webhook may take (30 s), so that we hear the server's verdict on it.
DEFAULT_TIMEOUT_SECONDS = 35.0
# Callers back off and retry too; these only smooth over a hiccup.
MAX_RETRIES_AFTER = 5
MAX_RECONNECTS = 2

_JSON = "application/json"
_METADATA = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1, {_JSON}"
_MERGE_PATCH = "application/merge-patch+json"
_JSON_PATCH = "application/json-patch+json"
_APPLY_PATCH = "application/apply-patch+yaml"
_DRY_RUN = "&dryRun=All"
_MANAGED = f"fieldManager={FIELD_MANAGER}"
_QUOTED_PATH = re.compile(r"/[!-~]*")

Query = Mapping[str, str | int | float | bool | None]
"""URL parameters. Those that are None are left out."""


class Client:
    """A thread-safe client of one API server.

    Bodies are `bytes` or anything msgspec can encode. Failures are KubeErrors.

    `qps` of 0 lifts the client-side limit. `pool_size` is how many idle connections are kept; more
    are opened on demand. `on_response` hears of every attempt, with `<error>` as the code of one
    that got no reply. `on_warning` gets the text of the server's Warning headers, without repeats,
    on the thread that made the request.
    """

    def __init__(
        self,
        credentials: Credentials,
        *,
        qps: float = 0,
        burst: int = 100,
        pool_size: int = 128,
        user_agent: str = "trainwarden",
        on_response: Callable[[str, str], None] | None = None,
        on_warning: Callable[[str], None] | None = None,
    ) -> None:
        self.credentials = credentials
        self._transport = Transport(credentials, pool_size, user_agent)
        self._throttle = TokenBucketLimiter(qps, burst) if qps > 0 else None
        self._on_response = on_response or (lambda method, code: None)
        self._warnings = ServerWarnings(on_warning or (lambda text: None))
        self._lock = threading.Lock()
        self._calls: dict[Call, bool] = {}  # Whether each is a watch.
        self._closed = False
        self._write_guard: Callable[[], None] = lambda: None

    def guard_writes(self, guard: Callable[[], None]) -> None:
        """Call `guard`, which may raise, just before each attempt at a write.

        It is not called for requests with `throttled=False`, such as the Lease's own.
        """
        self._write_guard = guard

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: object = None,
        content_type: str | None = None,
        accept: str | None = None,
        timeout: float | None = None,
        throttled: bool = True,
    ) -> bytes:
        """Send any request. `timeout` covers all of it: throttling, retries and the last byte."""
        headers = f"Accept: {accept or _JSON}\r\n"
        if body is not None:
            headers += f"Content-Type: {content_type or _JSON}\r\n"
        payload = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        target = _target(path, query)
        call = Call(DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout)
        reconnects = MAX_RECONNECTS if method == "GET" else 0
        self._track(call)
        try:
            while True:
                try:
                    return self._send(call, method, target, headers, payload, throttled).read()
                except BrokenConnectionError:
                    if reconnects == 0:
                        raise
                    reconnects -= 1
        finally:
            self._untrack(call)

    def get(self, resource: Resource, namespace: str | None, name: str) -> bytes:
        """Read one object."""
        return self.request("GET", resource.path(namespace, name))

    def list(
        self,
        resource: Resource,
        namespace: str | None,
        *,
        label_selector: str | None = None,
        field_selector: str | None = None,
        limit: int | None = None,
    ) -> bytes:
        """Read a collection, or its first `limit` objects."""
        query = {"labelSelector": label_selector, "fieldSelector": field_selector, "limit": limit}
        return self.request("GET", resource.path(namespace), query=query)

    def create(
        self,
        resource: Resource,
        namespace: str | None,
        body: object,
        *,
        dry_run: bool = False,
        strict: bool = False,
        metadata_only: bool = False,
    ) -> bytes:
        """Create an object. With `strict`, an unknown field is refused instead of dropped.

        With `metadata_only`, the server may leave all else out of its reply.
        """
        target = f"{resource.path(namespace)}?{_MANAGED}"
        if dry_run:
            target += _DRY_RUN
        if strict:
            target += "&fieldValidation=Strict"
        return self.request("POST", target, body=body, accept=_METADATA if metadata_only else None)

    def update(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        body: object,
        *,
        subresource: str | None = None,
    ) -> bytes:
        """Replace an object. A resourceVersion in the body is a precondition."""
        path = resource.path(namespace, name, subresource)
        return self.request("PUT", f"{path}?{_MANAGED}", body=body)

    def merge_patch(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        body: object,
        *,
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> bytes:
        """Apply an RFC 7386 patch: maps merge, lists are replaced, null removes."""
        target = f"{resource.path(namespace, name, subresource)}?{_MANAGED}{_DRY_RUN * dry_run}"
        return self.request("PATCH", target, body=body, content_type=_MERGE_PATCH)

    def apply(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        body: object,
        *,
        dry_run: bool = False,
        take_over_as: str = "",
    ) -> bytes:
        """Create or update an object. Changing a field that someone else has set gives a 409.

        With `take_over_as`, the field manager of that name takes such a field over instead.
        """
        manager = f"fieldManager={take_over_as}&force=true" if take_over_as else _MANAGED
        target = f"{resource.path(namespace, name)}?{manager}{_DRY_RUN * dry_run}"
        return self.request("PATCH", target, body=body, content_type=_APPLY_PATCH)

    def json_patch(self, resource: Resource, namespace: str, name: str, body: object) -> bytes:
        """Apply a list of RFC 6902 operations."""
        target = f"{resource.path(namespace, name)}?{_MANAGED}"
        return self.request("PATCH", target, body=body, content_type=_JSON_PATCH)

    def delete(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        propagation: str = "Background",
        grace_seconds: int | None = None,
    ) -> bytes:
        """Delete an object. If it has another `uid` or `resource_version`, the answer is 409."""
        options = {
            "propagationPolicy": propagation,
            "gracePeriodSeconds": grace_seconds,
            "preconditions": {"uid": uid, "resourceVersion": resource_version},
        }
        return self.request("DELETE", resource.path(namespace, name), body=options)

    def stream(
        self,
        path: str,
        *,
        query: Query | None = None,
        deadline_seconds: float,
        gzip: bool = False,
        prefer: str | None = None,
    ) -> "Stream":
        """Prepare a long GET, such as a watch. It is sent on entering, and is never throttled.

        With `gzip` the reply may come compressed, so it must be read whole. `prefer` is a media
        type to ask for ahead of JSON.
        """
        is_watch = bool(query and query.get("watch"))
        accepted = ", ".join(filter(None, (prefer, _JSON, "*/*")))
        headers = f"Accept: {accepted}\r\n" + "Accept-Encoding: gzip\r\n" * gzip
        return Stream(self, _target(path, query), headers, Call(deadline_seconds), is_watch)

    def reconnect(self) -> None:
        """Break every watch and drop the idle connections, once the server has failed to answer.

        What silences one connection has usually silenced them all. Each idle one would cost a
        request its time-out, and a watch would pass for quiet until its distant deadline.
        """
        with self._lock:
            if self._closed:
                return
            self._transport.forget_connections()
            watches = [call for call, is_watch in self._calls.items() if is_watch]
        for call in watches:
            call.cancel(f"gave up the watch, since {self.credentials.server} did not answer")

    def close(self) -> None:
        """Make every request, under way or yet to come, raise TransportError."""
        with self._lock:
            self._closed = True
            calls = tuple(self._calls)
        for call in calls:
            call.cancel()
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _track(self, call: Call, is_watch: bool = False) -> None:
        with self._lock:
            if self._closed:
                raise TransportError("the client is closed")
            self._calls[call] = is_watch

    def _untrack(self, call: Call) -> None:
        with self._lock:
            self._calls.pop(call, None)

    def _open(self, call: Call, target: str, headers: str) -> Response:
        """Begin a stream, on a new connection if the kept one turns out to be broken."""
        try:
            return self._send(call, "GET", target, headers, None, throttled=False)
        except BrokenConnectionError:
            # A load balancer that dropped one idle connection has dropped the older ones too.
            with self._lock:
                if not self._closed:
                    self._transport.forget_connections()
            return self._send(call, "GET", target, headers, None, throttled=False)

    def _send(
        self,
        call: Call,
        method: str,
        target: str,
        headers: str,
        body: bytes | None,
        throttled: bool,
    ) -> Response:
        """Return a successful reply with its body unread, or raise."""
        retries, reloaded = MAX_RETRIES_AFTER, False
        while True:
            if throttled and self._throttle:
                _wait_for_turn(self._throttle, call)
            proof = self.credentials.proof(call.remaining())
            if throttled and method != "GET":
                self._write_guard()
            try:
                response = self._transport.send(call, proof, method, target, headers, body)
            except TransportError:
                self._on_response(method, "<error>")
                raise
            code = response.status
            self._on_response(method, str(code))
            for header in response.warnings:
                self._warnings.report(header)
            if 200 <= code < 300:
                return response

            error = ApiError.from_response(code, response.read(), response.header("Retry-After"))
            pause = error.retry_after if code == 429 or code >= 500 else None
            if pause is not None and retries > 0 and call.has_time_for(pause):
                retries -= 1
                call.sleep(pause)
            elif (
                code == 401
                and not reloaded
                and self.credentials.reload(proof, call.remaining()) != proof
            ):
                reloaded = True
            else:
                raise error


class Stream:
    """The lines of a long reply, without their line ends. Enter it, then iterate.

    Iteration stops when the server ends the reply or `close` is called. It raises TransportError
    if the connection breaks or the deadline passes, and never yields part of a line then.
    """

    def __init__(
        self, client: Client, target: str, headers: str, call: Call, is_watch: bool
    ) -> None:
        self._client = client
        self._target = target
        self._headers = headers
        self._call = call
        self._is_watch = is_watch
        self._closed = False
        self._response: Response | None = None

    def __enter__(self) -> Self:
        self._client._track(self._call, self._is_watch)
        try:
            self._response = self._client._open(self._call, self._target, self._headers)
        except BaseException as error:
            self._client._untrack(self._call)
            if not (isinstance(error, KubeError) and self._closed_by_caller):
                raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._client._untrack(self._call)
        if self._response is not None:
            self._response.close()

    def __iter__(self) -> Iterator[bytes]:
        if self._closed_by_caller:
            return
        if self._response is None:
            raise RuntimeError("a stream must be entered before it is read")
        unfinished: list[bytes] = []  # In pieces: a line may be many chunks long.
        try:
            for chunk in self._response.chunks():
                *lines, rest = chunk.split(b"\n")
                if lines and unfinished:
                    lines[0] = b"".join((*unfinished, lines[0]))
                    unfinished.clear()
                if rest:
                    unfinished.append(rest)
                yield from lines
        except TransportError:
            if not self._closed_by_caller:
                raise
        if unfinished and not self._call.cancelled:
            yield b"".join(unfinished)

    def read(self) -> bytes:
        """All of the reply at once, in place of iterating. Raises TransportError if closed."""
        if self._response is None:
            raise TransportError("the stream is not open")
        return self._response.read()

    def close(self) -> None:
        """End the stream from any thread, waking its reader."""
        self._closed = True
        self._call.cancel()

    @property
    def _closed_by_caller(self) -> bool:
        # Closing the client must raise. After a clean end an informer would just watch again.
        return self._closed and not self._client._closed


def _wait_for_turn(throttle: TokenBucketLimiter, call: Call) -> None:
    wait = throttle.reserve(call.remaining())
    if wait is None:
        raise TransportError(f"the client's own rate limit allows no request in {call.timeout:g} s")
    if wait > 0:
        call.sleep(wait)


def _target(path: str, query: Query | None) -> str:
    if not _QUOTED_PATH.fullmatch(path):
        raise ValueError(f"{path!r} is not a quoted URL path")
    if not query:
        return path
    parameters = [
        (name, str(value).lower() if isinstance(value, bool) else value)
        for name, value in query.items()
        if value is not None
    ]
    return f"{path}?{urlencode(parameters)}" if parameters else path
