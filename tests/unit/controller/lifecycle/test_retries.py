"""What `recovery: auto` retries, how often, and what ends the job at once."""

import json

import pytest

from controller.api.logs import MARK
from controller.api.status import Phase
from controller.lifecycle.retries import MAX_FRUITLESS_RETRIES
from controller.views.job_view import job_view
from tests.support.jobs import pytorch, recovering, role
from tests.support.observations import at, container, exited, message, patched, pod, running
from tests.support.stories import ECHO, Story, crash

NAMES = CULPRIT, PEER = "j-worker-0", "j-worker-1"
NO_MODULE = "ModuleNotFoundError: No module named 'apex'"
NO_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
OUTAGE = "requests.exceptions.HTTPError: 503 Server Error: Service Unavailable"
MISTAKE, VAGUE = "KeyError: 'label_ids'", "RuntimeError: something odd"
BAD_FILE = "RuntimeError: PytorchStreamReader failed reading zip archive"


def record(event, **fields):
    return MARK + json.dumps({"event": event, **fields})


class Attempts(Story):
    """Two workers. Each call of `fails` plays one attempt, to its end."""

    def __init__(self, restart="Never", policy=None, spec=None, **settings):
        document = pytorch(roles={"Worker": role(2, restart)}, policy=policy, **spec or {})
        super().__init__(recovering(document, recovery="auto", **settings))
        self.count = 0

    def fails(self, error="", *, step=None, code=1, lines=(), after=100, peer_step=None, **fields):
        """Returns "retried", or the reason why the job has failed."""
        self.count += 1
        began = self.now
        marks = {"attempt": self.state.attempt.number, "created": began}

        def made(name, phase, state):
            node = {"nodeName": f"node-{self.count}"}
            return pod(
                name, phase, container(state), uid=f"{name}-{self.count}", spec=node, **marks
            )

        self.see(*(made(name, "Running", running(began)) for name in NAMES))
        self.now += after
        if step is not None:
            lines = [record("progress", source="transformers", step=step, **fields), *lines]
        for text in (*lines, crash(error) if error else "bye"):
            self.prints(CULPRIT, self.now - 1, text)
        exit_ = exited(code, self.now, since=began)
        self.see(made(CULPRIT, "Failed", exit_))
        if peer_step is not None:
            self.until(self.now + 1)
            self.prints(PEER, self.now, record("progress", source="transformers", step=peer_step))
            self.prints(PEER, self.now, crash(ECHO))
            self.see(made(PEER, "Failed", exited(1, self.now, since=began)))
        self.until(self.now + 15)
        if failed := self.job.status.holding(Phase.FAILED):
            return failed.reason
        assert self.state.lifetime.restart_count >= self.count
        self.now += 60
        self.see(departed=list(self.pods.values()))
        return "retried"

    @property
    def advice(self):
        return job_view(self.job, [], at(self.now)).next_step


@pytest.mark.parametrize("restart", ["Never", "ExitCode"])
@pytest.mark.parametrize(("error", "code"), [(ECC, 1), (OUTAGE, 1), (ECHO, 1), ("", 1), ("", 137)])
def test_a_fault_that_may_pass_is_retried_whatever_the_policy(restart, error, code):
    job = Attempts(restart)

    assert [job.fails(error, code=code) for _ in range(2)] == ["retried"] * 2
    assert job.state.lifetime.counted_failures == 2


@pytest.mark.parametrize("restart", ["Never", "OnFailure"])
@pytest.mark.parametrize(("error", "step"), [(NO_MODULE, None), (NO_MEMORY, 3), (MISTAKE, None)])
def test_an_error_that_no_retry_helps_ends_the_job_and_its_pods_at_once(restart, error, step):
    job = Attempts(restart)

    assert job.fails(error, step=step) == "ReplicaFailed"

    assert "It was not retried, because no retry helps with this error" in message(job.plan)
    assert "would fail in the same way" in job.advice
    assert list(patched(job.see().plan)) == [PEER]


@pytest.mark.parametrize(
    ("error", "code", "fields"),
    [
        (MISTAKE, 1, {}),
        (VAGUE, 1, {}),
        (NO_MEMORY, 1, {"checkpoint": {"step": 400}}),
    ],
)
def test_a_failure_in_mid_run_is_retried_until_it_repeats_at_the_same_step(error, code, fields):
    job = Attempts("OnFailure")

    found = [job.fails(error, step=step, code=code, **fields) for step in (450, 470, 470)]

    assert found == ["retried", "retried", "ReplicaFailed"]
    assert "has failed in this way twice in a row after step 470" in message(job.plan)
    assert "same place" in job.advice


def test_a_silent_crash_repeats_only_if_a_peer_shows_its_step():
    job = Attempts("OnFailure")
    assert {job.fails(code=139, step=450) for _ in range(2)} == {"retried"}

    found = [job.fails(code=139, step=step, peer_step=470) for step in (455, 460)]

    assert found == ["retried", "ReplicaFailed"]
    assert "twice in a row after step 470" in message(job.plan)


def test_another_error_or_an_outage_at_the_same_step_is_no_repeat():
    job = Attempts()

    assert {job.fails(error, step=470) for error in (VAGUE, OUTAGE, OUTAGE, VAGUE)} == {"retried"}


def test_an_error_that_comes_twice_before_any_step_ends_the_job():
    job = Attempts()

    assert [job.fails(VAGUE) for _ in range(2)] == ["retried", "ReplicaFailed"]
    assert "twice in a row before any step" in message(job.plan)


@pytest.mark.parametrize("error", [VAGUE, MISTAKE])
def test_a_job_that_shows_no_steps_may_have_trained_for_hours_between_its_failures(error):
    job = Attempts()

    assert [job.fails(error, after=7200) for _ in range(2)] == ["retried"] * 2


def test_a_checkpoint_that_failed_to_load_is_always_retried():
    notice = record("notice", reason="CheckpointLoadFailed", detail="/out/checkpoint-9")
    job = Attempts()

    assert [job.fails(BAD_FILE, lines=[notice]) for _ in range(2)] == ["retried"] * 2
    assert job.fails(BAD_FILE) == "ReplicaFailed"


@pytest.mark.parametrize(
    ("action", "error", "result"),
    [("Count", NO_MODULE, "retried"), ("FailJob", ECC, "ReplicaFailed")],
)
def test_the_jobs_own_rules_come_first(action, error, result):
    assert Attempts(failure_policy=[{"action": action}]).fails(error) == result


def test_retries_run_out_only_while_the_job_reaches_no_new_step():
    job = Attempts()
    assert {job.fails(ECC, step=100 * n) for n in range(1, 10)} == {"retried"}

    found = [job.fails(ECC, step=850) for _ in range(MAX_FRUITLESS_RETRIES)]

    assert found == ["retried"] * (MAX_FRUITLESS_RETRIES - 1) + ["BackoffLimitExceeded"]
    assert message(job.plan).startswith("The 6 retries of recovery: auto are used up")


def test_a_backoff_limit_counts_every_failure():
    job = Attempts(policy={"backoffLimit": 1})

    assert [job.fails(ECC, step=n) for n in (100, 200)] == ["retried", "BackoffLimitExceeded"]


def test_a_policy_that_retries_for_ever_gets_no_bound():
    job = Attempts("OnFailure")

    assert {job.fails(ECC) for _ in range(MAX_FRUITLESS_RETRIES + 2)} == {"retried"}


@pytest.mark.parametrize(("step", "result"), [(None, "ReplicaFailed"), (50, "retried")])
def test_one_workers_error_does_not_end_an_elastic_job_that_trains(step, result):
    job = Attempts("OnFailure", spec={"elasticPolicy": {"minReplicas": 1, "maxReplicas": 2}})

    assert job.fails(NO_MEMORY, step=step) == result
    assert job.state.attempt.number == 1


@pytest.mark.parametrize(
    ("words", "restarts"),
    [
        ("The node was low on resource: memory.", True),
        ("Container c exceeded its local ephemeral storage limit", False),
    ],
)
def test_an_eviction_is_retried_unless_the_pod_passed_its_own_limit(words, restarts):
    job = Attempts().see(*(pod(name, attempt=1) for name in NAMES))

    job.see(pod(CULPRIT, "Failed", attempt=1, reason="Evicted", message=words))

    assert (job.state.restarting, job.job.status.finished) == (restarts, not restarts)
