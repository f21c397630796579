"""Waits until an install serves, and says what it is waiting for."""

import click

from controller.install.options import Install
from controller.install.workload import webhook_configuration
from controller.webhook.registration import is_complete
from trainwarden.doctor.unready import why_unready
from trainwarden.exits import NoAnswerError
from trainwarden.install.objects import Objects, TimedOutError, wait_until
from trainwarden.installs import find_installs, leader_of
from trainwarden.session import Session
from trainwarden.terminal import safe


def wait_until_ready(session: Session, objects: Objects, install: Install, seconds: float) -> None:
    """Prints each cause of the wait once. Raises TimedOutError, with the last and its fix."""
    said: set[str] = set()
    obstacle = None

    def is_ready() -> bool:
        nonlocal obstacle
        obstacle = _obstacle(session, objects, install)
        if obstacle and obstacle[0] not in said:
            said.add(obstacle[0])
            click.echo(f"Waiting: {safe(obstacle[0])}", err=True)
        return obstacle is None

    wait_until(is_ready, seconds)
    if obstacle:
        cause, fix = obstacle
        raise TimedOutError(f"the controller is not ready after {seconds:g} s: {cause}. Fix: {fix}")
    click.echo(f"trainwarden is ready in namespace {install.namespace}.")


def _obstacle(session: Session, objects: Objects, install: Install) -> tuple[str, str] | None:
    """A cause and its fix."""
    found = find_installs(session, install.namespace)
    installed = next((each for each in found if each.name == install.name), None)
    if installed is None:
        raise NoAnswerError(f"Deployment {install.namespace}/{install.name} was deleted meanwhile")
    if not installed.is_rolled_out:
        return why_unready(session, installed)
    read_log = f"see why with: kubectl logs -n {install.namespace} deployment/{install.name}"
    if installed.settings.leader_elect and not leader_of(session, installed):
        return "no replica leads yet", read_log
    if install.webhook:
        hooks = (objects.read(webhook_configuration(install)) or {}).get("webhooks")
        if not hooks or not all(is_complete(hook["clientConfig"]) for hook in hooks):
            fix = f"if {installed.image} is an earlier release, give --image; otherwise {read_log}"
            return "the leader has not registered the webhook yet", fix
    return None
