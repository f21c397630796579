"""What the client does when the wire misbehaves. Its API calls are tested on a real server."""

import contextlib
import gzip
import inspect
import json
import random
import re
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from controller.api.field_numbers import OF_PODS
from controller.api.pod import Pod
from controller.kube import transport
from controller.kube.client import MAX_RECONNECTS, MAX_RETRIES_AFTER, Client
from controller.kube.credentials import load_credentials
from controller.kube.errors import ApiError, TransportError
from controller.kube.resources import PODS
from controller.kube.source import ApiSource
from informers import StopSignal, UnavailableError
from tests.support.waiting import eventually

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
FOREVER = 3600


def refusal(code, retry_after=None):
    header = "" if retry_after is None else f"Retry-After: {retry_after}\r\n"
    return f"HTTP/1.1 {code} No\r\n{header}Content-Length: 0\r\n\r\n".encode()


def chunks(*pieces):
    return CHUNKED + b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)


def hang_up(after=b""):
    def reply(connection):
        connection.sendall(after)
        connection.shutdown(socket.SHUT_RDWR)

    return reply


def trickle(start):
    def reply(connection):
        connection.sendall(start)
        while not threading.Event().wait(0.005):
            connection.sendall(b"x")

    return reply


class Peer(socketserver.ThreadingTCPServer):
    """Answers each request with the next bytes of a script, and with silence after the last."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Conversation)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.script, self.requests, self.connections, self.finished = [], [], 0, 0


class Conversation(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.connections += 1
        with contextlib.suppress(OSError):
            while head := b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n"), b"")):
                self.server.requests.append(head.decode())
                reply = self.server.script.pop(0) if self.server.script else b""
                reply(self.connection) if callable(reply) else self.connection.sendall(reply)
        self.server.finished += 1


@pytest.fixture
def peer():
    with Peer() as peer:
        threading.Thread(target=peer.serve_forever, args=(0.005,), daemon=True).start()
        yield peer
        peer.shutdown()


@pytest.fixture
def connect(peer, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with contextlib.ExitStack() as clients:

        def connect(cluster=None, **options):
            config = {
                "clusters": [{"name": "c", "cluster": {"server": peer.url, **(cluster or {})}}],
                "users": [{"name": "u", "user": {"token": "secret"}}],
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            }
            (tmp_path / "config").write_text(json.dumps(config))
            credentials = load_credentials(str(tmp_path / "config"), "c")
            return clients.enter_context(Client(credentials, **options))

        yield connect


@pytest.fixture
def background():
    with ThreadPoolExecutor(1) as executor:
        yield executor.submit


def read_stream(stream, into=None):
    lines = [] if into is None else into
    with stream:
        for line in stream:
            lines.append(line)
    return lines


def test_one_connection_serves_successes_refusals_and_streams(peer, connect):
    peer.script = [OK, refusal(404), chunks(b"a\n", b""), OK]
    client = connect()
    assert client.request("GET", "/") == b"ok"
    with pytest.raises(ApiError):
        client.request("GET", "/")
    assert read_stream(client.stream("/", deadline_seconds=FOREVER)) == [b"a"]
    assert client.request("GET", "/") == b"ok"
    assert peer.connections == 1


@pytest.mark.parametrize(
    ("reply", "body", "connections"),
    [
        (b"HTTP/1.1 100 Continue\r\n\r\n" + OK, b"ok", 1),
        (b"HTTP/1.1 204 No Content\r\n\r\n", b"", 1),
        (chunks(b"o", b"k", b"").replace(b"Transfer-Encoding", b"transfer-encoding"), b"ok", 1),
        (OK.replace(b"OK", b"OK" + b"\r\nWarning: 299" * 200), b"ok", 1),
        (OK.replace(b"OK", b"OK\r\nConnection: Close"), b"ok", 2),
        (OK.replace(b"1.1", b"1.0"), b"ok", 2),
        (hang_up(b"HTTP/1.1 200 OK\r\n\r\nok"), b"ok", 2),
        (OK + refusal(408), b"ok", 2),
    ],
    ids=["interim", "empty", "chunked", "warnings", "close", "http-1.0", "no-length", "surplus"],
)
def test_ways_of_framing_a_reply(peer, connect, reply, body, connections):
    peer.script = [reply, OK]
    client = connect()
    assert (client.request("POST", "/"), client.request("POST", "/")) == (body, b"ok")
    assert peer.connections == connections


def test_a_write_does_not_use_a_connection_that_was_closed_while_idle(peer, connect):
    peer.script = [hang_up(OK), OK]
    client = connect()
    client.request("POST", "/")
    eventually(lambda: peer.finished, interval=0.005)
    assert client.request("POST", "/") == b"ok"


def test_url_has_the_servers_prefix_and_no_token_goes_out_in_the_clear(peer, connect):
    peer.script = [OK]
    query = {"watch": True, "limit": None, "labelSelector": "a=b&c"}
    connect({"server": f"{peer.url}/k8s/one/"}).request("GET", "/api", query=query)
    assert peer.requests[0].startswith("GET /k8s/one/api?watch=true&labelSelector=a%3Db%26c HTTP")
    assert "secret" not in peer.requests[0]


def test_plain_http_is_forwarded_by_a_proxy(peer, connect):
    peer.script = [OK]
    proxy = peer.url.replace("//", "//me:pw@")
    connect({"server": "http://127.0.0.1:1", "proxy-url": proxy}).request("GET", "/api")
    assert peer.requests[0].startswith("GET http://127.0.0.1:1/api HTTP")
    assert "Basic bWU6cHc=" in peer.requests[0]


def test_a_path_cannot_add_to_the_request(connect):
    with pytest.raises(ValueError, match="quoted"):
        connect().request("GET", "/ HTTP/1.1\r\nX: y")


@pytest.mark.parametrize("code", [429, 503])
def test_retry_after_is_obeyed_even_for_a_write(peer, connect, code):
    peer.script = [refusal(code, 0), OK]
    seen = []
    assert connect(on_response=lambda *attempt: seen.append(attempt)).request("POST", "/") == b"ok"
    assert seen == [("POST", str(code)), ("POST", "200")]


@pytest.mark.parametrize(
    ("reply", "attempts"),
    [
        (refusal(429, 0), 1 + MAX_RETRIES_AFTER),
        (refusal(429, FOREVER), 1),
        (refusal(500), 1),
        (refusal(409, 0), 1),
        (refusal(302), 1),
    ],
)
def test_refusals_are_retried_only_so_often(peer, connect, reply, attempts):
    peer.script = [reply] * 20
    with pytest.raises(ApiError):
        connect().request("GET", "/")
    assert len(peer.requests) == attempts


@pytest.mark.parametrize("sent", [b"", OK[:22], OK[:-1], b"nonsense\r\n"])
@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE"])
def test_a_broken_connection_is_retried_for_get_only(peer, connect, method, sent):
    peer.script = [hang_up(sent)] * 20
    with pytest.raises(TransportError, match="lost the connection"):
        connect().request(method, "/")
    assert len(peer.requests) == (1 + MAX_RECONNECTS if method == "GET" else 1)


def test_a_refused_connection_is_named_and_counted(connect):
    seen = []
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        client = connect({"server": server}, on_response=lambda *attempt: seen.append(attempt))
        with pytest.raises(TransportError) as failure:
            client.request("GET", "/")
    assert str(failure.value) == f"cannot connect to {server}: Connection refused"
    assert seen == [("GET", "<error>")]


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        trickle(b"HTTP/1.1 200 OK\r\nX: "),
        trickle(b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n"),
    ],
    ids=["silence", "trickling-head", "trickling-body"],
)
def test_the_deadline_covers_the_whole_reply(peer, connect, reply):
    peer.script = [reply] * 2
    client = connect()
    with pytest.raises(TransportError, match="timed out"):
        client.request("GET", "/", timeout=0.1)
    with pytest.raises(TransportError, match="timed out"):
        read_stream(client.stream("/", deadline_seconds=0.1))


def test_the_throttle_holds_requests_but_not_streams(peer, connect):
    peer.script = [OK] * 3
    client = connect(qps=1 / FOREVER, burst=1)
    client.request("GET", "/")
    with pytest.raises(TransportError, match="rate limit"):
        client.request("GET", "/")
    assert client.request("GET", "/", throttled=False) == b"ok"
    assert read_stream(client.stream("/", deadline_seconds=FOREVER)) == [b"ok"]


@pytest.mark.parametrize("reply", [b"", refusal(429, FOREVER), b"HTTP/1.1 200 OK\r\n\r\npart"])
def test_closing_the_client_interrupts_a_request(peer, connect, background, reply):
    peer.script = [reply]
    client = connect()
    request = background(client.request, "GET", "/", timeout=2 * FOREVER)
    eventually(lambda: peer.requests, interval=0.005)
    client.close()
    assert isinstance(request.exception(60), TransportError)
    with pytest.raises(TransportError, match="closed"):
        client.request("GET", "/")


def test_headers_without_end_are_refused(peer, connect):
    peer.script = [b"HTTP/1.1 200 OK\r\n" + b"X: y\r\n" * 300_000]
    with pytest.raises(TransportError, match="not valid HTTP"):
        connect().request("POST", "/")


def test_a_busy_stream_loses_no_line_and_can_be_closed(peer, connect, background):
    sent = [b"%d" % number for number in range(200)]

    def one_by_one(connection):
        connection.sendall(CHUNKED)
        for line in sent:
            connection.sendall(chunks(line + b"\n").removeprefix(CHUNKED))
            threading.Event().wait(0.002)

    peer.script, lines = [one_by_one], []
    stream = connect().stream("/", deadline_seconds=FOREVER)
    reading = background(read_stream, stream, lines)
    eventually(lambda: lines == sent, interval=0.005)
    stream.close()
    assert reading.result(60) == sent


def test_stream_lines_do_not_depend_on_chunks(peer, connect):
    long = b"x" * 300_000
    peer.script = [chunks(b"a", b"b\nc\nd", b"\n", long + b"\ne", b"")]
    lines = read_stream(connect().stream("/", deadline_seconds=FOREVER))
    assert lines == [b"ab", b"c", b"d", long, b"e"]


@pytest.mark.parametrize(
    "sent", [chunks(b"whole\npa"), b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nwhole\npa"]
)
def test_a_broken_stream_raises_and_yields_no_part_of_a_line(peer, connect, sent):
    peer.script = [hang_up(sent)]
    lines = []
    with pytest.raises(TransportError):
        read_stream(connect().stream("/", deadline_seconds=FOREVER), lines)
    assert lines == [b"whole"]


@pytest.mark.parametrize("sent", [b"", chunks(b"pa")], ids=["before-the-head", "in-a-line"])
def test_closing_a_stream_ends_it_quietly(peer, connect, background, sent):
    peer.script = [sent]
    stream = connect().stream("/", deadline_seconds=FOREVER)
    lines = background(read_stream, stream)
    eventually(lambda: peer.requests, interval=0.005)
    stream.close()
    assert lines.result(60) == []


def test_closing_the_client_fails_its_streams(peer, connect, background):
    peer.script = [CHUNKED]
    client = connect()
    lines = background(read_stream, client.stream("/", deadline_seconds=FOREVER))
    eventually(lambda: peer.requests, interval=0.005)
    client.close()
    assert isinstance(lines.exception(60), TransportError)


# Random, so that they are long when compressed too.
NAMES = [random.Random(seed).randbytes(16).hex() for seed in range(500)]


def page_of_pods(encoding="identity"):
    """The reply with a page that is not the last."""
    page = {
        "metadata": {"resourceVersion": "7", "continue": "more"},
        "items": [{"metadata": {"name": name}} for name in NAMES],
    }
    body = json.dumps(page, separators=(",", ":")).encode()
    body = gzip.compress(body) if encoding == "gzip" else body
    head = f"HTTP/1.1 200 OK\r\nContent-Encoding: {encoding}\r\nContent-Length: {len(body)}\r\n"
    return f"{head}\r\n".encode() + body


def list_pods(client, **options):
    source = ApiSource(client, PODS, Pod, **options)
    return source.list(limit=500, continue_token=None, deadline_seconds=60, stop=StopSignal())


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
@pytest.mark.parametrize("numbers", [None, OF_PODS], ids=["json", "protobuf-ignored"])
def test_a_page_of_json_is_read_whatever_was_asked_for(peer, connect, encoding, numbers):
    peer.script = [page_of_pods(encoding)]

    page = list_pods(connect(), field_numbers=numbers)

    assert (page.resource_version, page.continue_token) == ("7", "more")
    assert [pod.name for pod in page.items] == NAMES


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
def test_a_page_that_is_cut_short_fails(peer, connect, encoding):
    peer.script = [hang_up(page_of_pods(encoding)[:-100])]

    with pytest.raises(UnavailableError, match="cut short"):
        list_pods(connect())


def test_the_private_methods_of_urllib3_that_the_transport_calls_are_as_it_expects():
    """If this fails, adapt `Response._connect` and `Response.close`, or pin an older urllib3."""
    expected = {
        "_get_conn": "(self, timeout=None)",
        "_put_conn": "(self, conn)",
        "_prepare_proxy": "(self, conn)",
    }
    called = re.findall(r"_pool\.(_\w+)\(", inspect.getsource(transport))
    assert set(called) == set(expected)
    for name, parameters in expected.items():
        signature = inspect.signature(getattr(urllib3.HTTPSConnectionPool, name))
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        assert str(inspect.Signature(bare)) == parameters


def test_warnings_come_from_successes_refusals_and_streams(peer, connect):
    def warning(reply, *texts):
        headers = b"".join(b'\r\nwarning: 299 - "%s"' % text for text in texts)
        return reply.replace(b"\r\n", headers + b"\r\n", 1)

    peer.script = [
        warning(OK, b"a", b"b"),
        warning(refusal(422), b"a", b"c"),
        warning(chunks(b""), b"d"),
    ]
    shown = []
    client = connect(on_warning=shown.append)
    client.request("GET", "/")
    with pytest.raises(ApiError):
        client.request("POST", "/")
    read_stream(client.stream("/", deadline_seconds=FOREVER))
    assert shown == ["a", "b", "c", "d"]


def test_a_stream_that_meets_a_dropped_connection_tries_one_new_one(peer, connect):
    peer.script = [OK, hang_up(), chunks(b"a\n", b""), hang_up(), hang_up()]
    client = connect()
    client.request("GET", "/")
    assert read_stream(client.stream("/", deadline_seconds=FOREVER)) == [b"a"]
    with pytest.raises(TransportError, match="lost the connection"):
        read_stream(client.stream("/", deadline_seconds=FOREVER))
    assert (len(peer.requests), peer.connections) == (5, 3)
