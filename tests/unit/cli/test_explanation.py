"""What `explain` makes of a job, and how it prints that."""

import pytest
from msgspec.structs import replace

from controller.api.cause import Block, Failure, Hint
from controller.api.objects import Annotations
from controller.api.state import Wait
from controller.views.advice import advise
from controller.views.job_view import job_view
from controller.views.scope import Scope
from controller.views.summary import JobSummary
from tests.support.jobs import pytorch, recovering, role
from tests.support.observations import (
    NOW,
    container,
    ended,
    exited,
    parsed,
    pod,
    running,
    stamp,
    status_of,
)
from trainwarden.jobs.report import print_explanation


def explain(job, pods):
    return job_view(job, pods, NOW)


@pytest.mark.parametrize(("state", "reasons"), [("Failed", Failure), ("Blocked", Block)])
def test_every_reason_has_advice_of_its_own(state, reasons):
    def advice(reason):
        return advise(parsed(pytorch()), JobSummary("ns", "j", "TFJob", state, reason), NOW)

    assert len({advice("Unheard of"), *map(advice, reasons)}) == len(reasons) + 1


@pytest.mark.parametrize(
    ("namespace", "scope", "flags"),
    [
        ("default", Scope(), " -n default"),
        ("default", Scope("team"), " -n default"),
        ("team", Scope("team"), ""),
        ("team", Scope("team", "prod", "my config"), " --context prod --kubeconfig 'my config'"),
    ],
)
def test_advised_commands_reach_the_job_from_the_readers_context(namespace, scope, flags):
    def advice(state, reason=""):
        summary = JobSummary(namespace, "j", "TFJob", state, reason)
        return advise(parsed(pytorch()), summary, NOW, scope=scope)

    assert f"`trainwarden resubmit j{flags}`" in advice("Failed")
    assert f"`kubectl describe quota{flags}`" in advice("Blocked", Block.QUOTA_EXCEEDED)


@pytest.mark.parametrize("hint", [Hint.SILENT, Hint.RANK_FROZEN, Hint.RANK_BEHIND])
def test_a_hang_timeout_is_advised_only_to_a_job_that_has_none(hint):
    def advice(document):
        status = status_of("Blocked", reason="NoProgress")
        return explain(parsed(document, status=status, wait=Wait(hint, "NoProgress")), []).next_step

    assert "With trainwarden.io/hang-timeout" in advice(pytorch())
    assert advice(recovering(pytorch(), hang_timeout="90s")).endswith("hang-timeout of 1m30s.")


def test_a_hint_counts_only_for_the_reason_that_it_was_stored_with():
    def advice(reason):
        status, wait = status_of("Blocked", reason=reason), Wait(Hint.NEVER_FITS, "QuotaExceeded")
        return explain(parsed(pytorch(), status=status, wait=wait), []).next_step

    assert advice("QuotaExceeded").startswith("Waiting will not help")
    assert advice("CacheUnavailable").startswith("Run `trainwarden doctor`")


def test_many_replicas_share_lines_and_the_odd_one_stands_out():
    pods = [pod(f"j-worker-{i}", spec={"nodeName": f"n{i % 4}"}) for i in range(100) if i != 7]
    oom = pod("j-worker-7", "Failed", container(exited(137, reason="OOMKilled")))
    job = parsed(pytorch(roles={"Worker": role(100)}), status=status_of("Running"))

    rows = [(r.names, r.status, r.node) for r in explain(job, [*pods, oom]).replicas]

    assert rows == [
        ("worker-0-6,8-99", "Running", "4 nodes"),
        ("worker-7", "Exited 137 (OOMKilled)", "node-1"),
    ]


def test_the_first_failure_is_the_earliest_that_we_did_not_cause():
    status = status_of("Failed", reason="ReplicaFailed", completionTime=stamp(-5))
    stopped = ended("j-master-0", 137, when=-5, spec={"activeDeadlineSeconds": 1})
    restarted = pod("j-worker-1", "Running", container(running(), last=exited(3, when=-20)))
    job = parsed(pytorch(), status=status)

    story = explain(job, [stopped, ended("j-worker-0", 1, when=-20), restarted])

    assert (story.log.pod, story.log.previous) == ("j-worker-1", True)
    assert explain(job, [stopped]).log is None


@pytest.mark.parametrize(
    ("attempt", "run", "stop", "is_shown"),
    [(1, 0, 1, False), (2, 1, 1, False), (2, 0, 1, True), (3, 1, 1, True), (2, 1, "", True)],
)
def test_an_exit_for_a_restart_in_place_is_no_failure(attempt, run, stop, is_shown):
    marks = Annotations(attempt=str(attempt), attempt_run=str(run), stop_attempt=str(stop))
    main = container(running(), last=exited(143, when=-20), restarts=1)
    kept = pod("j-worker-0", "Running", main)
    kept = replace(kept, metadata=replace(kept.metadata, annotations=marks))

    story = explain(parsed(pytorch(), status=status_of("Running")), [kept])

    assert bool(story.log) == is_shown


def test_no_text_from_a_job_or_a_log_steers_the_terminal(capsys):
    nasty = "\x1b]0;title\x07\x1b[2J\r\x9b\u202e[bold red]x[/]"
    status = status_of("Failed", reason=nasty)
    status["conditions"][-1] |= {"message": nasty, "lastTransitionTime": "0001-01-01T00:00:00Z"}
    crashed = pod("j-worker-0", "Failed", container(exited(1, reason=nasty, message=nasty)))
    story = explain(parsed(pytorch(), status=status), [crashed])
    story = replace(story, log=replace(story.log, lines=(nasty,)))

    for as_json in (False, True):
        print_explanation(story, as_json=as_json)
        output = capsys.readouterr().out
        assert "[bold red]x[/]" in output
        assert output.replace("\n", "").isprintable()
