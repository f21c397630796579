"""Checks on a job that is blocked."""

from tests.support.api import condition


def assert_blocked(api, job, reason, *facts):
    message = api.wait_for(job, "Blocked", reason)["message"]
    assert [fact for fact in facts if fact not in message] == [], message


def assert_runs(api, job):
    api.wait_for(job, "Running")
    assert condition(api.refresh(job), "Blocked") is None
