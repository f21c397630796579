"""`trainwarden doctor`, on one cluster that is set up and broken step by step."""

import json

import pytest

from controller.install.manifests import render
from localcluster import Cluster, Nodes
from tests.support import kueue
from tests.support.cli import trainwarden
from tests.support.controller import Controller
from tests.support.jobs import pytorch
from tests.support.lifecycle import becomes
from tests.support.tiers import needed_by
from tests.support.trainjobs import runtime
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone

HOME = "--namespace=trainwarden"
LEFTOVER = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: validator.training-operator.kubeflow.org}
webhooks:
- name: validator.pytorchjob.training-operator.kubeflow.org
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {name: training-operator, namespace: kubeflow}}
  rules:
  - {apiGroups: [kubeflow.org], apiVersions: [v1], operations: [CREATE], resources: [pytorchjobs]}
"""


def complaints(kubeconfig, *flags):
    """By check, the status of each that is not ok."""
    result = trainwarden("doctor", "-ojson", *flags, KUBECONFIG=kubeconfig)
    found = [each for each in json.loads(result.stdout)["checks"] if each["status"] != "ok"]
    assert all(each["fix"] for each in found)
    assert result.returncode == any(each["status"] == "failed" for each in found)
    return {each["check"]: each["status"] for each in found}


def report_ready(cluster, deployment, *scope, ready=1):
    """No Deployment controller runs here."""
    patch = json.dumps({"status": {"replicas": 1, "readyReplicas": ready}})
    cluster.kubectl("patch", "deployment", deployment, *scope, "--subresource=status", "-p", patch)


def test_each_fault_is_found_with_its_fix():
    with needed_by("integration"), Cluster(Nodes.NONE, controllers=()) as cluster:
        admin = cluster.kubeconfig
        assert complaints(admin) == {
            "crds": "failed",
            "controller": "warning",
            "history": "warning",
        }

        assert trainwarden("install", "--timeout=0", KUBECONFIG=admin).returncode == 0
        assert complaints(admin) == {"controller": "failed", "leader": "failed"}

        report_ready(cluster, "trainwarden", HOME)
        elect = ("--leader-elect", "--leader-election-namespace=trainwarden")
        with Controller(cluster, *elect, kubeconfig=admin):
            becomes(lambda: complaints(admin), {})

        gang = {"op": "add", "path": "/spec/template/spec/containers/0/args/-"}
        patch = json.dumps([gang | {"value": "-gang-scheduler-name=Volcano"}])
        cluster.kubectl("patch", "deployment", "trainwarden", HOME, "--type=json", "-p", patch)
        cluster.kubectl("delete", "clusterrolebinding", "trainwarden")
        cluster.kubectl("apply", "-f=-", stdin=LEFTOVER)
        cluster.kubectl("create", "deployment", "mpi-operator", "--image=example.test/operator")
        report_ready(cluster, "mpi-operator")
        broken = ("permissions", "gang", "leader", "rivals", "webhooks")
        becomes(lambda: complaints(admin), dict.fromkeys(broken, "failed"))
        text = trainwarden("doctor", KUBECONFIG=admin).stdout
        assert "kubectl delete validatingwebhookconfiguration validator.training-operator" in text
        assert "podgroups.scheduling.volcano.sh" in text

        # What a user may not look at is not passed off as fine.
        nobody = cluster.kubeconfig_for("nobody", [])
        limited = complaints(nobody, "--controller")
        assert (limited["rivals"], limited["webhooks"]) == ("warning", "warning")
        assert complaints(nobody) == {"permissions": "failed", "controller": "warning"}

        cluster.kubectl("scale", "deployment", "trainwarden", HOME, "--replicas=0")
        report_ready(cluster, "trainwarden", HOME, ready=0)
        assert "it is scaled to 0" in trainwarden("doctor", KUBECONFIG=admin).stdout
        job = pytorch() | {"metadata": {"name": "j", "namespace": "default"}}
        cluster.kubectl("delete", "-f=-", stdin=LEFTOVER)
        eventually(
            lambda: (
                not cluster.kubectl("apply", "-f=-", stdin=json.dumps(job), check=False).returncode
            )
        )
        assert "no replica that leads" in trainwarden("explain", "j", KUBECONFIG=admin).stdout


def test_trainer_its_leftovers_and_kueues_need_are_found():
    with needed_by("integration"), Cluster(Nodes.NONE, controllers=()) as cluster:

        def findings(*flags):
            result = trainwarden("doctor", "-ojson", *flags, KUBECONFIG=cluster.kubeconfig)
            checks = json.loads(result.stdout)["checks"]
            wanted = (c for c in checks if c["check"] in ("trainjob", "rivals", "webhooks"))
            return " | ".join(f"{c['status']}: {c['finding']}" for c in wanted)

        assert "trainjob" not in findings().lower()
        assert "failed: no CRD is installed for TrainJob" in findings("--trainjob")

        cluster.install_crds(render(crds_only=True, trainjob=True))
        assert "warning: its CRD is installed, but nothing" in findings()
        assert "warning: there is no runtime" in findings("--trainjob")
        cluster.kubectl("apply", "-f=-", stdin=trainwarden("manifests", "--runtimes").stdout)
        assert "ok: 4 runtimes" in findings("--trainjob")

        broken = runtime(failurePolicy={"restartStrategy": "InPlaceRestart"})
        broken["metadata"]["finalizers"] = ["trainer.kubeflow.org/resource-in-use"]
        cluster.kubectl("apply", "-f=-", stdin=json.dumps(broken))
        cluster.install_crds(json.dumps(kueue.CRD))
        of_trainer = LEFTOVER.replace("[kubeflow.org]", "[trainer.kubeflow.org]")
        cluster.kubectl("apply", "-f=-", stdin=of_trainer.replace("[pytorchjobs]", "[trainjobs]"))
        operator = "kubeflow-trainer-controller-manager"
        cluster.kubectl("create", "deployment", operator, "--image=example.test/operator")
        report_ready(cluster, operator)

        ours, beside = findings("--trainjob"), findings()
        for words in (
            "InPlaceRestart is not served",
            "Trainer's finalizer",
            f"{operator} shows another",
        ):
            assert (words in ours, words in beside) == (True, False)
        for words in ("failed: Kueue exits", "refuses every job"):
            assert words in ours and words in beside
        assert "ok: left to Kubeflow Trainer" in beside
