"""The flags of `convert`."""

import click

from trainwarden.parameters import SCHEDULER


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.option("--strict", is_flag=True, help="Fail on a warning too.")
@click.option(
    "--gang-scheduler-name",
    "gang_scheduler",
    type=SCHEDULER,
    default="",
    help="The controller's, if it has one. The runtime then asks for a PodGroup.",
)
def convert(file: str, strict: bool, gang_scheduler: str) -> None:
    """Print the job in FILE as a TrainJob and its TrainingRuntime.

    It takes a PyTorchJob, MPIJob, JAXJob or XGBoostJob, and needs no cluster. FILE may be - for
    standard input. Whatever has no equivalent is listed on standard error.
    """
    from trainwarden.convert.manifest import print_converted

    print_converted(file, gang_scheduler, strict=strict)
