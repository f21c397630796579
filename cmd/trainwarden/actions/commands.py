"""The flags of `submit`, `resubmit`, `suspend`, `resume`, `restart`, `cancel` and `exec`."""

from typing import TYPE_CHECKING, Any

import click

from trainwarden.options import (
    Command,
    job_argument,
    jobs_argument,
    output_option,
    replica_option,
    selector_option,
    with_cluster,
)
from trainwarden.parameters import DURATION, OBJECT_NAME

if TYPE_CHECKING:
    from trainwarden.session import Session

_dry_run = click.option("--dry-run", is_flag=True, help="Ask the API server, but change nothing.")
_follow = click.option(
    "-f", "--follow", is_flag=True, help="Then print the logs until the end, and exit as wait does."
)
_timeout = click.option(
    "--timeout", type=DURATION, default="30s", help="For the controller to act. 0 does not wait."
)


def _on_jobs(command: Command) -> Command:
    return jobs_argument(selector_option(_dry_run(with_cluster(command))))


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False))
@_follow
@_dry_run
@with_cluster
def submit(session: "Session", files: tuple[str, ...], follow: bool, dry_run: bool) -> None:
    """Check the jobs in FILES as `validate --server` does, and create them.

    Other objects in the files are applied first. After an error in the check, nothing is created.
    """
    from trainwarden.actions.submit import submit_files

    submit_files(session, files, follow=follow, dry_run=dry_run)


@click.command()
@job_argument
@click.option(
    "--name", "new_name", type=OBJECT_NAME, help="Without it: NAME-r2, NAME-r3, and so on."
)
@click.option("--image", help="For the main container of every role.")
@_follow
@_dry_run
@output_option("yaml", help_="yaml prints the new job, to edit it after --dry-run.")
@with_cluster
def resubmit(session: "Session", name: str, **flags: Any) -> None:
    """Run a job again under a new name. The old one stays as it is."""
    from trainwarden.actions.resubmit import resubmit_job

    resubmit_job(session, session.find(name), **flags)


@click.command()
@_on_jobs
def suspend(session: "Session", **flags: Any) -> None:
    """Delete the pods of jobs until `resume`. A job in Kueue also leaves its queue."""
    from trainwarden.actions import changes

    changes.carry_out(session, changes.suspend, **flags)


@click.command()
@_on_jobs
def resume(session: "Session", **flags: Any) -> None:
    """Run suspended jobs again. A job in Kueue goes back into its queue."""
    from trainwarden.actions import changes

    changes.carry_out(session, changes.resume, **flags)


@click.command()
@_timeout
@_on_jobs
def restart(session: "Session", **flags: Any) -> None:
    """Replace all pods of running jobs, without a charge against backoffLimit."""
    from trainwarden.actions import changes

    changes.carry_out(session, changes.restart, **flags)


@click.command()
@_timeout
@_on_jobs
def cancel(session: "Session", **flags: Any) -> None:
    """End jobs and free their GPUs, but keep their logs. It also stops what ended jobs left."""
    from trainwarden.actions import changes

    changes.carry_out(session, changes.cancel, **flags)


@click.command("exec")
@job_argument
@click.argument("command", nargs=-1)
@replica_option
@click.option("-c", "--container", help="Without it: the main one.")
@click.option("-i", "--stdin", is_flag=True, help="Pass standard input on, to one replica.")
@click.option("-t", "--tty", is_flag=True, help="With -i: as a terminal.")
@click.option("--dry-run", is_flag=True, help="Only print the kubectl commands.")
@with_cluster
def exec_(session: "Session", name: str, **flags: Any) -> None:
    """Open a shell in a job's first replica, or run `-- COMMAND` in all. It needs kubectl."""
    from trainwarden.actions.execution import execute

    execute(session, name, **flags)
