"""Checks on a job whose pods were lost."""

from tests.support.lifecycle import (
    replacement,
    restarts,
)
from tests.support.outcomes import wait_until_running

NO_RETRIES = {"backoffLimit": 0}


def running(api, document, pods=3):
    job = api.create(document)
    wait_until_running(api, job, pods)
    return job, api.children(job)


def assert_runs_again_free(api, job, pods):
    for pod in pods:
        replacement(api, pod)
    wait_until_running(api, job)
    assert not any(each["charged"] for each in restarts(api, job)[1])
