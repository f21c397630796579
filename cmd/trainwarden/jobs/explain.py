"""`trainwarden explain`."""

import click

from controller.views.job_view import JobView
from trainwarden.jobs.history import find_run
from trainwarden.jobs.investigation import investigate
from trainwarden.jobs.report import print_explanation
from trainwarden.jobs.saved_log import explain_log
from trainwarden.options import FILE, json_option, optional_job_argument, with_cluster
from trainwarden.session import Session, suppress_forbidden
from trainwarden.terminal import warn


@click.command()
@optional_job_argument
@click.option("--log", type=FILE, help="Explain this saved log, or - for stdin, and not a job.")
@click.option(
    "--exit-code",
    type=click.IntRange(-64, 255),
    metavar="N",
    help="With --log: the program's exit code, or minus the signal that ended it.",
)
@json_option
@with_cluster
def explain(
    session: Session, name: str | None, log: str | None, exit_code: int | None, as_json: bool
) -> None:
    """Say what a job is doing, why, and what to try next. NAME may be KIND/NAME, or a pod's.

    A deleted job is explained from its record, by its name or by a run's, as in train.1a2b3c4d.

    With --log, say why the program that wrote a log failed. That needs no cluster.
    """
    if log is not None and name is None:
        explain_log(log, exit_code, as_json=as_json)
    elif log is not None or name is None:
        raise click.UsageError("give either a job's NAME or --log FILE")
    elif exit_code is not None:
        raise click.UsageError("--exit-code needs --log")
    else:
        print_explanation(_investigate(session, name), as_json=as_json)


def _investigate(session: Session, reference: str) -> JobView:
    job = find_run(session, reference)
    if job.deletion:
        return investigate(session, job, [])
    pods = None
    with suppress_forbidden() as refusals:
        pods = session.pods_of(job)
    if refusals:
        warn(refusals[0].message)
    return investigate(session, job, pods)
