"""The commands `install`, `uninstall` and `manifests`, and their flags."""

from typing import TYPE_CHECKING, Any

import click

from trainwarden.options import Command, cluster_flags
from trainwarden.parameters import DURATION, NAMESPACE, RUNTIME_IMAGE, SCHEME_OR_ALL

if TYPE_CHECKING:
    from trainwarden.session import Session

_with_cluster = cluster_flags(
    "Where the controller runs.  [default: where it is installed, else trainwarden]"
)


def _schemes(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> object:
    if "all" not in given:
        return given or None
    if len(set(given)) > 1:
        raise click.BadParameter("all cannot be combined with a kind; for TrainJob, add --trainjob")
    return ()


_FLAGS = (
    click.option(
        "--watch-namespace", type=NAMESPACE, help="Serve only this namespace, with a Role."
    ),
    click.option("--image", help="The controller's image.  [default: trainwarden:<version>]"),
    click.option(
        "--replicas",
        type=click.IntRange(1, 9),
        help="One leads, and the others stand by.  [default: 1]",
    ),
    click.option(
        "--webhook/--no-webhook", default=None, help="Also refuse bad jobs at `kubectl apply`."
    ),
    click.option(
        "--enable-scheme",
        "schemes",
        type=SCHEME_OR_ALL,
        multiple=True,
        callback=_schemes,
        help="Serve only this kind. May be repeated.  [default: all]",
    ),
    click.option(
        "--trainjob/--no-trainjob", default=None, help="Also serve TrainJob, of Kubeflow Trainer."
    ),
    click.option(
        "--runtime-image",
        type=RUNTIME_IMAGE,
        multiple=True,
        help="Another image for our torch, mpi, jax or xgboost runtime. May be repeated.",
    ),
    click.option(
        "--mpijob-version",
        type=click.Choice(["v2beta1", "v1"]),
        help="v2beta1 is mpi-operator's and v1 training-operator's; a cluster can have only one.  "
        "[default: v2beta1]",
    ),
)


def install_flags(command: Command) -> Command:
    """Adds the flags that shape an install. One that is left out gives None."""
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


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


class _Command(click.Command):
    """Answers an unknown option without click's guess at what was meant.

    The output may be piped to `kubectl delete`, where following a guess of --crds deletes all jobs.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(
                f"manifests has no option {error.option_name}. By default it prints neither CRDs "
                "nor a Namespace, and grants what MPIJob v2beta1 needs (see --mpijob-version). To "
                "install or upgrade, run `trainwarden install`. To remove the controller and keep "
                "every job, run `trainwarden uninstall`.",
                ctx,
            ) from None


@click.command(cls=_Command)
@click.option(
    "--namespace",
    "-n",
    type=NAMESPACE,
    default="trainwarden",
    show_default=True,
    help="Where the controller runs. It must exist.",
)
@install_flags
@click.option(
    "--crds",
    is_flag=True,
    help="Print only the CustomResourceDefinitions. Deleting one deletes every job of its kind.",
)
@click.option(
    "--runtimes", is_flag=True, help="Print only our runtimes for TrainJob. Apply the CRDs first."
)
def manifests(
    crds: bool, runtimes: bool, runtime_image: tuple[tuple[str, str], ...], **flags: Any
) -> None:
    """Print the controller's objects, for GitOps or `kubectl apply -f -`.

    The output has no Namespace and no CRD, so deleting it keeps every job.
    """
    from controller.install import manifests as parts
    from controller.install.options import Install
    from controller.install.runtimes import runtimes as shipped_runtimes

    if crds and runtimes:
        raise click.UsageError("--crds and --runtimes exclude each other")
    if runtime_image and not runtimes:
        raise click.UsageError("--runtime-image needs --runtimes")
    install = Install().changed_by(flags)
    if runtimes:
        printed = shipped_runtimes(dict(runtime_image))
    else:
        printed = parts.crds(install) if crds else parts.controller_objects(install)
    click.echo(parts.to_yaml(printed), nl=False)
