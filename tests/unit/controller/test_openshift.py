"""Nothing of ours names a user that OpenShift would refuse, and nothing runs as root elsewhere."""

import re

import pytest

from controller.kinds.master_wait import init_containers
from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.discovery import is_openshift
from controller.settings import JobSettings
from localcluster.pki import Authority
from tests.support.installs import printed
from tests.support.jobs import ROOT
from tests.support.kubeconfigs import SERVER, config, write

NON_ROOT = {"runAsNonRoot": True}


def test_the_deployment_leaves_its_user_to_the_cluster_or_the_image():
    [deployment] = printed("Deployment")
    assert deployment["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"]
    assert not re.search("runAsUser|runAsGroup|fsGroup", str(deployment))
    last_stage = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert re.search(r"^USER [1-9]\d*\b", last_stage, re.MULTILINE)


@pytest.mark.parametrize(
    ("of_pod", "of_main", "on_openshift", "elsewhere"),
    [
        ({}, {}, None, None),
        (NON_ROOT, {}, None, 65534),
        ({}, NON_ROOT, None, 65534),
        (NON_ROOT | {"runAsUser": 7}, {}, None, None),
        (NON_ROOT, {"runAsUser": 7}, 7, 7),
    ],
)
def test_the_user_that_the_wait_for_the_master_names(of_pod, of_main, on_openshift, elsewhere):
    def user(settings):
        pod, main = {"securityContext": of_pod}, {"securityContext": of_main}
        [container] = init_containers(settings, "master", pod, main)
        return container["securityContext"].get("runAsUser")

    assert (user(JobSettings(on_openshift=True)), user(JobSettings())) == (on_openshift, elsewhere)


def test_a_pod_knows_its_own_cluster_while_the_api_server_is_down(tmp_path, monkeypatch):
    def verdict(kubeconfig=None):
        own = load_credentials(kubeconfig, server=SERVER, service_account_directory=tmp_path)
        with Client(own) as client:
            return is_openshift(client)

    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    write(tmp_path / "token", b"token")
    write(tmp_path / "ca.crt", Authority().certificate)
    assert not verdict()
    write(tmp_path / "service-ca.crt", Authority().certificate)
    assert verdict()
    assert not verdict(write(tmp_path / "another-cluster", config()))
