"""`jobs`, `explain` and `wait`. What needs real logs is in the end-to-end tier."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, environment, in_background, trainwarden
from tests.support.jobs import mpi, pytorch, role
from tests.support.kinds import tf
from tests.support.lifecycle import becomes, restarts
from tests.support.outcomes import wait_until_running
from tests.support.waiting import eventually

SCRIPTS = Path(COMMAND[0]).parent


def unschedulable(name):
    return pytorch(name, {"Master": role(nodeSelector={"gpu": "none"})})


def test_jobs_shows_every_kind_with_its_cause(api, controller, cli, nodes):
    fine = api.create(pytorch("fine"))
    wait_until_running(api, fine)
    wait_until_running(api, api.create(mpi("pi")))
    api.wait_for(api.create(unschedulable("big")), "Blocked")
    nodes.exit("fine-worker-0", 1)
    becomes(lambda: restarts(api, fine)[0], 1)

    def table():
        return [line.split(maxsplit=6) for line in cli("jobs").stdout.splitlines()]

    becomes(
        lambda: [row[:5] for row in table()],
        [
            ["NAME", "KIND", "STATE", "READY", "RESTARTS"],
            ["big", "PyTorchJob", "Blocked", "0/1", "0"],
            ["fine", "PyTorchJob", "Running", "3/3", "1"],
            ["pi", "MPIJob", "Running", "3/3", "0"],
        ],
    )
    assert table()[1][6].startswith("Unschedulable: pod big-master-0")
    everywhere = json.loads(cli("jobs", "-A", "-ojson").stdout)["items"]
    assert (api.namespace, "pi", 3) in [(j["namespace"], j["name"], j["ready"]) for j in everywhere]


def test_a_watch_prints_each_change_until_ctrl_c(api, cluster, controller, nodes):
    job = api.create(pytorch(roles={"Master": role()}))
    with in_background(cluster, api.namespace, "jobs", "--watch") as (process, output):
        eventually(lambda: "Running" in output())
        nodes.exit("j-master-0", 0)
        eventually(lambda: "Succeeded" in output())
        api.delete(job)
        eventually(lambda: "Deleted" in output())
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


@pytest.mark.parametrize(("code", "expected"), [(0, 0), (7, 1)])
def test_wait_sees_an_ending_that_a_ttl_deletes_at_once(
    api, cluster, cli, controller, nodes, code, expected
):
    document = pytorch(roles={"Master": role(1, "Never")}, policy={"ttlSecondsAfterFinished": 0})
    job = api.create(document)
    with in_background(cluster, api.namespace, "wait", "j") as (process, output):
        eventually(lambda: "j: Running" in output())
        nodes.exit("j-master-0", code)
        assert process.wait(60) == expected
        assert ("exited with code 7" if code else "j: Succeeded") in output()

    becomes(lambda: api.refresh(job), None)
    eventually(
        lambda: ("exited with code 7" if code else "Succeeded") in cli("explain", "j").stdout
    )


def test_wait_says_what_it_waits_for_and_times_out(api, controller, cli):
    api.wait_for(api.create(unschedulable("j")), "Blocked")
    result = cli("wait", "j", "--timeout=1s")
    assert result.returncode == 4
    assert "Unschedulable" in result.stderr


def test_explain_points_at_the_controller_when_nothing_has_seen_the_job(api, cli):
    api.create(pytorch())
    assert "trainwarden doctor" in cli("explain", "j").stdout


def test_a_name_that_is_unknown_or_ambiguous_gets_the_choices(api, cli):
    api.create(pytorch("resnet"))
    api.create(tf("resnet"))

    answers = [cli("explain", name) for name in ("resnt", "resnet", "../x", "cronjob/resnet")]

    assert [(each.returncode, each.stderr.count("\n")) for each in answers] == [(3, 1)] * 4
    assert "did you mean resnet?" in answers[0].stderr
    assert "pytorchjob/resnet or tfjob/resnet" in answers[1].stderr
    assert cli("explain", "tfjobs/resnet").stdout.startswith("TFJob")


def test_a_user_who_may_read_one_kind_sees_that_one(api, cluster):
    api.create(pytorch())
    here = f"--namespace={api.namespace}"
    nobody = cluster.kubeconfig_for(api.namespace, [])
    assert trainwarden("jobs", here, KUBECONFIG=nobody).returncode == 3
    cluster.kubectl("create", "role", "r", "--verb=get,list,watch", "--resource=pytorchjobs", here)
    cluster.kubectl("create", "rolebinding", "r", "--role=r", f"--user={api.namespace}", here)

    eventually(lambda: "?/3" in trainwarden("jobs", here, KUBECONFIG=nobody).stdout)
    assert trainwarden("explain", "j", here, KUBECONFIG=nobody).stdout.startswith("PyTorchJob")


def test_colour_is_for_a_terminal_that_wants_it(api, cluster, controller, cli):
    api.wait_for(api.create(unschedulable("j")), "Blocked")

    def on_terminal(**variables):
        ours, theirs = pty.openpty()
        env = environment(KUBECONFIG=cluster.kubeconfig, **variables)
        subprocess.run([*COMMAND, "jobs", f"-n{api.namespace}"], env=env, stdout=theirs, check=True)
        with os.fdopen(ours, "rb", buffering=0) as screen:
            os.close(theirs)
            return screen.read(65536)

    assert b"\x1b[33mBlocked" in on_terminal(NO_COLOR="")
    assert b"\x1b" not in on_terminal(NO_COLOR=1)
    assert "\x1b" not in cli("jobs").stdout


def test_the_shell_completes_job_names(api, cluster):
    api.create(pytorch("resnet"))
    api.create(pytorch("bert"))
    assert "_TRAINWARDEN_COMPLETE=bash_complete" in trainwarden("completion", "bash").stdout

    completed = trainwarden(
        command=[SCRIPTS / "trainwarden"],
        KUBECONFIG=cluster.kubeconfig,
        _TRAINWARDEN_COMPLETE="bash_complete",
        COMP_WORDS=f"trainwarden explain -n {api.namespace} re",
        COMP_CWORD=4,
    )

    assert completed.stdout == "plain,resnet\n"


def test_kubectl_finds_the_plugin(api, cluster):
    api.create(pytorch())
    listed = trainwarden(
        *("trainwarden", "jobs", "-n", api.namespace),
        command=[cluster.kubectl_path],
        PATH=SCRIPTS,
        KUBECONFIG=cluster.kubeconfig,
    )
    assert "PyTorchJob" in listed.stdout, listed.stderr


def test_kubectl_completes_the_plugins_commands_job_names_and_files(api, cluster):
    def completions(*words):
        return trainwarden(
            *("__complete", "trainwarden", *words),
            command=[cluster.kubectl_path],
            PATH=SCRIPTS,
            KUBECONFIG=cluster.kubeconfig,
        ).stdout.split()

    api.create(pytorch("resnet"))

    assert completions("ex") == ["explain", ":4"]
    assert completions("explain", "-n", api.namespace, "") == ["resnet", ":4"]
    assert completions("validate", "") == [":0"]
