"""A running controller that loses the API server is unready, alive, and recovers unaided."""

import pytest

from tests.support.controller import GROUP, Controller
from tests.support.health import (
    assert_alive,
    assert_serves,
    wait_until_failing,
    wait_until_ready,
)
from tests.support.jobs import pytorch
from tests.support.proxy import Proxy


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.server) as proxy:
        yield proxy


@pytest.fixture
def controller(cluster, namespace, proxy):
    """Behind the proxy, and not yet started."""
    kubeconfig = proxy.kubeconfig(cluster.kubeconfig_for("behind-a-proxy", [GROUP]))
    controller = Controller(cluster, f"--namespace={namespace}", kubeconfig=kubeconfig)
    yield controller
    controller.kill()
    print(controller.log)


def test_a_lost_api_server_is_waited_for_at_the_start_and_later(api, proxy, controller):
    proxy.refuse()
    controller.launch()
    wait_until_failing(controller, "api-server", proxy.url)
    assert_alive(controller)
    proxy.heal()
    wait_until_ready(controller)

    proxy.refuse()
    wait_until_failing(controller, "api-server", proxy.url)
    wait_until_failing(controller, "informer-pods", proxy.url)
    assert_alive(controller)
    missed = api.create(pytorch("missed"))
    proxy.heal()

    wait_until_ready(controller)
    api.wait_for_pods(missed, 3)
    assert controller.stop() == 0


def test_a_silent_api_server_is_noticed_and_its_dead_watches_are_replaced(api, proxy, controller):
    controller.start()
    assert_serves(api)  # Leaves idle connections, which die with the rest.

    proxy.go_silent()
    wait_until_failing(controller, "api-server", "timed out|no answer")
    assert_alive(controller)
    missed = api.create(pytorch("missed"))
    proxy.heal()

    wait_until_ready(controller)
    api.wait_for_pods(missed, 3)
    assert controller.stop() == 0
