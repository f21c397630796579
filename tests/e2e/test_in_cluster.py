"""The shipped Deployment as pods on the real node, under its own ServiceAccount.

Its user is one that the image does not know, assigned as on OpenShift.
"""

import configparser
import json
from importlib.metadata import version

import pytest

from controller.kube.resources import LEASES, PODS
from localcluster import Cluster, Nodes
from localcluster.conda import WHEEL, Environment
from localcluster.images import Image
from tests.support.admission import refusal_of, wait_until_refused
from tests.support.api import Api
from tests.support.cli import trainwarden
from tests.support.jobs import ROOT, pytorch, role
from tests.support.lifecycle import existing, states, uids
from tests.support.openshift import FIRST_USER
from tests.support.real_pods import runs
from tests.support.tiers import needed_by
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone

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
        command(cluster, "install", "--replicas=2", "--webhook", "--timeout=0")
        assigned = {"securityContext": {"runAsUser": FIRST_USER, "fsGroup": FIRST_USER}}
        patch = json.dumps({"spec": {"template": {"spec": assigned}}})
        cluster.kubectl("patch", "deployment/trainwarden", HOME, f"-p={patch}")
        yield cluster


@pytest.fixture
def home(cluster):
    with Api(cluster.kubeconfig, "trainwarden") as api:
        yield api


def command(cluster, *arguments, code=0):
    result = trainwarden(*arguments, KUBECONFIG=cluster.kubeconfig)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


def roll_out(cluster):
    assert "updated" not in command(cluster, "install")


def webhook_path(cluster):
    [hook] = cluster.get("validatingwebhookconfiguration/trainwarden-webhook")["webhooks"]
    return hook["clientConfig"]["service"]["path"]


def leader(home):
    return existing(home, "trainwarden", LEASES)["spec"]["holderIdentity"]


def test_two_replicas_run_a_job_across_a_rolling_restart(api, cluster, home):
    roll_out(cluster)
    eventually(lambda: len(home.list(PODS)) == 2)
    old, path = set(home.list(PODS)), webhook_path(cluster)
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
    assert webhook_path(cluster) == path
    assert "denied the request" in str(refusal_of(api, pytorch("bad", {"Master": role(2)})))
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


def test_install_says_why_it_is_not_ready_and_uninstall_leaves_a_job_running(api, cluster, home):
    command(cluster, "install")
    job = api.create(pytorch(roles={"Worker": runs("sleep 600")}))
    api.wait_for_pods(job, 1, "Running")
    pods = uids(api, job)

    command(cluster, "install", "--image=absent:1", "--timeout=0")
    cause = "cannot get the image absent:1"
    eventually(lambda: cause in command(cluster, "install", "--timeout=1s", code=4), 60)
    command(cluster, "install", f"--image={our_image().name}", "--timeout=0")
    unassigned = {"spec": {"template": {"spec": {"securityContext": {"runAsUser": None}}}}}
    cluster.kubectl("patch", "deployment/trainwarden", HOME, f"-p={json.dumps(unassigned)}")
    eventually(lambda: "numeric USER" in command(cluster, "install", "--timeout=1s", code=4), 60)
    command(cluster, "uninstall")

    assert not home.list(PODS)
    assert not home.list(LEASES)
    api.wait_for_pods(job, 1, "Running")
    assert uids(api, job) == pods
