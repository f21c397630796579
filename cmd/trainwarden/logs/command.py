"""`trainwarden logs`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import click

from trainwarden.jobs.history import locate_present
from trainwarden.jobs.judging import judged_now
from trainwarden.jobs.ranks import replica_names
from trainwarden.logs.following import Follower
from trainwarden.logs.output import Output
from trainwarden.logs.printing import Logs, Options, print_logs
from trainwarden.options import optional_job_argument, replica_option, with_cluster
from trainwarden.parameters import DURATION
from trainwarden.session import Session


@click.command()
@optional_job_argument
@click.option("-l", "--selector", help="All jobs with these labels, as in sweep=lr.")
@click.option("-f", "--follow", is_flag=True, help="Through restarts, until the jobs end.")
@click.option("-c", "--container", help="Without it: the main one.")
@replica_option
@click.option("--tail", type=click.IntRange(min=-1), default=-1, help="The last lines of each.")
@click.option("--since", type=DURATION, help="Only lines newer than this, as in 10m.")
@click.option("--timestamps", is_flag=True, help="Print each line's time.")
@click.option("-p", "--previous", is_flag=True, help="The run before the latest restart.")
@with_cluster
def logs(
    session: Session,
    name: str | None,
    *,
    selector: str | None,
    follow: bool,
    replica: Sequence[str],
    timestamps: bool,
    **flags: Any,
) -> None:
    """Print the logs of a job's replicas, merged by time. A pod's name gives only its replica."""
    if follow and flags["previous"]:
        raise click.UsageError("--previous cannot be followed")
    if bool(name) == bool(selector and selector.strip()):
        raise click.UsageError("give either the name of a job, or -l")
    if name:
        job, of_pod = locate_present(session, name)
        jobs, replica = [job], (of_pod, *replica)
    else:
        jobs = session.jobs_with(selector)
    jobs = judged_now(session, jobs)

    output, readers = Output(timestamps=timestamps, names_jobs=not name), []
    namesakes = Counter(job.name for job in jobs)
    for job in jobs:
        options = Options(replicas=replica_names(job, replica), **flags)
        kind = f"{job.kind.name.lower()}/" * (namesakes[job.name] > 1)
        readers.append(Logs(session, job, options, output, kind + job.name))
    if follow:
        Follower(session, readers, output).run()
    else:
        print_logs(readers, output)
    output.exit_if_incomplete()
