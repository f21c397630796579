"""The CI workflow, which nothing else runs before it is pushed."""

import yaml

from tests.support.jobs import ROOT

JOBS = yaml.safe_load((ROOT / ".github/workflows/ci.yaml").read_text())["jobs"]
# The first major version of each action that runs on Node 24. GitHub has retired Node 20.
ON_NODE_24 = {"actions/checkout": 5, "actions/setup-python": 6}
CI_RUN_MINUTES = 35


def test_no_action_needs_a_retired_version_of_node():
    steps = (step for job in JOBS.values() for step in job["steps"])
    used = [step["uses"].split("@v") for step in steps if "uses" in step]

    assert used
    assert [name for name, major in used if int(major) < ON_NODE_24[name]] == []


def test_every_job_has_a_time_limit_and_the_tests_have_room_on_a_slow_runner():
    limits = {name: job["timeout-minutes"] for name, job in JOBS.items()}

    assert JOBS["test"]["steps"][-1]["run"].endswith(".ci/run")
    assert limits["test"] >= 1.25 * CI_RUN_MINUTES
