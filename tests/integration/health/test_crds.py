"""Kinds come and go with their CRDs, and a CRD that cannot be listed holds up the start."""

import copy
import json
import sys

import pytest

from localcluster import Cluster, Nodes, network
from tests.support.api import state
from tests.support.controller import Controller, as_list, install
from tests.support.health import (
    Account,
    assert_alive,
    assert_serves,
    checks,
    shipped_crd,
    shipped_grants,
    wait_until_failing,
    wait_until_ready,
)
from tests.support.jobs import mpi, pytorch, role
from tests.support.lifecycle import becomes
from tests.support.outcomes import wait_for_event
from tests.support.records import wait_for_record
from tests.support.tiers import needed_by
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone

MPI_INFORMER = "informer-mpijobs.kubeflow.org"


@pytest.fixture(scope="module")
def cluster():
    """Its own, since CRDs belong to a whole cluster."""
    with needed_by("integration"), Cluster(Nodes.NONE, controllers=()) as cluster:
        install(cluster, crds=[])
        yield cluster


@pytest.fixture(autouse=True)
def no_crds(cluster):
    cluster.kubectl("delete", "crds", "--all")


def add(cluster, *kinds):
    cluster.install_crds(as_list(map(shipped_crd, kinds)))


def hasty(record_patience):
    """A controller that looks for CRDs often, and gives a record up after those seconds."""
    script = f"""
from controller.manager import manager
from controller.reconcile.records import recorder
from trainwarden.cli import main
manager.SURVEY_PERIOD_SECONDS, recorder.PATIENCE_SECONDS = 0.3, {record_patience}
main()
"""
    return sys.executable, "-c", script


def logged(controller, message, field):
    """The field's items in the latest such record."""
    records = [entry for entry in controller.records() if entry["msg"] == message]
    return records[-1][field].split(",") if records else []


def test_kinds_are_served_as_their_crds_come_and_go(cluster, api, namespace, request):
    controller = Controller(cluster, f"--namespace={namespace}").launch()
    request.addfinalizer(controller.kill)
    wait_until_failing(controller, "crds", "trainwarden manifests --crds")
    assert_alive(controller)

    add(cluster, "PyTorchJob")
    assert_serves(api)
    wait_until_ready(controller)
    assert logged(controller, "Serving kinds", "kinds") == ["PyTorchJob"]
    assert "MPIJob" in logged(controller, "No CRD is installed for these kinds", "kinds")
    assert MPI_INFORMER not in checks(controller)

    cluster.kubectl("delete", "crds", "--all")
    wait_until_failing(controller, "crds", "no job CRD")
    assert_alive(controller)
    assert "informer-pytorchjobs.kubeflow.org" not in checks(controller)

    add(cluster, "PyTorchJob", "MPIJob")
    api.wait_for_pods(api.create(mpi()), 2)
    assert_serves(api)
    wait_until_ready(controller)
    assert controller.stop() == 0
    assert not [entry for entry in controller.records() if "trace" in entry]


def test_without_the_crd_of_records_a_ttl_says_why_it_waits_and_not_for_ever(
    cluster, api, namespace
):
    def expired(name):
        job = api.create(pytorch(name, {"Master": role(2)}, policy={"ttlSecondsAfterFinished": 0}))
        message = wait_for_event(api, job, "FailedRecordJob")["message"]
        assert (
            "its TTL waits" in message and "jobrecords.trainwarden.io is not installed" in message
        )
        return job

    add(cluster, "PyTorchJob")
    with Controller(cluster, f"--namespace={namespace}", command=hasty(0.4)):
        lost = expired("lost")
        becomes(lambda: api.refresh(lost), None)
        eventually(lambda: any("Gave up" in each["message"] for each in api.events(lost)))

    with Controller(cluster, f"--namespace={namespace}", command=hasty(600)) as running:
        ended, held = api.create(pytorch("ended", {"Master": role(2)})), expired("held")
        assert running.metric("trainwarden_jobs_without_record") == 1
        assert api.refresh(held)

        add(cluster, "JobRecord")

        becomes(lambda: api.refresh(held), None)
        assert wait_for_record(api, held)["spec"]["deletion"]["cause"] == "TTL"
        assert wait_for_record(api, ended)["spec"]["cause"] == "InvalidSpec"


def test_a_later_kind_whose_children_we_may_not_watch_blocks_only_its_jobs(cluster, api, namespace):
    add(cluster, "PyTorchJob")
    no_secrets = {grant for grant in shipped_grants() if grant[2] != "secrets"}
    account = Account(cluster, namespace, no_secrets)

    with Controller(cluster, f"--namespace={namespace}", kubeconfig=account.kubeconfig) as running:
        add(cluster, "MPIJob")
        job = api.create(mpi())
        message = api.wait_for(job, "Blocked", "CacheUnavailable")["message"]
        assert "secrets" in message and "403" in message
        assert not api.children(job)
        assert_serves(api)
        assert_alive(running)

        account.may(shipped_grants())
        api.wait_for_pods(job, 2)
        eventually(lambda: state(api.refresh(job)) == "Created")

        # Once the kind is gone, so is the need for its rights.
        account.may(no_secrets)
        cluster.kubectl("delete", "crd", "mpijobs.kubeflow.org")
        eventually(lambda: not {MPI_INFORMER, "informer-secrets"} & checks(running).keys())
        wait_until_ready(running)
        assert_serves(api)


@pytest.fixture
def unlistable_mpijobs(cluster, api):
    """Stores an MPIJob that only a dead conversion webhook could read. Yields the cure."""
    crd = copy.deepcopy(shipped_crd("MPIJob"))
    [served] = crd["spec"]["versions"]
    crd["spec"]["versions"] = [{**served, "storage": False}, {**served, "name": "v0"}]
    cluster.install_crds(as_list([crd, shipped_crd("PyTorchJob")]))
    api.create(mpi("unreadable"))

    def convert_by(**conversion):
        patch = json.dumps({"spec": {"conversion": conversion}})
        cluster.kubectl("patch", "crd", "mpijobs.kubeflow.org", "--type=merge", f"--patch={patch}")

    def cure():
        convert_by(strategy="None", webhook=None)

    with network.reserve_port() as nobody_listens:
        hook = {"url": "https://{}:{}".format(*nobody_listens.getsockname())}
        convert_by(
            strategy="Webhook", webhook={"clientConfig": hook, "conversionReviewVersions": ["v1"]}
        )
        path = f"--raw=/apis/kubeflow.org/{served['name']}/mpijobs?limit=1"
        eventually(
            lambda: cluster.kubectl("get", path, "--request-timeout=2s", check=False).returncode
        )
        yield cure
        cure()


def test_a_slow_first_sync_is_waited_for_unless_there_is_a_timeout(
    cluster, api, namespace, unlistable_mpijobs, request
):
    job = api.create(pytorch())
    patient = Controller(cluster, f"--namespace={namespace}").launch()
    request.addfinalizer(patient.kill)
    only_mpijobs = ["mpijobs.kubeflow.org"]
    eventually(lambda: logged(patient, "Waiting for caches to sync", "outstanding") == only_mpijobs)

    impatient = Controller(cluster, "--cache-sync-timeout=2s").launch()
    request.addfinalizer(impatient.kill)
    assert impatient.wait_for_exit() == 1
    assert "caches did not sync in 2 s" in impatient.log.splitlines()[-1]
    assert MPI_INFORMER in impatient.log.splitlines()[-1]

    # All that this job needs has long synced, so only the rule holds the workers back.
    assert {name for name, cause in checks(patient).items() if cause} == {MPI_INFORMER, "workers"}
    assert_alive(patient)
    assert "status" not in api.refresh(job)
    assert not api.children(job)

    unlistable_mpijobs()
    wait_until_ready(patient)
    api.wait_for_pods(job, 3)
