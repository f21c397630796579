"""`trainwarden ui`."""

import asyncio
import errno
import os
import signal
import socket
import tempfile
import threading
import webbrowser
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
from tornado.netutil import bind_sockets

from trainwarden.options import with_cluster
from trainwarden.session import Session
from trainwarden.terminal import NoAnswerError
from trainwarden.ui.pages import Pages
from trainwarden.ui.server import LOOPBACK, new_secret, serve

DEFAULT_PORT = 8642


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"0 picks a free one. Without it: {DEFAULT_PORT}, or a free one if that is taken.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("-A", "--all-namespaces", is_flag=True, hidden=True, expose_value=False)
@partial(with_cluster, namespace_help="Without it: all that you may read, or else the context's.")
def ui(session: Session, port: int | None, no_browser: bool) -> None:
    """Serve a read-only web page of jobs on this machine, until Ctrl-C.

    It reads the cluster with your own credentials. Only someone who has the address that it prints
    can open the page.
    """
    session.client  # noqa: B018 - A bad kubeconfig ends the command before it has an address.
    sockets, secret = _listen(port), new_secret()
    address = f"http://{LOOPBACK}:{sockets[0].getsockname()[1]}/{secret}/"
    click.echo(address)
    click.echo(
        "Whoever has this address on this machine sees what you may. Ctrl-C ends it.", err=True
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="trainwarden-") as folder, suppress(KeyboardInterrupt):
        if not no_browser:
            # A browser's command may run for as long as its window is open.
            threading.Thread(target=_open, args=(address, Path(folder)), daemon=True).start()
        asyncio.run(serve(sockets, secret, partial(Pages, session)))


def _listen(port: int | None) -> list[socket.socket]:
    try:
        return bind_sockets(DEFAULT_PORT if port is None else port, LOOPBACK)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(0)
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise NoAnswerError(
            f"cannot listen on port {port or DEFAULT_PORT}: {cause}. --port 0 picks a free one"
        ) from None


def _open(address: str, private_folder: Path) -> None:
    """Every user can read a browser's command line, so it is given a file that has the address."""
    page = private_folder / "open.html"
    page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={address}">')
    if not webbrowser.open(page.as_uri()):
        click.echo("No browser was found, so open the address yourself.", err=True)
