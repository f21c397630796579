"""`trainwarden demo`: the examples on a local cluster, from its start to its removal."""

import json
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import click
from rich.console import Console

from controller.api.job import Kind
from controller.cluster import permissions
from controller.install.options import PRODUCT
from controller.install.rbac import rules
from controller.kinds import KINDS
from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.resources import NAMESPACES
from controller.manager.manager import Manager
from controller.runtime import logs
from controller.runtime.metrics import Metrics
from controller.settings import Settings
from localcluster import Cluster, Nodes
from trainwarden.demo.acts import ACTS, IMAGES, LATER_IMAGES, Stage, simulated_script
from trainwarden.demo.screen import Screen
from trainwarden.sandbox import local_cluster, simulated_option
from trainwarden.session import Session

_SYNC_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.1


@click.command()
@simulated_option
def demo(simulated: bool) -> None:
    """Train four jobs on a local cluster, through a hang and a stop, and diagnose two others."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    console = Console(highlight=False)
    screen = Screen(console)
    with local_cluster(
        console,
        simulated=simulated,
        images=IMAGES,
        later_images=LATER_IMAGES,
        script=simulated_script,
    ) as cluster:
        try:
            screen.say("Starting the controller")
            session = Session(str(cluster.kubeconfig), None, "default", quiet=True)
            with _running_controller(cluster) as check, session:
                stage = Stage(cluster, session, screen, check)
                surprises = [act.name for act in ACTS if not stage.play(act)]
        finally:
            screen.say("")
            screen.say("Removing the cluster")
    if surprises:
        raise click.ClickException(f"these jobs did not do as expected: {', '.join(surprises)}")
    screen.say(f"All {len(ACTS)} jobs did as expected.", style="bold green")
    if cluster.node_kind is not Nodes.REAL:
        screen.say("The nodes were simulated, so nothing was executed.", style="yellow")
    screen.say("`trainwarden sandbox` keeps a cluster up for jobs of your own.")


@contextmanager
def _running_controller(cluster: Cluster) -> Iterator[Callable[[], None]]:
    """Once the controller is ready, yields a function that raises if it or the cluster has ended.

    It runs on a thread, so it cannot outlive the demo, and it opens no port.
    """
    # Errors only: a broken job's warnings would repeat its diagnosis.
    logs.configure(level="error")
    settings = Settings(cache_sync_timeout=_SYNC_TIMEOUT_SECONDS)
    kinds = [kind(settings.jobs) for kind in KINDS]
    _grant_shipped_role(cluster, kinds)
    client = Client(load_credentials(str(cluster.kubeconfig_for(PRODUCT))))
    manager = Manager(client, Metrics(), kinds, settings)

    def check() -> None:
        cluster.check()
        if run.done():
            raise click.ClickException(f"the controller has ended: {run.exception()}")

    with ThreadPoolExecutor(1, thread_name_prefix="controller") as thread:
        try:
            run = thread.submit(manager.run)
            while any(manager.readiness().values()):
                wait([run], _POLL_SECONDS)
                check()
            yield check
        finally:
            manager.stop()


def _grant_shipped_role(cluster: Cluster, kinds: Sequence[Kind]) -> None:
    role = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": PRODUCT},
        "rules": rules([*permissions.granted(kinds), *permissions.to_watch([NAMESPACES], None)]),
    }
    cluster.kubectl("create", "-f=-", stdin=json.dumps(role))
    cluster.kubectl(
        "create", "clusterrolebinding", PRODUCT, f"--clusterrole={PRODUCT}", f"--user={PRODUCT}"
    )
