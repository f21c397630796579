"""The flags of `jobs`, `explain`, `stacks` and `wait`."""

from typing import TYPE_CHECKING, Any

import click

from trainwarden.options import (
    all_namespaces_option,
    job_argument,
    jobs_argument,
    json_option,
    output_option,
    selector_option,
    with_cluster,
)
from trainwarden.parameters import DURATION, GOAL, STATES

if TYPE_CHECKING:
    from trainwarden.session import Session

_ORDERS = ("name", "created", "state", "duration", "gpus", "restarts")


@click.command()
@jobs_argument
@all_namespaces_option
@selector_option
@click.option("--state", type=STATES, multiple=True, help="Only these, as in Failed,Blocked.")
@click.option("--sort-by", type=click.Choice(_ORDERS), default="name", help="The smallest first.")
@click.option("--by-cause", is_flag=True, help="Group the failed jobs by their cause.")
@click.option("-w", "--watch", is_flag=True, help="Then print each change, until Ctrl-C.")
@output_option("wide", "name", "json", help_="wide adds queue, nodes and labels, and cuts nothing.")
@with_cluster
def jobs(session: "Session", state: tuple[list[str], ...], **flags: Any) -> None:
    """List jobs of every kind, with the cause of each that is stuck or failed."""
    from trainwarden.jobs.listing import Options, list_jobs

    list_jobs(session, Options(states=[each for given in state for each in given], **flags))


@click.command()
@job_argument
@json_option
@with_cluster
def explain(session: "Session", name: str, as_json: bool) -> None:
    """Say what a job is doing, why, and what to try next. NAME may be KIND/NAME, or a pod's."""
    from trainwarden.jobs.evidence import investigate
    from trainwarden.jobs.report import print_explanation

    print_explanation(investigate(session, name), as_json=as_json)


@click.command()
@job_argument
@click.option("--timeout", type=DURATION, default="20s", help="How long to wait for answers.")
@json_option
@with_cluster
def stacks(session: "Session", name: str, timeout: float, as_json: bool) -> None:
    """Print every rank's Python stack now, with equal ones folded. The job needs the agent."""
    from trainwarden.jobs.stacks import print_stacks

    print_stacks(session, session.find(name), timeout, as_json=as_json)


@click.command()
@jobs_argument
@selector_option
@click.option("--for", "until", type=GOAL, default="Ended", help="Running: until all replicas run.")
@click.option("--timeout", type=DURATION, help="Exit with 4 after this long, as in 2h.")
@click.option(
    "--blocked-timeout", type=DURATION, help="Give up on a job that is Blocked this long, with 5."
)
@json_option
@with_cluster
def wait(
    session: "Session",
    names: tuple[str, ...],
    selector: str | None,
    until: str,
    as_json: bool,
    **limits: float | None,
) -> None:
    """Wait for jobs to end. Exit with 0 if all succeeded, and with 1 and the causes if not."""
    from trainwarden.jobs.waiting import Goal, wait_for_named

    goal = Goal(running=until == "Running", **limits)
    wait_for_named(session, names, selector, goal, as_json=as_json)
