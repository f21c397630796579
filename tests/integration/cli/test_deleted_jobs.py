"""`jobs`, `explain` and `wait` on jobs of which only records are left. Most need no controller."""

import json
import signal
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from controller.api.times import format_time
from tests.support.cli import in_background, trainwarden
from tests.support.jobs import labelled, pytorch, role
from tests.support.outcomes import wait_until_running
from tests.support.records import STORED, renamed, run_name, wait_for_record
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick


def record(api, name, outcome, hours_ago, cause="TTL", **labels):
    """Returns the run's name. The job ran for a minute, and was deleted at its end."""
    ended = datetime.now(UTC) - timedelta(hours=hours_ago)
    created, at = format_time(ended - timedelta(minutes=1)), format_time(ended)
    deletion = {"at": at, "cause": cause}
    document = renamed(
        STORED[outcome], name, str(uuid.uuid4()), created=created, ended=at, deletion=deletion
    )
    document["metadata"]["labels"] |= labels
    return api.create(document)["metadata"]["name"]


def test_jobs_lists_each_run_when_asked_to(api, cli):
    old, new = record(api, "j", "failed", 50), record(api, "j", "succeeded", 2, sweep="a")
    cut = record(api, "k", "deleted", 1, "Request")
    api.create(pytorch())

    def listed(*flags):
        result = cli("jobs", "-oname", *flags)
        assert result.returncode == 0, result.stderr
        return [line.removeprefix("jobrecord/") for line in result.stdout.split()]

    assert listed() == ["pytorchjob/j"]
    assert listed("--history") == [old, new, "pytorchjob/j", cut]
    assert listed("--since=1d", "--sort-by=created") == [new, cut, "pytorchjob/j"]
    assert listed("--history", "-l", "sweep=a") == [new]
    assert listed("--history", "j") == [old, new, "pytorchjob/j"]
    assert listed("--state=Deleted") == [cut]
    assert listed(f"jobrecord/{old}", old) == [old]
    plain = cli("jobs", "k")
    assert (plain.returncode, "--history lists it" in plain.stderr) == (3, True)

    header, row = cli("jobs", old, "-owide").stdout.splitlines()
    assert "DELETED" in header and row.split()[:3] == [old, "PyTorchJob", "Failed"]
    items = json.loads(cli("jobs", "--history", "j", "-ojson").stdout)["items"]
    assert [(e["name"], e["deleted"]) for e in items] == [("j", True), ("j", True), ("j", False)]
    causes = cli("jobs", "--history", "--by-cause").stdout
    assert "KeyError: 'label_ids'" in causes and old in causes


def test_a_name_means_its_latest_run_and_a_runs_name_that_run(api, cli):
    old, new = record(api, "j", "failed", 5), record(api, "j", "succeeded", 2)

    def explained(name):
        view = json.loads(cli("explain", name, "-ojson").stdout)
        return view["state"], [each["name"] for each in view["otherRuns"]]

    assert explained("j") == explained("pytorchjob/j") == ("Succeeded", [old])
    latest, both = cli("wait", "j"), cli("wait", old, new)
    assert (latest.returncode, latest.stdout, new in latest.stderr) == (0, "j: Succeeded\n", True)
    assert both.returncode == 1
    assert [line.split(":")[0] for line in both.stdout.splitlines()] == [old, new]
    assert [cli("explain", name).returncode for name in ("tfjob/j", "j.00000000")] == [3, 3]

    job = api.create(pytorch())

    assert explained("j") == explained(run_name(job)) == ("Unseen", [old, new])
    assert explained(old) == ("Failed", [new, "j"])


def test_wait_counts_only_what_a_ttl_deleted_in_the_latest_round(api, cli):
    earlier = record(api, "earlier", "failed", 9, sweep="a")
    record(api, "good", "succeeded", 1, sweep="a")
    record(api, "dismissed", "failed", 1, "Request", sweep="a")

    result = cli("wait", "-l", "sweep=a")

    assert (result.returncode, result.stdout) == (0, "good: Succeeded\n")
    assert f"not counted: {earlier}" in result.stderr


def test_a_job_that_is_deleted_as_it_runs_has_no_result(api, cluster, cli, controller):
    job = api.create(labelled(pytorch(roles={"Master": role()}), sweep="a"))
    wait_until_running(api, job, 1)
    with (
        in_background(cluster, api.namespace, "wait", "j") as (waiting, waited),
        in_background(cluster, api.namespace, "jobs", "--history", "-w") as (watching, watched),
    ):
        eventually(lambda: "Running" in waited() and "Running" in watched())
        api.delete(job)
        assert waiting.wait(60) == 3
        eventually(lambda: run_name(job) in watched())
        watching.send_signal(signal.SIGINT)
    wait_for_record(api, job)

    assert cli("wait", "j").returncode == 3
    text = cli("explain", "j").stdout
    assert "Deleted while Running" in text and "No controller" not in text


def test_a_user_who_may_not_list_records_is_told_what_is_missing(api, cluster):
    record(api, "gone", "failed", 1)
    api.create(pytorch())
    here, kubeconfig = f"-n={api.namespace}", cluster.kubeconfig_for(api.namespace, [])
    rules = ("--verb=get,list,watch", "--resource=pytorchjobs,pods")
    cluster.kubectl("create", "role", "r", *rules, here)
    cluster.kubectl("create", "rolebinding", "r", "--role=r", f"--user={api.namespace}", here)

    def run(*arguments):
        return trainwarden(*arguments, here, KUBECONFIG=kubeconfig)

    eventually(lambda: run("jobs").returncode == 0)
    listed = run("jobs", "--history", "-oname")
    assert (listed.returncode, listed.stdout) == (0, "pytorchjob/j\n")
    assert "deleted jobs are left out" in listed.stderr
    assert "deleted jobs" not in run("explain", "j").stderr


def test_a_command_that_needs_the_job_says_that_it_was_deleted(api, cli):
    record(api, "gone", "failed", 1)

    for command in ("logs", "resubmit", "cancel", "stacks"):
        result = cli(command, "gone")
        assert (result.returncode, "gone has been deleted" in result.stderr) == (3, True)
    assert "has no job never" in cli("logs", "never").stderr
