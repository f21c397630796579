"""`jobs`, `explain` and `wait`. What needs real logs is in the end-to-end tier."""

import json
import re
import shlex
import signal
from pathlib import Path

import pytest
import yaml

from tests.support.cli import COMMAND, in_background, on_terminal, trainwarden
from tests.support.jobs import labelled, mpi, pytorch, role, with_gpus
from tests.support.kinds import tf
from tests.support.lifecycle import becomes, event_counts, restarts, set_policy
from tests.support.outcomes import wait_until_running
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick

SCRIPTS = Path(COMMAND[0]).parent


def unschedulable(name):
    return pytorch(name, {"Master": role(nodeSelector={"gpu": "none"})})


def test_advice_reaches_the_job_whatever_the_context(api, cluster, controller, tmp_path):
    api.wait_for(api.create(pytorch(policy={"suspend": True})), "Suspended")
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    [usual] = config["contexts"]
    team = {"name": "team", "context": usual["context"] | {"namespace": api.namespace}}
    path = tmp_path / "config"
    path.write_text(yaml.safe_dump(config | {"contexts": [usual, team]}))

    for flags in (["-n", api.namespace], ["--context", "team"]):
        view = json.loads(trainwarden("explain", "j", "-ojson", *flags, KUBECONFIG=path).stdout)
        advised = shlex.split(view["nextStep"].split("`")[1])
        assert advised == ["trainwarden", "resume", "j", *flags]
        assert trainwarden(*advised[1:], "--dry-run", KUBECONFIG=path).returncode == 0


def test_jobs_shows_every_kind_with_its_cause(api, controller, cli, nodes):
    fine = api.create(pytorch("fine"))
    wait_until_running(api, fine)
    wait_until_running(api, api.create(mpi("pi")))
    api.wait_for(api.create(unschedulable("big")), "Blocked")
    nodes.exit("fine-worker-0", 1)
    becomes(lambda: restarts(api, fine)[0], 1)

    def table():
        return [line.split(maxsplit=8) for line in cli("jobs").stdout.splitlines()]

    becomes(
        lambda: [row[:5] for row in table()],
        [
            ["NAME", "KIND", "STATE", "READY", "RESTARTS"],
            ["big", "PyTorchJob", "Blocked", "0/1", "0"],
            ["fine", "PyTorchJob", "Running", "3/3", "1"],
            ["pi", "MPIJob", "Running", "3/3", "0"],
        ],
    )
    assert table()[1][8].startswith("Unschedulable: pod big-master-0")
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
    for command in ("explain", "wait"):
        words = "exited with code 7" if code else "Succeeded"
        eventually(lambda command=command, words=words: words in cli(command, "j").stdout)
    assert cli("wait", "j").returncode == expected


def test_a_sweep_has_failed_though_a_ttl_deleted_the_failure(api, cli, controller):
    def run(name, code, sweep="a", **policy):
        roles = {"Master": role(1, "Never", script=f"exit {code} after 0")}
        return api.create(labelled(pytorch(name, roles, policy=policy), sweep=sweep))

    run("kept", 0)
    for trial in (("good", 0), ("bad", 7), ("other", 0, "b")):
        job = run(*trial, ttlSecondsAfterFinished=0)
        eventually(lambda job=job: "SuccessfulDeleteJob" in event_counts(api, job))

    result = cli("wait", "-l", "sweep=a")

    assert result.returncode == 1
    assert re.search(r"counted from their records: bad\.\w{8}, good\.\w{8}\n", result.stderr)
    assert "2 Succeeded, 1 Failed" in result.stderr
    for output in (result.stdout, cli("wait", "bad").stdout, cli("explain", "bad").stdout):
        assert "ReplicaFailed" in output and "exited with code 7" in output
    assert [cli("wait", "-l", f"sweep={each}").returncode for each in "bc"] == [0, 3]
    run("bad", 0)
    assert cli("wait", "-l", "sweep=a").returncode == 0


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

    assert "\x1b[33mBlocked" in on_terminal(cluster, api.namespace, "jobs", NO_COLOR="")
    assert "\x1b" not in on_terminal(cluster, api.namespace, "jobs", NO_COLOR=1)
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

    assert completions("ex") == ["exec", "explain", ":4"]
    assert completions("explain", "-n", api.namespace, "") == ["resnet", ":4"]
    assert completions("validate", "") == [":0"]


def single(name, script="run", **options):
    return pytorch(name, {"Master": role(1, "Never", script=script, **options)})


def test_jobs_are_chosen_sorted_and_grouped(api, controller, cli):
    codes = {"s-10": 3, "s-2": 3, "s-1": 4}
    jobs = [labelled(single(n, f"exit {code} after 1"), sweep="a") for n, code in codes.items()]
    for job in list(map(api.create, jobs)):
        api.wait_for(job, "Failed")
    running = api.create(labelled(single("s-3", container=with_gpus(4)), sweep="a"))
    wait_until_running(api, running, 1)
    api.create(single("other"))

    def names(*flags):
        return cli("jobs", "-oname", *flags).stdout.replace("pytorchjob/", "").split()

    assert names("-l", "sweep=a") == ["s-1", "s-2", "s-3", "s-10"]
    assert names("--state=failed,Blocked") == ["s-1", "s-2", "s-10"]
    assert names("s-10", "s-2-master-0") == ["s-2", "s-10"]
    assert names("--sort-by=gpus")[-1] == "s-3"
    [row] = json.loads(cli("jobs", "s-3", "-ojson").stdout)["items"]
    assert (row["labels"], row["gpus"], row["ended"]) == ({"sweep": "a"}, 4, None)
    assert "sweep=a" in cli("jobs", "-owide").stdout
    groups = json.loads(cli("jobs", "--by-cause", "-ojson").stdout)["causes"]
    assert [(each["error"], each["jobs"]) for each in groups] == [
        ("exited with code 3", ["s-2", "s-10"]),
        ("exited with code 4", ["s-1"]),
    ]
    assert [cli("jobs", flag).returncode for flag in ("--state=Gone", "-l=a b", "s-4")] == [2, 3, 3]


def test_output_fits_a_narrow_terminal(api, cluster, controller):
    api.wait_for(api.create(unschedulable("a-rather-long-name")), "Blocked")

    for arguments in (["jobs"], ["explain", "a-rather-long-name"], ["usage"]):
        screen = on_terminal(cluster, api.namespace, *arguments, columns=80, NO_COLOR=1)
        assert max(map(len, screen.splitlines())) <= 80, screen
    assert "Unschedulable" in on_terminal(cluster, api.namespace, "jobs", columns=80)


def test_wait_takes_many_jobs_and_gives_up_only_on_the_blocked_one(api, controller, cli):
    for job in (single("good", "exit 0 after 3"), unschedulable("stuck")):
        api.create(labelled(job, sweep="a"))

    result = cli("wait", "-l", "sweep=a", "--blocked-timeout=1s", "-ojson")

    states = [(each["name"], each["state"]) for each in json.loads(result.stdout)["items"]]
    assert (result.returncode, states) == (5, [("good", "Succeeded"), ("stuck", "Blocked")])
    api.create(single("bad", "exit 1 after 1"))
    assert cli("wait", "good", "bad", "stuck", "--blocked-timeout=0").returncode == 1
    assert [cli("wait", *flags).returncode for flags in ([], ["-l="], ["-lsweep=b"])] == [2, 2, 3]


def test_wait_for_running_waits_for_every_replica(api, controller, cli, nodes):
    job = api.create(pytorch(roles={"Master": role(), "Worker": role(script="manual")}))
    api.wait_for(job, "Running")
    early = cli("wait", "j", "--for=condition=running", "--timeout=1s")
    assert (early.returncode, "j: Running, but not every replica yet" in early.stderr) == (4, True)

    nodes.start("j-worker-0")

    assert cli("wait", "j", "--for=Running").stdout == "j: Running\n"


def test_explain_sees_that_the_controller_is_gone_and_what_is_missing(api, controller, cli):
    job = api.create(pytorch())
    wait_until_running(api, job)
    assert not json.loads(cli("explain", "j", "-ojson").stdout)["noController"]
    controller.stop()
    api.delete(api.children(job)["j-worker-1"])
    api.wait_for_pods(job, 2)

    story = json.loads(cli("explain", "pod/j-worker-1", "-ojson").stdout)

    assert "pod j-worker-1 is gone" in story["noController"]
    assert "doctor" in story["nextStep"]
    assert [(r["names"], r["status"]) for r in story["replicas"]][-1] == ("worker-1", "Missing")


def test_the_timeline_keeps_every_run(api, controller, cli, nodes):
    job = api.create(pytorch())
    for _ in range(2):
        assert cli("wait", "j", "--for=Running").returncode == 0
        set_policy(api, job, suspend=True)
        api.wait_for(job, "Suspended")
        api.wait_for_pods(job, 0)
        set_policy(api, job, suspend=False)
        wait_until_running(api, job)
    nodes.exit("j-worker-0", 1)
    becomes(lambda: restarts(api, job)[0], 1)
    wait_until_running(api, job)
    for name in ("j-worker-0", "j-master-0"):
        nodes.exit(name, 0)
    api.wait_for(job, "Succeeded")

    timeline = json.loads(cli("explain", "j", "-ojson").stdout)["timeline"]

    again = ["Suspended", "Starting", "Running"]
    expected = ["Submitted", "Running", *again, *again, "Restarting", "Running", "Succeeded"]
    assert [each["what"] for each in timeline] == expected
    assert re.search(r"^  -+#+_+-+#+_+-+#+~+#+$", cli("explain", "j").stdout, re.MULTILINE)
