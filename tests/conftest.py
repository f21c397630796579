"""The fixtures that the tiers share. docs/testing.md describes both."""

import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import CompletedProcess

import pytest

from controller.kinds import KINDS
from controller.kinds.trainjob.names import TRAIN_JOBS
from controller.kube.errors import KubeError
from controller.kube.resources import BATCH_JOBS, DEPLOYMENTS, LEASES, PODS
from localcluster import Cluster, Nodes
from tests.support.api import Api
from tests.support.cli import as_user
from tests.support.controller import Controller
from tests.support.sharing import CLUSTERS, Host
from tests.support.tiers import SKIP_PREFIX, needed_by

# Go's collector takes much of a small API server's CPU. Tests would rather spend memory.
os.environ.setdefault("GOGC", "400")

# The files that run first, without `test_` and `.py`.
_FIRST = (
    # The longest of each shared cluster, so that no worker is left running one at the end.
    *("running_cases", "elastic", "lost_peers", "errors", "recovery", "master_wait", "trainjob"),
    *("whole_jobs", "usage", "leader_election", "webhook", "pytorch", "outages", "launcher"),
    # The upstream tier, in the order that replaces its CRDs least often.
    *("explained_cases", "recordings", "warned_cases", "examples", "gangs", "convert", "trainer"),
)


@pytest.fixture
def cluster(tier_cluster: Cluster) -> Cluster:
    """The tier's cluster. A file that needs another overrides this, and has the mark `alone`."""
    return tier_cluster


@pytest.fixture(scope="session")
def kubectl_path() -> Path:
    """For a test whose own command starts the cluster. It skips where no cluster can run."""
    with needed_by("integration"), Cluster(Nodes.NONE, controllers=()) as cluster:
        return cluster.kubectl_path


@pytest.fixture
def namespace(cluster: Cluster, request: pytest.FixtureRequest) -> Iterator[str]:
    """A fresh namespace, named after the test, in the tier's cluster."""
    stem = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))
    name = f"{stem[:24].strip('-')}-{uuid.uuid4().hex[:6]}"
    cluster.create_namespace(name)
    yield name
    # Only what would keep the cluster busy: to delete a namespace takes hundreds of requests.
    with Api(cluster.kubeconfig, name) as admin:
        for resource in (
            *(kind.resource for kind in KINDS),
            TRAIN_JOBS,
            BATCH_JOBS,
            DEPLOYMENTS,
            LEASES,
            PODS,
        ):
            with suppress(KubeError):  # The test may have removed a CRD, or the namespace.
                admin.client.request("DELETE", resource.path(name))


@pytest.fixture
def api(cluster: Cluster, namespace: str) -> Iterator[Api]:
    """An administrator's view of the test's namespace."""
    with Api(cluster.kubeconfig, namespace) as api:
        yield api


@pytest.fixture
def start_controller(cluster: Cluster, namespace: str) -> Iterator[Callable[..., Controller]]:
    """Starts `trainwarden run` with the given flags, for the test's namespace alone."""
    with ExitStack() as cleanup:
        yield lambda *flags: cleanup.enter_context(
            Controller(cluster, f"--namespace={namespace}", *flags)
        )


@pytest.fixture
def controller(start_controller: Callable[..., Controller]) -> Controller:
    """A controller with the default flags."""
    return start_controller()


@pytest.fixture
def cli(cluster: Cluster, namespace: str) -> Callable[..., CompletedProcess[str]]:
    """Runs `trainwarden` against the test's namespace."""
    return as_user(cluster, namespace)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--share-cluster",
        choices=CLUSTERS,
        help="give all workers one cluster of this tier; needs -n, and -m 'not alone'",
    )


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if (tier := config.getoption("share_cluster")) and config.pluginmanager.hasplugin("dsession"):
        config.pluginmanager.register(Host(tier))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    rank = {f"test_{name}": position for position, name in enumerate(_FIRST)}
    items.sort(key=lambda item: rank.get(item.path.stem, len(rank)))
    if not config.getoption("share_cluster"):
        # The tier's cluster lasts until the end of the run. With its tests last, a process never
        # has it beside a cluster that a test starts.
        items.sort(key=lambda item: "tier_cluster" in item.fixturenames)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Say which tiers did not run, and why, where it cannot be missed."""
    skips = (str(report.longrepr[-1]) for report in terminalreporter.stats.get("skipped", []))
    reasons = {skip.partition(SKIP_PREFIX)[2] for skip in skips if SKIP_PREFIX in skip}
    if reasons:
        terminalreporter.section("TIERS NOT RUN", sep="!", red=True, bold=True)
        for reason in sorted(reasons):
            terminalreporter.line(reason, red=True)
