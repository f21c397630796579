"""Real training scripts under hang detection. The jobs of one file run side by side."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from localcluster import Cluster, Nodes
from tests.support.api import Api
from tests.support.controller import Controller, install
from tests.support.side_by_side import Run
from tests.support.stock_scripts import PYTORCH_IMAGES
from tests.support.tiers import needed_by


def idle_cores(seconds):
    """How many cores had nothing to do, on average over that time."""

    def idle_seconds():
        return float(Path("/proc/uptime").read_text().split()[1])

    before = idle_seconds()
    time.sleep(seconds)
    return (idle_seconds() - before) / seconds


def let_imports_finish():
    """Jobs that all import at once would starve the ranks and the controller of those that run."""
    time.sleep(3)  # The pods take about this long to start.
    for _ in range(15):
        if idle_cores(2) > 0.3:
            return


@pytest.fixture(scope="module")
def cluster():
    """Its own, so that these tests install none of the other frameworks."""
    with needed_by("frameworks"), Cluster(Nodes.REAL, images=PYTORCH_IMAGES) as cluster:
        install(cluster)
        yield cluster


@pytest.fixture(scope="module")
def started(request, cluster, tmp_path_factory):
    """By name, a run and its future for each scenario of the file's selected tests."""
    tests = (each for each in request.session.items if each.path == request.path)
    scenarios = {each.name: each for each in (test.callspec.params["run"] for test in tests)}
    # If pytest stops early, closing the clients ends the threads that still follow a job.
    with Controller(cluster), ThreadPoolExecutor(len(scenarios)) as threads, ExitStack() as clients:
        futures = {}
        for name, scenario in scenarios.items():
            if futures:
                let_imports_finish()
            cluster.create_namespace(name)
            api = clients.enter_context(Api(cluster.kubeconfig, name))
            run = Run(scenario, api, cluster.kubeconfig, tmp_path_factory.mktemp(name))
            futures[name] = run, threads.submit(run.carry_out)
        yield futures


@pytest.fixture
def run(request, started):
    """The finished run of the test's scenario."""
    run, future = started[request.param.name]
    try:
        future.result()
    finally:
        print(run.story())  # pytest shows it if the test fails.
    return run
