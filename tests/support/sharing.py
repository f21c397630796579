"""The tiers' usual clusters, and how several workers share one.

Tests spend much of their time waiting for timers and kubelets, so a cluster can serve several at
once, each in its own namespace. With `--share-cluster=TIER`, pytest's main process starts the
cluster, and its workers reach that `Cluster` object over a Unix socket.
"""

import secrets
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.managers import BaseManager
from operator import attrgetter
from types import SimpleNamespace

import pytest

from localcluster import Cluster, Nodes, Unavailable
from tests.support.controller import as_list, install, install_trainjob
from trainwarden.sandbox import local_runtimes

# Those that the examples use.
E2E_IMAGES = ("pytorch", "openmpi")


@contextmanager
def _integration():
    with Cluster(Nodes.SIMULATED, audit=True) as cluster:
        install(cluster)
        install_trainjob(cluster)
        yield cluster


@contextmanager
def _e2e():
    with Cluster(Nodes.REAL, images=E2E_IMAGES, audit=True) as cluster:
        install(cluster)
        install_trainjob(cluster)
        cluster.kubectl("apply", "-f=-", stdin=as_list(local_runtimes()))
        yield cluster


CLUSTERS = {"integration": _integration, "e2e": _e2e}


@contextmanager
def cluster_of(tier, config):
    """The tier's cluster: the shared one if this run has it, and otherwise a new one."""
    invitation = getattr(config, "workerinput", {}).get(f"{tier} cluster")
    if invitation and (shared := _join(*invitation)):
        yield shared
    else:
        with CLUSTERS[tier]() as cluster:
            yield cluster


class _Manager(BaseManager):
    pass


_Manager.register("host")


class Host:
    """The plugin in pytest's main process that keeps the shared cluster."""

    def __init__(self, tier):
        self._tier = tier
        self._cluster = None
        _Manager.register("host", lambda: self, exposed=("has_cluster", "read", "call"))
        self._key = secrets.token_bytes()
        self._server = _Manager(authkey=self._key).get_server()

    def pytest_configure_node(self, node):
        node.workerinput[f"{self._tier} cluster"] = (self._server.address, self._key)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self):
        """The workers collect their tests meanwhile. One that joins early waits for the server."""
        with ExitStack() as cleanup:
            # If the machine cannot run the tier, each worker finds that out and reports it.
            with suppress(Unavailable):
                self._cluster = cleanup.enter_context(CLUSTERS[self._tier]())
            threading.Thread(target=self._server.serve_forever, daemon=True).start()
            return (yield)

    def has_cluster(self):
        return self._cluster is not None

    def read(self, name):
        return attrgetter(name)(self._cluster)

    def call(self, name, /, *arguments, **options):
        return self.read(name)(*arguments, **options)


def _join(address, key):
    """The part of `Cluster` that disturbs nobody. A test that needs more has the mark `alone`."""
    manager = _Manager(address, key)
    manager.connect()
    host = manager.host()
    if not host.has_cluster():
        return None

    def remote(prefix, values, methods):
        return SimpleNamespace(
            **{name: host.read(prefix + name) for name in values},
            **{name: partial(host.call, prefix + name) for name in methods},
        )

    cluster = remote(
        "",
        values=("folder", "server", "kubeconfig", "kubectl_path", "node_kind"),
        methods=("kubectl", "get", "create_namespace", "kubeconfig_for", "audit_events"),
    )
    if cluster.node_kind is Nodes.SIMULATED:
        cluster.nodes = remote("nodes.", ("names",), ("start", "exit", "wait", "evict"))
    return cluster
