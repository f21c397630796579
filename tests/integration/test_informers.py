"""Informers over ApiSource, against a real API server."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import msgspec
import pytest

from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.errors import ApiError, TransportError
from controller.kube.resources import CONFIG_MAPS, CRDS, Resource
from controller.kube.source import ApiSource
from informers import Handler, Informer
from localcluster import Cluster, Nodes
from tests.support.load_balancer import LoadBalancer
from tests.support.proxy import Proxy
from tests.support.threads import no_leaked_threads
from tests.support.tiers import needed_by
from tests.support.waiting import eventually

OURS = {"ours": "yes"}


class Metadata(msgspec.Struct, rename="camel"):
    namespace: str
    name: str
    uid: str
    resource_version: str


class Spec(msgspec.Struct):
    size: int = 0
    note: str = ""


class Item(msgspec.Struct):
    metadata: Metadata
    spec: Spec | None = None


class Observed:
    """An informer of the objects with our label, and all that it has told its handlers."""

    def __init__(self, client, namespace, resource=CONFIG_MAPS, **options):
        source = ApiSource(client, resource, Item, namespace=namespace, label_selector="ours=yes")
        self.informer = Informer(resource.plural, source, backoff=(0.05, 0.2), **options)
        self.heard, self.errors = [], []
        self.informer.add_error_handler(self.errors.append)
        self.informer.add_handler(
            Handler(
                on_add=lambda obj, initial: self._hear("initial" if initial else "add", obj),
                on_update=lambda _, new: self._hear("update", new),
                on_delete=lambda obj: self._hear("delete", obj),
            )
        )

    def __enter__(self):
        self.informer.start()
        return self

    def __exit__(self, *_):
        assert self.informer.stop(timeout=30)

    def wait_until_heard(self, *expected):
        eventually(lambda: len(self.heard) >= len(expected))
        assert self.heard == list(expected)

    def _hear(self, verb, obj):
        self.heard.append(f"{verb} {obj.metadata.name}")


def connect(kubeconfig):
    return Client(load_credentials(str(kubeconfig)))


def create(client, namespace, name, labels=OURS):
    client.create(CONFIG_MAPS, namespace, {"metadata": {"name": name, "labels": labels}})


def edit(client, namespace, name):
    client.merge_patch(CONFIG_MAPS, namespace, name, {"data": {"edit": uuid.uuid4().hex}})


def queries(cluster, user, verb):
    """The query of each request with this verb that `user` has made."""
    events = {event["auditID"]: event for event in cluster.audit_events(user)}.values()
    return [parse_qs(urlsplit(e["requestURI"]).query) for e in events if e["verb"] == verb]


@pytest.fixture
def admin(cluster):
    with no_leaked_threads(), connect(cluster.kubeconfig) as client:
        yield client


@pytest.fixture
def proxy(cluster, admin):
    with Proxy(cluster.server) as proxy:
        yield proxy


@pytest.fixture
def audited(cluster, namespace, proxy):
    """A client behind the proxy, whose user is named after the namespace."""
    with connect(proxy.kubeconfig(cluster.kubeconfig_for(namespace, ["system:masters"]))) as client:
        yield client


def test_watch_follows_changes_and_the_selector(admin, namespace):
    create(admin, namespace, "a")
    create(admin, namespace, "other", labels={})
    with Observed(admin, namespace) as observed:
        assert observed.informer.wait_for_sync(60)
        edit(admin, namespace, "other")
        edit(admin, namespace, "a")
        admin.merge_patch(CONFIG_MAPS, namespace, "other", {"metadata": {"labels": OURS}})
        admin.merge_patch(CONFIG_MAPS, namespace, "a", {"metadata": {"labels": None}})
        admin.delete(CONFIG_MAPS, namespace, "other")
        observed.wait_until_heard("initial a", "update a", "add other", "delete a", "delete other")
    assert (len(observed.informer.store), observed.errors) == (0, [])


@pytest.mark.parametrize(
    ("number", "kibibytes", "limits"),
    [(551, 0, ["50", "500", "500"]), (80, 100, ["50", "20", "20"])],
)
def test_pages_are_bounded_by_count_and_by_size(
    cluster, admin, audited, namespace, number, kibibytes, limits
):
    def create_one(name):
        metadata, data = {"name": name, "labels": OURS}, {"text": "x" * 1024 * kibibytes}
        admin.create(CONFIG_MAPS, namespace, {"metadata": metadata, "data": data})

    names = [f"item-{each}" for each in range(number)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create_one, names))
    with Observed(audited, namespace) as observed:
        assert observed.informer.wait_for_sync(60)
    assert sorted(observed.heard) == sorted(f"initial {name}" for name in names)

    eventually(lambda: len(queries(cluster, namespace, "list")) == len(limits))
    assert [query["limit"][0] for query in queries(cluster, namespace, "list")] == limits


def test_bookmark_moves_the_version_past_changes_to_others(cluster, admin, audited, namespace):
    # The server sends a bookmark two seconds before it ends a watch.
    with Observed(audited, namespace, watch_timeout=(3, 3)) as observed:
        assert observed.informer.wait_for_sync(60)
        create(admin, namespace, "other", labels={})
        other = msgspec.json.decode(admin.get(CONFIG_MAPS, namespace, "other"), type=Item)
        version = int(other.metadata.resource_version)
        eventually(lambda: int(observed.informer.last_resource_version) >= version)
    assert (observed.heard, observed.errors) == ([], [])
    assert len(queries(cluster, namespace, "list")) == 1


def test_outage_is_reported_and_the_watch_resumes_without_a_list(
    cluster, admin, audited, proxy, namespace
):
    create(admin, namespace, "a")
    with Observed(audited, namespace) as observed:
        assert observed.informer.wait_for_sync(60)
        proxy.refuse()
        eventually(lambda: len(observed.errors) >= 2)
        assert isinstance(observed.informer.last_error, TransportError)
        admin.delete(CONFIG_MAPS, namespace, "a")
        create(admin, namespace, "a")
        proxy.heal()
        observed.wait_until_heard("initial a", "delete a", "add a")
        assert observed.informer.last_error is None
    assert len(queries(cluster, namespace, "list")) == 1


@pytest.mark.parametrize("reset", [False, True], ids=["closed", "reset"])
def test_watch_that_a_load_balancer_cuts_goes_on_and_keeps_its_version_fresh(
    cluster, admin, namespace, reset
):
    kubeconfig = str(cluster.kubeconfig_for(namespace, ["system:masters"]))
    with (
        LoadBalancer(cluster.server, idle_seconds=4, reset=reset) as balancer,
        Client(load_credentials(kubeconfig, server=balancer.url)) as client,
        Observed(client, namespace) as observed,
    ):
        assert observed.informer.wait_for_sync(60)
        create(admin, namespace, "other", labels={})
        other = msgspec.json.decode(admin.get(CONFIG_MAPS, namespace, "other"), type=Item)
        version = int(other.metadata.resource_version)
        eventually(
            lambda: balancer.cuts and int(observed.informer.last_resource_version) >= version
        )
        create(admin, namespace, "a")
        observed.wait_until_heard("add a")
    assert observed.errors == []
    assert len(queries(cluster, namespace, "list")) == 1


def test_silent_watch_is_replaced_at_its_deadline(admin, audited, proxy, namespace):
    with Observed(audited, namespace, watch_timeout=(2, 2)) as observed:
        assert observed.informer.wait_for_sync(60)
        create(admin, namespace, "before")
        observed.wait_until_heard("add before")
        proxy.go_silent()
        proxy.heal()
        create(admin, namespace, "during")
        observed.wait_until_heard("add before", "add during")
    [error] = observed.errors
    assert isinstance(error, TransportError)
    assert "timed out" in str(error)


def test_stop_interrupts_a_list_that_gets_no_answer(audited, proxy, namespace):
    audited.list(CONFIG_MAPS, namespace)  # Leaves a connection in the pool.
    proxy.go_silent()
    with Observed(audited, namespace) as observed:
        eventually(lambda: proxy.swallowed_bytes)
    assert (observed.informer.has_synced(), observed.errors) == (False, [])


def test_403_reaches_the_error_handlers_until_each_verb_is_granted(cluster, namespace):
    def grant(verb):
        scope = f"--namespace={namespace}"
        cluster.kubectl("create", "role", verb, f"--verb={verb}", "--resource=configmaps", scope)
        cluster.kubectl(
            "create", "rolebinding", verb, f"--role={verb}", f"--user={namespace}", scope
        )

    with (
        connect(cluster.kubeconfig_for(namespace)) as client,
        Observed(client, namespace) as observed,
    ):
        informer = observed.informer
        error = eventually(lambda: observed.errors)[0]
        assert isinstance(error, ApiError)
        assert error.code == 403
        assert "cannot list" in error.message
        assert not informer.has_synced()
        grant("list")
        eventually(lambda: "cannot watch" in str(informer.last_error))
        assert informer.has_synced()
        grant("watch")
        eventually(lambda: informer.last_error is None)


@pytest.fixture
def widgets(admin):
    """A resource that does not exist yet."""
    resource = Resource(f"g{uuid.uuid4().hex[:8]}.example.com", "v1", "widgets", "Widget")
    yield resource
    admin.delete(CRDS, None, str(resource))


def install(client, resource):
    """Create a CRD whose objects may hold anything."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {
        "group": resource.group,
        "scope": "Namespaced",
        "names": {"plural": resource.plural, "kind": resource.kind},
        "versions": [version],
    }
    client.create(CRDS, None, {"metadata": {"name": str(resource)}, "spec": spec})


@pytest.mark.alone  # The garbage collector reads the odd objects too.
def test_late_crd_is_picked_up_and_odd_objects_hide_no_others(admin, widgets, namespace):
    note = 'line\nbreak \0 \u2028 "]} \U0001f600'
    specs = {
        "deep": {"extra": msgspec.Raw(b"[" * 3000 + b"]" * 3000)},
        "misfit": {"size": "large"},
        "strings": {"note": note},
    }
    with Observed(admin, namespace, widgets) as watching:
        assert eventually(lambda: watching.errors)[0].code == 404
        install(admin, widgets)
        assert watching.informer.wait_for_sync(60)
        for name, spec in specs.items():
            header = {"apiVersion": widgets.api_version, "kind": widgets.kind}
            metadata = {"name": name, "labels": OURS}
            admin.create(widgets, namespace, header | {"metadata": metadata, "spec": spec})
        watching.wait_until_heard("add deep", "add strings")
        assert watching.informer.store.get(f"{namespace}/strings").spec.note == note

        with Observed(admin, namespace, widgets) as listing:
            listing.wait_until_heard("initial deep", "initial strings")

        admin.merge_patch(widgets, namespace, "misfit", {"spec": {"size": 1}})
        watching.wait_until_heard("add deep", "add strings", "add misfit")


@pytest.mark.alone
def test_relist_after_a_restart_finds_what_was_missed():
    with ExitStack() as stack:
        with needed_by("integration"):
            cluster = stack.enter_context(Cluster(Nodes.NONE, controllers=()))
        admin = stack.enter_context(connect(cluster.kubeconfig))
        proxy = stack.enter_context(Proxy(cluster.server))
        client = stack.enter_context(connect(proxy.kubeconfig(cluster.kubeconfig)))
        names = ["edited", "reborn", "untouched", "vanished"]
        for name in names:
            create(admin, "default", name)
        observed = stack.enter_context(Observed(client, "default"))
        assert observed.informer.wait_for_sync(60)
        first_uid = observed.informer.store.get("default/reborn").metadata.uid

        proxy.refuse()
        create(admin, "default", "new")
        create(admin, "default", "brief")
        edit(admin, "default", "edited")
        for name in ("vanished", "reborn", "brief"):
            admin.delete(CONFIG_MAPS, "default", name)
        create(admin, "default", "reborn")
        # A new API server has no history to replay, and answers the old version with a 410.
        cluster.stop_api_server()
        cluster.start_api_server()
        proxy.heal()

        observed.wait_until_heard(
            *(f"initial {name}" for name in names),
            *("delete reborn", "delete vanished", "update edited", "add new", "add reborn"),
        )
        assert observed.informer.store.get("default/reborn").metadata.uid != first_uid
        eventually(lambda: observed.informer.last_error is None)
        assert 410 not in [error.code for error in observed.errors if isinstance(error, ApiError)]
