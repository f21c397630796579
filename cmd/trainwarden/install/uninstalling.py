"""`trainwarden uninstall`: deletes the controller's objects, and nothing that a job needs."""

from collections.abc import Sequence

import click

from controller.api.job import JobObject
from controller.api.objects import Child
from controller.install import runtimes
from controller.install.manifests import possible_objects
from controller.install.options import PRODUCT, Install
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES, TRAIN_JOBS
from controller.kube.resources import LEASES, PODS, SERVICE_ACCOUNTS
from trainwarden.install import choice
from trainwarden.install.objects import Objects, say, with_cluster_of_install
from trainwarden.installs import Installed, find_installs
from trainwarden.options import timeout_option
from trainwarden.parameters import NAMESPACE
from trainwarden.session import Session, wait_until
from trainwarden.terminal import NoAnswerError, TimedOutError

# These go first, so that no request waits for a webhook that is stopping, and the controller still
# has its permissions while it finishes its passes.
_FIRST = ("ValidatingWebhookConfiguration", "Deployment")


@click.command()
@click.option(
    "--watch-namespace", type=NAMESPACE, help="Remove the install that serves only this namespace."
)
@timeout_option(default="2m", help="For the controller's pods to stop. 0 does not wait.")
@with_cluster_of_install
def uninstall(session: Session, watch_namespace: str | None, timeout: float) -> None:
    """Remove the controller, and keep every job.

    CRDs, Namespaces and the runtimes that jobs use stay too. Running pods go on. A second run
    completes one that was interrupted.
    """
    installs = find_installs(session, None)
    present = choice.existing(installs, session.given_namespace, watch_namespace)
    others = [each for each in installs if each is not present]
    install = Install(watch_namespace=watch_namespace or None)
    home = present.namespace if present else _home_of_leftovers(session, install)
    install = install.changed_by({"namespace": home})
    objects = Objects(session.client)
    found = objects.owned_by(install, reversed(possible_objects(install)))
    if not found:
        hints = (f". Uninstall {e.namespace}/{e.name}{choice.flag_for(e)}" for e in others)
        raise NoAnswerError(f"{install.name} is not installed{''.join(hints)}")
    if any(each.name == install.name for each in others):
        # The twin in another namespace has the same cluster-wide objects.
        found = [each for each in found if each["metadata"].get("namespace") == home]

    for each in (each for each in found if each["kind"] in _FIRST):
        objects.delete(each)
    if timeout and not wait_until(lambda: not _pods(session, install), timeout):
        raise TimedOutError(
            f"pod {_pods(session, install)} has not stopped after {timeout:g} s. Run this again "
            "later, or with --timeout=0 to remove the rest now"
        )
    if any(each["metadata"]["name"] == f"{install.name}-runtimes" for each in found):
        _delete_unused_runtimes(session, objects, others)
    lease = install.object(LEASES.api_version, LEASES.kind, install.namespace)
    # The ServiceAccount is the last of these, since a second run finds the namespace by it.
    for each in (lease, *(each for each in found if each["kind"] not in _FIRST)):
        objects.delete(each)
    click.echo("trainwarden is uninstalled. Every job, CRD and Namespace is kept.")


def _home_of_leftovers(session: Session, install: Install) -> str:
    accounts = session.each(SERVICE_ACCOUNTS, Child, None, labelSelector=install.selector)
    homes, given = [each.metadata.namespace for each in accounts], session.given_namespace
    if given and homes and given not in homes:
        raise click.ClickException(f"it is in namespace {homes[0]}, not {given}, so leave out -n")
    return given or next(iter(homes), PRODUCT)


def _pods(session: Session, install: Install) -> str:
    pods = session.each(PODS, Child, install.namespace, labelSelector=install.selector)
    return ", ".join(pod.name for pod in pods)


def _delete_unused_runtimes(
    session: Session, objects: Objects, others: Sequence[Installed]
) -> None:
    if not (session.serves(TRAIN_JOBS) and session.serves(CLUSTER_RUNTIMES)):
        return
    is_shared = any(choice.as_options(each).serves_trainjob for each in others)
    used = set(map(runtimes.used_by, session.each(TRAIN_JOBS, JobObject, None)))
    for found in filter(None, map(objects.read, runtimes.runtimes({}))):
        if not runtimes.is_shipped(found):
            say(found, "kept: it is not trainwarden's, or was edited")
        elif is_shared:
            say(found, "kept: another install serves TrainJob")
        elif found["metadata"]["name"] in used:
            say(found, "kept: a TrainJob uses it")
        else:
            objects.delete(found)
