import contextlib
import http.client
import socket
import threading
from http import HTTPStatus

import pytest
from prometheus_client import CollectorRegistry, Counter

from controller.runtime.health import health_routes
from controller.runtime.http_server import (
    MAX_CONNECTIONS,
    HttpServer,
    ListenError,
    Response,
    parse_bind_address,
)
from controller.runtime.metrics import metrics_routes

HEALTHY = health_routes(dict, dict)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(cleanup):
    def serve(routes, deadline_seconds=3600):
        server = HttpServer(("127.0.0.1", 0), routes, deadline_seconds=deadline_seconds)
        server.start()
        cleanup.callback(server.stop)
        return server

    return serve


@pytest.fixture
def send(cleanup):
    def send(server, data):
        connection = cleanup.enter_context(socket.create_connection(("127.0.0.1", server.port), 60))
        connection.sendall(data)
        return connection

    return send


def get(server, target):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, 60)) as connection:
        connection.request("GET", target)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def received(connection):
    with contextlib.suppress(ConnectionResetError), connection.makefile("rb") as file:
        return file.read()
    return b""


@pytest.mark.parametrize(
    ("text", "address"),
    [(":8081", ("", 8081)), ("localhost:0", ("localhost", 0)), ("[::1]:80", ("::1", 80))],
)
def test_addresses(text, address):
    assert parse_bind_address(text) == address
    assert str(parse_bind_address(text)) == text


def test_zero_is_off():
    assert parse_bind_address("0") is None


@pytest.mark.parametrize("text", ["", "8081", "host", ":http", ":65536", "::1:80", "http://a:80"])
def test_bad_addresses(text):
    with pytest.raises(ValueError, match=repr(text)):
        parse_bind_address(text)


def test_probes_and_metrics_on_one_address(serve):
    registry, readiness = CollectorRegistry(), {"informer/pods": "not synced"}
    Counter("passes", "Passes.", registry=registry).inc()
    server = serve(health_routes(dict, lambda: readiness) | metrics_routes(registry))

    assert get(server, "/livez") == get(server, "/healthz") == (200, "ok")
    assert get(server, "/readyz/informer/pods") == (500, "[-]informer/pods failed: not synced\n")
    assert get(server, "/readyz")[0] == 500
    assert get(server, "/readyz?exclude=informer%2Fpods&exclude=x") == (200, "ok")
    readiness["informer/pods"] = None
    assert get(server, "/readyz?verbose") == (200, "[+]informer/pods ok\nreadyz check passed\n")
    assert "passes_total 1.0" in get(server, "/metrics")[1]
    assert get(server, "/")[0] == get(server, "/readyzz")[0] == 404


def test_a_check_that_raises_fails_its_probe(serve, caplog):
    assert get(serve(health_routes(lambda: 1 / 0, dict)), "/livez")[0] == 500
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x16\x03\x01\r\n\r\n", b"400"),
        (b"DELETE /livez HTTP/1.0\r\n\r\n", b"405"),
        (b"GET * HTTP/1.0\r\n\r\n", b"404"),
        (b"POST /livez HTTP/1.0\r\nContent-Length: 2000000\r\n\r\n", b"400"),
    ],
    ids=["garbage", "method", "no-path", "big-body"],
)
def test_bad_requests_are_refused(serve, send, data, status):
    assert received(send(serve(HEALTHY), data)).startswith(b"HTTP/1.1 " + status)


def test_a_head_that_does_not_end_is_dropped_at_its_limit(serve, send):
    assert received(send(serve(HEALTHY), b"GET /livez HTTP/1.0\r\nX: " + b"x" * 20_000)) == b""


def test_head_has_no_body(serve, send):
    reply = received(send(serve(HEALTHY), b"HEAD /livez HTTP/1.0\r\n\r\n"))
    assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"\r\n\r\n")


def test_an_unfinished_request_is_dropped_at_the_deadline(serve, send):
    assert received(send(serve(HEALTHY, deadline_seconds=0.05), b"GET /livez")) == b""


def test_slow_clients_take_no_threads_and_make_room_for_a_probe(serve, send):
    server = serve(HEALTHY)
    before = set(threading.enumerate())
    slow = [send(server, b"GET /") for _ in range(MAX_CONNECTIONS + 1)]
    assert received(slow[0]) == b""
    assert set(threading.enumerate()) <= before
    assert get(server, "/livez") == (200, "ok")


def test_stuck_scrapes_hold_up_neither_probes_nor_stopping(serve, send, cleanup, caplog):
    entered, released = threading.Event(), threading.Event()

    def stuck(_):
        entered.set()
        released.wait()
        return Response(HTTPStatus.OK, b"")

    server = serve(HEALTHY | {"/metrics": stuck})
    cleanup.callback(released.set)
    scrapes = [send(server, b"GET /metrics HTTP/1.0\r\n\r\n") for _ in range(MAX_CONNECTIONS + 9)]
    assert entered.wait(60)
    assert get(server, "/livez") == (200, "ok")
    [thread] = (each for each in threading.enumerate() if each.name == f"http:{server.port}")
    server.stop()
    assert not thread.is_alive()
    assert {received(scrape) for scrape in scrapes} == {b""}
    assert not caplog.records


def test_a_port_in_use(serve):
    port = serve(HEALTHY).port
    second = HttpServer(("127.0.0.1", port), HEALTHY)
    with pytest.raises(ListenError) as failure:
        second.start()
    assert str(failure.value) == f"cannot listen on 127.0.0.1:{port}: Address already in use"
    second.stop()
