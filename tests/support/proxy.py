"""A TCP proxy on loopback that breaks in the ways a network does."""

import contextlib
import selectors
import socket
import struct
import threading
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import yaml

_LOOPBACK = "127.0.0.1"


class Proxy:
    """Forwards connections to a server on loopback, for the length of a `with` block.

    TLS passes through untouched, so the server's certificate and the client's stay valid.
    """

    def __init__(self, server: str) -> None:
        url = urlsplit(server)
        if url.hostname != _LOOPBACK:
            raise ValueError(f"{server} is not on loopback")
        self._upstream = (_LOOPBACK, url.port)
        self._listener = socket.create_server((_LOOPBACK, 0))
        self._port = self._listener.getsockname()[1]
        self.url = f"{url.scheme}://{_LOOPBACK}:{self._port}"
        self._lock = threading.Lock()
        self._links: list[_Link] = []
        self._refusing = self._silent = self._closed = False
        self._acceptor = threading.Thread(target=self._accept, name="proxy", daemon=True)

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        # Closing a listener does not wake its accept; one last connection does.
        with contextlib.suppress(ConnectionError):
            socket.create_connection((_LOOPBACK, self._port)).close()
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def kubeconfig(self, original: Path) -> Path:
        """Write, beside a kubeconfig, a copy of it that leads through this proxy."""
        config = yaml.safe_load(original.read_text())
        for entry in config["clusters"]:
            entry["cluster"]["server"] = self.url
        path = original.with_name(f"{original.name}-via-{self._port}")
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    @property
    def swallowed_bytes(self) -> int:
        """How much the silent connections that are still open have failed to pass on."""
        with self._lock:
            return sum(link.swallowed_bytes for link in self._links if link.is_open())

    def go_silent(self) -> None:
        """Pass nothing on, not even a close: on open connections for good, on new until `heal`."""
        with self._lock:
            self._silent = True
            for link in self._links:
                link.silent = True

    def cut(self) -> None:
        """Break the open connections. New ones are served."""
        with self._lock:
            links, self._links = self._links, []
        for link in links:
            link.cut()

    def refuse(self) -> None:
        """Break the open connections, and reset new ones until `heal`."""
        with self._lock:
            self._refusing = True
        self.cut()

    def heal(self) -> None:
        """Serve new connections again."""
        with self._lock:
            self._refusing = self._silent = False

    def _accept(self) -> None:
        while not self._closed:
            client, _ = self._listener.accept()
            with self._lock:
                self._links = [link for link in self._links if link.is_open()]
                if self._refusing or self._closed:
                    _reset(client)
                    continue
                try:
                    server = socket.create_connection(self._upstream)
                except OSError:
                    _reset(client)
                else:
                    self._links.append(_Link(client, server, silent=self._silent))


class _Link:
    """A client's connection, the one made for it to the server, and a thread between them."""

    def __init__(self, client: socket.socket, server: socket.socket, *, silent: bool) -> None:
        self.silent = silent
        self.swallowed_bytes = 0
        self._client, self._server = client, server
        self._thread = threading.Thread(target=self._relay, name="proxy-link", daemon=True)
        self._thread.start()

    def is_open(self) -> bool:
        return self._thread.is_alive()

    def cut(self) -> None:
        for end in (self._client, self._server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self._thread.join()

    def _relay(self) -> None:
        with self._client, self._server, selectors.DefaultSelector() as selector:
            selector.register(self._client, selectors.EVENT_READ, (self._client, self._server))
            selector.register(self._server, selectors.EVENT_READ, (self._server, self._client))
            for end in (self._client, self._server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while selector.get_map():
                for key, _ in selector.select():
                    if not self._pass_on(*key.data):
                        if not self.silent:
                            return
                        selector.unregister(key.fileobj)

    def _pass_on(self, source: socket.socket, target: socket.socket) -> bool:
        """Return whether the connection is still up."""
        try:
            data = source.recv(64 * 1024)
            if self.silent:
                self.swallowed_bytes += len(data)
            else:
                target.sendall(data)
        except OSError:
            return False
        return bool(data)


def _reset(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()
