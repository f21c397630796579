"""`trainwarden manifests`: prints the install."""

from typing import Any

import click

from trainwarden.install.flags import install_flags
from trainwarden.parameters import NAMESPACE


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
