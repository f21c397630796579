"""A DDP job finds its hang, restarts in its pods, and leaves a node that is broken or lost."""

import json
import re

from bench.ddp import ddp_job
from tests.support.examples import TIMEOUT, log_so_far, succeeds
from tests.support.jobs import pytorch
from tests.support.lifecycle import becomes, event_counts, phases, restarts, uids
from tests.support.real_pods import FOREVER, agent_timeout, runs
from tests.support.waiting import eventually

IN_PLACE = {"restart-scope": "job", "agent": "true", "restart-in-place": "true"}
AVOIDING = IN_PLACE | {"avoid-bad-nodes": "true"}


def quick(document):
    for role in document["spec"]["pytorchReplicaSpecs"].values():
        role["template"]["spec"]["terminationGracePeriodSeconds"] = 1
    return document


def nodes_of(api, job):
    return {name: pod["spec"].get("nodeName") for name, pod in api.children(job).items()}


def says(api, pod, pattern):
    return eventually(lambda: re.search(pattern, log_so_far(api, pod), re.DOTALL), TIMEOUT, 0.5)


def resumed_at(api, attempt):
    return int(says(api, "j-master-0", rf"attempt {attempt} begins.*resumes at step (\d+)")[1])


def test_a_hang_is_named_and_the_job_goes_on_in_the_same_pods(api, controller, cli):
    annotations = IN_PLACE | agent_timeout(16)
    job = api.create(quick(ddp_job("j", annotations, FAULTS="hang@25", STEPS=40)))
    api.wait_for_pods(job, 3, "Running", TIMEOUT)
    pods = uids(api, job)

    stall = api.wait_for(job, "Blocked", "NoProgress", TIMEOUT)["message"]

    line = r"worker-1 \(rank 2\) is in load_batch \(<string>:\d+\)"
    assert re.fullmatch(rf"{line} and has not entered all_reduce \d+; 2 ranks wait for it", stall)
    succeeds(api, job)
    assert uids(api, job) == pods
    assert resumed_at(api, 2) == 20
    number, [restart] = restarts(api, job)
    assert (number, restart["charged"]) == (1, True)
    assert stall in restart["cause"]
    stacks = json.loads(cli("explain", "j", "-o", "json").stdout)["stacks"]
    assert stacks[0] == "worker-1 (rank 2):"
    assert "master-0 (rank 0), worker-0 (rank 1):" in stacks
    assert "[trainwarden]" not in cli("logs", "j").stdout


def test_a_slow_rank_is_only_reported_and_stacks_shows_where_it_is(api, controller, cli):
    job = api.create(quick(ddp_job("j", {"agent": "true", **agent_timeout(8)}, DELAY=1)))

    eventually(lambda: "SlowRank" in event_counts(api, job), TIMEOUT)

    story = json.loads(cli("explain", "j", "-o", "json").stdout)
    assert story["slowRank"].startswith("worker-1 (rank 2) is slow, mostly in load_batch")
    assert (story["state"], story["restarts"]) == ("Running", 0)
    stacks = cli("stacks", "j").stdout
    assert all(f"(rank {rank})" in stacks for rank in range(3))


def test_a_job_that_fails_for_good_keeps_its_error_and_no_pod_running(api, controller, cli):
    document = quick(ddp_job("j", IN_PLACE, workers=1, FAULTS="crash@3"))
    document["spec"]["runPolicy"] = {"backoffLimit": 0}
    job = api.create(document)

    message = api.wait_for(job, "Failed", "BackoffLimitExceeded", TIMEOUT)["message"]

    assert "worker-0 (rank 1)" in message
    assert "KeyError: 'label_ids'" in message
    becomes(lambda: phases(api, job), {"master-0": "Failed", "worker-0": "Failed"})
    assert "KeyError: 'label_ids'" in cli("explain", "j").stdout.partition("Log of the")[2]


def test_a_job_leaves_the_node_that_reports_ecc_errors(api, controller):
    job = api.create(quick(ddp_job("j", AVOIDING, BAD_NODE="local-3", STEPS=40)))
    api.wait_for_pods(job, 3, "Running", TIMEOUT)
    nodes, pods = nodes_of(api, job), uids(api, job)
    on_bad_node = {name for name, node in nodes.items() if node == "local-3"}
    assert len(on_bad_node) == 1

    succeeds(api, job)

    assert "local-3" not in nodes_of(api, job).values()
    assert {name for name, uid in uids(api, job).items() if uid != pods[name]} == on_bad_node
    assert resumed_at(api, 2) == 10
    assert event_counts(api, job)["AvoidingNode"] == 1
    eventually(lambda: controller.metric("trainwarden_node_failures_total") == 1)
    assert controller.metric("trainwarden_node_failures_total", node="local-3", cause="GpuFault")


def test_a_job_survives_a_lost_node(cluster, api, controller):
    job = api.create(quick(ddp_job("j", AVOIDING | {"force-delete-after": "1s"})))
    says(api, "j-master-0", "saved step 20")
    nodes, pods = nodes_of(api, job), uids(api, job)
    on_lost_node = {name for name, node in nodes.items() if node == "local-2"}
    assert len(on_lost_node) == 1

    with cluster.cut_off("local-2"):
        eventually(lambda: "local-2" not in nodes_of(api, job).values(), TIMEOUT)
        step = resumed_at(api, 2)
        says(api, "j-master-0", f"saved step {step + 20}")

        assert step >= 20
        assert {name for name, uid in uids(api, job).items() if uid != pods[name]} == on_lost_node
        number, [restart] = restarts(api, job)
        assert (number, restart["charged"]) == (1, False)
        assert "node local-2 has stopped reporting" in restart["cause"]


def test_a_master_that_exits_0_as_its_workers_node_dies_runs_again(cluster, api, controller):
    def on(node, command):
        return runs(command, "OnFailure", nodeSelector={"kubernetes.io/hostname": node})

    master = on("local", "until [ -e /tmp/leave ]; do sleep 0.1; done")
    job = api.create(pytorch(roles={"Master": master, "Worker": on("local-3", FOREVER)}))
    api.wait_for_pods(job, 2, "Running", TIMEOUT)

    with cluster.cut_off("local-3"):
        cluster.kubectl("exec", f"-n={api.namespace}", "j-master-0", "--", "touch", "/tmp/leave")
        [restart] = eventually(lambda: restarts(api, job)[1])

    assert not restart["charged"]
    assert "j-worker-0 on node local-3" in restart["cause"]
    api.wait_for(job, "Running", timeout=TIMEOUT)
