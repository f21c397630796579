"""Informers over the official client, against a real API server."""

import re
from contextlib import contextmanager
from functools import partial

import pytest
from kubernetes import client, config

from informers import (
    ExpiredError,
    Handler,
    Informer,
    KubernetesSource,
    StopSignal,
    UnavailableError,
)
from tests.support.admission import named
from tests.support.jobs import ROOT
from tests.support.libraries import assert_sees_a_config_map, example_in
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.server) as proxy:
        yield proxy


@pytest.fixture
def connection(cluster, proxy):
    with config.new_client_from_config(str(proxy.kubeconfig(cluster.kubeconfig))) as connection:
        yield connection


@pytest.fixture
def source(connection, namespace):
    def decode(found):
        if found.get("data", {}).get("odd"):
            raise ValueError("it does not fit")
        return client.V1ConfigMap.from_dict(found)

    list_objects = client.CoreV1Api(connection).list_namespaced_config_map
    return KubernetesSource(partial(list_objects, namespace, label_selector="ours"), decode)


def config_map(name, **data):
    document = named("ConfigMap", name, data=data)
    document["metadata"]["labels"] = {"ours": "yes"}
    return document


@contextmanager
def observed(source, **options):
    """Yields the informer, what its handler has heard, and its errors."""
    informer, heard, errors = Informer("maps", source, backoff=(0.05, 0.2), **options), [], []
    informer.add_error_handler(errors.append)
    informer.add_handler(
        Handler(
            on_add=lambda obj, _: heard.append(f"add {obj.metadata.name}"),
            on_update=lambda _, new: heard.append(f"update {new.metadata.name} {new.data}"),
            on_delete=lambda obj: heard.append(f"delete {obj.metadata.name}"),
        )
    )
    informer.start()
    try:
        yield informer, heard, errors
    finally:
        assert informer.stop(timeout=30)


def test_it_follows_changes_and_leaves_out_what_cannot_be_decoded(api, source):
    first = api.create(config_map("a"))
    api.create(config_map("misfit", odd="yes"))
    with observed(source) as (informer, heard, errors):
        assert informer.wait_for_sync(60)
        api.patch(first, {"data": {"text": "two\nlines"}})
        second = api.create(config_map("b"))
        api.patch(first, {"data": {"odd": "yes"}})
        api.delete(second)
        eventually(lambda: len(heard) == 5)
    assert heard == ["add a", "update a {'text': 'two\\nlines'}", "add b", "delete a", "delete b"]
    assert errors == []


def test_a_list_comes_in_pages(api, source):
    for name in "abc":
        api.create(config_map(name))
    fetch = partial(source.list, limit=2, deadline_seconds=60, stop=StopSignal())
    first = fetch(continue_token=None)
    last = fetch(continue_token=first.continue_token)
    assert [[each.metadata.name for each in page.items] for page in (first, last)] == [
        ["a", "b"],
        ["c"],
    ]
    assert last.continue_token is None


def test_a_version_from_before_a_crd_was_installed_has_expired(connection):
    list_objects = client.CustomObjectsApi(connection).list_cluster_custom_object
    jobs = KubernetesSource(partial(list_objects, "kubeflow.org", "v1", "pytorchjobs"), dict)
    watch = jobs.watch("1", timeout_seconds=60, deadline_seconds=65, stop=StopSignal())
    with pytest.raises(ExpiredError), watch as events:
        list(events)


def test_an_outage_is_reported_and_nothing_is_missed(api, source, proxy):
    with observed(source) as (informer, heard, errors):
        assert informer.wait_for_sync(60)
        proxy.refuse()
        eventually(lambda: errors)
        api.create(config_map("during"))
        proxy.heal()
        eventually(lambda: heard == ["add during"] and informer.last_error is None)


def test_a_silent_watch_ends_at_its_deadline(source, proxy):
    options = {"deadline_seconds": 60, "stop": StopSignal()}
    version = source.list(limit=1, continue_token=None, **options).resource_version
    watch = source.watch(version, timeout_seconds=600, deadline_seconds=3, stop=StopSignal())
    with pytest.raises(UnavailableError), watch as events:
        proxy.go_silent()
        list(events)


def test_stop_interrupts_a_list_that_gets_no_answer(source, proxy):
    # This leaves a connection in the pool.
    source.list(limit=1, continue_token=None, deadline_seconds=60, stop=StopSignal())
    proxy.go_silent()
    with observed(source) as (informer, _, errors):
        eventually(lambda: proxy.swallowed_bytes)
    assert (informer.has_synced(), errors) == (False, [])


def test_the_documented_example_runs_on_public_names(cluster, api, tmp_path):
    example = example_in(ROOT)
    imported = set(re.findall(r"^from (\S+)", example, re.MULTILINE))
    assert imported == {"informers", "kubernetes", "workqueue"}
    assert_sees_a_config_map(example, cluster, api, tmp_path)
