"""`install` applies the CRDs, the runtimes and the controller, and `manifests` only prints them.

`uninstall` deletes the controller's objects, and nothing that a job needs.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from controller.api.job import JobObject
from controller.api.objects import Child
from controller.api.schema import Json
from controller.cluster.other_operators import find_other_operators
from controller.install import crds, runtimes
from controller.install import manifests as parts
from controller.install.manifests import controller_objects, possible_objects, webhook_configuration
from controller.install.options import PRODUCT, Install
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES, TRAIN_JOBS
from controller.kube.discovery import resource_of_kind
from controller.kube.errors import ApiError
from controller.kube.resources import LEASES, PODS, SERVICE_ACCOUNTS
from controller.webhook.registration import is_complete
from trainwarden.install import choice
from trainwarden.install.objects import Objects, say, with_cluster_of_install
from trainwarden.installs import Installed, find_installs, leader_of, why_unready
from trainwarden.options import stacked, timeout_option
from trainwarden.parameters import NAMESPACE, SCHEMES, Parsed
from trainwarden.session import Session, wait_until
from trainwarden.terminal import NoAnswerError, TimedOutError, safe, warn

_CRD_SECONDS = 60
# These go first, so that no request waits for a webhook that is stopping, and the controller still
# has its permissions while it finishes its passes.
_DELETED_FIRST = ("ValidatingWebhookConfiguration", "Deployment")


def _runtime_image(text: str) -> tuple[str, str]:
    framework, _, image = text.partition("=")
    if framework not in runtimes.IMAGES or not image:
        raise ValueError(
            f"{text!r} is not one of {', '.join(runtimes.IMAGES)}, then = and an image"
        )
    return framework, image


def _schemes(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> object:
    if "all" not in given:
        return given or None
    if len(set(given)) > 1:
        raise click.BadParameter("all cannot be combined with a kind; for TrainJob, add --trainjob")
    return ()


# The flags that shape an install. One that is left out gives None.
_install_flags = stacked(
    click.option(
        "--watch-namespace", type=NAMESPACE, help="Serve only this namespace, with a Role."
    ),
    click.option("--image", help="The controller's image.  [default: trainwarden:<version>]"),
    click.option(
        "--replicas",
        type=click.IntRange(1, 9),
        help="One leads, and the others stand by.  [default: 1]",
    ),
    click.option(
        "--webhook/--no-webhook", default=None, help="Also refuse bad jobs at `kubectl apply`."
    ),
    click.option(
        "--enable-scheme",
        "schemes",
        type=click.Choice([*SCHEMES, "all"], case_sensitive=False),
        multiple=True,
        callback=_schemes,
        help="Serve only this kind. May be repeated.  [default: all]",
    ),
    click.option(
        "--trainjob/--no-trainjob", default=None, help="Also serve TrainJob, of Kubeflow Trainer."
    ),
    click.option(
        "--runtime-image",
        type=Parsed("framework=image", _runtime_image),
        multiple=True,
        help="Another image for our torch, mpi, jax or xgboost runtime. May be repeated.",
    ),
    click.option(
        "--mpijob-version",
        type=click.Choice(["v2beta1", "v1"]),
        help="v2beta1 is mpi-operator's and v1 training-operator's; a cluster can have only one.  "
        "[default: v2beta1]",
    ),
)


class _Command(click.Command):
    """Answers an unknown option without click's guess at what was meant.

    The output may be piped to `kubectl delete`, where following a guess of --crds deletes all jobs.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(
                f"manifests has no option {error.option_name}. By default it prints neither CRDs "
                "nor a Namespace, and grants what MPIJob v2beta1 needs (see --mpijob-version). To "
                "install or upgrade, run `trainwarden install`. To remove the controller and keep "
                "every job, run `trainwarden uninstall`.",
                ctx,
            ) from None


@click.command(cls=_Command)
@click.option(
    "--namespace",
    "-n",
    type=NAMESPACE,
    default="trainwarden",
    show_default=True,
    help="Where the controller runs. It must exist.",
)
@_install_flags
@click.option(
    "--crds",
    "only_crds",
    is_flag=True,
    help="Print only the CustomResourceDefinitions. Deleting one deletes every job of its kind.",
)
@click.option(
    "--runtimes",
    "only_runtimes",
    is_flag=True,
    help="Print only our runtimes for TrainJob. Apply the CRDs first.",
)
def manifests(
    only_crds: bool, only_runtimes: bool, runtime_image: tuple[tuple[str, str], ...], **flags: Any
) -> None:
    """Print the controller's objects, for GitOps or `kubectl apply -f -`.

    The output has no Namespace and no CRD, so deleting it keeps every job.
    """
    if only_crds and only_runtimes:
        raise click.UsageError("--crds and --runtimes exclude each other")
    if runtime_image and not only_runtimes:
        raise click.UsageError("--runtime-image needs --runtimes")
    install = Install().changed_by(flags)
    if only_runtimes:
        printed = runtimes.runtimes(dict(runtime_image))
    else:
        printed = parts.crds(install) if only_crds else controller_objects(install)
    click.echo(parts.to_yaml(printed), nl=False)


@click.command()
@_install_flags
@timeout_option(default="5m", help="For the controller to be ready. 0 does not wait.")
@with_cluster_of_install
def install(
    session: Session, timeout: float, runtime_image: tuple[tuple[str, str], ...], **flags: Any
) -> None:
    """Install or upgrade the controller, and wait until it is ready.

    It creates the Namespace and any missing CRD, and upgrades our own CRDs. Kubeflow's stay as
    they are. An upgrade keeps each setting whose flag you leave out. A second run completes one
    that was interrupted.
    """
    installs, namespace = find_installs(session, None), session.given_namespace
    present = choice.existing(installs, namespace, flags["watch_namespace"])
    mpijob = next((k.resource.version for k in session.kinds if k.name == "MPIJob"), None)
    install = choice.wanted(installs, {**flags, "namespace": namespace}, present, mpijob)
    if runtime_image and not install.serves_trainjob:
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
        _apply_runtimes(objects, dict(runtime_image))
    wanted = controller_objects(install)
    # Last, so that new pods find their permissions and the webhook's Secret.
    for manifest in sorted(wanted, key=lambda each: each["kind"] == "Deployment"):
        objects.apply(manifest)
    names = set(map(_name, wanted))
    unwanted = [each for each in possible_objects(install) if _name(each) not in names]
    for found in objects.owned_by(install, reversed(unwanted)):
        objects.delete(found)

    for sign in find_other_operators(session.client, trainjob=install.serves_trainjob):
        warn(f"{sign} shows another operator: delete its Deployment, and never its CRDs")
    if timeout:
        _wait_until_ready(session, objects, install, timeout)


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
    objects.apply(of_records := crds.crd_of_records())
    applied.append(of_records["spec"])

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


def _wait_until_ready(session: Session, objects: Objects, install: Install, seconds: float) -> None:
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


@click.command()
@click.option(
    "--watch-namespace", type=NAMESPACE, help="Remove the install that serves only this namespace."
)
@timeout_option(default="2m", help="For the controller's pods to stop. 0 does not wait.")
@with_cluster_of_install
def uninstall(session: Session, watch_namespace: str | None, timeout: float) -> None:
    """Remove the controller, and keep every job.

    Records, CRDs, Namespaces and the runtimes that jobs use stay too. Running pods go on. A second
    run completes one that was interrupted.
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

    for each in (each for each in found if each["kind"] in _DELETED_FIRST):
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
    for each in (lease, *(each for each in found if each["kind"] not in _DELETED_FIRST)):
        objects.delete(each)
    click.echo("trainwarden is uninstalled. Every job, record, CRD and Namespace is kept.")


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
