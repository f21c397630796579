"""A job's record gives the same views as the job, and nothing that was secret in its spec."""

import json
import re
from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import asdict

from controller.api import labels
from controller.api.cause import Failure
from controller.api.job import Deletion, DeletionCause
from controller.api.job_record import RecordSpec
from controller.api.state_codec import encode_state
from controller.records.content import record_of
from controller.views.job_view import duration_of, is_training, job_view
from controller.views.records import deleted_jobs, job_of
from controller.views.summary import summarize
from controller.views.usage import usage_of
from tests.support.jobs import labelled, pytorch, recovering, role, with_gpus
from tests.support.outcomes import wait_until_running
from tests.support.records import STORED, as_listed, parsed, record_document, renamed
from tests.support.superset import lost

TRACEBACK = (
    "Traceback (most recent call last):",
    '  File "train.py", line 8, in <module>',
    "KeyError: 'label_ids'",
)


def on_gpus(restart="Never", **policy):
    container = {**with_gpus(2), "env": [{"name": "PLAIN", "value": "only-in-env"}]}
    roles = {
        name: role(1, restart, command=["train", "only-in-command"], container=container)
        for name in ("Master", "Worker")
    }
    return labelled(pytorch(roles=roles, policy={"cleanPodPolicy": "All", **policy}), team="a")


@pytest.fixture
def running(api, controller):
    job = api.create(on_gpus())
    wait_until_running(api, job, 2)
    api.sleep(60)
    return api.refresh(job)


@pytest.fixture
def failed(api, controller, nodes):
    job = api.create(recovering(on_gpus("OnFailure", backoffLimit=1), restart_scope="job"))
    for line in ("step 10/100 loss 2.5", "step 20/100 loss 1.5", *TRACEBACK):
        controller.write_log("j-master-0", line)
    for after in ("Restarting", "Failed"):
        wait_until_running(api, job, 2)
        api.sleep(30)
        nodes.exit("j-master-0", 1)
        api.wait_for(job, after)
    api.wait_for_pods(job, 0)
    return api.refresh(job)


def restored(job, at, cause=DeletionCause.REQUEST, **options):
    return job_of(as_listed(record_document(job, at, cause, **options)))


def test_a_failed_job_is_explained_as_it_was(api, failed):
    before = job_view(parsed(failed), [], api.now)

    after = job_view(restored(failed, api.now, DeletionCause.TTL), [], api.now + timedelta(days=9))

    assert before.root_cause.error == "KeyError: 'label_ids'"
    assert before.restarts == 1
    assert before.gpu_time.total > 0
    changed = {key for key, value in asdict(after).items() if value != getattr(before, key)}
    assert changed - {"next_step"} == {"deleted", "deleted_at", "timeline"}
    assert after.timeline[:-1] == before.timeline
    assert (after.timeline[-1].what, after.timeline[-1].detail) == ("Deleted", "its TTL was up")


def test_a_job_that_was_deleted_as_it_ran_holds_no_gpus_and_accrues_no_time(api, running):
    job, later = restored(running, api.now), api.now + timedelta(days=1)

    summary, usage = summarize(job, later), usage_of([(job, [])], later)

    assert (summary.state, summary.message) == ("Deleted", "Deleted while Running")
    assert summary.deleted_at == summary.ended == api.now
    assert (summary.uid, summary.labels) == (running["metadata"]["uid"], {"team": "a"})
    assert (usage.gpus, usage.idle) == (0, [])
    assert usage.gpu_hours.total == pytest.approx(4 * 60 / 3600, rel=0.05)
    assert duration_of(job, later) == pytest.approx(60, abs=2)
    assert sum(span.seconds for span in job_view(job, [], later).spans) < 62
    assert not is_training(job, later)


@pytest.mark.parametrize("name", STORED)
def test_the_advice_for_a_deleted_job_has_no_command_that_needs_the_job(api, name):
    step = job_view(job_of(as_listed(STORED[name])), [], api.now).next_step

    assert "are gone" in step and "`" not in step
    assert ("submit its manifest" in step) == (name != "succeeded")
    assert ("Fix the code" in step) == (name == "failed")


@pytest.mark.parametrize("reason", Failure)
def test_no_failure_of_a_deleted_job_is_met_with_its_logs_or_a_copy(api, reason):
    document = renamed(STORED["failed"], "j", "1a2b3c4d")
    ending = {"type": "Failed", "status": "True", "reason": reason, "message": "It failed"}
    document["spec"] |= {"state": "", "conditions": [ending]}

    view = job_view(job_of(as_listed(document)), [], api.now)

    assert view.reason == reason
    assert not re.search("trainwarden (logs|resubmit|cancel)|delete the job", view.next_step)


def test_a_deletion_that_nobody_saw_has_no_time(api, failed):
    document = record_document(failed, api.now)
    del document["spec"]["deletion"]

    view = job_view(job_of(as_listed(document)), [], api.now)

    assert (view.state, view.deleted, view.deleted_at) == ("Failed", True, None)
    assert view.timeline[-1].what == "Failed"


def test_the_record_of_a_job_that_exists_is_no_deleted_job(api, failed):
    records = [as_listed(record_document(failed, api.now))]

    assert deleted_jobs(records, {failed["metadata"]["uid"]}) == []
    assert [job.name for job in deleted_jobs(records, set())] == ["j"]


def test_it_has_no_command_variable_annotation_or_secret_of_a_sweep(api, failed):
    values = json.dumps({"LR": "0.1", "HF_TOKEN": "only-in-sweep"})
    failed["metadata"]["annotations"] |= {"note": "only-in-note", labels.SWEEP_VALUES: values}

    document = record_document(failed, api.now)

    assert "only-in" not in json.dumps(document)
    assert json.loads(document["spec"]["annotations"][labels.SWEEP_VALUES])["LR"] == "0.1"


@pytest.mark.parametrize("max_bytes", [2048, 3072, 4096, 8192])
def test_a_record_is_cut_to_its_size_and_keeps_its_outcome_and_gpu_time(api, failed, max_bytes):
    failed["metadata"]["labels"] |= {f"label-{n}": "x" * 60 for n in range(500)}
    deletion = Deletion(api.now, DeletionCause.TTL)

    record = record_of(parsed(failed), deletion, max_bytes=max_bytes)

    assert len(record.encoded()) <= max_bytes
    assert record.spec.abridged
    job, whole = restored(failed, api.now, max_bytes=max_bytes), parsed(failed)
    assert job_view(job, [], api.now).reason == "BackoffLimitExceeded"
    assert job.state.lifetime.history.gpu_time.total == whole.state.lifetime.history.gpu_time.total


@pytest.mark.parametrize(
    "damage",
    [
        {"format": 2},
        {"ended": "yesterday"},
        {"created": "0001-01-01T00:00:00+14:00"},
        {"roles": [{"name": "Worker", "replicas": 10**12}]},
        {"runPolicy": {"cleanPodPolicy": "Some"}},
        {
            "job": {
                "apiVersion": "kubeflow.org/v1",
                "kind": "PyTorchJob",
                "name": "j;rm",
                "uid": "1",
            }
        },
    ],
    ids=str,
)
def test_a_damaged_or_later_record_is_no_job(api, running, damage):
    document = record_document(running, api.now)
    document["spec"] |= damage

    assert job_of(as_listed(document)) is None


def test_a_damaged_state_costs_only_the_details(api, failed):
    document = record_document(failed, api.now)
    document["spec"] |= {"state": "{", "fromALaterRelease": True}

    assert job_view(job_of(as_listed(document)), [], api.now).reason == "BackoffLimitExceeded"


@pytest.mark.parametrize("name", STORED)
def test_a_stored_record_opens_whole(name):
    stored = STORED[name]["spec"]

    spec, job = msgspec.convert(stored, RecordSpec), job_of(as_listed(STORED[name]))

    assert lost(stored, json.loads(msgspec.json.encode(spec))) == []
    assert lost(json.loads(stored["state"]), json.loads(encode_state(job.state))) == []


def test_stored_records_keep_their_meaning(api):
    views = {name: job_view(job_of(as_listed(each)), [], api.now) for name, each in STORED.items()}

    assert {name: (view.state, view.gpu_time.total) for name, view in views.items()} == {
        "failed": ("Failed", pytest.approx(242.28 / 3600)),
        "succeeded": ("Succeeded", pytest.approx(240.46 / 3600, abs=1e-6)),
        "deleted": ("Deleted", pytest.approx(360.63 / 3600)),
    }
    failed = views["failed"]
    assert failed.headline == "KeyError: 'label_ids' at train.py:8 (master-0)"
    assert (failed.restarts, failed.progress.step, failed.progress.loss) == (1, 50, 0.06)
    assert [start.repeated_steps for start in failed.training.starts] == [0, 10]
    assert {each.name: each.value for each in failed.settings}["backoffLimit"] == "1"
