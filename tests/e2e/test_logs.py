"""`trainwarden logs` and `explain`, on the logs of a real kubelet."""

from tests.support.cli import in_background
from tests.support.jobs import pytorch, recovering
from tests.support.real_pods import runs
from tests.support.waiting import eventually


def test_explain_and_logs_show_what_the_failed_rank_said(api, controller, cli):
    last_words = r"seq 30; printf '\033[31mCUDA\033]0;x\007 error\n'; exit 3"
    script = f"case $HOSTNAME in *-1) {last_words} ;; *) echo fine ;; esac"
    job = api.create(pytorch(roles={"Worker": runs(script, replicas=2)}))
    api.wait_for(job, "Failed")

    story = cli("explain", "j").stdout

    assert "j-worker-1 on node local: container pytorch exited with code 3" in story
    assert "  | 30\n  | CUDA\\x1b]0;x\\x07 error\n" in story
    assert "| 21\n" not in story
    expected = "[worker-0] fine\n[worker-1] CUDA\\x1b]0;x\\x07 error\n"
    eventually(lambda: cli("logs", "j", "--tail=1").stdout == expected)
    assert cli("logs", "j", "--replica=worker-0").stdout == "[worker-0] fine\n"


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
        assert output().replace("[master-0] ", "").splitlines() == ["try 1", "bye", "try 2", "bye"]
