"""kustomize, Helm and `trainwarden manifests` install the same thing."""

import runpy
import shutil
from itertools import product

import pytest
import yaml

from controller.kinds.trainjob.names import CLUSTER_RUNTIMES
from controller.kube.resources import CRDS, DEPLOYMENTS
from localcluster import Cluster, Nodes
from tests.support import tools
from tests.support.api import Api
from tests.support.cli import trainwarden
from tests.support.controller import as_list
from tests.support.installs import CRD, printed
from tests.support.jobs import ROOT, pytorch
from tests.support.lifecycle import becomes, name_of
from tests.support.waiting import eventually

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "chart"


def load(text):
    return list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))


def comparable(documents):
    """By identity, with each role's rules as the set of what they allow."""

    def allowed(rule):
        keys = ("apiGroups", "resources", "verbs", "resourceNames")
        return product(*(rule.get(key, [None]) for key in keys))

    return {
        (each["kind"], each["metadata"].get("namespace"), name_of(each)): each
        | {"rules": {grant for rule in each.get("rules", ()) for grant in allowed(rule)}}
        for each in documents
    }


def test_the_generated_files_are_current():
    for path, text in runpy.run_path(str(ROOT / "hack/deploy.py"))["generated"]().items():
        is_current = (DEPLOY / path).read_text() == text
        assert is_current, f"{path} needs `make generate`"


@pytest.mark.parametrize(
    ("folder", "flags"),
    [
        ("base", ()),
        ("overlays/ha", ("--replicas=2",)),
        ("overlays/namespace", ("--namespace=training", "--watch-namespace=training")),
    ],
)
def test_kustomize(cluster, folder, flags):
    built = load(cluster.kubectl("kustomize", str(DEPLOY / folder)).stdout)
    crds = [crd for path in (CHART / "crds").iterdir() for crd in load(path.read_text())]

    assert comparable(built) == comparable(printed(None, *flags))
    assert comparable(crds) == comparable(printed(CRD))


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ("webhook=false", ()),
        ("replicas=2,webhook=true,image=ours:1", ("--replicas=2", "--webhook", "--image=ours:1")),
        ("watchNamespace=team,webhook=true", ("--watch-namespace=team", "--webhook")),
        ("trainjob=true,runtimes=false,webhook=true", ("--trainjob", "--webhook")),
        (
            "trainjob=true,runtimes=false,watchNamespace=team,schemes={trainjob}",
            ("--trainjob", "--watch-namespace=team", "--enable-scheme=trainjob"),
        ),
        (
            "schemes={tfjob,mpijob},mpijobVersion=v1",
            ("--enable-scheme=tfjob", "--enable-scheme=mpijob", "--mpijob-version=v1"),
        ),
    ],
)
def test_helm(tmp_path, values, flags):
    rendered = tools.run("helm", "template", CHART, "-n=home", f"--set={values}", home=tmp_path)

    assert comparable(load(rendered)) == comparable(printed(None, "-n", "home", *flags))


def test_helm_takes_the_usual_values(cluster, namespace, tmp_path):
    affinity = {"podAntiAffinity": {}}
    values = {
        "image": {"repository": "ours", "tag": 20300101, "pullPolicy": "Always"},
        "podLabels": {"team": "a", "app.kubernetes.io/name": "other"},
        "podAnnotations": {"note": "a: b"},
        "affinity": affinity,
        "env": [{"name": "A", "value": "1"}],
        "webhook": True,
        "networkPolicy": {"enabled": True, "webhookFrom": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
        "prometheusRule": {"enabled": True},
    }
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    flags = (f"-n={namespace}", f"--values={tmp_path / 'values.yaml'}")

    found = {
        e["kind"]: e for e in load(tools.run("helm", "template", CHART, *flags, home=tmp_path))
    }

    own = as_list([found["Deployment"], found["NetworkPolicy"]])
    cluster.kubectl("apply", "--dry-run=server", "-f=-", stdin=own)
    pod = found["Deployment"]["spec"]["template"]
    [container], selector = pod["spec"]["containers"], found["Service"]["spec"]["selector"]
    assert (container["image"], container["imagePullPolicy"]) == ("ours:20300101", "Always")
    assert (container["env"], pod["spec"]["affinity"]) == (values["env"], affinity)
    assert pod["metadata"] == {"labels": selector | {"team": "a"}, "annotations": {"note": "a: b"}}
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    admitted = {r["ports"][0]["port"]: r["from"] for r in found["NetworkPolicy"]["spec"]["ingress"]}
    assert admitted == {
        ports["metrics"]: [],
        ports["webhook"]: values["networkPolicy"]["webhookFrom"],
    }
    assert found["ServiceMonitor"]["metadata"]["labels"]["release"] == "prometheus"
    assert found["ServiceMonitor"]["spec"]["selector"]["matchLabels"] == selector
    [shipped] = load((DEPLOY / "monitoring/alerts.yaml").read_text())
    assert found["PrometheusRule"]["spec"] == shipped["spec"]


def test_helm_has_the_crds_and_runtimes_of_trainjob_only_when_asked(tmp_path):
    def of_trainer(values):
        flags = ("--include-crds", f"--set={values}")
        rendered = load(tools.run("helm", "template", CHART, *flags, home=tmp_path))
        return comparable(e for e in rendered if "trainer.kubeflow" in e["apiVersion"] + name_of(e))

    crds = [each for each in printed(CRD, "--enable-scheme=trainjob") if "trainer" in name_of(each)]
    runtimes = printed(None, "--runtimes", "--runtime-image=mpi=ours:1")
    assert of_trainer("trainjob=true,runtimeImages.mpi=ours:1") == comparable(crds + runtimes)
    assert of_trainer("trainjob=false") == {}


@pytest.mark.alone
def test_deleting_what_was_applied_keeps_the_jobs_and_all_that_they_need(tmp_path):
    with Cluster(Nodes.NONE, controllers=()) as cluster, Api(cluster.kubeconfig, "default") as api:

        def helm(*arguments):
            tools.run("helm", *arguments, home=tmp_path, KUBECONFIG=str(cluster.kubeconfig))

        helm("install", "ours", CHART, "--set=webhook=true,trainjob=true")
        job = api.create(pytorch())
        assert "helm uninstall" in trainwarden("uninstall", KUBECONFIG=cluster.kubeconfig).stderr
        assert api.list(DEPLOYMENTS)
        helm("uninstall", "ours")
        assert not api.list(DEPLOYMENTS)
        assert len(api.list(CLUSTER_RUNTIMES)) == 4
        # The runtimes that were kept do not stand in the way of another release.
        helm("install", "again", CHART, "--set=trainjob=true")
        helm("uninstall", "again")

        cluster.kubectl("create", "namespace", "trainwarden")
        manifests = as_list(printed(None, "--trainjob", "--webhook"))
        for source in (("-k", str(DEPLOY / "overlays/ha")), ("-f=-",)):
            cluster.kubectl("apply", *source, stdin=manifests)
            cluster.kubectl("delete", "--wait=false", *source, stdin=manifests)

        assert api.refresh(job) == job
        assert len(api.list(CLUSTER_RUNTIMES)) == 4
        assert cluster.get("namespace/trainwarden")["status"]["phase"] == "Active"
        assert b'deletionTimestamp":"' not in api.client.list(CRDS, None)


def test_an_overlay_can_move_into_a_namespace_without_owning_it(cluster, tmp_path):
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    overlay = {"resources": ["deploy/overlays/ha"], "namespace": "kubeflow"}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))

    built = load(cluster.kubectl("kustomize", str(tmp_path)).stdout)

    wanted = printed(None, "-n", "kubeflow", "--replicas=2")
    assert comparable(built) == comparable(wanted)


def test_users_roles_aggregate(cluster, namespace):
    def may(user, verb, resource="pytorchjobs", *flags):
        question = ("auth", "can-i", verb, resource, *flags, f"--as={user}", f"-n={namespace}")
        return cluster.kubectl(*question, check=False).returncode == 0

    cluster.kubectl("apply", "-f=-", stdin=as_list(printed("ClusterRole")))
    for level in ("view", "edit", "admin"):
        binding = (level, f"--clusterrole={level}", f"--user={level}", f"-n={namespace}")
        cluster.kubectl("create", "rolebinding", *binding)

    eventually(lambda: may("admin", "deletecollection", "mpijobs"))
    becomes(lambda: (may("view", "list"), may("edit", "create", "jaxjobs")), (True, True))
    assert not may("view", "create")
    becomes(lambda: may("edit", "delete", "jobrecords"), True)
    assert may("view", "list", "jobrecords") and not may("view", "delete", "jobrecords")
    assert not any(may("admin", verb, "jobrecords") for verb in ("create", "update", "patch"))
    assert not may("admin", "update", "pytorchjobs", "--subresource=status")


def test_permissions_follow_the_enabled_kinds():
    def resources(*flags):
        [role] = (each for each in printed("ClusterRole", *flags) if name_of(each) == "trainwarden")
        return {resource for rule in role["rules"] for resource in rule["resources"]}

    assert {"secrets", "configmaps", "jobs"} <= resources()
    assert not {"roles", "pods/exec"} & resources()
    assert not {"secrets", "jobs", "mpijobs"} & resources("--enable-scheme=tfjob")
