"""training-operator's MPIJob, which needs a cluster of its own for its CRD."""

import pytest

from controller.kube.resources import PODS, ROLES, SERVICE_ACCOUNTS
from localcluster import Cluster, Nodes
from tests.support import kubeflow
from tests.support.admission import pod
from tests.support.controller import Controller
from tests.support.examples import install_with_mpijob
from tests.support.jobs import role
from tests.support.kinds import mpi_v1, roles
from tests.support.lifecycle import (
    becomes,
    existing,
    name_of,
    replacement,
    scale,
    set_policy,
    uid_of,
)
from tests.support.outcomes import wait_until_running
from tests.support.tiers import needed_by

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def cluster():
    with needed_by("integration"), Cluster(Nodes.SIMULATED, audit=True) as cluster:
        install_with_mpijob(cluster, "v1")
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def controller(cluster):
    with Controller(cluster) as controller:
        yield controller


def test_it_gets_kubeflows_children_and_ends_with_its_launcher(api, cluster):
    job = api.create(mpi_v1())
    wait_until_running(api, job)
    becomes(lambda: kubeflow.departures(api, [job]), {})
    kubeflow.succeed(cluster, api, job)
    api.wait_for(job, "Succeeded")


def test_the_launcher_may_enter_its_own_workers_and_no_other_pod(api, cluster, namespace):
    def may_enter(job, pod):
        account = f"--as=system:serviceaccount:{namespace}:{name_of(job)}-launcher"
        question = ("auth", "can-i", "create", f"pods/{pod}", "--subresource=exec", account)
        return cluster.kubectl(*question, f"-n={namespace}", check=False).returncode == 0

    job, alone = api.create(mpi_v1()), api.create(mpi_v1("alone", roles(Launcher=1)))
    wait_until_running(api, job)
    wait_until_running(api, alone, 1)

    becomes(lambda: may_enter(job, "j-worker-1"), True)
    assert not may_enter(job, "alone-launcher")
    assert not may_enter(alone, "j-worker-1")
    scale(api, job, 1)
    becomes(lambda: may_enter(job, "j-worker-1"), False)

    # Now j-worker-1 is anyone's to take, and no way back to the old size may open it.
    becomes(lambda: api.get(PODS, "j-worker-1"), None)
    api.create(pod("j-worker-1"))
    scale(api, job, 2)
    api.wait_for(job, "Blocked", "NameTaken")
    assert not may_enter(job, "j-worker-1")
    set_policy(api, job, activeDeadlineSeconds=1)
    api.wait_for(job, "Failed")
    becomes(lambda: may_enter(job, "j-worker-0"), False)


def test_an_account_that_exists_is_used_and_left_as_it_is(api):
    account = api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "a"}})
    job = api.create(mpi_v1(specs={"Launcher": role(serviceAccountName="a"), "Worker": role()}))

    wait_until_running(api, job, 2)

    assert api.get(SERVICE_ACCOUNTS, "a") == account
    assert api.get(ROLES, "j-launcher")["metadata"]["ownerReferences"][0]["uid"] == uid_of(job)


def test_exit_code_replaces_a_launcher_that_a_signal_ended(api, cluster, namespace):
    job = api.create(mpi_v1(specs={"Launcher": role(restart="ExitCode"), "Worker": role()}))
    wait_until_running(api, job, 2)
    first = existing(api, "j-launcher")

    cluster.nodes.exit(namespace, "j-launcher", 137)

    replacement(api, first)
    wait_until_running(api, job, 2)
