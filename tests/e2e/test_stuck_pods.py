"""Pods that a real kubelet cannot start, or cannot end."""

import pytest

from tests.support.jobs import IMAGE, mpi, pytorch
from tests.support.lifecycle import becomes, phases
from tests.support.real_pods import FOREVER, runs
from tests.support.waiting import eventually

ABSENT = "example.test/absent:1"


@pytest.fixture
def controller(start_controller):
    return start_controller("--blocked-after=2s")


def assert_blocked(api, job, reason, *facts):
    def says_so():
        message = api.wait_for(job, "Blocked", reason)["message"]
        assert all(fact in message for fact in facts), message
        return True

    eventually(says_so)


def test_a_missing_image_blocks_the_job(api, controller):
    local = runs("true", container={"image": ABSENT, "imagePullPolicy": "Never"})
    unpulled = api.create(pytorch("local", {"Master": runs(FOREVER), "Worker": local}))
    remote = api.create(pytorch("remote", {"Master": runs("true", container={"image": ABSENT})}))

    assert_blocked(api, unpulled, "ImagePullFailed", "local-worker-0", ABSENT, "ErrImageNeverPull")
    assert_blocked(api, remote, "ImagePullFailed", "remote-master-0", ABSENT, "ImagePull")


def test_an_invalid_image_name_fails_the_job_and_leaves_nothing_running(api, controller):
    def invalid():
        return runs("true", container={"image": "example.test/UPPER:1"})

    jobs = [
        api.create(pytorch("a", {"Master": runs(FOREVER), "Worker": invalid()})),
        api.create(mpi("b", {"Launcher": invalid(), "Worker": runs(FOREVER)})),
    ]

    for job in jobs:
        message = api.wait_for(job, "Failed", "PodRejected")["message"]
        assert "InvalidImageName" in message
        assert "example.test/UPPER:1" in message
    for job in jobs:
        becomes(lambda job=job: set(phases(api, job).values()) - {"Failed"}, set())


def test_a_missing_secret_blocks_the_job_until_it_is_there(api, controller):
    variable = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "login", "key": "token"}}}
    by_env = runs("echo $TOKEN", container={"env": [variable]})
    by_volume = runs(
        "cat /login/token",
        container={"volumeMounts": [{"name": "login", "mountPath": "/login"}]},
        volumes=[{"name": "login", "secret": {"secretName": "login"}}],
    )
    env = api.create(pytorch("env", {"Master": by_env}))
    volume = api.create(pytorch("volume", {"Master": by_volume}))

    missing = 'secret "login" not found'
    assert_blocked(api, env, "ContainerConfigError", "env-master-0", missing)
    assert_blocked(api, volume, "FailedMount", "volume-master-0", missing)

    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}}
    api.create({**secret, "stringData": {"token": "sesame"}})

    for name, job in (("env", env), ("volume", volume)):
        api.wait_for(job, "Succeeded", timeout=150)
        assert api.logs(f"{name}-master-0").strip() == "sesame"


def test_an_ordinary_sidecar_that_outlives_training_blocks_and_a_native_one_does_not(
    api, controller
):
    proxy = {"name": "proxy", "image": IMAGE, "command": ["sleep", "3600"]}
    ordinary = api.create(pytorch("ordinary", {"Master": runs("exit 0", sidecars=[proxy])}))
    stops = runs("exit 0", initContainers=[{**proxy, "restartPolicy": "Always"}])
    native = api.create(pytorch("native", {"Master": stops}))

    assert_blocked(api, ordinary, "SidecarRunning", "ordinary-master-0", "container proxy")
    api.wait_for(native, "Succeeded")
