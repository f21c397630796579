"""The demo's controller. It runs on a thread, so it cannot outlive the demo, and opens no port."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import click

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
from localcluster import Cluster

_SYNC_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.1


@contextmanager
def running_controller(cluster: Cluster) -> Iterator[Callable[[], None]]:
    """Yield, once it is ready, a function that raises if it or the cluster has ended."""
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
