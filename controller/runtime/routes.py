"""What a route is, and the routes for probes and metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus

from prometheus_client import CollectorRegistry, generate_latest

from controller.runtime.health import Checks, render_all, render_one

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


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


def metrics_routes(registry: CollectorRegistry) -> Routes:
    """`/metrics`, in Prometheus' text format."""
    return {
        "/metrics": lambda _: Response(HTTPStatus.OK, generate_latest(registry), _PROMETHEUS_TEXT)
    }
