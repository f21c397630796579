"""The controller writes each job's record, makes its TTL wait for that, and keeps the bounds."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest

from controller.api.job_record import JOB_RECORDS
from controller.api.times import format_time
from controller.views.records import job_of
from controller.views.usage import usage_of
from tests.support.admission import policy
from tests.support.controller import Controller
from tests.support.health import Account, shipped_grants
from tests.support.jobs import labelled, pytorch, role, with_gpus
from tests.support.lifecycle import becomes, set_policy, wait_for_pass
from tests.support.outcomes import accepted, wait_for_event, wait_until_running
from tests.support.records import STORED, as_listed, renamed, run_name, wait_for_record
from tests.support.waiting import eventually


def ends(api, name, code=0, **policy):
    roles = {"Master": role(1, "Never", script=f"exit {code} after 0")}
    return api.create(labelled(pytorch(name, roles, policy=policy), team="a"))


def ended_ago(name, days):
    ended = format_time(datetime.now(UTC) - timedelta(days=days))
    return renamed(STORED["failed"], name, str(uuid.uuid4()), ended=ended)


def recorded(api):
    return sorted(each["spec"]["job"]["name"] for each in api.list(JOB_RECORDS).values())


@pytest.mark.quick
def test_a_ttl_waits_for_a_record_that_is_refused_and_says_why(api, controller):
    with policy(api, "true", "not now", on=["CREATE jobrecords"]):
        job = ends(api, "j", 7, ttlSecondsAfterFinished=0)
        message = wait_for_event(api, job, "FailedRecordJob")["message"]
        assert "its TTL waits" in message and "not now" in message
        assert api.refresh(job)

    becomes(lambda: api.refresh(job), None)
    record = api.get(JOB_RECORDS, run_name(job))
    assert (record["spec"]["outcome"], record["spec"]["deletion"]["cause"]) == ("Failed", "TTL")
    assert record["metadata"]["labels"]["team"] == "a"
    assert accepted(controller, "create", "jobrecords") == [run_name(job)]
    assert controller.requests("patch", "jobrecords") == []


@pytest.mark.parametrize("finalizers", [[], ["example.com/slow"]])
def test_a_job_that_is_deleted_as_it_runs_leaves_its_gpu_time(api, controller, finalizers):
    job = api.create(pytorch(roles={"Worker": role(2, container=with_gpus())}))
    wait_until_running(api, job, 2)
    assert api.list(JOB_RECORDS) == {}

    api.patch(job, {"metadata": {"finalizers": finalizers}})
    api.delete(job)
    if finalizers:
        wait_for_pass(api, controller)
        api.patch(job, {"metadata": {"finalizers": []}})

    gone = job_of(as_listed(wait_for_record(api, job)))
    usage = usage_of([(gone, [])], datetime.now(UTC) + timedelta(days=1))
    assert (usage.jobs[0].state, usage.gpus) == ("Deleted", 0)
    assert 0 < usage.gpu_hours.total < 2 * 120 / 3600


def test_a_record_follows_its_job_until_a_user_deletes_that(api, start_controller):
    without = start_controller("--no-history")
    job, expired = ends(api, "j"), ends(api, "expired", ttlSecondsAfterFinished=0)
    api.wait_for(job, "Succeeded")
    becomes(lambda: api.refresh(expired), None)
    without.stop()
    assert without.requests(resource="jobrecords") == []

    start_controller()
    assert "deletion" not in wait_for_record(api, job)["spec"]
    set_policy(api, job, ttlSecondsAfterFinished=9999)
    eventually(lambda: wait_for_record(api, job)["spec"]["runPolicy"]["ttlSecondsAfterFinished"])
    api.delete(job)

    assert wait_for_record(api, job, "deletion")["spec"]["deletion"]["cause"] == "Request"


def test_the_oldest_records_are_pruned_and_not_written_again(api, start_controller):
    controller = start_controller("--history-max-records=2", "--history-max-age=10d")
    for name, days in (("too-old", 11), ("old", 9)):
        api.create(ended_ago(name, days))
    becomes(lambda: recorded(api), ["old"])
    first = ends(api, "a")
    api.wait_for(first, "Succeeded")
    wait_for_record(api, first)

    for name in "bc":
        ends(api, name)
    becomes(lambda: recorded(api), ["b", "c"])

    # Its TTL makes it ask for a record once more, and must not wait for one.
    set_policy(api, first, ttlSecondsAfterFinished=0)
    becomes(lambda: api.refresh(first), None)
    wait_for_pass(api, controller)
    assert accepted(controller, "create", "jobrecords").count(run_name(first)) == 1


def test_a_controller_that_may_not_use_records_runs_jobs_and_says_so(api, cluster):
    grants = shipped_grants()
    account = Account(cluster, api.namespace, {each for each in grants if each[2] != "jobrecords"})
    with Controller(cluster, f"--namespace={api.namespace}", kubeconfig=account.kubeconfig):
        job = ends(api, "j", ttlSecondsAfterFinished=0)
        assert "forbidden" in wait_for_event(api, job, "FailedRecordJob")["message"]

        account.may(grants)

        becomes(lambda: api.refresh(job), None)
        assert recorded(api) == ["j"]


def test_a_standby_records_a_deletion_that_the_leader_missed(api, start_controller):
    flags = "--leader-elect", f"--leader-election-namespace={api.namespace}"
    leader = start_controller(*flags, "--no-history")
    job = api.create(pytorch())
    wait_until_running(api, job)
    standby = start_controller(*flags)

    api.delete(job)
    becomes(lambda: standby.metric("trainwarden_jobs"), 0)
    leader.stop()

    assert wait_for_record(api, job)["spec"]["outcome"] == "Deleted"
