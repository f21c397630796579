"""Containers that really crash: how the job ends, and what it says."""

from tests.support.jobs import pytorch
from tests.support.lifecycle import becomes, creations, existing, phases, set_policy
from tests.support.real_pods import FOREVER, runs


def test_a_failure_quotes_the_kernel_or_the_programs_last_words(api, controller):
    small = {"resources": {"limits": {"memory": "24Mi"}}}
    hog = runs("exec awk 'BEGIN { s = \"x\"; while (1) s = s s }'", container=small)
    hungry = api.create(pytorch("hungry", {"Master": hog}))
    talks = runs("echo loss is NaN > /dev/termination-log; exit 7")
    diverges = api.create(pytorch("diverges", {"Master": talks}))

    message = api.wait_for(hungry, "Failed", "ReplicaFailed")["message"]
    node = existing(api, "hungry-master-0")["spec"]["nodeName"]
    for fact in ("hungry-master-0", "container pytorch", "code 137", "OOMKilled", node):
        assert fact in message

    message = api.wait_for(diverges, "Failed", "ReplicaFailed")["message"]
    assert "code 7" in message
    assert "loss is NaN" in message


def test_a_crash_loop_blocks_the_job_until_its_backoff_limit_ends_it(api, controller):
    roles = {"Worker": runs("echo no data; exit 3", "OnFailure")}
    job = api.create(pytorch(roles=roles))

    message = api.wait_for(job, "Blocked", "CrashLoopBackOff")["message"]
    assert "j-worker-0" in message
    assert "code 3" in message

    set_policy(api, job, backoffLimit=2)

    assert "code 3" in api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
    becomes(lambda: phases(api, job), {"worker-0": "Failed"})
    assert api.logs("j-worker-0") == "no data\n"


def test_a_retryable_exit_is_retried_as_often_as_allowed_and_then_all_stops(api, controller):
    roles = {"Master": runs(FOREVER, "ExitCode"), "Worker": runs("exit 137", "ExitCode")}
    job = api.create(pytorch(roles=roles, policy={"backoffLimit": 2}))

    message = api.wait_for(job, "Failed", "BackoffLimitExceeded", timeout=180)["message"]

    assert "code 137" in message
    assert creations(controller) == {"j-master-0": 1, "j-worker-0": 3}
    becomes(lambda: phases(api, job), {"master-0": "Failed", "worker-0": "Failed"})
