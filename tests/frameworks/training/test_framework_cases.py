"""Jobs that once went wrong, read from ../shared. Each file states its right result."""

import re
import time

import pytest
import yaml

from controller.api.logs import MARK
from tests.support.cli import COMMAND, trainwarden
from tests.support.examples import TIMEOUT
from tests.support.lifecycle import existing, uid_of
from tests.support.side_by_side import Scenario, runs
from tests.support.upstream import FOLDER

CASES = FOLDER.parent / "cases" / "frameworks"

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason=f"{CASES} does not hold the cases")

BAR = re.compile(r"\d+/200 \[00:00<00:00, 2\.00it/s\]")


def case(name, play=lambda run: run.follow_to_end(TIMEOUT), restart_scope=None):
    def documents(_):
        *others, job = yaml.safe_load_all((CASES / f"{name}.yaml").read_text())
        if restart_scope:
            job["metadata"]["annotations"]["trainwarden.io/restart-scope"] = restart_scope
        return [*others, job]

    return Scenario(f"{name}-{restart_scope}" if restart_scope else name, documents, play)


def delete_the_worker(run):
    """Returns how long after that the master was replaced, which takes a restart of the job."""
    assert run.follow(lambda: "step 2\n" in run.log("master-0"), TIMEOUT)
    name = run.job["metadata"]["name"]
    master, deleted_at = existing(run.api, f"{name}-master-0"), time.time()
    run.api.delete(existing(run.api, f"{name}-worker-0"))

    run.follow(lambda: (now := run.api.refresh(master)) and uid_of(now) != uid_of(master), TIMEOUT)
    seconds = time.time() - deleted_at
    return seconds, run.follow(lambda: "step 1\n" in run.log("master-0"), TIMEOUT)


# The longest jobs come first, because they are submitted in this order.
@runs(case("deleted-worker-deadlock-agent", delete_the_worker, restart_scope="pod"))
def test_a_deadlock_in_the_rendezvous_is_a_hang(run):
    """With this scope, the rule for ranks that lost a peer cannot restart the job first."""
    seconds, trains_again = run.result
    assert "a hang" in run.restart_causes[-1]
    # The long step, the timeout and the grace period, with time for the polls.
    assert seconds < 25 + 45 + 30 + 45
    assert trains_again


@runs(case("deleted-worker-deadlock-agent", delete_the_worker))
def test_a_job_that_lost_a_worker_restarts_no_later_than_its_timeout_promises(run):
    seconds, trains_again = run.result
    assert seconds < 25 + 45 + 30 + 45
    assert trains_again


@runs(case("bar-healthy-killed"), case("bar-pattern-killed"), case("pool-map-killed"))
def test_a_healthy_job_succeeds(run):
    assert (run.state, run.restart_count) == ("Succeeded", 0)


@runs(case("bar-hidden-by-agent", lambda r: r.follow(lambda: BAR.search(r.log("master-0")), 90)))
def test_the_bar_of_a_running_job_is_in_its_log_and_in_ours(run):
    log = run.logs["bar-hidden-by-agent-master-0"]
    assert BAR.search(log)
    assert "\ndone\n" not in log, "the bar reached the log only when the job ended"
    assert BAR.search(run.shown)
    assert MARK not in run.shown


@runs(case("bar-hung-never-ended"))
def test_a_hang_behind_a_bar_is_ended(run):
    assert run.restart_count == 1
    assert "a hang" in run.restart_causes[0]
    # The hang begins 5 s after the imports, and the timeout is 20 s.
    assert 25 <= run.versions[-1][0] - run.time_of("Running") < 75


def says_what_it_covers(run):
    is_named = any(re.search(r"worker-0 \(rank 1\).*train\.py:4\)", text) for _, text in run.stalls)
    return is_named or any(e["reason"] == "AgentNotAdded" for e in run.api.events(run.job))


@runs(case("pythonpath-drops-agent", lambda r: r.follow(lambda: says_what_it_covers(r), 120)))
def test_the_agent_survives_a_new_pythonpath_or_says_that_it_has_not(run):
    findings = trainwarden("validate", CASES / "pythonpath-drops-agent.yaml", command=COMMAND)
    assert run.result or re.search("warning: .*PYTHONPATH", findings.stdout)


@runs(case("bash-no-sigterm", lambda run: run.follow_to_end(TIMEOUT, restarts=1)))
def test_a_rank_under_bash_saves_on_sigterm(run):
    assert (run.state, run.restart_count) == ("Succeeded", 1)
    assert "attempt 2 found ['saved-on-sigterm-by-rank0']" in run.shown


def until_the_cause_is_read(run):
    run.follow_to_end(TIMEOUT)
    run.follow(lambda: "KeyError" in run.message, 30)


@runs(case("chained-error-exits-last", until_the_cause_is_read))
def test_a_chained_error_gives_both_messages(run):
    assert run.state == "Failed"
    assert run.message.startswith("worker-0 (rank 1)")
    assert "shard 17 has no index" in run.message
    assert "KeyError: 'index'" in run.message
