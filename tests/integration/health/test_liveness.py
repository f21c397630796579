"""Faults inside the controller: which a restart would cure, and which it contains."""

import sys
import threading

import pytest

from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.resources import EVENTS
from tests.support.health import assert_alive, assert_serves, wait_until_failing
from tests.support.jobs import pytorch
from tests.support.manager import InProcess, sabotaged
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

# Ordinary exceptions are contained, so these tests kill a thread with SystemExit.
kills_a_thread = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


@kills_a_thread
def test_a_dead_worker_fails_livez(cluster, namespace, api):
    with InProcess(cluster, namespace, sabotaged("fatal", sys.exit)) as controller:
        assert_alive(controller)
        api.create(pytorch("fatal"))
        wait_until_failing(controller, "threads", "^died: jobs-worker-", probe="livez")


@kills_a_thread
def test_a_dead_informer_fails_livez(cluster, namespace):
    with InProcess(cluster, namespace, watch_timeout=(2, 2)) as controller:
        assert_alive(controller)
        stream = controller.client.stream
        controller.client.stream = lambda path, **options: (
            sys.exit() if path.endswith("/pods") else stream(path, **options)
        )
        wait_until_failing(
            controller, "threads", r"^died: informer-pods \(SystemExit\)$", probe="livez"
        )


@kills_a_thread
def test_a_dead_event_recorder_fails_livez(cluster, namespace, api):
    with InProcess(cluster, namespace) as controller:
        assert_alive(controller)
        create = controller.client.create
        controller.client.create = lambda resource, *arguments, **options: (
            sys.exit() if resource == EVENTS else create(resource, *arguments, **options)
        )
        api.create(pytorch())
        wait_until_failing(controller, "threads", "^died: events ", probe="livez")


def test_a_wedged_worker_fails_livez_while_the_others_go_on(cluster, namespace, api):
    release = threading.Event()
    kind = sabotaged("wedging", release.wait)
    with InProcess(cluster, namespace, kind, wedged_after=1) as controller:
        try:
            job = api.create(pytorch("wedging"))
            wait_until_failing(controller, "progress", "one pass has taken", probe="livez")
            assert_serves(api)
        finally:
            release.set()
        api.wait_for(job, "Running")
        eventually(lambda: controller.get("/livez") == (200, "ok"))


def test_a_bug_blocks_its_own_job_and_no_other(cluster, namespace, api, caplog):
    mended = threading.Event()

    def bug():
        if not mended.is_set():
            raise ZeroDivisionError("s3cret")

    with InProcess(cluster, namespace, sabotaged("buggy", bug), threads=1) as controller:
        job = api.create(pytorch("buggy"))

        message = api.wait_for(job, "Blocked", "InternalError")["message"]
        assert "ZeroDivisionError" in message and "s3cret" not in message
        assert any(r.exc_info and r.exc_info[0] is ZeroDivisionError for r in caplog.records)
        assert controller.metrics.registry.get_sample_value(
            "controller_runtime_reconcile_panics_total", {"controller": "pytorchjob-controller"}
        )
        assert_serves(api)
        assert_alive(controller)
        assert controller.get("/readyz") == (200, "ok")

        mended.set()
        api.wait_for(job, "Running")


def test_a_silent_watch_is_replaced(cluster, namespace, api):
    controller = InProcess(cluster, namespace, watch_timeout=(2, 2))
    with (
        Proxy(cluster.server) as proxy,
        Client(load_credentials(str(proxy.kubeconfig(controller.kubeconfig)))) as proxied,
    ):
        # Only the informers go through the proxy, so nothing but their deadline can tell.
        controller.client.stream = proxied.stream
        with controller:
            proxy.go_silent()
            job = api.create(pytorch())
            eventually(lambda: proxy.swallowed_bytes)
            proxy.heal()

            api.wait_for_pods(job, 3)
            assert_alive(controller)
