"""`trainwarden manifests`: prints the install."""

from typing import Any

import click

from trainwarden.parameters import NAMESPACE, RUNTIME_IMAGE, SCHEME


@click.command()
@click.option("--crds", is_flag=True, help="Print only the CustomResourceDefinitions.")
@click.option("--no-crds", is_flag=True, help="Leave them out, to run under Kubeflow's.")
@click.option(
    "--for-delete",
    is_flag=True,
    help="Print neither CRDs nor a Namespace, so that `kubectl delete -f -` keeps every job.",
)
@click.option(
    "--namespace",
    "-n",
    type=NAMESPACE,
    default="trainwarden",
    show_default=True,
    help="Where the controller runs.",
)
@click.option("--watch-namespace", type=NAMESPACE, help="Serve only this namespace, with a Role.")
@click.option(
    "--replicas",
    type=click.IntRange(1, 9),
    default=1,
    show_default=True,
    help="One leads, and the others stand by.",
)
@click.option("--webhook", is_flag=True, help="Also refuse bad jobs at `kubectl apply`.")
@click.option("--image", help="The controller's image.  [default: trainwarden:<version>]")
@click.option(
    "--enable-scheme",
    "schemes",
    type=SCHEME,
    multiple=True,
    help="Serve only this kind. May be repeated.  [default: all]",
)
@click.option("--trainjob", is_flag=True, help="Also serve TrainJob, of Kubeflow Trainer.")
@click.option(
    "--runtimes", is_flag=True, help="Print only our runtimes for TrainJob. Apply the CRDs first."
)
@click.option(
    "--runtime-image",
    type=RUNTIME_IMAGE,
    multiple=True,
    help="With --runtimes, another image for torch, mpi, jax or xgboost. May be repeated.",
)
@click.option(
    "--mpijob-version",
    type=click.Choice(["v2beta1", "v1"]),
    help="v2beta1 is mpi-operator's and v1 training-operator's; a cluster can have only one.  "
    "[default: v2beta1; with --no-crds, permissions for both]",
)
def manifests(
    crds: bool,
    no_crds: bool,
    for_delete: bool,
    namespace: str,
    runtimes: bool,
    runtime_image: tuple[tuple[str, str], ...],
    **options: Any,
) -> None:
    """Print the install, for `kubectl apply -f -`."""
    from controller.install.manifests import documents, to_yaml
    from controller.install.options import PRODUCT
    from controller.install.runtimes import runtimes as shipped_runtimes

    if crds and (no_crds or for_delete or runtimes):
        other = "--no-crds" if no_crds else "--for-delete" if for_delete else "--runtimes"
        raise click.UsageError(f"--crds and {other} exclude each other")
    if runtime_image and not runtimes:
        raise click.UsageError("--runtime-image needs --runtimes")
    if runtimes:
        click.echo(to_yaml(shipped_runtimes(dict(runtime_image))), nl=False)
        return
    namespace = namespace or PRODUCT
    printed = documents(
        crds_only=crds, no_crds=no_crds, for_delete=for_delete, namespace=namespace, **options
    )
    if namespace != PRODUCT and any(each["kind"] == "Namespace" for each in printed):
        click.echo(
            f"Warning: this output holds the Namespace {namespace}, so `kubectl delete` would "
            "delete everything in it. To uninstall, add --for-delete.",
            err=True,
        )
    click.echo(to_yaml(printed), nl=False)
