"""Stands in for Trainer's status server, so that the SDK's `update_trainjob_status` works.

It listens on loopback, and turns each update into a record. Every start of Python in a TrainJob's
pod loads it, so it follows the rules at the top of `trainwarden_probe.py`.
"""

from __future__ import annotations

import _json
import _socket
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from controller.agent import trainwarden_output as output
else:
    import trainwarden_output as output

_URL, _TOKEN = "KUBEFLOW_TRAINER_SERVER_URL", "KUBEFLOW_TRAINER_SERVER_TOKEN"
_HOST, _PATH = "127.0.0.1", "/trainwarden-agent/"
_MAX_BYTES, _TIMEOUT_SECONDS = 256 * 1024, 2
# The CRD's limit for a metric's name and value.
_MAX_TEXT = 64


def is_ours() -> bool:
    """False if the user or a real Trainer has named the server."""
    return os.environ.get(_URL, "").rpartition("/")[0].endswith(_PATH[:-1])


def start(token_file: str) -> None:
    """Each process has its own listener, since the one that it inherits may not last as long."""
    if _URL in os.environ and not is_ours():
        return
    server = _socket.socket()
    server.bind((_HOST, 0))
    server.listen(16)
    # A pod on the host's network shares its loopback with other pods, which cannot guess this.
    path = _PATH + os.urandom(8).hex()
    _thread.start_new_thread(_serve, (server, path.encode()))
    os.environ[_URL] = f"http://{_HOST}:{server.getsockname()[1]}{path}"
    # The clients send nothing unless they have a token.
    os.environ.setdefault(_TOKEN, token_file)
    if {"http_proxy", "all_proxy"} & {name.lower() for name in os.environ}:
        name = (
            "NO_PROXY" if "NO_PROXY" in os.environ and "no_proxy" not in os.environ else "no_proxy"
        )
        hosts = [each for each in os.environ.get(name, "").split(",") if each]
        if not {_HOST, "*"} & set(hosts):
            os.environ[name] = ",".join([*hosts, _HOST])


def _serve(server: Any, path: bytes) -> None:
    try:
        signals = sys.modules["_signal"]
        signals.pthread_sigmask(signals.SIG_BLOCK, signals.valid_signals())
        while True:
            connection = _socket.socket(fileno=server._accept()[0])
            try:
                connection.settimeout(_TIMEOUT_SECONDS)
                status = _handle(connection, path)
                head = b"HTTP/1.1 %s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status
                connection.sendall(head, _socket.MSG_NOSIGNAL)
            except OSError:
                pass
            finally:
                connection.close()
    except BaseException:
        pass


def _handle(connection: Any, path: bytes) -> bytes:
    """Returns the answer's status."""
    data = b""
    try:
        while True:
            head, is_whole, body = data.partition(b"\r\n\r\n")
            length = head.lower().partition(b"\ncontent-length:")[2].split()[:1]
            if is_whole and len(body) >= int(b"".join(length) or 0):
                break
            if not (more := connection.recv(65536)) or len(data) > _MAX_BYTES:
                return b"400 Bad Request"
            data += more
        if head.split()[:2] != [b"POST", path]:
            return b"404 Not Found"
        output.write(line_for(body.decode()), tries=20)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError):
        return b"400 Bad Request"
    return b"200 OK"


class _Syntax:
    """What `json`'s scanner needs to know. Importing `json` itself would slow every start."""

    strict, object_hook, object_pairs_hook = True, None, None
    parse_float = parse_constant = float
    parse_int = int


def line_for(body: str) -> str:
    """The record of an update, with as many of its metrics as fit."""
    syntax: Any = _Syntax
    try:
        status = _json.make_scanner(syntax)(body.strip(), 0)[0]["trainerStatus"]
    except (StopIteration, SystemError):  # The second is what it raises if `json` is not loaded.
        raise ValueError("not JSON") from None
    percent, remaining = map(status.get, ("progressPercentage", "estimatedRemainingSeconds"))
    metrics = {str(each["name"]): str(each["value"]) for each in status.get("metrics") or ()}
    record: dict[str, object] = {
        "event": "progress",
        "source": "sdk",
        "pid": os.getpid(),
        "percent": None if percent is None else min(max(int(percent), 0), 100),
        "remaining": None if remaining is None else min(max(int(remaining), 0), 10**9),
        "metrics": metrics,
    }
    while not (line := output.line_of(record, _MAX_TEXT)):
        metrics.popitem()
    return line
