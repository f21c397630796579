"""`trainwarden explain`."""

import sys
import time

import click

from controller.api.job import Job
from controller.api.pod import Pod
from controller.views.scope import Scope
from trainwarden.jobs.history import find_run
from trainwarden.jobs.investigation import investigate
from trainwarden.jobs.report import print_explanation
from trainwarden.jobs.saved_log import explain_log
from trainwarden.options import FILE, json_option, optional_job_argument, with_cluster
from trainwarden.session import Session, suppress_forbidden
from trainwarden.terminal import CommandError, safe, warn


@click.command()
@optional_job_argument
@click.option("--log", type=FILE, help="Explain this saved log, or - for stdin, and not a job.")
@click.option(
    "--exit-code",
    type=click.IntRange(-64, 255),
    metavar="N",
    help="With --log: the program's exit code, or minus the signal that ended it.",
)
@click.option(
    "--html",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Write the job's web page as one file. Without FILE: to stdout if that is redirected, "
    "or else to a new file that is named after the job.",
)
@json_option
@with_cluster
def explain(
    session: Session,
    name: str | None,
    log: str | None,
    exit_code: int | None,
    html: str | None,
    as_json: bool,
) -> None:
    """Say what a job is doing, why, and what to try next. NAME may be KIND/NAME, or a pod's.

    A deleted job is explained from its record, by its name or by a run's, as in train.1a2b3c4d.

    With --log, say why the program that wrote a log failed. That needs no cluster.
    """
    if html is not None and (as_json or log is not None):
        raise click.UsageError("--html cannot be combined with -o json or --log")
    if html and name is None:
        name, html = html, ""  # In `explain --html train`, the only word is the job's name.
    if log is not None and name is None:
        explain_log(log, exit_code, as_json=as_json)
    elif log is not None or name is None:
        raise click.UsageError("give either a job's NAME or --log FILE")
    elif exit_code is not None:
        raise click.UsageError("--exit-code needs --log")
    else:
        job = find_run(session, name)
        pods = _pods_of(session, job)
        if html is None:
            print_explanation(investigate(session, job, pods), as_json=as_json)
        else:
            _save_page(session, job, pods, html)


def _pods_of(session: Session, job: Job) -> list[Pod] | None:
    """None if the user may not list them."""
    with suppress_forbidden() as refusals:
        return [] if job.deletion else session.pods_of(job)
    warn(refusals[0].message)
    return None


def _save_page(session: Session, job: Job, pods: list[Pod] | None, path: str) -> None:
    # The template engine and the charts would slow down the start of every other `explain`.
    from trainwarden.ui.job_page import saved_page

    # Others will read the page, and have their kubeconfig in another place.
    scope = Scope(context=session.context)
    page = saved_page(job, pods, investigate(session, job, pods, scope), scope).encode()
    if not path:
        path = f"{job.name}-{time.strftime('%Y%m%d-%H%M%S')}.html" if sys.stdout.isatty() else "-"
    try:
        with click.open_file(path, "wb") as file:
            file.write(page)
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None
    if path != "-":
        click.echo(f"Wrote {safe(path)}", err=True)
