"""`trainwarden doctor`: chooses the checks that suit who runs it, and prints their results."""

import sys
from collections.abc import Sequence

import click
import msgspec

from controller.kinds import enabled_kinds
from controller.kinds.trainjob.names import TRAIN_JOBS
from controller.settings import JobSettings, Settings
from trainwarden.doctor import checks, trainer_crds
from trainwarden.doctor.checks import FAILED, OK, WARNING, Answers
from trainwarden.installs import Installed
from trainwarden.options import gang_scheduler_option, json_option, with_cluster
from trainwarden.session import Session, suppress_forbidden
from trainwarden.terminal import Exit, echo_json, paragraph, safe, styled

_COLOURS = {OK: "green", WARNING: "yellow", FAILED: "red"}
_INDENT = 22


class Result(msgspec.Struct, frozen=True):
    check: str
    status: str
    finding: str
    fix: str = ""


@click.command()
@click.option(
    "--controller",
    is_flag=True,
    help="Check that `trainwarden run` would work with your credentials, whatever they allow.",
)
@gang_scheduler_option(help="For a controller that is not in the cluster.")
@click.option("--trainjob", is_flag=True, help="The same: check that TrainJob can be served.")
@json_option
@with_cluster
def doctor(
    session: Session, controller: bool, gang_scheduler: str, trainjob: bool, as_json: bool
) -> None:
    """Check that the cluster can run jobs, and say how to fix it if not.

    It examines every Deployment of trainwarden, or those in --namespace. If it sees none, it
    checks an ordinary user's rights, or that an administrator's `trainwarden run` would work.
    """
    installs: list[Installed] = []
    results = _run("crds", checks.crds(session))
    of_installs = _run("controller", checks.controllers(session, installs))
    if not (installs or controller or gang_scheduler or trainjob) and checks.is_ordinary(session):
        results += _run("permissions", checks.check_rights(session))
        results += _run("controller", checks.check_controller(session))
    else:
        # These are for a controller that is to run with the user's own credentials.
        jobs = JobSettings(gang_scheduler=gang_scheduler)
        local = Settings(jobs=jobs, namespace=session.given_namespace, trainjob=trainjob)
        results += of_installs + _of_controllers(session, installs, local)

    if as_json:
        echo_json({"checks": results})
    for result in () if as_json else results:
        status = styled(f"{result.status:<8}", _COLOURS[result.status])
        lines = paragraph(result.finding, _INDENT)
        # A fix is often a command, which a line break would spoil.
        lines += [f"{'':<{_INDENT}}Fix: {safe(result.fix)}"] if result.fix else []
        click.echo(f"{status} {result.check:<12} " + "\n".join(lines).lstrip())
    if any(result.status == FAILED for result in results):
        sys.exit(Exit.BAD_NEWS)


def _of_controllers(session: Session, installs: list[Installed], local: Settings) -> list[Result]:
    results: list[Result] = []
    examined: Sequence[Installed | None] = installs or (None,)
    with_trainjob = False
    for install in examined:
        settings = install.settings if install else local
        kinds = enabled_kinds(settings.schemes, settings.jobs, trainjob=settings.trainjob)
        with_trainjob |= any(kind.resource == TRAIN_JOBS for kind in kinds)
        results += _run("permissions", checks.rights(session, install, settings, kinds))
        results += _run("gang", checks.gang(session, kinds[0]))
        results += _run("history", checks.history(session, settings))
        if install:
            results += _run("leader", checks.leader(session, install))
    results += _run("trainjob", checks.trainjob(session, is_served=with_trainjob))
    results += _run("crds", trainer_crds.check(session)) if with_trainjob else []
    results += _run("rivals", checks.other_operators(session, trainjob=with_trainjob))
    results += _run("defaults", checks.defaults(session))
    return results + _run("webhooks", checks.webhooks(session))


def _run(check: str, answers: Answers) -> list[Result]:
    with suppress_forbidden() as refusals:
        return [Result(check, *answer) for answer in answers]
    return [Result(check, WARNING, f"not checked: {refusals[0].message}", "ask an administrator")]
