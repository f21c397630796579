"""Health checks, and their probes in the format of Kubernetes' own components.

Unlike theirs, a failing check prints its cause, and so the kubelet's probe event shows it.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus

from controller.runtime.http_server import Handler, Request, Response, Routes

Results = Mapping[str, str | None]
"""Each check's name, with the cause of its failure or None."""

Checks = Callable[[], Results]
"""Called for every probe, since checks come and go with informers. Must not block."""


def health_routes(liveness: Checks, readiness: Checks) -> Routes:
    """`/livez`, its older name `/healthz`, and `/readyz`, each also with `/<check>`."""
    probes = {"livez": liveness, "healthz": liveness, "readyz": readiness}
    return {f"/{probe}": _probe_handler(probe, checks) for probe, checks in probes.items()}


def _probe_handler(probe: str, checks: Checks) -> Handler:
    def handle(request: Request) -> Response:
        if check := request.path.removeprefix(f"/{probe}").strip("/"):
            status, body = render_one(check, checks())
        else:
            exclude = request.query.get("exclude", ())
            verbose = "verbose" in request.query
            status, body = render_all(probe, checks(), verbose=verbose, exclude=exclude)
        return Response(status, body.encode())

    return handle


def render_all(
    probe: str, results: Results, *, verbose: bool = False, exclude: Collection[str] = ()
) -> tuple[HTTPStatus, str]:
    """The status and body of `/<probe>`."""
    lines, healthy = [], True
    for name, cause in results.items():
        if name in exclude:
            lines.append(f"[+]{name} excluded: ok")
        else:
            lines.append(_line(name, cause))
            healthy = healthy and cause is None
    if healthy and not verbose:
        return HTTPStatus.OK, "ok"
    if unknown := sorted(set(exclude) - set(results)):
        lines.append(f"warn: no such checks to exclude: {', '.join(map(ascii, unknown))}")
    lines.append(f"{probe} check {'passed' if healthy else 'failed'}")
    return _status(healthy), "\n".join(lines) + "\n"


def render_one(check: str, results: Results) -> tuple[HTTPStatus, str]:
    """The status and body of `/<probe>/<check>`."""
    if check not in results:
        return HTTPStatus.NOT_FOUND, f"no such check; there are: {', '.join(results)}\n"
    cause = results[check]
    return _status(cause is None), "ok" if cause is None else _line(check, cause) + "\n"


def _status(healthy: bool) -> HTTPStatus:
    return HTTPStatus.OK if healthy else HTTPStatus.INTERNAL_SERVER_ERROR


def _line(name: str, cause: str | None) -> str:
    if cause is None:
        return f"[+]{name} ok"
    printable = "".join(character if character.isprintable() else " " for character in cause)
    return f"[-]{name} failed: {' '.join(printable.split()) or 'no cause given'}"


@contextmanager
def watching_threads() -> Iterator[Checks]:
    """Yields a check that fails for good once an exception, even SystemExit, has ended a thread.

    Nothing restarts a thread, and a process that has lost one can look healthy while its work is
    left undone. One hook covers every thread, so a new thread needs no check of its own.
    """
    deaths: list[str] = []
    previous_hook = threading.excepthook

    def record(failure: threading.ExceptHookArgs) -> None:
        name = failure.thread.name if failure.thread else "unknown"
        # The exception's text is left to the log, because probes are served without authentication.
        deaths.append(f"{name} ({failure.exc_type.__name__})")
        previous_hook(failure)

    def check() -> Results:
        return {"threads": f"died: {', '.join(deaths)}" if deaths else None}

    threading.excepthook = record
    try:
        yield check
    finally:
        threading.excepthook = previous_hook
