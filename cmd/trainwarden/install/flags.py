"""The flags that shape an install, for `install` and `manifests`. An absent one gives None."""

import click

from trainwarden.options import Command
from trainwarden.parameters import NAMESPACE, RUNTIME_IMAGE, SCHEME_OR_ALL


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
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command
