"""A launcher's Job and its pod come on two watches, and either can be behind."""

import pytest

from tests.support.chaos.gateway import Gateway
from tests.support.controller import Controller
from tests.support.health import Account, shipped_grants
from tests.support.jobs import mpi, recovering, role
from tests.support.lifecycle import launcher_job, launcher_pods, name_of, replacement, uid_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick

NO_RETRY = [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]


@pytest.fixture
def pod_watch(cluster, api):
    """That of a running controller. Once silent, it shows nothing until it is hung up."""
    account = Account(cluster, api.namespace, shipped_grants())
    with Gateway(cluster, seed=0) as gateway:
        kubeconfig = gateway.kubeconfig(account.kubeconfig)
        with Controller(cluster, f"--namespace={api.namespace}", kubeconfig=kubeconfig):
            [watch] = eventually(lambda: [w for w in list(gateway.watches) if "/pods?" in w.path])
            yield watch


@pytest.fixture
def job(api, pod_watch):
    """Its launcher has failed, and only its Job has shown that."""
    pod_watch.silent = True
    roles = {"Launcher": role(1, "Never", script="exit 42 after 0")}
    job = api.create(recovering(mpi(roles=roles), failure_policy=NO_RETRY))
    assert "j-launcher-" in api.wait_for(job, "Blocked", "CacheUnavailable")["message"]
    return job


def test_a_launcher_is_judged_when_its_pod_comes_in_sight(api, job, pod_watch):
    first = launcher_job(api, job)
    pod_watch.hang_up()

    assert "code 42" in api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    assert uid_of(launcher_job(api, job)) == uid_of(first)


def test_a_launcher_whose_pod_is_gone_unseen_runs_again(api, job):
    first = launcher_job(api, job)
    [pod] = launcher_pods(api, job)
    api.delete(pod)

    replacement(api, first)


def test_a_launcher_that_succeeds_unseen_does_not_run_again(api, pod_watch, nodes):
    job = api.create(mpi(roles={"Launcher": role(script="manual")}))
    [launcher] = eventually(lambda: launcher_pods(api, job))
    first = launcher_job(api, job)
    nodes.start(name_of(launcher))
    api.wait_for(job, "Running")

    pod_watch.silent = True
    nodes.exit(name_of(launcher), 0)
    api.wait_for(job, "Blocked", "CacheUnavailable")
    pod_watch.hang_up()

    api.wait_for(job, "Succeeded")
    assert uid_of(launcher_job(api, job)) == uid_of(first)
