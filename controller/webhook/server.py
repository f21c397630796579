"""Puts the webhook together."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus

from prometheus_client import Gauge

from controller.api.job import Kind
from controller.kube.client import Client
from controller.runtime.http_server import BindAddress, HttpServer, Request, Response, refusal
from controller.runtime.metrics import Metrics
from controller.settings import WEBHOOK_SUFFIX, Settings, install_name
from controller.webhook.keeper import Keeper
from controller.webhook.registration import PATH
from controller.webhook.reviews import Reviewer

log = logging.getLogger(__name__)

# An update carries the job twice, and etcd stores none above 1.5 MiB.
_MAX_REVIEW_BYTES = 4 * 1024 * 1024
_THREADS = 8


@contextmanager
def serving(
    address: BindAddress,
    client: Client,
    kinds: Sequence[Kind],
    settings: Settings,
    metrics: Metrics,
    leads: Callable[[], bool],
) -> Iterator[None]:
    """Raises ListenError."""
    name = install_name(settings.namespace) + WEBHOOK_SUFFIX
    keeper = Keeper(client, client.credentials.namespace, name, leads)
    Gauge(
        "trainwarden_webhook_certificate_expiry_timestamp_seconds",
        "When the certificate in use expires. Zero without one: every job is then admitted.",
        registry=metrics.registry,
    ).set_function(keeper.expiry)
    reviewer = Reviewer(client, kinds, settings.namespace)

    def handle(request: Request) -> Response:
        # A review makes dry runs in our name, so only the API server may ask for one.
        if not keeper.admits(request.path):
            return refusal(HTTPStatus.NOT_FOUND)
        return reviewer.handle(request)

    server = HttpServer(
        address,
        {PATH: handle},
        threads_per_route=_THREADS,
        max_body_bytes=_MAX_REVIEW_BYTES,
        tls=keeper.tls,
    )
    server.start()
    log.info("Listening", extra={"port": server.port, "paths": PATH})
    keeper.start()
    try:
        yield
    finally:
        keeper.stop()
        server.stop()
