"""The shipped webhook, which the API server here reaches by URL in place of its Service."""

import json
import socket
import ssl
from base64 import b64decode, b64encode
from contextlib import closing, suppress
from datetime import UTC, datetime
from http.client import HTTPSConnection
from urllib.parse import urlsplit

import pytest

from controller.kube.errors import ApiError
from controller.kube.resources import SECRETS, VALIDATING_WEBHOOKS
from controller.runtime.http_server import BindAddress, HttpServer
from controller.webhook import certificates, registration
from tests.support.admission import limit_pods, refusal_of, wait_until_refused
from tests.support.controller import Controller, as_list
from tests.support.health import token_kubeconfig
from tests.support.installs import printed
from tests.support.jobs import mpi, pytorch, role
from tests.support.kinds import warnings_of
from tests.support.lifecycle import edit_role, hold, let_go, set_policy
from tests.support.outcomes import wait_until_running
from tests.support.trainjobs import patch, runtime, trainer, trainjob, wait_until_healthy
from tests.support.waiting import eventually

UNKNOWN_VOLUME = {"volumeMounts": [{"name": "nowhere", "mountPath": "/data"}]}


def unmountable(name="j"):
    return mpi(name, {"Launcher": role(), "Worker": role(container=UNKNOWN_VOLUME)})


class Install:
    def __init__(self, cluster, api, *more):
        self._cluster, self._api, self._more = cluster, api, more
        self._path = ""
        self.name = f"{api.namespace}-trainwarden-webhook"
        flags = ("-n", api.namespace, f"--watch-namespace={api.namespace}", "--webhook")
        self.documents = [
            each
            for each in printed(None, *flags, *more)
            if each["kind"] not in ("Deployment", "Service")
            if "aggregate" not in str(each["metadata"])
        ]

    def replica(self):
        """As the shipped ServiceAccount, in its own namespace."""
        namespace = self._api.namespace
        token = self._cluster.folder / f"{namespace}-replica.token"
        create = ("create", "token", f"{namespace}-trainwarden", f"-n={namespace}")
        token.write_text(self._cluster.kubectl(*create).stdout)
        kubeconfig = token_kubeconfig(self._cluster, token)
        config = json.loads(kubeconfig.read_text())
        config["contexts"][0]["context"]["namespace"] = namespace
        kubeconfig.write_text(json.dumps(config))
        flags = (f"--namespace={namespace}", "--leader-elect", "--webhook-bind-address=127.0.0.1:0")
        return Controller(self._cluster, *flags, *self._more, kubeconfig=kubeconfig)

    def route_to(self, replica):
        [port] = (each["port"] for each in replica.records() if each.get("paths") == "/validate")
        # A Service keeps its path when it leads to another replica.
        url = f"https://127.0.0.1:{port}{self._path}"
        [configuration] = (each for each in self.documents if "webhooks" in each)
        hook = configuration["webhooks"][0] | {"clientConfig": {"url": url}}
        self._cluster.kubectl(
            "apply", "-f=-", stdin=json.dumps(configuration | {"webhooks": [hook]})
        )
        wait_until_refused(self._api, unmountable("probe"), "denied the request")
        self._path = urlsplit(self.endpoint()["url"]).path

    def endpoint(self):
        found = json.loads(self._api.client.get(VALIDATING_WEBHOOKS, None, self.name))
        return found["webhooks"][0]["clientConfig"]


@pytest.fixture
def install(cluster, api, request):
    install = Install(cluster, api, *getattr(request, "param", ()))
    unrouted = as_list(each for each in install.documents if "webhooks" not in each)
    cluster.kubectl("apply", "-f=-", stdin=unrouted)
    yield install
    cluster.kubectl("delete", "--ignore-not-found", "-f=-", stdin=as_list(install.documents))


def test_it_refuses_what_can_never_run_and_nothing_that_only_has_to_wait(api, install):
    with install.replica() as replica:
        install.route_to(replica)

        assert "volumeMounts[0].name" in refusal_of(api, unmountable()).message
        two_faults = refusal_of(api, pytorch("9", {"Master": role(2)})).message
        assert "metadata.name" in two_faults
        assert "Master.replicas" in two_faults
        misspelt = pytorch(roles={"Master": role(container={"resource": {}})})
        assert "unknown field" in refusal_of(api, misspelt).message

        wait_until_running(api, api.create(pytorch("good")))
        limit_pods(api, {"pods": "0"})
        for waits in (pytorch(), pytorch(roles={"Master": role(serviceAccountName="later")})):
            assert refusal_of(api, waits) is None
        with pytest.raises(ApiError, match="denied the request"):
            edit_role(api, pytorch("good"), "Master", {"replicas": 2})


def test_it_answers_only_at_its_secret_path(api, install):
    job = unmountable()
    job["metadata"]["namespace"] = api.namespace
    asked = {"uid": "u", "kind": {"version": "v2beta1", "kind": "MPIJob"}, "object": job}

    with install.replica() as replica:
        install.route_to(replica)
        endpoint = install.endpoint()
        url = urlsplit(endpoint["url"])
        tls = ssl.create_default_context(cadata=b64decode(endpoint["caBundle"]).decode())

        def post(path):
            with closing(HTTPSConnection(url.netloc, context=tls)) as connection:
                connection.request("POST", path, json.dumps({"request": asked}))
                reply = connection.getresponse()
                return reply.status, b"volumeMounts" in reply.read()

        assert post(url.path) == (200, True)
        for path in ("/validate", "/validate/", url.path[:-1], f"{url.path}0", "/validate/%ff"):
            assert post(path) == (404, False)
        assert url.path.rpartition("/")[2] not in replica.log + replica.get("/metrics")[1]


def test_a_new_replica_answers_before_the_leader_has_registered_it(api, install):
    pair = certificates.issue([f"{install.name}.{api.namespace}.svc"], datetime.now(UTC))
    data = {"tls.crt": pair.certificate.decode(), "tls.key": pair.key.decode()}
    data["path-token"] = registration.new_token()
    api.client.merge_patch(SECRETS, api.namespace, install.name, {"stringData": data})
    [configuration] = (each for each in install.documents if "webhooks" in each)
    api.client.create(VALIDATING_WEBHOOKS, None, configuration)
    trusting = ssl.create_default_context(cadata=data["tls.crt"])
    trusting.check_hostname = False

    def shakes_hands():
        with suppress(ssl.SSLError, ConnectionError), socket.create_connection(address) as plain:
            trusting.wrap_socket(plain).close()
            return True

    keeper = certificates.Keeper(api.client, api.namespace, install.name, leads=lambda: False)
    server = HttpServer(BindAddress("127.0.0.1", 0), {}, tls=keeper.tls)
    server.start()
    keeper.start()
    try:
        address = ("127.0.0.1", server.port)
        eventually(shakes_hands)
    finally:
        keeper.stop()
        server.stop()
    assert "caBundle" not in install.endpoint()


def test_it_fails_open_and_never_stands_in_the_way_of_mending_or_ending(api, install):
    with install.replica() as first:
        install.route_to(first)
    # Suspended, or the controller would fail it before it could be edited.
    document = unmountable("unchecked")
    document["spec"]["runPolicy"] = {"suspend": True}
    broken, failed = api.create(document), api.create(unmountable("failed"))

    with install.replica() as second:
        install.route_to(second)
        api.wait_for(failed, "Failed", "PodRejected")

        edit_role(api, broken, "Worker", {"replicas": 2})
        set_policy(api, failed, suspend=True)
        hold(api, failed)
        api.delete(failed)
        let_go(api, failed)
        volume = {"name": "nowhere", "emptyDir": {}}
        edit_role(api, broken, "Worker", {"template": {"spec": {"volumes": [volume]}}})
        set_policy(api, broken, suspend=False)
        wait_until_running(api, broken)


def test_a_standby_serves_it_and_follows_a_renewed_certificate(api, install):
    with install.replica() as leader:
        eventually(lambda: leader.metric("leader_election_master_status"))
        with install.replica() as standby:
            install.route_to(standby)
            due = datetime.now(UTC) - certificates.LIFETIME + certificates.RENEW_BEFORE / 2
            old = certificates.issue(["127.0.0.1"], due)
            data = {"tls.crt": old.certificate, "tls.key": old.key}
            encoded = {key: b64encode(value).decode() for key, value in data.items()}
            url = install.endpoint()["url"]
            served = eventually(lambda: standby.log.count("Serving the webhook"))

            api.client.merge_patch(SECRETS, api.namespace, install.name, {"data": encoded})

            def renewed():
                if refusal_of(api, unmountable()) is None:
                    raise RuntimeError("a review was lost")
                return standby.log.count("Serving the webhook") > served

            eventually(renewed)
            wait_until_refused(api, unmountable(), "denied the request")
            new = b64decode(api.get(SECRETS, install.name)["data"]["tls.crt"])
            assert new != old.certificate
            assert new in b64decode(install.endpoint()["caBundle"])
            assert install.endpoint()["url"] == url
            assert "Issued a certificate" not in standby.log


def test_it_warns_of_a_setting_that_cannot_work_once_and_admits_the_job(cluster, api, install):
    def kubectl(*arguments, **options):
        return cluster.kubectl(f"-n={api.namespace}", *arguments, **options).stderr

    one_rank = {"env": [{"name": "NODE_RANK", "value": "0"}]}
    document = pytorch(roles={"worker": role(2, container=one_rank)})
    with install.replica() as replica:
        install.route_to(replica)

        warnings = kubectl("create", "-f=-", stdin=json.dumps(document)).splitlines()

        expected = [str(each) for each in warnings_of(document)]
        assert [line.removeprefix("Warning: ") for line in warnings] == expected
        assert len(expected) == 3 and "the same NODE_RANK" in " ".join(expected)
        assert kubectl("label", "pytorchjob/j", "team=vision") == ""
        edit = json.dumps({"spec": {"runPolicy": {"schedulingPolicy": {"queue": "q"}}}})
        [new] = kubectl("patch", "pytorchjob/j", "--type=merge", f"-p={edit}").splitlines()
        assert "schedulingPolicy: has no effect" in new


@pytest.mark.parametrize("install", [["--trainjob"]], indirect=True)
def test_a_trainjob_is_judged_with_its_runtime_and_later_by_its_snapshot(cluster, api, install):
    with install.replica() as replica:
        install.route_to(replica)
        waits = cluster.kubectl(
            f"-n={api.namespace}", "create", "-f=-", stdin=json.dumps(trainjob())
        )
        assert "TrainingRuntime r does not exist" in waits.stderr
        template = api.create(runtime())
        wait_until_healthy(api, trainjob())

        api.create(runtime(trainer(container=UNKNOWN_VOLUME), name="broken"))
        assert "volumeMounts[0].name" in refusal_of(api, trainjob("other", "broken")).message
        api.delete(template)
        with pytest.raises(ApiError, match="no replicated job nodes"):
            api.patch(trainjob(), {"spec": {"runtimePatches": [patch(job="nodes")]}})
        for suspend in (True, False):
            api.patch(trainjob(), {"spec": {"suspend": suspend}})
        wait_until_healthy(api, trainjob())
