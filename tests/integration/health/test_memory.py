"""Memory follows our own jobs, not the size of the cluster."""

import re
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from controller.api.job_record import JOB_RECORDS
from controller.api.labels import OPERATOR_NAME
from controller.kube.resources import CONFIG_MAPS, PODS, SECRETS
from localcluster import Cluster, Nodes
from tests.support.cli import COMMAND
from tests.support.controller import Controller, install
from tests.support.jobs import IMAGE, mpi, pytorch
from tests.support.records import STORED, renamed
from tests.support.tiers import needed_by, sized
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone

UNRELATED = sized(2_500, in_soak=20_000)
RECORDS = sized(2_000, in_soak=10_000)
# Enough that holding even one resource's share of them, for a moment, would show.
_BALLAST = "x" * (20_000 * 1024 // UNRELATED)
_CONTENT = {
    PODS: {"spec": {"containers": [{"name": "app", "image": IMAGE, "args": [_BALLAST]}]}},
    CONFIG_MAPS: {"data": {"ballast": _BALLAST}},
    SECRETS: {"stringData": {"ballast": _BALLAST}},
}


@pytest.fixture(scope="module")
def cluster():
    """Its own, so that it starts empty and the crowd slows nobody else."""
    with needed_by("integration"), Cluster(Nodes.NONE, controllers=(), audit=True) as cluster:
        install(cluster)
        yield cluster


@pytest.fixture
def namespace():
    """One that nobody takes the time to empty."""
    return "default"


def fill(api):
    resources = list(_CONTENT)

    def create(number):
        resource = resources[number % len(resources)]
        metadata = {"name": f"unrelated-{number}", "labels": {"app": "unrelated"}}
        api.client.create(resource, api.namespace, {"metadata": metadata, **_CONTENT[resource]})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, range(UNRELATED)))


def peak_kib_and_requests(cluster, api, name):
    """Of a controller for all namespaces that starts, and creates two jobs' children."""
    with Controller(cluster, command=COMMAND) as controller:
        api.wait_for_pods(api.create(pytorch(f"{name}-pytorch")), 3)
        api.wait_for_pods(api.create(mpi(f"{name}-mpi")), 2)
        peak = peak_kib(controller)
    return peak, controller.requests()


def peak_kib(controller):
    status = Path(f"/proc/{controller.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_unrelated_objects_cost_no_memory_and_are_never_read(cluster, api):
    empty, _ = peak_kib_and_requests(cluster, api, "empty")
    fill(api)

    crowded, requests = peak_kib_and_requests(cluster, api, "crowded")

    print(f"peak RSS: {empty} KiB when empty, {crowded} KiB when crowded")
    assert crowded <= empty * 1.1
    for resource in _CONTENT:
        reads = [
            event
            for event in requests
            if event["verb"] in ("list", "watch")
            and event["objectRef"]["resource"] == resource.plural
        ]
        assert {event["verb"] for event in reads} == {"list", "watch"}
        for event in reads:
            query = parse_qs(urlsplit(event["requestURI"]).query)
            assert query["labelSelector"] == [OPERATOR_NAME]
    assert not [event for event in requests if "unrelated-" in event["requestURI"].split("/")[-1]]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_ten_thousand_records_cost_less_than_20_mib(cluster, api):
    def peak_with(number):
        flags = ("--history-max-records=20000", "--history-max-age=9999d")
        with Controller(cluster, *flags, command=COMMAND) as controller:
            cache = {"informer": str(JOB_RECORDS)}
            eventually(lambda: controller.metric("trainwarden_informer_synced", **cache))
            assert controller.metric("trainwarden_informer_objects", **cache) >= number
            return peak_kib(controller)

    def create(number):
        record = renamed(STORED["failed"], f"trial-{number}", str(uuid.uuid4()))
        api.client.create(JOB_RECORDS, api.namespace, record, metadata_only=True)

    empty = peak_with(0)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, range(RECORDS)))

    growth = peak_with(RECORDS) - empty

    print(f"{RECORDS} records raise the peak RSS from {empty} KiB by {growth} KiB")
    # The pages of the list take the same room, however many there are.
    pages = 6 * 1024
    assert growth < pages + (20 * 1024 - pages) * RECORDS / 10_000
