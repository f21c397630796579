"""The steps in a job's logs reach `usage`, `explain` and the metrics."""

import json
import time

import pytest
from pytest import approx

from tests.support.jobs import pytorch, recovering, role, with_gpus
from tests.support.lifecycle import becomes, wait_for_attempt
from tests.support.outcomes import wait_until_running

pytestmark = pytest.mark.alone  # `logs` changes every node.

POD, GPUS, SECONDS = "j-master-0", 2, 3


def test_a_step_that_is_taken_twice_counts_once(api, cli, controller, logs, nodes):
    def train(**fields):
        """The pause is this test's input: a second of loading, and then 100 steps."""
        time.sleep(1 + SECONDS)
        record = {"event": "progress", "source": "transformers", "trained": SECONDS, **fields}
        logs.write(POD, f"[trainwarden] {json.dumps(record)}")

    def gpu_seconds(cause):
        return json.loads(cli("usage", "-ojson").stdout)["gpuHours"]["lost"].get(cause, 0) * 3600

    master = role(1, "OnFailure", container=with_gpus(GPUS))
    job = api.create(recovering(pytorch(roles={"Master": master}), restart_scope="job"))
    wait_until_running(api, job, 1)
    train(step=100)
    nodes.exit(POD, 1)
    wait_for_attempt(api, job, 2, pods=1)
    logs.lines[POD].clear()
    train(first_step=50, step=150, resumed={"step": 50})

    # The running attempt is not stored yet, so this comes from its log.
    repeated = gpu_seconds("RepeatedSteps")
    assert repeated >= GPUS * SECONDS / 2 - 0.01
    nodes.exit(POD, 0)
    api.wait_for(job, "Succeeded")

    kept = approx(GPUS * SECONDS * 1.5, rel=0.05)
    becomes(lambda: controller.metric("trainwarden_gpu_kept_seconds_total"), kept)
    for cause in ("RepeatedSteps", "Loading"):
        expected = approx(gpu_seconds(cause), abs=0.1)
        series = "trainwarden_gpu_lost_seconds_total"
        becomes(lambda cause=cause, series=series: controller.metric(series, cause=cause), expected)
    assert "% useful; lost: " in cli("explain", "j").stdout
    story = json.loads(cli("explain", "j", "-ojson").stdout)
    assert GPUS * story["goodput"]["keptSeconds"] == kept
    assert story["gpuTime"]["lost"]["RepeatedSteps"] * 3600 == approx(repeated, abs=0.1)
    assert story["gpuTime"]["lost"]["Loading"] > 0 and not story["gpuTime"]["isUpperBound"]
