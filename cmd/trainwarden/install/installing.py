"""`trainwarden install`: applies the CRDs, the runtimes and the controller, and waits for it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import click

from controller.api.schema import Json
from controller.cluster.other_operators import find_other_operators
from controller.install import crds, runtimes
from controller.install.manifests import controller_objects, possible_objects, webhook_configuration
from controller.install.options import Install
from controller.kube.discovery import resource_of_kind
from controller.kube.errors import ApiError
from controller.webhook.registration import is_complete
from trainwarden.doctor.unready import why_unready
from trainwarden.exits import NoAnswerError
from trainwarden.install import choice
from trainwarden.install.objects import Objects, TimedOutError, say, wait_until
from trainwarden.installs import find_installs, leader_of
from trainwarden.session import Session
from trainwarden.terminal import safe, warn

_CRD_SECONDS = 60


def install_controller(
    session: Session, flags: Mapping[str, Any], runtime_images: Mapping[str, str], timeout: float
) -> None:
    """A second run completes one that was interrupted."""
    installs, namespace = find_installs(session, None), session.given_namespace
    present = choice.existing(installs, namespace, flags["watch_namespace"])
    mpijob = next((k.resource.version for k in session.kinds if k.name == "MPIJob"), None)
    install = choice.wanted(installs, {**flags, "namespace": namespace}, present, mpijob)
    if runtime_images and not install.serves_trainjob:
        raise click.UsageError("--runtime-image needs --trainjob")
    objects, watched = Objects(session.client), install.watch_namespace
    if watched and watched != install.namespace and not objects.read(_namespace(watched)):
        raise NoAnswerError(f"--watch-namespace names {watched}, which does not exist")
    if present and install.image and not flags["image"]:
        click.echo(f"Keeping the image {safe(install.image)}. To run another, give --image.")

    if not objects.read(_namespace(install.namespace)):
        objects.apply(_namespace(install.namespace))
    _apply_crds(session, objects, install)
    if install.serves_trainjob:
        _apply_runtimes(objects, runtime_images)
    wanted = controller_objects(install)
    # Last, so that new pods find their permissions and the webhook's Secret.
    for manifest in sorted(wanted, key=lambda each: each["kind"] == "Deployment"):
        objects.apply(manifest)
    names = set(map(_name, wanted))
    unwanted = [each for each in possible_objects(install) if _name(each) not in names]
    for found in objects.owned_by(install, reversed(unwanted)):
        objects.delete(found)

    now = datetime.now(UTC)
    for sign in find_other_operators(session.client, now, trainjob=install.serves_trainjob):
        warn(f"{sign} shows another operator: delete its Deployment, and never its CRDs")
    if timeout:
        wait_until_ready(session, objects, install, timeout)


def _apply_crds(session: Session, objects: Objects, install: Install) -> None:
    applied = []
    for kind in install.kinds:
        shipped = crds.crds_of(kind)
        found = [objects.read(crd) for crd in shipped]
        for crd, is_writable in zip(shipped, crds.writable(found), strict=True):
            if is_writable:
                objects.apply(crd)
                applied.append(crd["spec"])
            else:
                say(crd, "kept: it is not trainwarden's")

    def is_served(spec: Json) -> bool:
        api_version = f"{spec['group']}/{spec['versions'][0]['name']}"
        return resource_of_kind(session.client, api_version, spec["names"]["kind"]) is not None

    if not wait_until(lambda: all(map(is_served, applied)), _CRD_SECONDS):
        late = ", ".join(spec["names"]["plural"] for spec in applied if not is_served(spec))
        raise TimedOutError(f"the API server does not serve {late}; see `kubectl describe crd`")


def _apply_runtimes(objects: Objects, images: Mapping[str, str]) -> None:
    """One that exists keeps its image, unless `images` has another."""
    for shipped in runtimes.runtimes(images):
        found = objects.read(shipped)
        if found and not runtimes.is_shipped(found):
            say(shipped, "kept: it is not trainwarden's, or was edited")
        elif not found or runtimes.framework_of(shipped) in images:
            try:
                objects.apply(shipped)
            except ApiError as error:
                # Trainer's leftover webhook is the usual cause, and doctor finds it.
                raise NoAnswerError(f"{error}; `trainwarden doctor` may say why") from error


def _namespace(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def _name(manifest: Json) -> tuple[str, str]:
    return manifest["kind"], manifest["metadata"]["name"]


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
