"""The flags of `logs`."""

from typing import TYPE_CHECKING

import click

from trainwarden.options import job_argument, replica_option, with_cluster
from trainwarden.parameters import DURATION

if TYPE_CHECKING:
    from trainwarden.session import Session


@click.command()
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Through restarts, until the job ends.")
@click.option("-c", "--container", help="Without it: the main one.")
@replica_option
@click.option("--tail", type=click.IntRange(min=-1), default=-1, help="The last lines of each.")
@click.option("--since", type=DURATION, help="Only lines newer than this, as in 10m.")
@click.option("--timestamps", is_flag=True, help="Print each line's time.")
@click.option("-p", "--previous", is_flag=True, help="The run before the latest restart.")
@with_cluster
def logs(
    session: "Session",
    name: str,
    follow: bool,
    container: str | None,
    replica: tuple[str, ...],
    tail: int,
    since: float | None,
    timestamps: bool,
    previous: bool,
) -> None:
    """Print the logs of a job's replicas, merged by time. A pod's name gives only its replica."""
    from trainwarden.jobs.ranks import replica_names
    from trainwarden.logs.following import Follower
    from trainwarden.logs.printing import Logs, Options

    if follow and previous:
        raise click.UsageError("--previous cannot be followed")
    job, of_pod = session.locate(name)
    replicas = replica_names(job, (of_pod, *replica))
    options = Options(container, replicas, None if tail < 0 else tail, since, timestamps, previous)
    reader = Logs(session, job, options)
    if follow:
        Follower(session, reader).run()
    else:
        reader.print()
    reader.exit_if_incomplete()
