"""The flags of `doctor`."""

from typing import TYPE_CHECKING

import click

from trainwarden.options import json_option, with_cluster
from trainwarden.parameters import SCHEDULER

if TYPE_CHECKING:
    from trainwarden.session import Session


@click.command()
@click.option(
    "--controller",
    is_flag=True,
    help="Check that `trainwarden run` would work with your credentials, whatever they allow.",
)
@click.option(
    "--gang-scheduler-name",
    type=SCHEDULER,
    default="",
    help="For a controller that is not in the cluster.",
)
@click.option("--trainjob", is_flag=True, help="The same: check that TrainJob can be served.")
@json_option
@with_cluster
def doctor(
    session: "Session", controller: bool, gang_scheduler_name: str, trainjob: bool, as_json: bool
) -> None:
    """Check that the cluster can run jobs, and say how to fix it if not.

    It examines every Deployment of trainwarden, or those in --namespace. If it sees none, it
    checks an ordinary user's rights, or that an administrator's `trainwarden run` would work.
    """
    from controller.settings import JobSettings, Settings
    from trainwarden.doctor.checks import examine

    jobs = JobSettings(gang_scheduler=gang_scheduler_name)
    local = Settings(jobs=jobs, namespace=session.given_namespace, trainjob=trainjob)
    is_asked_for = controller or gang_scheduler_name or trainjob
    examine(session, local if is_asked_for else None, as_json=as_json)
