"""One HTTP exchange on a kept-alive connection, within a deadline. Never retries.

urllib3 pools and connects. We then use the socket directly, for two reasons: `urlopen` costs more
CPU than the rest of a request together, and its time-outs apply to each read, so a trickling reply
never ends.
"""

import contextlib
import http.client
import io
import re
import socket
import ssl
import threading
import zlib
from collections.abc import Iterator
from typing import Any, cast
from urllib.parse import urlsplit

import urllib3
from urllib3.connection import HTTPConnection

from controller.kube.auth.authentication import Proof
from controller.kube.call import Call
from controller.kube.connections import NETWORK_ERRORS, cause_of, new_pool
from controller.kube.credentials import Credentials
from controller.kube.errors import TransportError

# Connecting is the one step that cancelling cannot interrupt, so it has its own short limit.
_CONNECT_TIMEOUT_SECONDS = 10.0
_BUFFER_SIZE = 64 * 1024
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_MAX_GZIP_RATIO = 1032
_MAX_FIELDS = 1000  # The API server sends a Warning header for each unknown field.
_MAX_LENGTH_DIGITS = 10
_STATUS_LINE = re.compile(rb"HTTP/1\.(?P<minor>[01]) (?P<code>\d{3})\s")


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
            response.begin(method, f"{head}\r\n".encode() + (body or b""))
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
    _reply: "_Reply"

    def __init__(self, call: Call, server: str, pool: urllib3.HTTPConnectionPool) -> None:
        self._call = call
        self._server = server
        self._pool = pool
        self._connection: HTTPConnection | None = None
        self._sent_whole = False
        self._reusable = False

    def begin(self, method: str, request: bytes) -> None:
        """Connect if need be, write the request, and read the status line and headers."""
        try:
            sock = self._connect()
        except NETWORK_ERRORS as error:
            raise TransportError(f"cannot connect to {self._server}: {cause_of(error)}") from None
        # TLS inside an HTTPS proxy's TLS is a wrapper around the real socket.
        self._call.use(getattr(sock, "socket", sock))
        wire = _Wire(sock, self._call)
        try:
            self._sent_whole = wire.send_all(request)
            self._reply = _Reply(cast(socket.socket, wire), method=method)
            self._reply.read_head(method)
        except NETWORK_ERRORS as error:
            raise self._failure(error) from None
        self.status = self._reply.status

    def header(self, name: str) -> str | None:
        """The value of a header of the reply."""
        value = self._reply.fields.get(name.lower().encode())
        return None if value is None else value.decode("latin-1")

    @property
    def warnings(self) -> list[bytes]:
        """The value of each Warning header."""
        return self._reply.warnings

    def read(self) -> bytes:
        """The whole body. It closes the reply."""
        try:
            body = self._reply.read()
            self._note_end()
            return _inflate(body) if self.header("Content-Encoding") == "gzip" else body
        except (*NETWORK_ERRORS, zlib.error) as error:
            raise self._failure(error) from None
        finally:
            self.close()

    def chunks(self) -> Iterator[bytes]:
        """Yield the body piece by piece, each as soon as it arrives."""
        try:
            while chunk := self._reply.read1(_BUFFER_SIZE):
                yield chunk
            self._note_end()
        except NETWORK_ERRORS as error:
            raise self._failure(error) from None

    def close(self) -> None:
        """Give the connection back: open if the reply was read to its end, else closed."""
        connection, self._connection = self._connection, None
        if connection is not None:
            self._call.use(None)
            if not self._reusable or self._call.cancelled:
                connection.close()
            self._pool._put_conn(connection)

    def _note_end(self) -> None:
        if self._reply.length:  # A read of part of the body does not notice.
            raise http.client.IncompleteRead(b"")
        self._reusable = self._sent_whole and not self._reply.will_close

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

    def _failure(self, error: Exception) -> TransportError:
        if self._call.cancelled:
            return TransportError(self._call.cancelled_because)
        if isinstance(error, TimeoutError) and error.errno is None:  # Ours, not the kernel's.
            return TransportError(f"timed out after {self._call.timeout:g} s on {self._server}")
        return BrokenConnectionError(f"lost the connection to {self._server}: {cause_of(error)}")


class _Reply(http.client.HTTPResponse):
    """Reads bodies as the standard library does, but not heads.

    `begin` hands those to the e-mail parser, which takes two fifths of a request's CPU, and which
    accepts a head that was cut short.
    """

    fields: dict[bytes, bytes]
    warnings: list[bytes]  # Apart from `fields`, since it is the one header we read that repeats.

    def read_head(self, method: str) -> None:
        while True:
            status = _STATUS_LINE.match(self._read_line())
            if status is None:
                raise http.client.BadStatusLine("")
            self.status = int(status["code"])
            self._read_fields()
            if self.status >= 200:  # Anything lower only announces the real reply.
                break

        length = self.fields.get(b"content-length", b"")
        self.chunked, self.chunk_left, self.length = False, None, None
        if method == "HEAD" or self.status in (204, 304):
            self.length = 0
        elif self.fields.get(b"transfer-encoding", b"").lower() == b"chunked":
            self.chunked = True
        elif length.isdigit() and len(length) <= _MAX_LENGTH_DIGITS:
            self.length = int(length)
        elif length:
            raise http.client.HTTPException("bad Content-Length")
        self.will_close = (
            status["minor"] == b"0"
            or b"close" in self.fields.get(b"connection", b"").lower()
            or (self.length is None and not self.chunked)
        )

    def _read_fields(self) -> None:
        self.fields, self.warnings = {}, []
        for _ in range(_MAX_FIELDS):
            name, colon, value = self._read_line().partition(b":")
            if not colon and not name.strip():
                return
            if (name := name.lower()) == b"warning":
                self.warnings.append(value.strip())
            else:
                self.fields[name] = value.strip()
        raise http.client.HTTPException("too many headers")

    def _read_line(self) -> bytes:
        line = self.fp.readline(_BUFFER_SIZE)
        if not line.endswith(b"\n"):
            raise http.client.IncompleteRead(b"")
        return line


class _Wire(io.RawIOBase):
    """A socket on which every read and write gets only the time that the call has left."""

    def __init__(self, sock: socket.socket, call: Call) -> None:
        self._socket = sock
        self._call = call

    def send_all(self, data: bytes) -> bool:
        """False if the peer hung up first. It may have said why: 413, for one, comes early."""
        unsent = memoryview(data)
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            while unsent:
                self._socket.settimeout(self._call.remaining())
                unsent = unsent[self._socket.send(unsent) :]
        return not unsent

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self, _BUFFER_SIZE)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._socket.settimeout(self._call.remaining())
        count = self._socket.recv_into(buffer, len(buffer))
        if count == 0:
            self._call.remaining()  # Cancelling must not pass for the end of a reply.
        return count


def _inflate(body: bytes) -> bytes:
    # The last four bytes give the size. A buffer that fits is neither grown nor copied.
    size = min(int.from_bytes(body[-4:], "little"), _MAX_GZIP_RATIO * len(body))
    return zlib.decompress(body, wbits=_GZIP_WINDOW, bufsize=size)
