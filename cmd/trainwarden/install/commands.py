"""The flags of `install` and `uninstall`."""

from typing import TYPE_CHECKING, Any

import click

from trainwarden.install.flags import install_flags
from trainwarden.options import cluster_flags
from trainwarden.parameters import DURATION, NAMESPACE

if TYPE_CHECKING:
    from trainwarden.session import Session

_with_cluster = cluster_flags(
    "Where the controller runs.  [default: where it is installed, else trainwarden]"
)


@click.command()
@install_flags
@click.option(
    "--timeout",
    type=DURATION,
    default="5m",
    show_default=True,
    help="For the controller to be ready. 0 does not wait.",
)
@_with_cluster
def install(
    session: "Session", timeout: float, runtime_image: tuple[tuple[str, str], ...], **flags: Any
) -> None:
    """Install or upgrade the controller, and wait until it is ready.

    It creates the Namespace and any missing CRD, and upgrades our own CRDs. Kubeflow's stay as
    they are. An upgrade keeps each setting whose flag you leave out.
    """
    from trainwarden.install.installing import install_controller

    install_controller(session, flags, dict(runtime_image), timeout)


@click.command()
@click.option(
    "--watch-namespace", type=NAMESPACE, help="Remove the install that serves only this namespace."
)
@click.option(
    "--timeout",
    type=DURATION,
    default="2m",
    show_default=True,
    help="For the controller's pods to stop. 0 does not wait.",
)
@_with_cluster
def uninstall(session: "Session", watch_namespace: str | None, timeout: float) -> None:
    """Remove the controller, and keep every job.

    CRDs, Namespaces and the runtimes that jobs use stay too. Running pods go on.
    """
    from trainwarden.install.uninstalling import uninstall_controller

    uninstall_controller(session, watch_namespace or None, timeout)
