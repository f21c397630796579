"""Serves routes with Tornado, one request per connection.

All reading and writing happens on one event loop, so a slow client holds a socket, never a thread.
Handlers run on a few threads per route, so a slow scrape does not delay a probe.
"""

import asyncio
import logging
import os
import re
import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote

from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPHeaders, HTTPServerRequest, ResponseStartLine
from tornado.iostream import IOStream
from tornado.netutil import bind_sockets

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>[\w.-]*)):(?P<port>\d{1,5})", re.ASCII)
log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
_MAX_HEAD_BYTES = 16 * 1024


class BindAddress(NamedTuple):
    """Where to listen. An empty host means every interface, and port 0 any free port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class ListenError(OSError):
    """The address cannot be listened on. The message is one line for the user."""


def parse_bind_address(text: str) -> BindAddress | None:
    """Parse `:8081`, `host:8081` or `[::1]:8081`. `0` means not to listen, and gives None."""
    if text.strip() == "0":
        return None
    match = _ADDRESS.fullmatch(text.strip())
    if match is None:
        raise ValueError(
            f"{text!r} is not an address like :8081, 127.0.0.1:8081 or [::1]:8081, or 0 for none"
        )
    if int(match["port"]) > 65535:
        raise ValueError(f"the port of {text!r} is above 65535")
    return BindAddress(match["ipv6"] or match["host"], int(match["port"]))


def _listen(address: BindAddress) -> list[socket.socket]:
    """One socket for each address that the host has, all on one port. Raises ListenError."""
    try:
        return bind_sockets(address.port, address.host)
    except (socket.gaierror, UnicodeError):
        cause = "no such host"
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
    raise ListenError(f"cannot listen on {address}: {cause}")


@dataclass(frozen=True, slots=True)
class Request:
    """A decoded path, and the values of each query parameter."""

    path: str
    query: Mapping[str, list[str]]
    body: bytes = b""


@dataclass(frozen=True, slots=True)
class Response:
    """A whole reply."""

    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


Handler = Callable[[Request], Response]
Routes = dict[str, Handler]
"""A route serves its path and all below it. Merge routes with `|` to share an address."""


def refusal(status: HTTPStatus) -> Response:
    return Response(status, f"{status.phrase}\n".encode())


class HttpServer:
    """Serves routes in the background. Each connection gets `deadline_seconds` in all.

    With `max_body_bytes` it takes POST, and otherwise GET and HEAD.
    """

    def __init__(
        self,
        address: tuple[str, int],
        routes: Routes,
        *,
        deadline_seconds: float = 10.0,
        threads_per_route: int = 2,
        max_body_bytes: int = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._address = BindAddress(*address)
        self._methods = ("POST",) if max_body_bytes else ("GET", "HEAD")
        self._routes = {
            path: (handler, ThreadPoolExecutor(threads_per_route, f"http{path}"))
            for path, handler in routes.items()
        }
        self._server = _BoundedServer(
            self._begin_reply,
            ssl_options=tls,
            no_keep_alive=True,
            max_header_size=_MAX_HEAD_BYTES,
            max_body_size=max_body_bytes,
        )
        self._server.deadline_seconds = deadline_seconds
        self._thread: threading.Thread | None = None
        self._stopping: Future[None] = Future()
        # The event loop holds its tasks only weakly.
        self._replies: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        """Listen and start serving. Raises ListenError."""
        sockets = _listen(self._address)
        self.port: int = sockets[0].getsockname()[1]
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(sockets)], name=f"http:{self.port}", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        """Stop listening and drop open connections, without waiting for handlers."""
        if self._thread and self._thread.is_alive():
            self._stopping.set_result(None)
            self._thread.join()
        for _, threads in self._routes.values():
            threads.shutdown(wait=False, cancel_futures=True)

    async def _serve(self, sockets: list[socket.socket]) -> None:
        self._server.add_sockets(sockets)
        await asyncio.wrap_future(self._stopping)
        self._server.stop()
        await self._server.close_all_connections()

    def _begin_reply(self, request: HTTPServerRequest) -> None:
        reply = asyncio.create_task(self._reply(request))
        self._replies.add(reply)
        reply.add_done_callback(self._replies.discard)
        # Otherwise the requests of clients that gave up would pile up behind a stuck handler.
        request.connection.set_close_callback(reply.cancel)  # type: ignore[union-attr]

    async def _reply(self, request: HTTPServerRequest) -> None:
        response = await self._dispatch(request)
        headers = {
            "Content-Type": response.content_type,
            "Content-Length": str(len(response.body)),
            "Allow": ", ".join(self._methods),
            "X-Content-Type-Options": "nosniff",
        }
        assert request.connection is not None
        request.connection.write_headers(
            ResponseStartLine("HTTP/1.1", response.status.value, response.status.phrase),
            HTTPHeaders(headers),
            b"" if request.method == "HEAD" else response.body,
        )
        request.connection.finish()

    async def _dispatch(self, received: HTTPServerRequest) -> Response:
        if received.method not in self._methods:
            return refusal(HTTPStatus.METHOD_NOT_ALLOWED)
        query = parse_qs(received.query, keep_blank_values=True)
        request = Request(unquote(received.path), query, received.body)
        root = "/".join(request.path.split("/")[:2])
        route = self._routes.get(root)
        if route is None:
            return refusal(HTTPStatus.NOT_FOUND)
        handler, threads = route
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, handler, request)
        except Exception:
            # Not the whole path, because the webhook's holds a secret.
            log.exception("HTTP handler failed", extra={"path": root})
            return refusal(HTTPStatus.INTERNAL_SERVER_ERROR)


class _BoundedServer(HTTPServer):
    """Tornado itself limits neither the number of connections nor the whole time of one."""

    deadline_seconds: float
    _streams: tuple[IOStream, ...] = ()

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        self._streams = (*(each for each in self._streams if not each.closed()), stream)
        if len(self._streams) > MAX_CONNECTIONS:
            # The oldest makes room: refusing the newest would refuse the kubelet.
            self._streams[0].close()
        asyncio.get_running_loop().call_later(self.deadline_seconds, stream.close)
        super().handle_stream(stream, address)
