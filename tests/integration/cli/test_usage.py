"""`trainwarden usage` and the metrics of GPU time, against a run whose times are known."""

import json
import time

from pytest import approx

from controller.kube.resources import QUOTAS
from tests.support.jobs import pytorch, recovering, role, with_gpus
from tests.support.lifecycle import becomes, wait_for_attempt
from tests.support.outcomes import wait_until_running
from tests.support.waiting import eventually

GPUS = 4


def usage(cli):
    return json.loads(cli("usage", "-ojson").stdout)


def lasted(*periods):
    """The least and the most GPU-seconds, where each start and end is known to lie in a span."""
    least = sum(min(end) - max(start) for start, end in periods)
    most = sum(max(end) - min(start) for start, end in periods)
    return GPUS * least, GPUS * most


def within(bounds, margin):
    least, most = bounds
    return approx((least + most) / 2, abs=(most - least) / 2 + margin)


def test_it_agrees_within_two_percent_with_a_scripted_run(api, controller, cli, nodes):
    def bound(attempt):
        """The span in which its pods got their node. A busy machine widens it."""
        before = time.time()

        def are_bound():
            nonlocal before
            asked, pods = time.time(), api.children(job).values()
            marks = [
                pod["metadata"]["annotations"]["trainwarden.io/attempt"]
                for pod in pods
                if pod["spec"].get("nodeName")
            ]
            before = before if str(attempt) in marks else asked
            return marks == [str(attempt)] * 2

        eventually(are_bound, interval=0.02)
        return before, time.time()

    def after(seconds, step, *arguments):
        """The pauses are this test's input. Returns the span in which both pods took the step."""
        time.sleep(seconds)
        before = time.time()
        for name in ("j-worker-0", "j-worker-1"):
            step(name, *arguments)
        return before, time.time()

    workers = role(2, "OnFailure", script="manual", container=with_gpus(GPUS // 2))
    job = api.create(recovering(pytorch(roles={"Worker": workers}), restart_scope="job"))
    first, started, crashed = bound(1), after(5, nodes.start), after(40, nodes.exit, 137)
    second, restarted = bound(2), after(5, nodes.start)
    wait_for_attempt(api, job, 2, pods=2)
    finished = after(35, nodes.exit, 0)
    api.wait_for(job, "Succeeded")

    total = lasted((first, crashed), (second, finished))
    useful = lasted((started, crashed), (restarted, finished))
    starts = {"Starting": (first, started), "Killed": (second, restarted)}
    margin = 0.02 * min(total)
    found = usage(cli)
    hours = found["gpuHours"]
    print(f"known {total=} {useful=}; found {hours}")
    assert hours["total"] * 3600 == within(total, margin)
    assert hours["useful"] * 3600 == within(useful, 0.02 * min(useful))
    for cause, period in starts.items():
        assert hours["lost"][cause] * 3600 == within(lasted(period), margin)
    assert (found["gpus"], found["idle"]) == (0, [])
    assert sum(node["causes"]["Killed"] for node in found["nodes"]) >= 1

    api.delete(job)
    series = "trainwarden_gpu_seconds_total"
    becomes(lambda: controller.metric(series, job_namespace=api.namespace), within(total, margin))
    series = "trainwarden_gpu_lost_seconds_total"
    assert controller.metric(series) == within(lasted(*starts.values()), margin)


def test_ended_jobs_and_half_gangs_are_named_also_to_the_job_that_waits(
    api, controller, cli, nodes
):
    def roles(**worker):
        return {
            "Master": role(container=with_gpus()),
            "Worker": role(container=with_gpus(2), **worker),
        }

    ended = api.create(pytorch("ended", roles()))
    wait_until_running(api, ended, 2)
    nodes.exit("ended-master-0", 0)
    half = api.create(pytorch("half", roles(nodeSelector={"a": "b"})))
    api.wait_for(half, "Blocked", "Unschedulable")
    api.wait_for(ended, "Succeeded")
    hard = {"hard": {"requests.nvidia.com/gpu": 6}}
    api.create({"apiVersion": "v1", "kind": QUOTAS.kind, "metadata": {"name": "q"}, "spec": hard})
    eventually(lambda: api.get(QUOTAS, "q")["status"].get("used"))
    waits = api.create(pytorch("waits", roles()))
    api.wait_for(waits, "Blocked", "QuotaExceeded")

    def idle(found):
        return [(each["name"], each["gpus"], each["cause"]) for each in found]

    expected = [("ended", 2, "AfterTheEnd"), ("half", 1, "Unschedulable")]
    assert idle(usage(cli)["idle"]) == expected
    assert f"`trainwarden cancel NAME -n {api.namespace}`" in cli("usage").stdout
    story = json.loads(cli("explain", "waits", "-ojson").stdout)
    assert idle(story["idleJobs"]) == expected and "trainwarden cancel" in story["nextStep"]
    becomes(lambda: controller.metric("trainwarden_gpus_idle", job_namespace=api.namespace), 3)

    assert cli("cancel", "ended").returncode == 0

    wait_until_running(api, waits, 2)
    assert idle(usage(cli)["idle"]) == expected[1:]
    assert api.namespace in cli("usage", "-A", "-owide").stdout
