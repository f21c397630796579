"""Each kind gets the children that Kubeflow gives it, and ends by Kubeflow's rule."""

import pytest

from controller.kube.resources import ROLES, SERVICE_ACCOUNTS
from localcluster import Cluster, Nodes
from tests.support import kubeflow
from tests.support.api import Api, condition
from tests.support.controller import Controller
from tests.support.examples import install_with_mpijob
from tests.support.jobs import role
from tests.support.kinds import mpi_v1, mxnet, one_of_each, roles, tf
from tests.support.lifecycle import becomes, existing, name_of, replacement, scale, uid_of
from tests.support.outcomes import wait_until_running

FRAMEWORKS = ("pytorch", "tensorflow", "xgboost", "jax", "paddle", "mxnet")


def test_every_kind_gets_kubeflows_children_succeeds_and_is_counted_once(api, cluster, controller):
    jobs = [api.create(job) for job in one_of_each()]
    for job in jobs:
        wait_until_running(api, job, kubeflow.pod_count(job))
    becomes(lambda: kubeflow.departures(api, jobs), {})

    for job in jobs:
        kubeflow.succeed(cluster, api, job)
    for job in jobs:
        assert api.wait_for(job, "Succeeded")["reason"] == f"{job['kind']}Succeeded"

    def counted(what):
        name = f"training_operator_jobs_{what}_total"
        theirs = [controller.metric(name, framework=each) for each in FRAMEWORKS]
        return [*theirs, controller.metric(f"mpi_operator_jobs_{what}_total")]

    becomes(lambda: counted("successful"), [1] * 7)
    assert counted("created") == [1] * 7
    assert counted("failed") == [0] * 7


def test_success_policies_dynamic_workers_and_tuning(api, cluster, controller, namespace):
    everyone = api.create(tf("everyone", successPolicy="AllWorkers"))
    dynamic = api.create(tf("dynamic", enableDynamicWorker=True))
    tuning = api.create(
        mxnet("tuning", roles(TunerTracker=1, TunerServer=1, Tuner=1), jobMode="MXTune")
    )
    for job in (everyone, dynamic, tuning):
        wait_until_running(api, job)

    cluster.nodes.exit(namespace, "everyone-worker-0")
    cluster.nodes.exit(namespace, "dynamic-worker-1", 1)
    cluster.nodes.exit(namespace, "tuning-tuner-0")

    api.wait_for(tuning, "Succeeded")
    api.wait_for(dynamic, "Blocked", "ReplicaEnded")
    becomes(
        lambda: api.refresh(everyone)["status"]["replicaStatuses"]["Worker"].get("succeeded"), 1
    )
    assert condition(api.refresh(everyone), "Succeeded") is None
    cluster.nodes.exit(namespace, "everyone-worker-1")
    cluster.nodes.exit(namespace, "dynamic-worker-0")
    api.wait_for(everyone, "Succeeded")
    api.wait_for(dynamic, "Succeeded")


def test_only_enabled_schemes_are_served(api, start_controller):
    controller = start_controller("--enable-scheme=TFJob")
    jobs = {job["kind"]: api.create(job) for job in one_of_each()}

    wait_until_running(api, jobs.pop("TFJob"))

    assert not [job for job in jobs.values() if "status" in api.refresh(job)]
    lists = {event["objectRef"]["resource"] for event in controller.requests("list")}
    assert {each for each in lists if each.endswith("jobs")} == {"tfjobs"}


class TestMPIJobV1:
    @pytest.fixture(scope="class")
    def cluster(self):
        with Cluster(Nodes.SIMULATED, audit=True) as cluster:
            install_with_mpijob(cluster, "v1")
            yield cluster

    @pytest.fixture(scope="class", autouse=True)
    def controller(self, cluster):
        with Controller(cluster) as controller:
            yield controller

    def test_it_gets_kubeflows_children_and_ends_with_its_launcher(self, api: Api, cluster):
        job = api.create(mpi_v1())
        wait_until_running(api, job)
        becomes(lambda: kubeflow.departures(api, [job]), {})
        kubeflow.succeed(cluster, api, job)
        api.wait_for(job, "Succeeded")

    def test_the_launcher_may_enter_its_own_workers_and_no_other_pod(self, api, cluster, namespace):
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

    def test_an_account_that_exists_is_used_and_left_as_it_is(self, api):
        account = api.create(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "a"}}
        )
        job = api.create(mpi_v1(specs={"Launcher": role(serviceAccountName="a"), "Worker": role()}))

        wait_until_running(api, job, 2)

        assert api.get(SERVICE_ACCOUNTS, "a") == account
        assert api.get(ROLES, "j-launcher")["metadata"]["ownerReferences"][0]["uid"] == uid_of(job)

    def test_exit_code_replaces_a_launcher_that_a_signal_ended(self, api, cluster, namespace):
        job = api.create(mpi_v1(specs={"Launcher": role(restart="ExitCode"), "Worker": role()}))
        wait_until_running(api, job, 2)
        first = existing(api, "j-launcher")

        cluster.nodes.exit(namespace, "j-launcher", 137)

        replacement(api, first)
        wait_until_running(api, job, 2)
