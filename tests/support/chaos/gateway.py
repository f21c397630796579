"""An HTTPS proxy on loopback that reads requests, and so can spoil single ones."""

import contextlib
import http.client
import json
import random
import socket
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from localcluster.pki import Authority

_LOOPBACK = "127.0.0.1"
# Each request's chance of each fault, while the gateway is stormy.
_ODDS = {"429": 0.02, "500": 0.02, "lost reply": 0.02}


class Gateway(ThreadingHTTPServer):
    """Passes bearer tokens on, and has no identity of its own."""

    request_queue_size = 256

    def __init__(self, cluster, seed):
        super().__init__((_LOOPBACK, 0), _Handler)
        self.stormy = False
        self.faults = Counter()
        self.watches = set()
        self._random = random.Random(seed)
        self._upstream_port = urlsplit(cluster.server).port
        self._upstream_tls = ssl.create_default_context(cafile=cluster.folder / "ca.crt")
        self._stem = cluster.folder / f"gateway-{self.server_port}"
        authority = Authority()
        self._stem.with_suffix(".ca").write_bytes(authority.certificate)
        authority.issue("gateway", addresses=[_LOOPBACK]).write(cluster.folder, self._stem.name)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._stem.with_suffix(".crt"), self._stem.with_suffix(".key"))
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.cut_watches()
        self.socket.close()

    def kubeconfig(self, original):
        config = json.loads(original.read_text())
        config["clusters"][0]["cluster"] = {
            "server": f"https://{_LOOPBACK}:{self.server_port}",
            "certificate-authority": str(self._stem.with_suffix(".ca")),
        }
        path = original.with_suffix(".gateway")
        path.write_text(json.dumps(config))
        return path

    def cut_watches(self):
        for watch in list(self.watches):
            watch.hang_up()

    def silence_watches(self):
        """They stay open, and pass nothing on ever again."""
        for watch in list(self.watches):
            watch.silent = True

    def choose_fault(self):
        if not self.stormy:
            return None
        weights = [*_ODDS.values(), 1 - sum(_ODDS.values())]
        [fault] = self._random.choices([*_ODDS, None], weights)
        self.faults[fault] += 1
        return fault

    def connect(self):
        return http.client.HTTPSConnection(
            _LOOPBACK, self._upstream_port, context=self._upstream_tls
        )

    def handle_error(self, request, client_address):
        """A connection that breaks here is one more fault for the controller."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    silent = False

    def handle(self):
        with contextlib.closing(self.server.connect()) as self.upstream:
            super().handle()

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.choose_fault()
        if fault in ("429", "500"):
            status = {"kind": "Status", "code": int(fault), "message": "injected"}
            retry_after = "Retry-After: 1\r\n" if fault == "429" else ""
            self._reply(fault, json.dumps(status).encode(), retry_after)
            return
        self.upstream.request(self.command, self.path, body, dict(self.headers))
        reply = self.upstream.getresponse()
        if "watch=true" in self.path and reply.status == 200:
            self._stream(reply)
        elif fault == "lost reply":
            self.close_connection = True
        else:
            encoding = reply.getheader("Content-Encoding", "identity")
            self._reply(reply.status, reply.read(), f"Content-Encoding: {encoding}\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def hang_up(self):
        for end in (self.connection, self.upstream.sock):
            with contextlib.suppress(OSError, TypeError):
                socket.socket.shutdown(end, socket.SHUT_RDWR)

    def _reply(self, status, body, headers=""):
        head = f"HTTP/1.1 {status} -\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)

    def _stream(self, reply):
        self.close_connection = True
        self.server.watches.add(self)
        try:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            while not self.silent:
                chunk = reply.read1()
                if not self.silent:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                    if not chunk:
                        return
            self.rfile.read(1)  # Until the controller gives up on it.
        finally:
            self.server.watches.discard(self)

    def log_message(self, *_):
        pass
