"""`trainwarden logs` and `explain`, on the logs of a real kubelet."""

import os
from copy import deepcopy
from datetime import datetime

from tests.support.cli import in_background, trainwarden
from tests.support.jobs import mpi, pytorch, recovering
from tests.support.lifecycle import becomes, restarts
from tests.support.real_pods import FOREVER, runs
from tests.support.waiting import eventually


def test_explain_and_logs_show_what_the_failed_rank_said(api, controller, cli):
    last_words = r"seq 30; printf '\033[31mCUDA\033]0;x\007 error\n'; exit 3"
    script = f"case $HOSTNAME in *-1) {last_words} ;; *) echo fine ;; esac"
    job = api.create(pytorch(roles={"Worker": runs(script, replicas=2)}))
    api.wait_for(job, "Failed")

    story = cli("explain", "j").stdout

    assert "j-worker-1 on node local: container pytorch exited with code 3" in story
    assert "  | 30\n  | CUDA error\n" in story
    assert "| 21\n" not in story
    expected = ["[worker-0] fine", "[worker-1] CUDA\\x1b]0;x\\x07 error"]
    eventually(lambda: sorted(cli("logs", "j", "--tail=1").stdout.splitlines()) == expected)
    assert cli("logs", "j", "--replica=worker-0").stdout == "[worker-0] fine\n"


def test_the_run_that_failed_is_shown_once_kubernetes_has_removed_its_log(api, controller, cli):
    fails = runs("echo step 7; sleep 2; echo out of luck; exit 3", "OnFailure")
    in_place = {"agent": "true", "restart_scope": "job", "restart_in_place": "true"}
    documents = {
        "worker-0": pytorch("a", {"Master": runs(FOREVER), "Worker": fails}),
        "master-0": recovering(pytorch("b", {"Master": deepcopy(fails)}), **in_place),
        "launcher": mpi("c", {"Launcher": deepcopy(fails), "Worker": runs(FOREVER)}),
    }
    for document, limit in zip(documents.values(), (1, 0, 2), strict=True):
        document["spec"]["runPolicy"] = {"backoffLimit": limit}
    jobs = {replica: api.create(document) for replica, document in documents.items()}

    for replica, job in jobs.items():
        api.wait_for(job, "Failed", timeout=120)
        name, last_words = job["metadata"]["name"], f"[{replica}] out of luck\n"
        eventually(lambda name=name: "kept end" in cli("logs", name, "--previous").stderr, 120)
        for flags in ((), ("--previous",)):
            result = cli("logs", name, *flags)
            assert (result.returncode, last_words in result.stdout) == (0, True)
            assert "unable to retrieve" not in result.stdout
        assert "| out of luck" in cli("explain", name).stdout


def test_following_goes_through_a_restart_and_ends_with_the_job(api, cluster, controller):
    until_told = "until [ -e /tmp/go ]; do sleep 0.2; done"
    script = f"echo try $TRAINWARDEN_ATTEMPT; {until_told}; echo bye; [ $TRAINWARDEN_ATTEMPT = 2 ]"
    api.create(
        recovering(pytorch(roles={"Master": runs(script, "OnFailure")}), restart_scope="job")
    )

    with in_background(cluster, api.namespace, "logs", "j", "-f") as (process, output):
        for attempt in (1, 2):
            eventually(lambda attempt=attempt: f"try {attempt}" in output())
            cluster.kubectl("exec", f"-n={api.namespace}", "j-master-0", "--", "touch", "/tmp/go")
        assert process.wait(60) == 0
        lines = output().replace("[master-0] ", "").splitlines()
    [mark] = (line for line in lines if line.startswith("---"))
    assert "Restart: " in mark and lines.index(mark) < lines.index("try 2")
    assert [line for line in lines if line != mark] == ["try 1", "bye", "try 2", "bye"]


def test_exec_logs_and_cancel_on_running_ranks(api, cluster, controller, cli):
    def run(*arguments):
        path = f"{cluster.kubectl_path.parent}:{os.environ['PATH']}"
        where = (f"-n={api.namespace}", f"--kubeconfig={cluster.kubeconfig}")
        return trainwarden("exec", *where, *arguments, PATH=path)

    script = "echo up; until [ -e /tmp/crash ]; do sleep 0.2; done; echo crashing; exit 3"
    job = api.create(pytorch(roles={"Worker": runs(script, "OnFailure", replicas=2)}))
    assert cli("wait", "j", "--for=Running").returncode == 0

    names = sorted(run("j", "--", "hostname").stdout.splitlines())
    assert names == ["[worker-0] j-worker-0", "[worker-1] j-worker-1"]
    assert run("j", "--replica=1", "--", "sh", "-c", "hostname; exit 7").returncode == 7
    assert "failed in worker-1" in run("j", "--", "sh", "-c", "[ $HOSTNAME = j-worker-0 ]").stderr
    assert run("j").stderr == "In worker-0\n"

    for turn, pod in enumerate(("j-worker-1", "j-worker-0", "j-worker-1")):
        run(pod, "--", "sh", "-c", f"echo turn {turn} > /proc/1/fd/1")
    expected = ["[worker-1] turn 0", "[worker-0] turn 1", "[worker-1] turn 2"]
    becomes(lambda: cli("logs", "j", "--since=1h").stdout.splitlines()[2:], expected)
    stamps = [line.split()[1] for line in cli("logs", "j", "--timestamps").stdout.splitlines()]
    assert stamps == sorted(stamps) and datetime.fromisoformat(stamps[0]).tzinfo
    becomes(lambda: cli("logs", "j", "--since=1s").stdout, "")

    assert "has not restarted" in cli("logs", "j", "--previous").stderr
    run("j-worker-1", "--", "touch", "/tmp/crash")
    becomes(lambda: restarts(api, job)[0], 1)
    becomes(lambda: cli("logs", "j", "-p", "--tail=1").stdout, "[worker-1] crashing\n")
    assert "Restart: " in cli("logs", "j").stderr

    assert cli("cancel", "j").returncode == 0
    api.wait_for_pods(job, 2, "Failed")
    assert cli("logs", "j-worker-0").stdout == "[worker-0] up\n[worker-0] turn 1\n"
