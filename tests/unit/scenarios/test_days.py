"""GPU time by day."""

from datetime import UTC, timedelta, timezone

from pytest import approx

from controller.views.days import days_of
from controller.views.usage import usage_of
from tests.support.jobs import pytorch, role, with_gpus
from tests.support.outcomes import wait_until_running
from tests.support.records import parsed

HOUR = 3600


def test_a_job_that_runs_past_midnight_counts_for_both_days(api, controller, nodes):
    job = api.create(pytorch(roles={"Master": role(script="manual", container=with_gpus(2))}))
    began = api.now
    api.sleep(HOUR)
    nodes.start("j-master-0")
    wait_until_running(api, job, 1)
    api.sleep(4 * HOUR)
    nodes.exit("j-master-0", 0)
    api.wait_for(job, "Succeeded")
    jobs, now = [(parsed(api.refresh(job)), ())], api.now + timedelta(days=1)
    # There, the job was submitted at 22:00.
    zone = timezone(timedelta(hours=22 - began.astimezone(UTC).hour))

    days = days_of(jobs, now, 4, zone)

    expected = [(0, 0), (2, 2), (6, 0), (0, 0)]
    assert [(day.useful, day.lost) for day in days] == [approx(e, abs=0.01) for e in expected]
    total = usage_of(jobs, now).gpu_hours.total
    assert sum(day.useful + day.lost for day in days) == approx(total, abs=0.01)
