"""One replica writes at a time, whatever happens to the other."""

import signal

from controller.kube.resources import LEASES
from tests.support.api import Api
from tests.support.controller import Controller
from tests.support.error_pages import ErrorPages
from tests.support.health import Account, assert_serves, shipped_grants
from tests.support.jobs import mpi, pytorch
from tests.support.lifecycle import existing, uids, writes
from tests.support.outcomes import wait_until_running
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

LEASE_GRANTS = {(verb, LEASES.group, LEASES.plural) for verb in ("get", "create", "update")}


def electing(api):
    return "--leader-elect", f"--leader-election-namespace={api.namespace}"


def lease_of(api):
    return existing(api, f"{api.namespace}-trainwarden", LEASES)


def leads(controller):
    return controller.metric("leader_election_master_status") == 1


def work_of(controller):
    return [each for each in writes(controller) if each["objectRef"]["resource"] != "leases"]


def leader_and_standby(api, start_controller):
    leader = start_controller(*electing(api))
    eventually(lambda: leads(leader))
    return leader, start_controller(*electing(api))


def test_a_standby_is_ready_writes_nothing_and_gets_the_lease_on_sigterm(api, start_controller):
    leader, standby = leader_and_standby(api, start_controller)
    job = api.create(pytorch())
    wait_until_running(api, job)
    pods, before = uids(api, job), lease_of(api)["spec"]
    assert (leads(standby), writes(standby)) == (False, [])

    assert leader.stop() == 0

    assert "Released the Lease" in leader.log
    assert_serves(api)
    after = lease_of(api)["spec"]
    assert after["holderIdentity"] not in ("", before["holderIdentity"])
    assert after["leaseTransitions"] == before["leaseTransitions"] + 1
    assert uids(api, job) == pods


def test_a_new_leader_does_not_trust_its_watches(api, cluster, start_controller):
    leader = start_controller(*electing(api))
    eventually(lambda: leads(leader))
    standby = start_controller(*electing(api))
    lists_before = len(standby.requests("list", "pods"))

    leader.kill()

    assert_serves(api)
    requests = standby.requests()
    relist = standby.requests("list", "pods")[lists_before]
    assert requests.index(relist) < requests.index(work_of(standby)[0])


def test_after_a_released_lease_a_start_lists_once(api, start_controller):
    first = start_controller(*electing(api))
    eventually(lambda: leads(first))
    assert first.stop() == 0

    second = start_controller(*electing(api))

    assert_serves(api)
    assert len(second.requests("list", "pods")) == 1


def test_a_leader_frozen_past_its_lease_writes_no_more_and_exits(api, start_controller):
    leader, standby = leader_and_standby(api, start_controller)

    leader.process.send_signal(signal.SIGSTOP)
    try:
        job = api.create(pytorch())  # The first that it will hear of when it thaws.
        wait_until_running(api, job)
    finally:
        leader.process.send_signal(signal.SIGCONT)

    assert leader.wait_for_exit() == 1
    assert "lost the Lease" in leader.log
    assert work_of(leader) == []
    assert leads(standby)


def test_a_leader_that_is_cut_off_exits(api, cluster):
    flags = (f"--namespace={api.namespace}", *electing(api))
    with Proxy(cluster.server) as proxy:
        leader = Controller(cluster, *flags)
        leader.kubeconfig = proxy.kubeconfig(leader.kubeconfig)
        with leader:
            eventually(lambda: leads(leader))
            proxy.go_silent()
            assert leader.wait_for_exit() == 1
    assert "lost the Lease" in leader.log


def test_installs_for_two_namespaces_both_lead(api, cluster, start_controller):
    cluster.create_namespace(other := f"{api.namespace}-other")
    start_controller(*electing(api))

    with (
        Controller(cluster, f"--namespace={other}", *electing(api)),
        Api(cluster.kubeconfig, other) as elsewhere,
    ):
        assert_serves(api)
        assert_serves(elsewhere)

    assert len(api.list(LEASES)) == 2


def test_a_cache_that_a_new_leader_cannot_list_blocks_only_the_jobs_that_need_it(api, cluster):
    account = Account(cluster, api.namespace, shipped_grants() | LEASE_GRANTS)
    flags = (f"--namespace={api.namespace}", *electing(api))
    with ErrorPages(cluster) as proxy, Controller(cluster, *flags) as leader:
        eventually(lambda: leads(leader))
        with Controller(cluster, *flags, kubeconfig=proxy.kubeconfig(account.kubeconfig)):
            proxy.answer(r"GET .*/configmaps\?", 503)
            leader.stop()

            assert_serves(api)
            job = api.create(mpi())
            assert "configmaps" in api.wait_for(job, "Blocked", "CacheUnavailable")["message"]
            proxy.recover()
            api.wait_for(job, "Running")
