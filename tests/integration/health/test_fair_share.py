"""One tenant's trouble holds only that tenant's share of the workers."""

import threading
from contextlib import ExitStack

import pytest

from controller.settings import Settings
from localcluster import Cluster, Nodes
from tests.support.admission import webhook
from tests.support.api import Api
from tests.support.controller import Controller, install
from tests.support.jobs import pytorch
from tests.support.tiers import needed_by
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone


def test_jobs_start_while_those_of_another_namespace_wait_on_a_webhook():
    held, released = [], threading.Event()

    def hang(request):
        held.append(request["name"])
        released.wait()

    with ExitStack() as stack:
        with needed_by("integration"):
            cluster = stack.enter_context(Cluster(Nodes.NONE, controllers=()))
        install(cluster)
        cluster.create_namespace("hanging")
        stuck, other = (
            stack.enter_context(Api(cluster.kubeconfig, name)) for name in ("hanging", "default")
        )
        stack.enter_context(webhook(stuck, hang))
        stack.enter_context(Controller(cluster))
        stack.callback(released.set)
        waiting = [stuck.create(pytorch(f"j{number}")) for number in range(20)]
        eventually(lambda: len(held) >= Settings().threads)

        other.wait_for_pods(other.create(pytorch()), 3)

        # A worker that had been freed by a time-out would have asked the webhook again.
        assert len(held) == Settings().threads
        released.set()
        for job in waiting:
            stuck.wait_for_pods(job, 3)
