"""What a TrainJob's `status.trainerStatus` says, and how often that is written."""

from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

from controller.api.status import Condition, JobStatus
from controller.lifecycle.plan import Plan
from controller.lifecycle.status import trainer_status
from controller.logs.lines import RawLine
from controller.logs.progress.follower import Followed
from controller.logs.progress.reading import read_progress
from tests.support import observations as o
from tests.support.jobs import pytorch, recovering
from tests.support.progress import record
from tests.support.trainjobs import merged, runtime, trainjob

ASKING = merged(runtime(), recovering(trainjob(), trainer_status="true"))


def published(*lines, shown=None, now=0, ending=None, job=ASKING, **more):
    job = replace(job, status=JobStatus(trainer_status=shown))
    conditions = (Condition(ending, "True"),) if ending else ()
    plan = Plan(
        job.state, status=changed(job.status, conditions=conditions), is_training=not ending
    )
    found = read_progress([RawLine(o.at(now), each) for each in lines], has_start=False)
    followed = found and Followed(0, found.seen, found)
    trainer_status.follow(o.observe(job, now=now, **more), plan, followed)
    return plan.status.trainer_status


def at_step(step):
    return record(step, total=500, rate=2, loss="0.5")


def metrics(status):
    return {each["name"]: each["value"] for each in status["metrics"]}


def test_it_has_the_percentage_the_estimate_and_the_metrics():
    status = published(at_step(100))

    assert metrics(status) == {"current_step": "100", "total_steps": "500", "loss": "0.5"}
    assert (status["progressPercentage"], status["estimatedRemainingSeconds"]) == (20, 200)
    assert status["lastUpdatedTime"] == o.stamp(0)


def test_it_changes_only_with_news_and_not_too_often():
    first = published(at_step(100))

    assert published(at_step(110), shown=first, now=9) == first
    assert published(at_step(100), shown=first, now=60) == first
    assert published(shown=first, now=60) == first
    assert published(at_step(110), shown=first, now=10)["progressPercentage"] == 22


@pytest.mark.parametrize(
    ("ending", "expected"),
    [("Succeeded", (100, 0)), ("Failed", (99, None)), ("Suspended", (99, None))],
)
def test_only_a_success_is_complete(ending, expected):
    last = published(shown=published(at_step(500)), now=1, ending=ending)
    assert (last["progressPercentage"], last.get("estimatedRemainingSeconds")) == expected


def test_what_a_script_tells_the_sdk_is_passed_on_masked():
    told = record(
        None, "sdk", percent=100, remaining=7, metrics={"f1": "0.9", "password": "hunter2"}
    )

    status = published(told)

    assert (status["progressPercentage"], status["estimatedRemainingSeconds"]) == (99, 7)
    assert metrics(status) == {"f1": "0.9", "password": "***"}


def test_nothing_is_written_unasked_nor_for_another_kind_nor_once_the_field_was_pruned():
    other = o.parsed(recovering(pytorch(), trainer_status="true"))

    assert published(at_step(1), job=merged(runtime())) is None
    assert published(at_step(1), job=other) is None
    assert published(at_step(1), has_written_trainer_status=True) is None
