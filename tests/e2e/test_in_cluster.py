"""The shipped Deployment as pods on the real node, under its own ServiceAccount.

Its user is one that the image does not know, assigned as on OpenShift.
"""

import configparser
import json
from importlib.metadata import version

import pytest
import yaml

from controller.install.manifests import render
from controller.kube.resources import LEASES, PODS
from localcluster import Cluster, Nodes
from localcluster.conda import WHEEL, Environment
from localcluster.images import Image
from tests.support.admission import wait_until_refused
from tests.support.api import Api
from tests.support.cli import trainwarden
from tests.support.controller import as_list
from tests.support.jobs import ROOT, pytorch, role
from tests.support.lifecycle import existing, states, uids
from tests.support.openshift import FIRST_USER
from tests.support.real_pods import runs
from tests.support.tiers import needed_by
from tests.support.waiting import eventually

HOME = "--namespace=trainwarden"


def our_image():
    """What the Dockerfile makes, as near as it gets without a container engine."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    wheels = [WHEEL + each for each in setup["options"]["install_requires"].split()]
    files = {
        f"/app/{path.relative_to(folder.parent)}": path.read_text()
        for folder in (
            ROOT / each for each in ("controller", "informers", "workqueue", "cmd/trainwarden")
        )
        for path in folder.rglob("*")
        if path.suffix in (".py", ".json")
    }
    files["/app/trainwarden.dist-info/METADATA"] = (
        f"Name: trainwarden\nVersion: {version('trainwarden')}\n"
    )
    files["/usr/bin/trainwarden"] = '#!/bin/sh\nPYTHONPATH=/app exec python -m trainwarden "$@"\n'
    environment = Environment(
        "controller", ("python=3.12", *wheels), "/opt/controller", precompile=("kubernetes.client",)
    )
    return Image(f"trainwarden:{version('trainwarden')}", environment=environment, files=files)


@pytest.fixture(scope="module")
def cluster():
    with needed_by("e2e"), Cluster(Nodes.REAL, images=[our_image()]) as cluster:
        cluster.kubectl("create", "namespace", "trainwarden")
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        cluster.kubectl("label", "namespace", "trainwarden", restricted)
        documents = list(yaml.load_all(render(replicas=2, webhook=True), yaml.CSafeLoader))
        [deployment] = (each for each in documents if each["kind"] == "Deployment")
        assigned = {"runAsUser": FIRST_USER, "fsGroup": FIRST_USER}
        deployment["spec"]["template"]["spec"]["securityContext"] |= assigned
        cluster.kubectl("apply", "-f=-", stdin=as_list(documents))
        yield cluster


@pytest.fixture
def home(cluster):
    with Api(cluster.kubeconfig, "trainwarden") as api:
        yield api


def roll_out(cluster):
    cluster.kubectl("rollout", "status", "deployment/trainwarden", HOME, "--timeout=180s")


def leader(home):
    return existing(home, "trainwarden", LEASES)["spec"]["holderIdentity"]


def test_two_replicas_run_a_job_across_a_rolling_restart(api, cluster, home):
    roll_out(cluster)
    old = set(home.list(PODS))
    assert len(old) == 2
    assert cluster.kubectl("exec", HOME, min(old), "--", "id", "-u").stdout == f"{FIRST_USER}\n"
    wait_until_refused(api, pytorch(roles={"Master": role(2)}), "denied the request")
    until_told = "until [ -e /tmp/go ]; do sleep 0.2; done"
    job = api.create(pytorch(roles={"Worker": runs(until_told, replicas=2)}))
    api.wait_for_pods(job, 2, "Running")
    api.wait_for(job, "Running")
    pods = uids(api, job)

    cluster.kubectl("rollout", "restart", "deployment/trainwarden", HOME)
    roll_out(cluster)
    eventually(lambda: not old & set(home.list(PODS)))
    for name in pods:
        cluster.kubectl("exec", f"-n={api.namespace}", name, "--", "touch", "/tmp/go")

    api.wait_for(job, "Succeeded")
    assert states(api, job) == ["Created", "Running", "Succeeded"]
    assert uids(api, job) == pods
    replicas = home.list(PODS)
    assert leader(home).split("_")[1] in replicas
    assert not any(
        pod["status"]["containerStatuses"][0]["restartCount"] for pod in replicas.values()
    )


def test_a_missing_permission_shows_in_kubectl_describe(cluster):
    roll_out(cluster)
    role = cluster.get("clusterrole", "trainwarden")
    for rule in role["rules"]:
        if "pods" in rule["resources"]:
            rule["resources"].remove("pods")
            verbs = [verb for verb in rule["verbs"] if verb != "delete"]
            role["rules"].append({"apiGroups": [""], "resources": ["pods"], "verbs": verbs})
            break
    cluster.kubectl("replace", "-f=-", stdin=json.dumps(role))

    cluster.kubectl("rollout", "restart", "deployment/trainwarden", HOME)

    cause = "system:serviceaccount:trainwarden:trainwarden lacks these permissions: delete on pods"
    eventually(lambda: cause in cluster.kubectl("describe", "pods", HOME).stdout, 120, 1)

    cluster.kubectl("delete", "pods", "--all", HOME)

    def finding():
        checks = json.loads(trainwarden("doctor", "-ojson", KUBECONFIG=cluster.kubeconfig).stdout)
        return next(each["finding"] for each in checks["checks"] if each["check"] == "controller")

    eventually(lambda: cause in finding(), 120, 1)
