"""One HTTP exchange on a kept-alive connection, within a deadline. Never retries.

urllib3 pools and connects, and httptools parses. We use the socket directly, for two reasons:
`urlopen` costs more CPU than the rest of a request together, and its time-outs apply to each read,
so a trickling reply never ends.
"""

import contextlib
import http.client
import math
import socket
import ssl
import threading
import time
import zlib
from collections.abc import Iterator
from typing import cast
from urllib.parse import urlsplit

import httptools
import urllib3
from urllib3.connection import HTTPConnection
from urllib3.util import wait_for_read

from controller.kube.auth.authentication import Proof
from controller.kube.connections import NETWORK_ERRORS, cause_of, new_pool
from controller.kube.credentials import Credentials
from controller.kube.errors import TransportError

# Connecting is the one step that cancelling cannot interrupt, so it has its own short limit.
_CONNECT_TIMEOUT_SECONDS = 10.0
_TIMEOUT_STEP_SECONDS = 1 / 32
_BUFFER_SIZE = 64 * 1024
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_MAX_GZIP_RATIO = 1032
_MAX_HEAD_BYTES = 1024 * 1024  # The API server sends a Warning header for each unknown field.
# To wake for one watch event costs more CPU than to handle it. So once this many have come in quick
# succession, the reader lets them gather for a moment. An event on a quiet watch is never delayed.
_BUSY_AFTER_READS = 32
_GATHER_SECONDS = 0.025


class Call:
    """The deadline and cancellation of one request, like a Go context. Any thread may cancel it."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.cancelled = False
        self.cancelled_because = ""
        self._deadline = time.monotonic() + timeout
        # Guards the two below, so that we never shut down a socket that another call now uses.
        self._lock = threading.Lock()
        self._sleep: threading.Event | None = None  # Most calls never sleep, and need none.
        self._socket: socket.socket | None = None

    def remaining(self) -> float:
        """Seconds until the deadline, above zero. Raises TransportError if the call is over."""
        if self.cancelled:
            raise TransportError(self.cancelled_because)
        remaining = self._deadline - time.monotonic()
        if remaining <= 0:
            raise TransportError(f"timed out after {self.timeout:g} s")
        return remaining

    def has_time_for(self, seconds: float) -> bool:
        """True if a pause of this length would end before the deadline."""
        return time.monotonic() + seconds < self._deadline

    def sleep(self, seconds: float) -> None:
        """Pause, but no longer than the call lives. Raises TransportError if it is then over."""
        with self._lock:
            sleep = self._sleep = self._sleep or threading.Event()
        sleep.wait(min(seconds, self.remaining()))
        self.remaining()

    def use(self, connection: socket.socket | None) -> None:
        """Name the socket that `cancel` must interrupt, or none."""
        with self._lock:
            self._socket = connection

    def cancel(self, because: str = "cancelled") -> None:
        """End the call, waking a thread that sleeps, reads or writes for it."""
        with self._lock:
            self.cancelled_because = because
            self.cancelled = True
            if self._sleep is not None:
                self._sleep.set()
            if self._socket is not None:
                # close() wakes no reader, and SSLSocket.shutdown() drops the TLS state under it.
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


class BrokenConnectionError(TransportError):
    """An established connection was reset or closed before the reply was complete."""


class Transport:
    """A thread-safe pool of connections to one API server."""

    def __init__(self, credentials: Credentials, pool_size: int, user_agent: str) -> None:
        self._credentials = credentials
        self._pool_size = pool_size
        self._lock = threading.Lock()
        self._tls = credentials.proof().tls
        self._pool = new_pool(credentials, self._tls, pool_size)

        server = urlsplit(credentials.server)
        self._prefix = server.path
        self._fixed_headers = f"Host: {server.netloc}\r\nUser-Agent: {user_agent}\r\n"
        if self._pool.proxy and server.scheme == "http":  # Forwarded, not tunnelled.
            self._prefix = credentials.server
            for name, value in self._pool.proxy_headers.items():
                self._fixed_headers += f"{name}: {value}\r\n"

    def send(
        self, call: Call, proof: Proof, method: str, target: str, headers: str, body: bytes | None
    ) -> "Response":
        """Send a request and read the head of its reply, which the caller must close.

        `target` is already quoted, and `headers` is zero or more whole lines.
        """
        head = f"{method} {self._prefix}{target} HTTP/1.1\r\n{self._fixed_headers}{headers}"
        for name, value in proof.headers:
            head += f"{name}: {value}\r\n"
        if body is not None:
            head += f"Content-Length: {len(body)}\r\n"
        response = Response(call, self._credentials.server, self._pool_for(proof.tls))
        try:
            response.begin(f"{head}\r\n".encode() + (body or b""))
        except BaseException:
            response.close()
            raise
        return response

    def forget_connections(self) -> None:
        """Use none of the present connections again."""
        with self._lock:
            self._pool = new_pool(self._credentials, self._tls, self._pool_size)

    def close(self) -> None:
        """Close the idle connections, and each of the others when it is given back."""
        with self._lock:
            self._pool.close()

    def _pool_for(self, tls: ssl.SSLContext | None) -> urllib3.HTTPConnectionPool:
        with self._lock:
            if tls is not self._tls:
                # A connection keeps the certificate it was made with. The old pool is not closed,
                # as a thread may be about to use it: it closes itself when the last lets go.
                self._pool = new_pool(self._credentials, tls, self._pool_size)
                self._tls = tls
            return self._pool


class Response:
    """A reply being read, and the borrowed connection it arrives on. One thread at a time."""

    status: int
    _socket: socket.socket

    def __init__(self, call: Call, server: str, pool: urllib3.HTTPConnectionPool) -> None:
        self._call = call
        self._server = server
        self._pool = pool
        self._connection: HTTPConnection | None = None
        self._reply = _Reply()
        self._sent_whole = False

    def begin(self, request: bytes) -> None:
        """Connect if need be, write the request, and read the status line and headers."""
        try:
            self._socket = self._connect()
        except NETWORK_ERRORS as error:
            raise TransportError(f"cannot connect to {self._server}: {cause_of(error)}") from None
        # TLS inside an HTTPS proxy's TLS is a wrapper around the real socket.
        self._call.use(getattr(self._socket, "socket", self._socket))
        try:
            self._sent_whole = self._send_all(request)
            while not self._reply.status:
                self._receive()
        except NETWORK_ERRORS as error:
            raise self._failure(error) from None
        self.status = self._reply.status

    def header(self, name: str) -> str | None:
        """The value of a header of the reply."""
        value = self._reply.fields.get(name.lower().encode())
        return None if value is None else value.decode("latin-1").strip()

    @property
    def warnings(self) -> list[bytes]:
        """The value of each Warning header."""
        return self._reply.warnings

    def read(self) -> bytes:
        """The whole body. It closes the reply."""
        try:
            while not self._reply.is_complete:
                self._receive()
            body = self._reply.take_body()
            return _inflate(body) if self.header("Content-Encoding") == "gzip" else body
        except (*NETWORK_ERRORS, zlib.error) as error:
            raise self._failure(error) from None
        finally:
            self.close()

    def chunks(self) -> Iterator[bytes]:
        """Yield the body piece by piece, as it arrives."""
        quick_reads = 0
        try:
            yield self._reply.take_body()
            while not self._reply.is_complete:
                if quick_reads >= _BUSY_AFTER_READS and not wait_for_read(self._socket, 0):
                    self._call.sleep(_GATHER_SECONDS)
                began = time.monotonic()
                self._receive()
                quick_reads = quick_reads + 1 if time.monotonic() - began < _GATHER_SECONDS else 0
                yield self._reply.take_body()
        except NETWORK_ERRORS as error:
            raise self._failure(error) from None

    def close(self) -> None:
        """Give the connection back: open if the reply was read to its end, else closed."""
        connection, self._connection = self._connection, None
        if connection is not None:
            self._call.use(None)
            if not (self._sent_whole and self._reply.keeps_alive) or self._call.cancelled:
                connection.close()
            self._pool._put_conn(connection)

    def _connect(self) -> socket.socket:
        # These pool methods are what `urlopen` itself calls; `_get_conn` also closes a connection
        # that the server dropped while it was idle.
        connection = self._connection = cast(HTTPConnection, self._pool._get_conn())
        if connection.sock is None:
            connection.timeout = min(self._call.remaining(), _CONNECT_TIMEOUT_SECONDS)
            if self._pool.proxy and self._server.startswith("https:"):
                self._pool._prepare_proxy(connection)
            else:
                connection.connect()
        return cast(socket.socket, connection.sock)

    def _send_all(self, data: bytes) -> bool:
        """False if the peer hung up first. It may have said why: 413, for one, comes early."""
        unsent = memoryview(data)
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            while unsent:
                self._limit_the_wait()
                unsent = unsent[self._socket.send(unsent) :]
        return not unsent

    def _receive(self) -> None:
        """Reads once, within the time that the call has left."""
        self._limit_the_wait()
        if data := self._socket.recv(_BUFFER_SIZE):
            self._reply.feed(data)
        else:
            self._call.remaining()  # Cancelling must not pass for the end of a reply.
            self._reply.feed_end()

    def _limit_the_wait(self) -> None:
        # To set a time-out is a system call, which also hands the interpreter to another thread.
        # Rounded up, it seldom changes from one use of the socket to the next.
        seconds = math.ceil(self._call.remaining() / _TIMEOUT_STEP_SECONDS) * _TIMEOUT_STEP_SECONDS
        if self._socket.gettimeout() != seconds:
            self._socket.settimeout(seconds)

    def _failure(self, error: Exception) -> TransportError:
        if self._call.cancelled:
            return TransportError(self._call.cancelled_because)
        if isinstance(error, TimeoutError) and error.errno is None:  # Ours, not the kernel's.
            return TransportError(f"timed out after {self._call.timeout:g} s on {self._server}")
        return BrokenConnectionError(f"lost the connection to {self._server}: {cause_of(error)}")


class _Reply:
    """What has been parsed of one reply. The parser calls the `on_` methods."""

    def __init__(self) -> None:
        self.status = 0  # Until the head is complete.
        self.fields: dict[bytes, bytes] = {}
        self.warnings: list[bytes] = []  # It is the one header we read that repeats.
        self.is_complete = self.keeps_alive = False
        self._head_bytes = 0
        self._body: list[bytes] = []
        self.on_body = self._body.append
        self._parser = httptools.HttpResponseParser(self)

    def feed(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if not self.is_complete:
                raise http.client.HTTPException(error) from None
            self.keeps_alive = False  # The reply is whole, and something else has followed it.
        if not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                raise http.client.HTTPException("too many headers")

    def feed_end(self) -> None:
        """The server has closed the connection, which only ends a body of no stated length."""
        if not self.status or self.fields.keys() & {b"content-length", b"transfer-encoding"}:
            raise http.client.IncompleteRead(b"")
        self.is_complete = True

    def take_body(self) -> bytes:
        """The part of the body that has arrived since the last call."""
        body = b"".join(self._body)
        self._body.clear()
        return body

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ValueError("a second reply to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) == b"warning":
            self.warnings.append(value)
        else:
            self.fields[name] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # A lower one precedes the reply.
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete, self.keeps_alive = True, self._parser.should_keep_alive()


def _inflate(body: bytes) -> bytes:
    # The last four bytes give the size. A buffer that fits is neither grown nor copied.
    size = min(int.from_bytes(body[-4:], "little"), _MAX_GZIP_RATIO * len(body))
    return zlib.decompress(body, wbits=_GZIP_WINDOW, bufsize=size)
