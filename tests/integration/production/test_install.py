"""`trainwarden install` and `uninstall`, on a cluster that runs no pod."""

import json

import pytest
import yaml

from controller.kinds.trainjob.names import CLUSTER_RUNTIMES
from controller.kube.resources import CRDS
from localcluster import Cluster, Nodes
from tests.support import release
from tests.support.api import Api
from tests.support.cli import trainwarden
from tests.support.controller import as_list
from tests.support.installs import CRD, printed
from tests.support.jobs import pytorch
from tests.support.records import STORED, renamed
from tests.support.tiers import needed_by
from tests.support.trainjobs import trainjob

pytestmark = pytest.mark.alone

OWN_KINDS = (
    "deployments,services,secrets,serviceaccounts,poddisruptionbudgets,roles,rolebindings,"
    "clusterroles,clusterrolebindings,validatingwebhookconfigurations"
)


@pytest.fixture
def cluster():
    with needed_by("integration"), Cluster(Nodes.NONE, controllers=()) as cluster:
        yield cluster


def run(cluster, *arguments, code=0):
    flags = () if any("--timeout" in each for each in arguments) else ("--timeout=0",)
    result = trainwarden(*arguments, *flags, KUBECONFIG=cluster.kubeconfig)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


def installed(cluster):
    return identities(cluster.get(OWN_KINDS, "-A", "-lapp.kubernetes.io/name=trainwarden")["items"])


def identities(documents):
    return {(e["kind"], e["metadata"].get("namespace"), e["metadata"]["name"]) for e in documents}


def test_the_last_release_is_upgraded_with_its_settings_and_then_removed(cluster):
    flags = ("-nhome", "--replicas=2", "--webhook", "--mpijob-version=v1", "--image=ours:1")
    old = trainwarden("manifests", *flags, command=release.command()).stdout
    cluster.install_crds(
        as_list(e for e in yaml.load_all(old, yaml.CSafeLoader) if e["kind"] == CRD)
    )
    cluster.kubectl("apply", "-f=-", stdin=old)
    path = "/spec/template/spec/containers/0"
    edits = [
        {"op": "add", "path": f"{path}/args/-", "value": "--gang-scheduler-name=volcano"},
        {"op": "add", "path": f"{path}/resources/requests/memory", "value": "1Gi"},
    ]
    cluster.kubectl(
        "patch", "deployment/trainwarden", "-nhome", "--type=json", "-p", json.dumps(edits)
    )
    before = cluster.get("deployment/trainwarden", "-nhome")["spec"]

    assert "leave out -n" in run(cluster, "install", "-nother", code=1)
    assert "leave out -n" in run(cluster, "uninstall", "-nother", code=1)
    assert "MPIJob is v1" in run(cluster, "install", "--mpijob-version=v2beta1", code=1)
    assert "would fight" in run(cluster, "install", "--watch-namespace=default", code=1)
    assert "it has no pod" in run(cluster, "install", "--image=ours:2", "--timeout=1ms", code=4)

    before["template"]["spec"]["containers"][0]["image"] = "ours:2"
    assert cluster.get("deployment/trainwarden", "-nhome")["spec"] == before
    assert installed(cluster) == identities(printed(None, *flags))
    for crd in printed(CRD, "--mpijob-version=v1"):
        found = cluster.get("crd", crd["metadata"]["name"])
        assert found["metadata"]["annotations"].items() >= crd["metadata"]["annotations"].items()
    assert "updated" not in run(cluster, "install")

    run(cluster, "install", "--no-webhook", "--replicas=1")
    assert installed(cluster) == identities(printed(None, "--namespace=home"))

    # As if an earlier run had been interrupted.
    cluster.kubectl("delete", "deployment/trainwarden", "-nhome")
    run(cluster, "uninstall")
    assert not installed(cluster)
    assert cluster.get("namespace/home")["status"]["phase"] == "Active"
    assert "is not installed" in run(cluster, "uninstall", code=3)


def test_what_is_not_ours_and_what_jobs_need_is_left_alone(cluster):
    [theirs, _] = json.loads(json.dumps(printed(CRD, "--enable-scheme=pytorchjob")))
    del theirs["spec"]["versions"][0]["additionalPrinterColumns"][1]
    cluster.install_crds(json.dumps(theirs))
    theirs = cluster.get("crd", theirs["metadata"]["name"])

    run(cluster, "install", "--trainjob", "--runtime-image=mpi=ours:1")

    assert installed(cluster) == identities(printed(None, "--trainjob"))
    with Api(cluster.kubeconfig, "trainwarden") as api:
        document = trainjob()
        document["spec"]["runtimeRef"] = {"name": "torch-distributed"}
        jobs = [api.create(pytorch()), api.create(document)]
        jobs.append(api.create(renamed(STORED["failed"], "gone", "1")))
        edit = {"spec": {"mlPolicy": {"numNodes": 3}}}
        api.client.merge_patch(CLUSTER_RUNTIMES, None, "jax-distributed", edit)
        cluster.kubectl("create", "secret", "generic", "trainwarden-webhook", "-ntrainwarden")
        runtimes = api.list(CLUSTER_RUNTIMES)
        run(cluster, "install")
        assert api.list(CLUSTER_RUNTIMES) == runtimes

        run(cluster, "uninstall")

        assert not installed(cluster)
        assert list(map(api.refresh, jobs)) == jobs
        assert set(api.list(CLUSTER_RUNTIMES)) == {"torch-distributed", "jax-distributed"}
        assert cluster.get("secret/trainwarden-webhook", "-ntrainwarden")
        assert cluster.get("crd", theirs["metadata"]["name"]) == theirs
        assert len(api.list(CRDS)) == len(printed(CRD, "--trainjob"))
