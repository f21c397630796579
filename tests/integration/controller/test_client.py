"""The client and discovery on a real API server."""

import contextlib
import json
import select
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.discovery import served_resources
from controller.kube.errors import ApiError, TransportError
from controller.kube.resources import CONFIG_MAPS, NAMESPACES, PODS, Resource
from localcluster.pki import Authority


@pytest.fixture
def client(cluster):
    with Client(load_credentials(str(cluster.kubeconfig))) as client:
        yield client


@pytest.fixture
def connect_with(cluster, tmp_path):
    """A client with some of the cluster's settings changed."""

    def connect(settings):
        config = json.loads(cluster.kubeconfig.read_text())
        config["clusters"][0]["cluster"] |= settings
        (tmp_path / "config").write_text(json.dumps(config))
        return Client(load_credentials(str(tmp_path / "config")))

    return connect


def config_map(name, **data):
    return {"metadata": {"name": name, "labels": {"name": name}}, "data": data}


def pod(**container):
    return {"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c", **container}]}}


def refusal(call, *arguments, **options):
    with pytest.raises(ApiError) as failure:
        call(*arguments, **options)
    return failure.value


def names(reply):
    return [item["metadata"]["name"] for item in json.loads(reply)["items"]]


def test_an_object_through_every_verb(client, namespace):
    where = (CONFIG_MAPS, namespace, "a")
    created = json.loads(client.create(CONFIG_MAPS, namespace, config_map("a", x="1")))
    client.create(CONFIG_MAPS, namespace, json.dumps(config_map("b")).encode())
    assert created["metadata"]["managedFields"][0]["manager"] == "trainwarden"
    assert names(client.list(CONFIG_MAPS, namespace, label_selector="name in (b, c)")) == ["b"]
    assert names(client.list(CONFIG_MAPS, namespace, field_selector="metadata.name=a")) == ["a"]
    assert names(client.list(CONFIG_MAPS, namespace, limit=1)) == ["a"]

    client.update(*where, created | {"data": {"x": "é", "y": "2"}})
    assert refusal(client.update, *where, created).reason == "Conflict"
    client.merge_patch(*where, {"data": {"y": None}})
    client.json_patch(*where, [{"op": "add", "path": "/data/z", "value": "3"}])
    assert json.loads(client.get(*where))["data"] == {"x": "é", "z": "3"}

    stale = created["metadata"]["resourceVersion"]
    assert refusal(client.delete, *where, uid="another").code == 409
    assert refusal(client.delete, *where, resource_version=stale).code == 409
    client.delete(*where, uid=created["metadata"]["uid"])
    assert refusal(client.get, *where).details.name == "a"


def test_subresource_and_grace_period(client, namespace):
    unschedulable = pod(image="i")
    unschedulable["spec"]["schedulingGates"] = [{"name": "example.com/never"}]
    client.create(PODS, namespace, unschedulable)
    patch = {"status": {"message": "hello"}}
    patched = client.merge_patch(PODS, namespace, "p", patch, subresource="status")
    assert json.loads(patched)["status"]["message"] == "hello"
    client.delete(PODS, namespace, "p", grace_seconds=0)
    assert refusal(client.get, PODS, namespace, "p").code == 404


def test_dry_runs_and_refusals(client, namespace):
    client.create(PODS, namespace, pod(image="i", typo=1), dry_run=True)
    assert names(client.list(PODS, namespace)) == []
    strict = refusal(client.create, PODS, namespace, pod(image="i", typo=1), strict=True)
    assert strict.code == 400 and "typo" in strict.message

    invalid = refusal(client.create, PODS, namespace, pod())
    (cause,) = invalid.details.causes
    assert (invalid.code, invalid.reason, invalid.details.kind) == (422, "Invalid", "Pod")
    assert (cause.reason, cause.field) == ("FieldValueRequired", "spec.containers[0].image")

    no_crd = refusal(client.list, Resource("absent.example.com", "v1", "things", "Thing"), None)
    assert (no_crd.code, no_crd.reason, no_crd.message) == (404, "", "404 page not found")
    odd = "a?watch=1 #b"
    assert refusal(client.get, PODS, namespace, odd).details.name == odd


@pytest.mark.parametrize("mebibytes", [4, 32])
def test_an_oversized_body_is_a_refusal_and_not_a_broken_connection(client, namespace, mebibytes):
    body = config_map("a", x="x" * mebibytes * 2**20)
    assert refusal(client.create, CONFIG_MAPS, namespace, body).code == 413
    assert client.get(NAMESPACES, None, namespace)


def test_threads_get_their_own_replies(client, namespace):
    def create(name):
        return json.loads(client.create(CONFIG_MAPS, namespace, config_map(name)))

    wanted = [f"map-{index}" for index in range(64)]
    with ThreadPoolExecutor(8) as threads:
        assert [reply["metadata"]["name"] for reply in threads.map(create, wanted)] == wanted


def test_a_watch_delivers_events_until_it_is_closed(client, namespace):
    query = {"watch": True, "resourceVersion": "0", "labelSelector": "name=a"}
    stream = client.stream(CONFIG_MAPS.path(namespace), query=query, deadline_seconds=3600)
    with stream, ThreadPoolExecutor(1) as reader:
        lines = iter(stream)
        client.create(CONFIG_MAPS, namespace, config_map("a", x="x" * 200_000))
        assert len(json.loads(next(lines))["object"]["data"]["x"]) == 200_000
        rest = reader.submit(list, lines)
        client.get(CONFIG_MAPS, namespace, "a")
        stream.close()
        assert rest.result(60) == []


def test_discovery(client):
    assert served_resources(client, "batch") == {("v1", "jobs"), ("v1", "cronjobs")}
    assert {version for version, _ in served_resources(client, "autoscaling")} == {"v1", "v2"}
    assert ("v1", "pods") in served_resources(client, "")
    assert served_resources(client, "absent.example.com") == set()


def test_the_server_is_verified(connect_with, tmp_path):
    (tmp_path / "other.crt").write_bytes(Authority().certificate)
    no_ca = {"certificate-authority-data": None}
    for settings in (
        no_ca,
        no_ca | {"certificate-authority": "other.crt"},
        {"tls-server-name": "x"},
    ):
        with connect_with(settings) as client, pytest.raises(TransportError, match="not trusted"):
            client.list(NAMESPACES, None)
    with connect_with(no_ca | {"insecure-skip-tls-verify": True}) as client:
        assert "default" in names(client.list(NAMESPACES, None))


@pytest.fixture
def proxy(cluster):
    """A proxy that tunnels to the API server only. Gives its port and the requests it got."""
    requests, server = [], urlsplit(cluster.server)

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
            upstream = socket.create_connection((server.hostname, server.port))
            self.connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: upstream, upstream: self.connection}
            with upstream, contextlib.suppress(OSError):
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy.server_address[1], requests
        proxy.shutdown()


def test_proxies(connect_with, proxy, monkeypatch):
    port, requests = proxy

    def tunnels(settings):
        requests.clear()
        with connect_with(settings) as client:
            client.list(NAMESPACES, None)
            client.list(NAMESPACES, None)
        return len(requests)

    monkeypatch.setenv("https_proxy", f"127.0.0.1:{port}")
    monkeypatch.setenv("no_proxy", "example.com")
    assert tunnels({"server": "https://cluster.test", "tls-server-name": "localhost"}) == 1
    assert tunnels({}) == 0, "loopback is never reached through the environment's proxy"
    assert tunnels({"proxy-url": f"http://me:pw@127.0.0.1:{port}"}) == 1
    assert "Basic bWU6cHc=" in requests[0]
