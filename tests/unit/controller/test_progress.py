"""When a silence counts, on virtual time."""

from collections import defaultdict

import pytest

from controller.api.logs import ProgressWatch
from controller.logs.silence import ProgressTracker
from localcluster.log_server import render
from tests.support.observations import at, condition, pod

MINUTE, HOUR = 60, 3600
NAMES = ("master-0", "worker-0", "worker-1")


class Run:
    """A job that writes scripted lines, and a tracker that polls it."""

    def __init__(self, timeout=None, pattern="", report_after=10 * MINUTE, longest=0):
        pods = {name: pod(name, conditions=[condition("PodScheduled")]) for name in NAMES}
        self.tracker = ProgressTracker(
            ProgressWatch(pods, "pytorch", 1, report_after, timeout, pattern, longest, False)
        )
        self.script = defaultdict(list)
        self.skew = defaultdict(int)
        self.rotated_at = self.requests = self.now = 0
        self.is_down = lambda: False

    def logs(self, name, times, text="step {} loss 0.1"):
        self.script[name] = sorted([*self.script[name], *((t, text.format(t)) for t in times)])
        return self

    def read(self, found, query):
        self.requests += 1
        written = (
            each for each in self.script[found.name] if self.rotated_at <= each[0] <= self.now
        )
        lines = [(at(time + self.skew[found.name]), text) for time, text in written]
        words = {key: str(value).replace("True", "true") for key, value in query.items() if value}
        return None if self.is_down() else render(lines, words)

    def until(self, end):
        """The time of the first silence that is reported, or None."""
        while self.now < end:
            pause = self.tracker.poll(self.read, self.now, at(self.now))
            if self.tracker.findings.silence:
                return self.now
            self.now += pause
        return None


def test_a_job_that_stops_is_reported_with_every_last_line():
    run = Run()
    for name, last in zip(NAMES, (60, 60, 50), strict=True):
        run.logs(name, range(0, last + 1, 10))

    assert 60 + 10 * MINUTE <= run.until(HOUR) <= 60 + 13 * MINUTE
    outputs = run.tracker.findings.silence.outputs
    assert (outputs[-1].replica, outputs[-1].line) == ("worker-1", "step 50 loss 0.1")


@pytest.mark.parametrize("timeout", [5, 60, 30 * MINUTE])
@pytest.mark.parametrize("stops", [7, 100, 1234])
def test_a_timeout_is_never_early_and_at_most_half_as_late_again(timeout, stops):
    run = Run(timeout, report_after=None).logs("master-0", [0]).logs("worker-1", range(stops + 1))
    assert stops + timeout <= run.until(2 * HOUR) <= stops + 1.5 * timeout


def test_the_time_that_a_read_waited_for_the_budget_is_no_silence():
    run = Run(MINUTE, report_after=None).logs("master-0", range(101))
    run.until(50)
    began, run.now = run.now, 100  # This poll's read is held up until the job's last line.
    run.now += run.tracker.poll(run.read, began, at(began))

    assert run.until(HOUR) >= 100 + MINUTE


def test_a_healthy_job_costs_one_request_per_poll_whichever_rank_logs():
    run = Run().logs("master-0", [0]).logs("worker-1", range(0, 5 * HOUR, 30))
    assert run.until(HOUR) is None
    before = run.requests
    assert run.until(5 * HOUR) is None
    assert run.requests - before == 4 * HOUR / run.tracker.period


def test_a_job_that_never_logs_is_never_judged():
    assert Run(timeout=MINUTE).until(5 * HOUR) is None


def test_a_big_job_that_never_logs_rests_between_its_searches():
    pods = {f"worker-{index}": pod(f"worker-{index}") for index in range(1000)}
    tracker = ProgressTracker(ProgressWatch(pods, "pytorch", 1, None, 1, "", 0, False))
    assert tracker.poll(lambda *_: b"", 0, at(0)) >= 3 * MINUTE


def test_a_long_start_is_no_silence_but_an_endless_one_is():
    def compiling():
        return Run().logs("master-0", range(8), "Loading shard {} of 8")

    assert compiling().logs("master-0", range(HOUR, 3 * HOUR, 20)).until(3 * HOUR) is None
    assert 2 * HOUR <= compiling().until(5 * HOUR) <= 2.2 * HOUR


def test_the_limit_follows_the_gaps_that_the_job_has_come_back_from():
    run = Run().logs("master-0", range(0, 6 * HOUR + 1, 30 * MINUTE), "epoch {}")
    assert 6 * HOUR + 4 * 30 * MINUTE <= run.until(12 * HOUR) <= 6 * HOUR + 6 * 30 * MINUTE


def test_a_log_that_is_rotated_or_unreadable_is_not_silent():
    rotated = Run(timeout=MINUTE).logs("master-0", range(100))
    rotated.until(100)
    rotated.rotated_at = 100
    assert rotated.until(HOUR) is None

    cut_off = Run(timeout=MINUTE).logs("master-0", range(100))
    cut_off.is_down = lambda: 100 < cut_off.now < HOUR
    assert cut_off.until(2 * HOUR) > HOUR + MINUTE / 2


def test_time_in_which_we_did_not_poll_does_not_count():
    run = Run(timeout=MINUTE).logs("master-0", range(100))
    run.until(100)
    run.now = HOUR
    assert run.until(2 * HOUR) > HOUR + MINUTE / 2


def test_a_busy_pod_whose_clock_is_behind_keeps_the_job_alive():
    run = Run(timeout=MINUTE).logs("master-0", [1]).logs("worker-0", range(0, HOUR, 10))
    run.skew["worker-0"] = -20 * MINUTE
    assert run.until(HOUR) is None


def test_with_a_pattern_only_a_new_step_is_progress():
    def chatty():
        return Run(MINUTE, r"step (\d+)").logs("master-0", range(0, HOUR, 3), "heartbeat {}")

    assert chatty().logs("master-0", range(0, HOUR, 20)).until(HOUR) is None
    stuck = (
        chatty()
        .logs("master-0", range(0, 101, 20))
        .logs("master-0", range(101, HOUR, 5), "step 100")
    )
    assert 160 <= stuck.until(HOUR) <= 190


@pytest.mark.parametrize(("counted", "pattern"), [("false", ""), ("true", "step")])
def test_an_agent_that_knows_of_no_progress_hides_no_silence(counted, pattern):
    line = '[trainwarden] {{"counted":' + counted + ',"where":"step (a.py:{})"}}'
    run = (
        Run(MINUTE, pattern).logs("master-0", range(101)).logs("master-0", range(5, HOUR, 9), line)
    )

    assert 160 <= run.until(HOUR) <= 190
    assert run.tracker.findings.silence.outputs[0].line == "step 100 loss 0.1"


def test_a_quiet_job_whose_collectives_are_counted_is_not_silent():
    run = Run(MINUTE).logs("master-0", [0])
    run.logs("master-0", range(5, HOUR, 30), '[trainwarden] {{"counted":true}}')
    assert run.until(HOUR) is None


def test_progress_that_may_have_scrolled_past_is_assumed():
    run = Run(10, "^step")
    run.script["master-0"] = [(0, "step 0"), *((1 + n / 1000, "noise") for n in range(30_000))]
    assert run.until(30) is None
