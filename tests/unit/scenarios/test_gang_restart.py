"""`restart-scope: job`: one rank's failure renews every pod, once, at one charge."""

from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import (
    STATE_ANNOTATION,
    annotate,
    becomes,
    hold,
    let_go,
    phases,
    restarts,
    set_policy,
    wait_for_attempt,
)


def gang(api, document=None, **policy):
    job = api.create(recovering(document or pytorch(policy=policy), restart_scope="job"))
    return job, wait_for_attempt(api, job, 1)


def test_no_new_pod_starts_until_all_old_ones_are_gone_also_across_a_crash(api, controller, nodes):
    job, first = gang(api)
    hold(api, first["j-worker-0"])
    nodes.exit("j-worker-1", 1)
    becomes(lambda: list(phases(api, job)), ["worker-0"])

    controller.restart()
    assert list(phases(api, job)) == ["worker-0"]
    assert "j-worker-1" in api.wait_for(job, "Restarting")["message"]

    let_go(api, first["j-worker-0"])
    wait_for_attempt(api, job, 2)
    assert restarts(api, job)[0] == 1


def test_a_rank_that_vanished_while_nobody_watched_restarts_the_gang_free(api, controller):
    job, first = gang(api, backoffLimit=0)

    controller.kill()
    api.delete(first["j-worker-0"], grace_seconds=0)
    controller.start()

    wait_for_attempt(api, job, 2)
    [restart] = restarts(api, job)[1]
    assert (restart["cause"], restart["charged"]) == ("pod j-worker-0: was deleted", False)


def test_a_rank_that_had_succeeded_runs_again(api, controller, nodes):
    job, _ = gang(api, pytorch(roles={"Worker": role(3)}))
    nodes.exit("j-worker-0", 0)
    nodes.exit("j-worker-1", 1)

    for name in wait_for_attempt(api, job, 2):
        nodes.exit(name, 0)
    api.wait_for(job, "Succeeded")


def test_a_role_that_never_restarts_still_fails_the_job(api, controller, nodes):
    job, _ = gang(api, pytorch(roles={"Master": role(), "Worker": role(2, "Never")}))
    nodes.exit("j-worker-1", 1)
    assert "j-worker-1" in api.wait_for(job, "Failed", "ReplicaFailed")["message"]


def test_a_resume_is_a_new_attempt_and_no_restart(api, controller):
    job, _ = gang(api, backoffLimit=0)
    set_policy(api, job, suspend=True)
    api.wait_for_pods(job, 0)
    set_policy(api, job, suspend=False)

    wait_for_attempt(api, job, 2)
    assert restarts(api, job) == (0, [])


def test_a_lost_record_is_rebuilt_from_the_pods(api, controller, nodes):
    job, _ = gang(api)
    nodes.exit("j-worker-0", 1)
    wait_for_attempt(api, job, 2)

    annotate(api, job, {STATE_ANNOTATION: None})
    nodes.exit("j-worker-0", 1)

    wait_for_attempt(api, job, 3)
