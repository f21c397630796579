"""`trainwarden manifests`: prints the install."""

import click

from trainwarden.parameters import NAMESPACE


@click.command()
@click.option("--crds", is_flag=True, help="Print only the CustomResourceDefinitions.")
@click.option(
    "--namespace",
    "-n",
    type=NAMESPACE,
    default="trainwarden",
    show_default=True,
    help="Where the controller runs.",
)
@click.option("--image", help="The controller's image.  [default: trainwarden:<version>]")
def manifests(crds: bool, namespace: str, image: str | None) -> None:
    """Print the install, for `kubectl apply -f -`."""
    from controller.install.manifests import render

    click.echo(render(crds_only=crds, namespace=namespace or "trainwarden", image=image), nl=False)
