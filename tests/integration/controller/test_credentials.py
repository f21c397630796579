"""Every way of authenticating, and access reviews, judged by a real API server."""

import base64
import json
from urllib.parse import urlsplit

import pytest

from controller.kube.access import Permission, identity, missing_permissions
from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.errors import ApiError
from tests.support.waiting import eventually

EXEC_API = "client.authentication.k8s.io/v1"


@pytest.fixture
def token_for(cluster, namespace):
    def token_for(account):
        cluster.kubectl("create", "serviceaccount", account, "-n", namespace)
        return cluster.kubectl("create", "token", account, "-n", namespace).stdout.strip()

    return token_for


@pytest.fixture
def kubeconfig_with(cluster, tmp_path):
    def kubeconfig_with(user):
        config = json.loads(cluster.kubeconfig.read_text())
        config["users"][0]["user"] = user
        (tmp_path / "config").write_text(json.dumps(config))
        return str(tmp_path / "config")

    return kubeconfig_with


@pytest.fixture
def plugin(tmp_path, kubeconfig_with):
    """Sets what a plugin prints, and gives a kubeconfig that runs it."""

    def plugin(**status):
        output = tmp_path / "credential.json"
        output.write_text(json.dumps({"apiVersion": EXEC_API, "status": status}))
        command = {"apiVersion": EXEC_API, "command": "cat", "args": [str(output)]}
        return kubeconfig_with({"exec": command})

    return plugin


def user_of(kubeconfig):
    return json.loads(kubeconfig.read_text())["users"][0]["user"]


def test_a_refused_token_is_reloaded_and_the_request_sent_once_more(
    tmp_path, namespace, token_for, kubeconfig_with
):
    codes, token = [], tmp_path / "token"
    token.write_text("s3cret-and-wrong")
    credentials = load_credentials(kubeconfig_with({"tokenFile": "token"}))
    with Client(credentials, on_response=lambda _, code: codes.append(code)) as client:
        with pytest.raises(ApiError, match=r"^401 Unauthorized: Unauthorized$"):
            client.request("GET", "/api")
        token.write_text("s3cret-and-still-wrong")
        assert identity(client) == f"the user of the {credentials.source}"
        assert codes == ["401", "401", "401"]

        codes.clear()
        token.write_text(token_for("rotated"))
        assert identity(client) == f"system:serviceaccount:{namespace}:rotated"
        assert codes == ["401", "201"]


def test_in_cluster_credentials_follow_a_rotating_token(
    cluster, namespace, token_for, tmp_path, monkeypatch
):
    now, server = 0, urlsplit(cluster.server)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", server.hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    settings = json.loads(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(settings["certificate-authority-data"]))
    (tmp_path / "namespace").write_text(namespace)
    (tmp_path / "token").write_text(token_for("first"))

    credentials = load_credentials(service_account_directory=tmp_path, clock=lambda: now)
    assert credentials.namespace == namespace
    with Client(credentials) as client:
        (tmp_path / "token").write_text(token_for("second"))
        assert identity(client) == f"system:serviceaccount:{namespace}:first"
        now += 60
        assert identity(client) == f"system:serviceaccount:{namespace}:second"


def test_a_plugin_is_asked_again_when_its_token_is_refused(namespace, token_for, plugin):
    with Client(load_credentials(plugin(token="revoked"))) as client:
        plugin(token=token_for("fresh"))
        assert identity(client) == f"system:serviceaccount:{namespace}:fresh"


def test_a_plugins_new_certificate_replaces_open_connections(cluster, plugin):
    def issue(name):
        user = user_of(cluster.kubeconfig_for(name))
        return plugin(
            clientCertificateData=base64.b64decode(user["client-certificate-data"]).decode(),
            clientKeyData=base64.b64decode(user["client-key-data"]).decode(),
            expirationTimestamp="2000-01-01T00:00:00Z",
        )

    now = 0
    with Client(load_credentials(issue("first"), clock=lambda: now)) as client:
        issue("second")
        assert identity(client) == "first"
        now += 60
        assert identity(client) == "second"


def test_impersonation(cluster, kubeconfig_with):
    user = user_of(cluster.kubeconfig) | {"as": "somebody"}
    with Client(load_credentials(kubeconfig_with(user))) as client:
        assert identity(client) == "somebody"


def test_missing_permissions_are_all_found_despite_the_throttle(cluster, namespace):
    rules = ("--verb=get,patch", "--resource=pods,jobs.batch/status")
    cluster.kubectl("-n", namespace, "create", "role", "some", *rules)
    cluster.kubectl("-n", namespace, "create", "rolebinding", "some", "--role=some", "--user=ann")
    granted = [
        Permission("get", "", "pods", namespace=namespace),
        Permission("patch", "batch", "jobs", "status", namespace),
    ]
    lacking = [
        Permission("get", "", "pods"),
        Permission("delete", "batch", "jobs", "status", namespace),
        *(Permission("list", "example.com", f"things{index}") for index in range(80)),
    ]
    credentials = load_credentials(str(cluster.kubeconfig_for("ann")))
    with Client(credentials, qps=0.001, burst=1) as client:
        eventually(lambda: not missing_permissions(client, granted))
        assert missing_permissions(client, granted + lacking + lacking) == lacking
    assert str(lacking[1]) == f"delete jobs.batch/status in namespace {namespace}"
