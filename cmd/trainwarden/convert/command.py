"""The flags of `convert`, and its input and output."""

import sys

import click

from trainwarden.exits import Exit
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
    from controller.api.text import shorten
    from trainwarden.convert.manifest import ERROR, Converted, Finding, convert_manifest
    from trainwarden.editable_yaml import to_yaml
    from trainwarden.terminal import safe, styled
    from trainwarden.validate.documents import MAX_BYTES

    try:
        with click.open_file(file, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        result = Converted([], [Finding(0, ERROR, "", f"cannot be read: {error.strerror}")])
    else:
        result = convert_manifest(data, gang_scheduler)

    name = "<stdin>" if file == "-" else file
    for line, severity, path, message in result.findings:
        place = f"{name}:{line}" if line else name
        label = styled(severity, "red" if severity == ERROR else "yellow")
        words = ": ".join(filter(None, (shorten(path, 300), shorten(message))))
        click.echo(f"{safe(place)}: {label}: {safe(words)}", err=True)
    # A failure prints nothing, because kubectl at the end of a pipe ignores the exit code.
    if any(strict or finding.severity == ERROR for finding in result.findings):
        sys.exit(Exit.BAD_NEWS)
    for index, each in enumerate(result.objects):
        click.echo(("---\n" * bool(index) + to_yaml([each])).encode(), nl=False)
