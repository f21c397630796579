"""Wires the controller's process together: credentials, signals, listeners and the exit code."""

import gc
import logging
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from controller.kinds import enabled_kinds
from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.discovery import is_openshift
from controller.kube.errors import CredentialsError
from controller.manager.manager import FatalError, Manager
from controller.runtime.health import Checks, health_routes, watching_threads
from controller.runtime.http_server import BindAddress, HttpServer, ListenError, Routes
from controller.runtime.metrics import Metrics, metrics_routes
from controller.settings import Settings

log = logging.getLogger(__name__)


def serve(flags: Mapping[str, Any], settings: Settings) -> None:
    # Until there is a manager there is nothing to drain.
    _on_signal(sys.exit)
    try:
        with watching_threads() as threads:
            _serve(flags, settings, threads)
    except (CredentialsError, ListenError, FatalError) as error:
        # `kubectl describe pod` shows this file. Outside a pod it is not there, and we make none.
        with suppress(OSError), Path(flags["termination_log"]).open("r+") as file:
            file.write(f"{error}\n")
            file.truncate()
        raise click.ClickException(str(error)) from error


def _serve(flags: Mapping[str, Any], settings: Settings, threads: Checks) -> None:
    kubeconfig, context, url = (flags[name] or None for name in ("kubeconfig", "context", "master"))
    credentials = load_credentials(kubeconfig, context, server=url, may_prompt=True)
    metrics = Metrics()
    client = Client(
        credentials,
        qps=flags["kube_api_qps"],
        burst=flags["kube_api_burst"],
        user_agent=f"trainwarden/{version('trainwarden')}",
        on_response=partial(metrics.request, urlsplit(credentials.server).netloc),
        on_warning=lambda text: log.warning("The API server warns", extra={"warning": text}),
    )
    if is_openshift(client):
        log.info("Leaving the choice of users to OpenShift")
        settings = replace(settings, jobs=replace(settings.jobs, on_openshift=True))
    kinds = enabled_kinds(settings.schemes, settings.jobs, trainjob=settings.trainjob)
    manager = Manager(client, metrics, kinds, settings)
    # On a thread of its own, since the handler may have interrupted a holder of the same lock.
    _on_signal(lambda: threading.Thread(target=manager.stop).start())
    with ExitStack() as cleanup:
        for address, routes in _listeners(flags, manager, metrics, threads):
            server = HttpServer(address, routes)
            server.start()
            cleanup.callback(server.stop)
            log.info("Listening", extra={"port": server.port, "paths": ",".join(routes)})
        if address := flags["webhook_bind_address"]:
            from controller.webhook.server import serving  # Late: it loads the X.509 library.

            cleanup.enter_context(serving(address, client, kinds, settings, metrics, manager.leads))
        scope = settings.namespace or "all"
        log.info(
            "Starting",
            extra={"server": credentials.server, "source": credentials.source, "namespaces": scope},
        )
        # Modules never become garbage, and each full collection would pause to look at them all.
        gc.freeze()
        manager.run()
    log.info("Stopped")


def _listeners(
    flags: Mapping[str, Any], manager: Manager, metrics: Metrics, threads: Checks
) -> list[tuple[BindAddress, Routes]]:
    health = health_routes(lambda: {**manager.liveness(), **threads()}, manager.readiness)
    scrape = metrics_routes(metrics.registry)
    health_at, scrape_at = flags["health_probe_bind_address"], flags["metrics_bind_address"]
    pairs = [(health_at, health), (scrape_at, scrape)]
    if health_at == scrape_at:
        pairs = [(health_at, {**health, **scrape})]
    return [(address, routes) for address, routes in pairs if address]


def _on_signal(handle: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: handle())
