"""Defaults from a Namespace and from flags."""

import json

import pytest

from tests.support import trainjobs
from tests.support.features import in_place
from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import becomes, phases, restarts, set_policy, wait_for_pass
from tests.support.outcomes import wait_for_event, wait_until_running

pytestmark = pytest.mark.quick


@pytest.fixture
def annotate(cluster, namespace):
    def run(**settings):
        keys = {f"trainwarden.io/{key.replace('_', '-')}": v for key, v in settings.items()}
        words = (f"{key}-" if value is None else f"{key}={value}" for key, value in keys.items())
        cluster.kubectl("annotate", "namespace", namespace, "--overwrite", *words)

    return run


def settings(cli, name="j"):
    story = json.loads(cli("explain", name, "-ojson").stdout)
    return {each["name"]: (each["value"], each["source"]) for each in story["settings"]}


def test_the_job_beats_its_namespace_which_beats_the_flag(
    api, annotate, cli, start_controller, nodes
):
    annotate(restart_scope="job", backoff_limit=0, hang_timeout="off", start_timeout="1h")
    start_controller("--backoff-limit=9", "--hang-timeout=1s", "--clean-pod-policy=All")
    job = api.create(recovering(pytorch(), start_timeout="2h"))
    own = api.create(pytorch("own", policy={"backoffLimit": 3, "cleanPodPolicy": "None"}))
    for each in (job, own):
        wait_until_running(api, each)

    assert settings(cli) == {
        "restart-scope": ("job", "namespace"),
        "start-timeout": ("2h", "job"),
        "hang-timeout": ("off", "namespace"),
        "backoffLimit": ("0", "namespace"),
        "cleanPodPolicy": ("All", "flag"),
    }
    assert settings(cli, "own")["backoffLimit"] == ("3", "job")
    for name in ("j", "own"):
        nodes.exit(f"{name}-worker-0", 1)
    api.wait_for(job, "Failed", "BackoffLimitExceeded")
    api.wait_for_pods(job, 0)
    becomes(lambda: restarts(api, own)[0], 1)
    wait_until_running(api, own)


def test_a_new_default_ends_and_deletes_only_new_jobs(api, annotate, cli, start_controller, nodes):
    before = start_controller()
    running = api.create(pytorch("running"))
    stuck = api.create(pytorch("stuck", {"Master": role(script="pending")}))
    done = api.create(pytorch("done"))
    for job in (running, done):
        wait_until_running(api, job)
    nodes.exit("done-master-0", 0)
    api.wait_for(done, "Succeeded")
    api.wait_for_pods(stuck, 1)
    before.stop()

    annotate(ttl_after_finished=0, clean_pod_policy="All", backoff_limit=0, force_delete_after="1h")
    controller = start_controller("--active-deadline=4s", "--start-timeout=3s", "--trainjob")

    new = api.create(pytorch("new"))
    api.wait_for(trainjobs.submit(api), "Failed", "DeadlineExceeded")
    becomes(lambda: api.refresh(new), None)
    nodes.exit("running-worker-0", 1)
    becomes(lambda: restarts(api, running)[0], 1)
    annotate(active_deadline="off", start_timeout="off")
    wait_for_pass(api, controller)
    wait_until_running(api, running)
    api.wait_for(stuck, "Created")
    assert len(phases(api, done)) == 3
    assert settings(cli, "running") == {"force-delete-after": ("1h", "namespace")}


def test_a_new_flag_does_not_reach_a_job_that_has_only_waited(api, cli, start_controller):
    before = start_controller()
    job = api.create(pytorch(policy={"suspend": True}))
    api.wait_for(job, "Suspended")
    before.stop()

    start_controller("--start-timeout=1h")
    set_policy(api, job, suspend=False)

    wait_until_running(api, job)
    assert settings(cli) == {}


def test_a_time_limit_can_be_raised_or_lifted_but_not_lowered(api, annotate, cli, start_controller):
    annotate(active_deadline="1h", hang_timeout="1h", ttl_after_finished="1h")
    start_controller()
    wait_until_running(api, api.create(pytorch()))

    annotate(active_deadline="1s", hang_timeout="2h", ttl_after_finished=None)

    expected = {"activeDeadlineSeconds": ("1h", "namespace"), "hang-timeout": ("2h", "namespace")}
    becomes(lambda: settings(cli), expected)


def test_a_bad_default_is_named_and_fails_no_job(api, annotate, cli, start_controller):
    annotate(active_deadline="soon", hang_timout="1m")
    start_controller("--active-deadline=1s")
    job = api.create(pytorch())

    wait_until_running(api, job)

    wait_for_event(api, job, "DefaultIgnored")
    assert settings(cli) == {}
    for command in (["explain", "j"], ["doctor"]):
        assert "did you mean hang-timeout?" in cli(*command).stdout


def test_a_flag_of_auto_recovers_each_new_job_that_does_not_turn_it_off(
    api, start_controller, nodes, cli
):
    start_controller("--recovery=auto")
    roles = {"Master": role(1, "Never", command="train")}
    job = api.create(pytorch(roles=roles))
    other = api.create(recovering(pytorch("off", roles), recovery="off"))

    for each, name in ((job, "j-master-0"), (other, "off-master-0")):
        api.wait_for(each, "Running")
        nodes.exit(name, 139)

    api.wait_for(other, "Failed", "ReplicaFailed")
    in_place.running(api, job, 2, pods=1)
    shown = settings(cli)
    assert (shown["recovery"], shown["resume"]) == (("auto", "flag"), ("true", "recovery"))
