"""A running controller that is refused is unready, alive, and recovers unaided."""

import pytest

from tests.support.controller import Controller
from tests.support.health import (
    Account,
    assert_alive,
    assert_serves,
    shipped_grants,
    wait_until_failing,
    wait_until_ready,
)
from tests.support.jobs import pytorch


@pytest.fixture
def account(cluster, namespace):
    return Account(cluster, namespace, shipped_grants())


@pytest.fixture
def controller(cluster, namespace, account):
    with Controller(cluster, f"--namespace={namespace}", kubeconfig=account.kubeconfig) as running:
        yield running


def test_a_403_is_noticed_though_the_watches_stay_open(api, account, controller):
    account.may(shipped_grants() - {("watch", "", "pods"), ("create", "", "pods")})

    cause = wait_until_failing(controller, "permissions", "watch, create on pods")
    assert account.user in cause
    assert_alive(controller)
    job = api.create(pytorch())
    assert "cannot create" in api.wait_for(job, "Blocked", "Forbidden")["message"]

    account.may(shipped_grants())
    wait_until_ready(controller)
    api.wait_for(job, "Running")


def test_a_401_lasts_until_there_is_a_new_token(api, account, controller):
    account.delete()

    wait_until_failing(controller, "api-server", "401 Unauthorized")
    assert_alive(controller)

    account.create()
    wait_until_ready(controller)
    assert_serves(api)
    assert controller.process.poll() is None
