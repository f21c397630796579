"""The flags of `validate` and `doctor`."""

from typing import TYPE_CHECKING

import click

from trainwarden.habits import json_option, with_cluster
from trainwarden.parameters import SCHEDULER

if TYPE_CHECKING:
    from trainwarden.session import Session


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False))
@click.option("--server", is_flag=True, help="Also dry-run each job and its pods on the cluster.")
@click.option("--render", is_flag=True, help="Print the children, as default flags make them.")
@json_option
@with_cluster
def validate(
    session: "Session", files: tuple[str, ...], server: bool, render: bool, as_json: bool
) -> None:
    """Check the jobs in FILES, which may be folders, or - for standard input.

    Without --server it needs no cluster. Other kinds of object are skipped.
    """
    from trainwarden.checking.validation import validate_files

    validate_files(session, files, server=server, render=render, as_json=as_json)


@click.command()
@click.option(
    "--gang-scheduler-name",
    type=SCHEDULER,
    default="",
    help="For a controller that is not in the cluster.",
)
@json_option
@with_cluster
def doctor(session: "Session", gang_scheduler_name: str, as_json: bool) -> None:
    """Check that the cluster can run jobs, and say how to mend it if not.

    It examines every Deployment of trainwarden, or those in --namespace. Without one, it checks
    that `trainwarden run` would work with your own credentials.
    """
    from trainwarden.checking.doctor import examine

    examine(session, gang_scheduler_name, as_json=as_json)
