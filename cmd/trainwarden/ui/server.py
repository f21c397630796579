"""Serves the pages on loopback, to whoever has the address of this start and to nobody else.

The secret is the first part of every path. A cookie would not do, since a browser sends it to
every port of a host, and so to any other user's server on this machine.
"""

import asyncio
import hmac
import logging
import secrets
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import timedelta
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import msgspec
from tornado.httpserver import HTTPServer
from tornado.iostream import StreamClosedError
from tornado.locks import Condition
from tornado.web import Application, HTTPError, RequestHandler, StaticFileHandler

from trainwarden.ui.pages import Pages
from trainwarden.ui.rendering import STATIC, Request

LOOPBACK = "127.0.0.1"
# A page sends the version that it shows in this header, and gets its answer once there is news.
VERSION_HEADER = "Trainwarden-Version"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_REFUSAL = "Open the address that `trainwarden ui` printed. It changes with each start.\n"
# Ages and running jobs' logs change without news from the cluster.
_LONGEST_WAIT = timedelta(seconds=3)
_LOG_PAUSE_SECONDS = 0.2


class News:
    """Counts changes, and wakes the requests that wait for one. Any thread may `tell`."""

    def __init__(self) -> None:
        self.version = 0
        self._loop = asyncio.get_running_loop()
        self._changed = Condition()

    def tell(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._count)

    async def wait_after(self, version: str | None) -> None:
        if version == str(self.version):
            await self._changed.wait(_LONGEST_WAIT)

    def _count(self) -> None:
        self.version += 1
        self._changed.notify_all()


class _Guarded(RequestHandler):
    SUPPORTED_METHODS = ("GET", "HEAD")

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        # The Host stops a site whose name was rebound to this machine, and the Origin any other.
        # The port is not checked, since a tunnel may change it.
        headers, given = self.request.headers, self.request.path.split("/")[1:2]
        own = f"http://{headers.get('Host')}"
        is_local = "Host" in headers and self.request.host_name in (LOOPBACK, "localhost")
        has_secret = hmac.compare_digest("".join(given).encode(), self.settings["secret"].encode())
        if not (is_local and has_secret and headers.get("Origin", own) == own):
            raise HTTPError(HTTPStatus.FORBIDDEN)

    def write_error(self, status_code: int, **_: Any) -> None:
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        is_refusal = status_code == HTTPStatus.FORBIDDEN
        self.finish(_REFUSAL if is_refusal else f"{HTTPStatus(status_code).phrase}\n")

    def log_exception(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        # Tornado's own message has the path, and so the secret.
        if not isinstance(error, HTTPError):
            logging.getLogger(__name__).error("A page failed", exc_info=error)

    @property
    def asked(self) -> Request:
        parts = tuple(unquote(part) for part in self.request.path.split("/")[2:] if part)
        query = {name: self.get_query_argument(name) for name in self.request.query_arguments}
        is_refresh = VERSION_HEADER in self.request.headers
        return Request(f"/{self.settings['secret']}", parts, query, is_refresh)


class _Page(_Guarded):
    async def get(self) -> None:
        news, pages = self.settings["news"], self.settings["pages"]
        await news.wait_after(self.request.headers.get(VERSION_HEADER))
        self.set_header(VERSION_HEADER, news.version)
        status, html = await asyncio.to_thread(pages.render, self.asked)
        self.set_status(status)
        self.write(html)

    head = get


class _Logs(_Guarded):
    """A stream of server-sent events, each a list of lines."""

    _is_closed = False

    def on_connection_close(self) -> None:
        self._is_closed = True

    async def get(self) -> None:
        feed = self.settings["pages"].follow_logs(self.asked)
        if feed is None:
            raise HTTPError(HTTPStatus.NOT_FOUND)
        self.set_header("Content-Type", "text/event-stream")
        with closing(feed), suppress(StreamClosedError):
            while not self._is_closed:
                is_over = feed.is_over
                if lines := feed.take():
                    self.write(b"data: " + msgspec.json.encode(lines) + b"\n\n")
                if is_over:
                    self.write("event: end\ndata:\n\n")
                    return
                await self.flush()
                await asyncio.sleep(_LOG_PAUSE_SECONDS)


class _Static(_Guarded, StaticFileHandler):
    def set_extra_headers(self, path: str) -> None:
        # Their address has the secret, so they cannot outlast this start.
        self.set_header("Cache-Control", "private, max-age=86400")


def new_secret() -> str:
    return secrets.token_urlsafe(18)


async def serve(
    sockets: list[socket.socket], secret: str, open_pages: Callable[[Callable[[], None]], Pages]
) -> None:
    """Serves until it is cancelled. `open_pages` is given the function that announces a change."""
    news = News()
    routes: list[Any] = [
        (r"/[^/]+/static/(.+)", _Static, {"path": str(STATIC)}),
        (r"/[^/]+/jobs/[^/]+/[^/]+/logs", _Logs),
        (r".*", _Page),
    ]
    with closing(open_pages(news.tell)) as pages:
        # Tornado would log each path, and so the secret.
        application = Application(
            routes, log_function=lambda _: None, secret=secret, news=news, pages=pages
        )
        server = HTTPServer(application, max_body_size=1024)
        server.add_sockets(sockets)
        try:
            await asyncio.Event().wait()
        finally:
            server.stop()
